"""What one epoch of live input consists of, and the rows that wait for their turn."""

import math
from bisect import bisect_right
from heapq import heappop, heappush
from typing import Any

import msgspec

from ...runtime.events import Failure
from ..files.segments import Batch, channel_blocks
from .decoder import Progress
from .far_rows import Stock, Stretch, far_block, near, records_of

AT_ONCE = -math.inf
"""The key of a row that is delivered at whatever the clock reads."""

_MOST_ROWS = 8192

_Row = tuple[float, int, str, bytes]
"""The key, the order of arrival, the channel and the record. A FarRecord may stand for that."""


class Place(msgspec.Struct, array_like=True):
    """How far one partition of a source has been read."""

    position: Any = None
    progress: Progress = msgspec.field(default_factory=Progress)
    latest: float = -math.inf
    """The latest event time so far."""
    lead: float = -math.inf
    """Event time minus the wall clock, by which time goes on while the source is quiet."""


class Run(msgspec.Struct, array_like=True):
    """Rows that came together. A row's key is the clock reading at which it is delivered."""

    channel: str
    keys: list[float]
    records: list[bytes]


class Turn(msgspec.Struct):
    """A record of the input log. The same turns make the same epochs, with no source or clock."""

    epoch: int
    plain: Batch | None = None
    """Input that needs no ordering, in place of `runs` and `released`."""
    stamp: float | None = None
    """The clock reading for all of `plain`, if that is not each row's own time."""
    runs: list[Run] = []
    released: int = 0
    """How many rows, of these and of those held before, the epoch takes."""
    until: float | None = None
    failures: list[Failure] = []
    late: int = 0
    places: list[tuple[str, str, Place, bool]] = []
    """Source, partition, place, and whether the head, which is then left out, is as before."""
    files: bytes | None = None
    """The position of the finite sources, if it moved."""
    receipts: dict[str, bytes] = {}
    """By source, end to end."""
    answered: dict[str, int] = {}
    """By sink, the number of the last event whose response is among `runs`."""
    stretches: list[Stretch] = []
    """The messages whose rows are far, and are not logged."""
    stamped: list[str] | None = None
    """The channels whose rows are on the wall clock. None stands for all."""

    def for_the_log(self) -> Turn:
        if not self.stretches:
            return self
        replace, far = msgspec.structs.replace, {each.run for each in self.stretches}
        runs = [replace(run, records=[]) if at in far else run for at, run in enumerate(self.runs)]
        plain = self.plain and replace(self.plain, blocks=list(map(near, self.plain.blocks)))
        return replace(self, runs=runs, plain=plain)

    @property
    def rows(self) -> int:
        """How many it brings."""
        return self.plain.count if self.plain else sum(len(run.keys) for run in self.runs)

    @property
    def is_empty(self) -> bool:
        has_rows = self.plain or self.runs or self.released or self.failures
        return not (has_rows or self.places or self.files) and self.until is None


class Hold(msgspec.Struct):
    """Rows that an earlier one may yet come before."""

    heap: list[_Row] = []
    arrived: int = 0

    def has_ready(self, horizon: float) -> bool:
        return bool(self.heap) and self.heap[0][0] <= horizon

    def decide(self, turn: Turn, horizon: float, clock: float | None) -> Batch:
        """Note in `turn` what may go now, and give what `repeat` will."""
        # Rows that have no time must not be held back until the clock starts, nor start it.
        earliest = [*(row[0] for row in self.heap[:1]), *(min(run.keys) for run in turn.runs)]
        if clock is None and AT_ONCE in earliest:
            horizon = AT_ONCE
        keys, channels, records = self._release(turn.runs, horizon, _MOST_ROWS)
        turn.released = len(keys)
        if turn.until is not None and self.has_ready(turn.until):
            turn.until = None
        return _batch(turn, keys, channels, records, clock)

    def repeat(self, turn: Turn, clock: float | None) -> Batch:
        return _batch(turn, *self._release(turn.runs, math.inf, turn.released), clock)

    def bring_near(self) -> None:
        """Fetch the far records, as a snapshot must stand by itself."""
        stocks: dict[Stock, list[bytes]] = {}
        rows: list[Any] = self.heap
        for at, row in enumerate(rows):
            if type(row[3]) is tuple:
                stock, place = row[3]
                if stock not in stocks:
                    stocks[stock] = records_of(stock.fetch())
                rows[at] = *row[:3], stocks[stock][place]

    def _release(
        self, runs: list[Run], horizon: float, most: int
    ) -> tuple[list[float], list[str], list[bytes]]:
        heap = self.heap
        if len(runs) == 1 and not heap and sorted(runs[0].keys) == runs[0].keys:
            channel, keys, records = msgspec.structs.astuple(runs[0])
            count = min(most, bisect_right(keys, horizon))
            self._add(Run(channel, keys[count:], records[count:]))
            return keys[:count], [channel] * count, records[:count]
        for run in runs:
            self._add(run)
        rows: list[_Row] = []
        while heap and heap[0][0] <= horizon and len(rows) < most:
            rows.append(heappop(heap))
        return [row[0] for row in rows], [row[2] for row in rows], [row[3] for row in rows]

    def _add(self, run: Run) -> None:
        heap, channel = self.heap, run.channel
        for number, (key, record) in enumerate(
            zip(run.keys, run.records, strict=True), self.arrived
        ):
            heappush(heap, (key, number, channel, record))
        self.arrived += len(run.keys)


def _batch(
    turn: Turn, keys: list[float], channels: list[str], records: list[bytes], clock: float | None
) -> Batch:
    """Its positions count from zero."""
    batch = Batch([], len(keys), None, None, turn.failures, turn.late)
    if keys:
        names = {name: at for at, name in enumerate(dict.fromkeys(channels))}
        has_far = tuple in map(type, records)
        sources, known = map(names.__getitem__, channels), [b""] * len(keys) if has_far else records
        batch.blocks = channel_blocks(known, sources, list(names), 0)
        for at, block in enumerate(batch.blocks if has_far else ()):
            own = [records[each] for each in block.positions] if block.positions else records
            batch.blocks[at] = far_block(block, own)
        if clock is not None or keys[-1] > AT_ONCE:
            floor = AT_ONCE if clock is None else clock
            batch.opening, batch.closing = max(floor, keys[0]), max(floor, keys[-1])
            for block in batch.blocks:
                block.clocks = [keys[at] for at in block.positions] if block.positions else keys
    if turn.until is not None:
        batch.opening = turn.until if batch.opening is None else batch.opening
        batch.closing = turn.until if batch.closing is None else max(turn.until, batch.closing)
    return batch
