"""An external merge sort of encoded rows by time, in bounded memory."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from operator import itemgetter
from pathlib import Path

import msgspec

from .content import PIECE, scratch_file

FAILED = -math.inf
"""The time under which a failure is spooled, so that failures come first."""
SOURCE_SHIFT = 44

_RUN_MEMORY = 32 << 20
_ROW_OVERHEAD = 170
_FAN_IN = 64
_PAGE_ROWS = range(100, 10_000)
"""A page of such a size is written as it comes, if it is in order."""


class Page(msgspec.Struct, array_like=True):
    """Rows, as columns."""

    times: list[float] = []
    origins: list[int] = []
    """The source's number, shifted by SOURCE_SHIFT, plus the row's number in that source."""
    records: list[bytes] = []

    def __len__(self) -> int:
        return len(self.times)

    def part(self, start: int, stop: int | None = None) -> Page:
        return Page(self.times[start:stop], self.origins[start:stop], self.records[start:stop])

    def extend(self, other: Page) -> None:
        self.times += other.times
        self.origins += other.origins
        self.records += other.records

    def by_time(self) -> Page:
        times = sorted(self.times)
        if times == self.times:
            return self
        pick = itemgetter(*sorted(range(len(times)), key=self.times.__getitem__))
        return Page(times, list(pick(self.origins)), list(pick(self.records)))


_Run = list[tuple[int, int]]
"""The offset and length of each page of a sorted stretch."""


class Spool:
    """Takes rows in order of origin, and gives those beyond `after` in order of time and origin."""

    def __init__(self, scratch: Path | None, after: tuple[float, int] | None = None) -> None:
        self.rows = 0
        self._after = after
        self._file = scratch_file(scratch)
        self._runs: list[_Run] = []
        self._latest = math.inf
        self._held = Page()
        self._held_memory = 0

    def add(self, page: Page) -> None:
        if self._after is not None:
            rows = zip(page.times, page.origins, page.records, strict=True)
            page = Page(*map(list, zip(*(r for r in rows if r[:2] > self._after), strict=True)))
        self.rows += len(page)
        if not self._held and len(page) in _PAGE_ROWS and self._continues(page.times):
            self._append([page], page.times[0], page.times[-1])
            return
        self._held.extend(page)
        self._held_memory += sum(map(len, page.records)) + _ROW_OVERHEAD * len(page)
        if self._held_memory >= _RUN_MEMORY:
            self._spill()

    def finish(self) -> None:
        """Do all the writing that is left, so that `pages` only reads."""
        self._spill()
        while len(self._runs) > _FAN_IN:
            groups = [self._runs[at : at + _FAN_IN] for at in range(0, len(self._runs), _FAN_IN)]
            self._runs = [self._write(recut(self._merge(group), PIECE)) for group in groups]
        self._file.flush()

    def pages(self) -> Iterator[Page]:
        return self._merge(self._runs)

    def close(self) -> None:
        self._file.close()

    def _spill(self) -> None:
        page, self._held, self._held_memory = self._held.by_time(), Page(), 0
        if page:
            self._append(recut([page], PIECE), page.times[0], page.times[-1])

    def _continues(self, times: list[float]) -> bool:
        return (not self._runs or self._latest <= times[0]) and sorted(times) == times

    def _append(self, pages: Iterable[Page], first: float, last: float) -> None:
        # Input that is in order stays one run, and so needs no merging.
        if first < self._latest:
            self._runs.append([])
        self._runs[-1] += self._write(pages)
        self._latest = last

    def _write(self, pages: Iterable[Page]) -> _Run:
        return [
            (self._file.seek(0, 2), self._file.write(msgspec.msgpack.encode(page)))
            for page in pages
        ]

    def _read(self, run: _Run) -> Iterator[Page]:
        for offset, length in run:
            self._file.seek(offset)
            yield msgspec.msgpack.decode(self._file.read(length), type=Page)

    def _merge(self, runs: list[_Run]) -> Iterator[Page]:
        """Merge a page at a time, leaving the work on each row to the built-in sort."""
        readers = [self._read(run) for run in runs]
        heads = [next(reader) for reader in readers]
        while len(heads) > 1:
            # No row that is still on disk comes before the last row of the page that ends first.
            bound, first = min((head.times[-1], index) for index, head in enumerate(heads))
            merged = Page()
            for index, head in enumerate(heads):
                if stop := (bisect_right if index <= first else bisect_left)(head.times, bound):
                    merged.extend(head.part(0, stop))
                    del head.times[:stop], head.origins[:stop], head.records[:stop]
            yield merged.by_time()
            heads[first] = next(readers[first], Page())
            if not heads[first]:
                del heads[first], readers[first]
        yield from heads
        for reader in readers:
            yield from reader


def recut(pages: Iterable[Page], size: int) -> Iterator[Page]:
    """The same rows in pages of just over `size` bytes, wherever they were cut before."""
    held, held_bytes = Page(), 0
    for page in pages:
        ends = list(accumulate(map(len, page.records), initial=held_bytes))
        start = given = 0
        while (stop := bisect_left(ends, given + size, start + 1)) < len(ends):
            held.extend(page.part(start, stop))
            yield held
            held, start, given = Page(), stop, ends[stop]
        held.extend(page.part(start))
        held_bytes = ends[-1] - given
    if held:
        yield held
