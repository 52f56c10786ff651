"""The live rows that an earlier one may yet come before, and the batches that they leave in."""

import math
from bisect import bisect_right
from itertools import count, groupby, repeat
from operator import itemgetter
from typing import Any

import msgspec

from ...runtime.events import EventTypes, wire_name
from ..ordering.batches import Batch, channel_blocks
from ..schema.blocks import BlockDecoder, pack_events, pack_ignored
from .far_rows import Stock, far_block, records_of
from .turns import AT_ONCE, Run, Turn

MOST_BYTES = 96 << 20
"""A backlog is sorted within this much memory, which is about 500,000 short rows."""

_ERA = 10 * 365 * 86400.0
_ROW_BYTES = 130
_MOST_ROWS = 8192

_Row = tuple[float, int, str, bytes]
"""The key, the order of arrival, the channel and the record. A FarRecord may stand for that."""

_record = itemgetter(3)


class Hold(msgspec.Struct, dict=True):
    rows: list[_Row] = msgspec.field(default_factory=list, name="heap")
    arrived: int = 0
    batches: list[tuple[int, Batch]] = []
    """Rows that came in order, still as they came, each after its first row's number."""

    def __post_init__(self) -> None:
        self.rows.sort()
        self._unsorted: list[_Row] = []
        self._first_unsorted = math.inf
        self.count = len(self.rows) + sum(batch.count for _, batch in self.batches)
        self._bytes = _size(self.rows) + sum(_data_size(batch) for _, batch in self.batches)

    @property
    def is_full(self) -> bool:
        return self._bytes + _ROW_BYTES * self.count > MOST_BYTES

    @property
    def first(self) -> float:
        """The earliest key."""
        row = min(self._first_unsorted, self.rows[0][0] if self.rows else math.inf)
        return min(row, _span(self.batches[0][1])[0]) if self.batches else row

    @property
    def last_in_order(self) -> float:
        """A batch that is to stay as it came must not start before this."""
        return _span(self.batches[-1][1])[1] if self.batches else -math.inf

    def overflow(self) -> float:
        """The key up to which rows must go to make room, if they can."""
        if not self.is_full:
            return -math.inf
        rows = self._sorted()
        row = rows[min(len(rows), _MOST_ROWS) - 1][0] if rows else math.inf
        return min(row, _span(self.batches[0][1])[1]) if self.batches else row

    def has_ready(self, horizon: float) -> bool:
        return self.count > 0 and self.first <= horizon

    def decide(self, turn: Turn, horizon: float, clock: float | None, types: EventTypes) -> Batch:
        """Note in `turn` what may go now, and give what `repeat` will."""
        if turn.plain is not None:
            if turn.stamp is not None or (not self.count and _span(turn.plain)[1] <= horizon):
                return turn.plain
            turn.deferred, turn.plain = turn.plain, None
        self._add(turn)
        if not self.has_ready(horizon):
            return self._release(turn, clock)
        rows = self._sorted()
        # Rows that have no time must not be held back until the clock starts, nor start it.
        if clock is None and self.first == AT_ONCE:
            horizon = AT_ONCE
        elif AT_ONCE < self.first < horizon - _ERA:  # the clock may have to start anew after those
            horizon, turn.until = self.first + _ERA, None
        if self._is_batch_next(horizon):
            number, batch = self.batches[0]
            closing = _span(batch)[1]
            if closing <= horizon and not (rows and rows[0][:2] < (closing, number)):
                turn.takes_batch, turn.until = True, None
                return self._release(turn, clock)
            turn.unpacked = _rows_of(batch, types, turn)
            self._unpack(turn.unpacked)
        end = horizon, math.inf
        if self.batches:
            end = min(end, (_span(self.batches[0][1])[0], self.batches[0][0]))
        turn.released = min(_MOST_ROWS, bisect_right(self._sorted(), end))
        left = rows[turn.released][0] if turn.released < len(rows) else math.inf
        left = min(left, _span(self.batches[0][1])[0]) if self.batches else left
        if turn.until is not None and left <= turn.until:
            turn.until = None
        return self._release(turn, clock)

    def repeat(self, turn: Turn, clock: float | None) -> Batch:
        if turn.plain is not None:
            return turn.plain
        self._add(turn)
        if turn.unpacked is not None:
            self._unpack(turn.unpacked)
        return self._release(turn, clock)

    def bring_near(self) -> None:
        """Fetch the far records, as a snapshot must stand by itself."""
        stocks: dict[Stock, list[bytes]] = {}
        rows: list[Any] = self._sorted()
        for at, row in enumerate(rows) if tuple in map(type, map(_record, rows)) else ():
            if type(row[3]) is tuple:
                stock, place = row[3]
                if stock not in stocks:
                    stocks[stock] = records_of(stock.fetch())
                rows[at] = *row[:3], stocks[stock][place]
                self._bytes += len(rows[at][3]) - len(row[3])

    def _is_batch_next(self, horizon: float) -> bool:
        if not self.batches:
            return False
        number, batch = self.batches[0]
        start = _span(batch)[0], number
        return start[0] <= horizon and not (self.rows and self.rows[0][:2] < start)

    def _sorted(self) -> list[_Row]:
        """Only as much is sorted again as the new rows reach back."""
        if new := self._unsorted:
            start = bisect_right(self.rows, min(new))
            self.rows[start:] = sorted(self.rows[start:] + new)
            self._unsorted, self._first_unsorted = [], math.inf
        return self.rows

    def _add(self, turn: Turn) -> None:
        for run in turn.runs:
            self._add_run(run, self.arrived)
            self.arrived += len(run.keys)
        if (batch := turn.deferred) is not None:
            self.batches.append((self.arrived, batch))
            self.arrived += batch.blocks[0].rows
            self.count += batch.count
            self._bytes += _data_size(batch)

    def _add_run(self, run: Run, number: int) -> None:
        self._unsorted += zip(run.keys, count(number), repeat(run.channel), run.records)
        self._first_unsorted = min([self._first_unsorted, *run.keys])
        self.count += len(run.keys)
        self._bytes += sum(map(len, run.records))

    def _take_batch(self) -> tuple[int, Batch]:
        number, batch = self.batches.pop(0)
        self.count -= batch.count
        self._bytes -= _data_size(batch)
        return number, batch

    def _unpack(self, run: Run) -> None:
        self._add_run(run, self._take_batch()[0])

    def _release(self, turn: Turn, clock: float | None) -> Batch:
        if turn.takes_batch:
            return self._take_batch()[1]
        rows = self._sorted()[: turn.released] if turn.released else []
        del self.rows[: turn.released]
        self.count -= len(rows)
        self._bytes -= _size(rows)
        keys, channels, records = (list(map(itemgetter(n), rows)) for n in (0, 2, 3))
        return _batch(turn, keys, channels, records, clock)


def _rows_of(batch: Batch, types: EventTypes, turn: Turn) -> Run:
    """Its bad rows go into `turn`."""
    [block] = batch.blocks
    events, _, failures, ignored, *_ = BlockDecoder(types).decode(block)
    turn.failures += failures
    run = Run(block.channel, [event.time for event in events], [])
    for kind, alike in groupby(events, type):
        run.records += pack_events(kind, list(alike))
    for name in ignored.keys() - set(map(wire_name, set(map(type, events)))):
        run.keys += [_span(batch)[0]] * ignored[name]
        run.records += [pack_ignored(name)] * ignored[name]
    return run


def _span(batch: Batch) -> tuple[float, float]:
    if batch.opening is None or batch.closing is None:  # it has no good row
        return AT_ONCE, AT_ONCE
    return batch.opening, batch.closing


def _size(rows: list[_Row]) -> int:
    return sum(map(len, map(_record, rows)))


def _data_size(batch: Batch) -> int:
    return len(batch.blocks[0].data)


def _batch(
    turn: Turn, keys: list[Any], channels: list[Any], records: list[Any], clock: float | None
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
