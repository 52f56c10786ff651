"""An external merge sort of encoded rows by time, in bounded memory."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from ..formats.reader import PIECE
from ..schema.pages import Page
from ..scratch import discard, scratch_file

SOURCE_SHIFT = 44
"""A row's origin is its source's number, shifted by this, plus its own number in that source."""

_RUN_MEMORY = 32 << 20
_ROW_OVERHEAD = 170
_FAN_IN = 64
_PAGE_ROWS = range(100, 10_000)
"""A page of such a size is written as it comes, if it is in order."""


_Run = list[tuple[int, int]]
"""The offset and length of each page of a sorted stretch."""


class Spool:
    """Takes rows in order of origin, and gives them in order of time, nanoseconds and origin."""

    def __init__(self, scratch: Path | None) -> None:
        self.rows = 0
        self._has_nanos = False
        self._file = scratch_file(scratch)
        self._runs: list[_Run] = []
        self._latest = math.inf
        self._held = Page()
        self._held_memory = 0

    def add(self, page: Page) -> None:
        self._has_nanos = self._has_nanos or bool(page.nanos)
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
        pages = self._merge(self._runs)
        return _by_nanos(pages) if self._has_nanos else pages

    def close(self) -> None:
        discard(self._file)

    def _spill(self) -> None:
        page, self._held, self._held_memory = _by_time(self._held), Page(), 0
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
                    del (
                        head.times[:stop],
                        head.origins[:stop],
                        head.records[:stop],
                        head.nanos[:stop],
                    )
            yield _by_time(merged)
            heads[first] = next(readers[first], Page())
            if not heads[first]:
                del heads[first], readers[first]
        yield from heads
        for reader in readers:
            yield from reader


def _by_time(page: Page) -> Page:
    return _sorted(page, page.times)


def _sorted(page: Page, keys: list[Any]) -> Page:
    if sorted(keys) == keys:
        return page
    pick = itemgetter(*sorted(range(len(keys)), key=keys.__getitem__))
    return page.pick(lambda column: list(pick(column)))


def _by_nanos(pages: Iterable[Page]) -> Iterator[Page]:
    """The rows of a page's last time wait for the next page, which may have more of that time."""
    held = Page()
    for page in chain(pages, [Page([math.inf], [0], [b""])]):
        held.extend(page)
        last = held.times[-1]  # Failures, and rows with no time, may be too many to hold.
        if count := len(held) if last <= 0 else bisect_left(held.times, last):
            page, held = held.part(0, count), held.part(count)
            yield _sorted(page, list(zip(page.times, page.all_nanos, strict=True)))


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
