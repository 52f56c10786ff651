"""The first pass over a JSON Lines file: can it be sent to the contexts as it stands?"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import count, pairwise, takewhile

import msgspec

from ...runtime.errors import CorrelatorError
from ..formats.reader import LINE_LIMIT, line_ends
from ..ordering.plain_lines import dated_ends, fine_times, in_order
from ..settings import SourceSettings
from .content import Content
from .splitting import Split, Splitter

Share = Callable[[Iterable[bytes]], Iterable[bytes]]
"""Gives the results of jobs in their order, whichever processes do them."""

_JOB_BYTES = 8 << 20
_MOST_SPLIT_BYTES = 4 << 30  # a split keeps a byte in memory for each line


type _Moment = tuple[float, int]
"""A time, and the nanoseconds that it leaves out."""


class Chunk(msgspec.Struct, array_like=True, gc=False):
    size: int
    lines: int
    rows: int
    owners: bytes = b""
    """The partition of each line, if that is known."""


class _Job(msgspec.Struct, array_like=True):
    path: str
    start: int
    end: int
    chunk_bytes: int
    split: Split | None


class _Ordered(msgspec.Struct, array_like=True):
    chunks: list[Chunk]
    bounds: list[_Moment]
    """The first and last time, if there is any."""

    def extend(self, following: _Ordered) -> bool:
        """False if that would be out of order."""
        bounds = self.bounds + following.bounds
        if sorted(bounds) != bounds:
            return False
        self.chunks += following.chunks
        self.bounds = bounds[:1] + bounds[-1:]
        return True


class OrderCheck:
    """Cuts a file into chunks, for as long as its rows name their type and are in order of "time".

    To iterate over them takes the check as far as it must.
    """

    def __init__(
        self, content: Content, start: int, end: int, chunk_bytes: int, split: Split | None
    ) -> None:
        self.is_ordered = True
        """As far as it has come."""
        self._content, self._reached, self._end = content, start, end
        self._chunk_bytes = chunk_bytes
        self._split = split if end - start <= _MOST_SPLIT_BYTES else None
        self._splitter = Splitter(self._split) if self._split else None
        self._found = _Ordered([], [])
        self.step()  # most files that will not do are given up at once

    def __iter__(self) -> Iterator[Chunk]:
        for number in count():
            if number == len(self._found.chunks):
                self.step()
            if number == len(self._found.chunks):
                return
            yield self._found.chunks[number]

    @property
    def bounds(self) -> list[float]:
        """The first and last time so far, if there is any."""
        return [time for time, _ in self._found.bounds]

    @property
    def is_over(self) -> bool:
        return self._reached >= self._end or not self.is_ordered

    def step(self) -> None:
        if not self.is_over:
            size = self._chunk_bytes
            end = self._content.next_line((self._reached // size + 1) * size, self._end)
            self._add(_scan(self._content, self._reached, end, size, self._splitter))

    def finish(self, share: Share | None) -> None:
        content, size = self._content, self._chunk_bytes
        if (
            share
            and content.in_place
            and self.is_ordered
            and self._end - self._reached > _JOB_BYTES
        ):
            cuts = content.cuts(self._reached, self._end, max(1, _JOB_BYTES // size) * size)
            path = os.path.abspath(content.settings.path)
            jobs = (_Job(path, *span, size, self._split) for span in pairwise(cuts))
            # No more are handed out once it is over, but those that are out must come back.
            wanted = takewhile(lambda _: self.is_ordered, jobs)
            for result in share(map(msgspec.msgpack.encode, wanted)):
                self._add(msgspec.msgpack.decode(result, type=_Ordered | None))
        while not self.is_over:
            self.step()

    def _add(self, part: _Ordered | None) -> None:
        if part is None or not self.is_ordered or not self._found.extend(part):
            self.is_ordered = False
        else:
            self._reached += sum(chunk.size for chunk in part.chunks)


def run_job(job: bytes) -> bytes:
    """Check one stretch of a file. Any process can do it."""
    path, start, end, size, split = msgspec.structs.astuple(msgspec.msgpack.decode(job, type=_Job))
    with closing(Content(SourceSettings(path=path, format="jsonl"))) as content:
        try:
            splitter = Splitter(split) if split else None
            return msgspec.msgpack.encode(_scan(content, start, end, size, splitter))
        except CorrelatorError:  # The coordinator meets it again when it reads the file itself.
            return msgspec.msgpack.encode(None)


def _scan(
    content: Content, start: int, end: int, chunk_bytes: int, splitter: Splitter | None
) -> _Ordered | None:
    found = _Ordered([], [])
    for data in content.chunks(start, end, chunk_bytes):
        lines = line_ends(data) + (not data.endswith(b"\n"))
        keyed = splitter.read(data, lines) if splitter else None
        ends = None if keyed else dated_ends(data, lines)
        times, nanos = (keyed[0], []) if keyed else ends or fine_times(data, lines) or (None, [])
        if times is None or not in_order(times) or len(data) > LINE_LIMIT:
            return None
        if nanos and sorted(moments := list(zip(times, nanos, strict=True))) != moments:
            return None
        chunk = Chunk(len(data), lines, lines if ends else len(times), keyed[1] if keyed else b"")
        bounds = [(times[at], nanos[at] if nanos else 0) for at in ((0, -1) if times else ())]
        if not found.extend(_Ordered([chunk], bounds)):
            return None
    return found
