"""One live source: turns what it receives into rows, each with its clock reading."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from ...runtime.events import Event, EventTypes
from ..formats.reader import Progress
from ..ordering.batches import Batch, time_span
from ..ordering.clocks import steady, wall_clock
from ..schema.blocks import Block, BlockDecoder, pack_events
from ..schema.kinds import Chooser
from ..settings import format_of, ignores_times, source_name
from .decoder import Lines, LiveDecoder, Piece
from .decoders import is_json_lines, may_be_plain, new_decoder
from .far_rows import FarBlock, FarPiece, Stretch
from .partition import Partition
from .receiver import Arrival, Receiver, Resumed, weight
from .source_clock import Reach, SourceClock
from .transport import Received
from .turns import AT_ONCE, Place, Run, Turn

_SAME_MOMENT = 0.005
"""Deliveries that come this close together are decoded as one."""
_JOINED_BYTES = 64 << 10
_PARKED_BYTES = 2 << 20
"""A partition is paused once this much of it is parked, and goes on at half as much."""


class Moment(NamedTuple):
    """What the run can take now."""

    clock: float | None
    ceiling: float
    """The clock can move to this with no timer firing."""
    plain_from: float
    """Rows that are in order from here on may stay as they came. Infinite if none may."""
    is_clear: bool
    """Whether no row is waiting for its turn."""
    size: int
    is_crowded: bool = False
    """Whether so many rows wait for earlier ones that only the slowest input should be taken."""


class Inlet:
    def __init__(
        self,
        name: str,
        receiver: Receiver,
        types: EventTypes,
        listened: list[type[Event]],
        declared: type[Event] | None,
        warn: Callable[[str], None],
    ) -> None:
        self.name, self.receiver = name, receiver
        self.acknowledgements: list[Callable[[], object]] = []
        """For what `take` has given, to be called once that is durable."""
        source = self._source = receiver.transport.source
        self._warn = warn
        self._is_json = format_of(source).name == "jsonl"
        self._partitions: dict[str, Partition] = {}
        self._parking: dict[str, Partition] = {}
        self.clock = SourceClock(source, self._partitions.values())
        # An app of timers alone would wait for ever for its first event.
        self._is_unused = bool(source.url) and source.clock is None and not types.listened
        self.retype(types, listened, declared)

    def retype(
        self, types: EventTypes, listened: list[type[Event]], declared: type[Event] | None
    ) -> None:
        """Decode what is still to come as these classes."""
        source = self._source
        self._chooser = Chooser(source, types, listened, declared)
        self._blocks = BlockDecoder(types)
        self._is_plain = may_be_plain(self.receiver.transport, listened) and not self.clock.lateness
        for each in self._partitions.values():
            each.decoder = self._partition_at(Place(progress=each.decoder.progress), 0.0).decoder

    def start(
        self, places: dict[str, Place], recovering: bool, was_down: bool, lead: float | None = None
    ) -> None:
        """`lead` is that which its first rows with a time go on from."""
        now = steady()
        for name, place in places.items():
            copy = msgspec.structs.replace(place, progress=msgspec.structs.replace(place.progress))
            if place.withheld:  # If it is gone, it is still reported as cut off.
                rest = self.receiver.transport.recall(place.position, place.withheld)
                copy.progress.rest = rest or b"?"
            self._partitions[name] = self._partition_at(copy, now)
        has_times = all(each.decoder.progress.has_times for each in self._partitions.values())
        self.clock.start(self._is_unused or not has_times, lead)
        positions = {name: place.position for name, place in places.items()}
        self.receiver.start(positions, recovering, was_down)

    def restart(self, receiver: Receiver) -> None:
        """Go on from what has been taken, with a new receiver in place of one that has stopped."""
        receiver.succeed(self.receiver)
        self.receiver, now = receiver, steady()
        self._parking.clear()
        for name, old in self._partitions.items():
            self._partitions[name] = Partition(Place(old.position), old.decoder, now)
            self._partitions[name].watermark = old.watermark
        receiver.start({name: own.position for name, own in self._partitions.items()}, False)

    def new_decoder(self, progress: Progress | None = None) -> LiveDecoder:
        transport = self.receiver.transport
        return new_decoder(transport, self._chooser, progress or Progress(), self._warn)

    def stop(self) -> None:
        """Read no more. What has been read, and cannot be again, is left to be taken."""
        receiver = self.receiver
        receiver.stop()
        if receiver.transport.can_resend and (receiver.waiting or self._parking):
            receiver.waiting.clear()
            receiver.empty_at = -math.inf
        self.clock.stop(receiver)

    def is_done(self) -> bool:
        return self.receiver.has_ended and not (self.receiver.waiting or self._parking)

    def has_work(self) -> bool:
        return bool(self.receiver.waiting or self._parking) or self._stuck() is not None

    @property
    def on_wall_clock(self) -> bool:
        return self.clock.on_wall_clock

    @property
    def is_silent(self) -> bool:
        """Whether it is a server that has yet to show which clock it is on."""
        is_quiet = not (self.receiver.waiting or self.receiver.is_down)
        is_open = bool(self._source.url) and self._source.clock is None
        return is_quiet and is_open and self.clock.latest == -math.inf

    def reach(self, ceiling: float = math.inf) -> Reach:
        return self.clock.reach(self.receiver, ceiling)

    def hindrance(self) -> str:
        return self.clock.hindrance(self.receiver)

    def take(self, turn: Turn, moment: Moment) -> None:
        """Add what is waiting to `turn`, up to about `moment.size` bytes."""
        waiting, room, touched = self.receiver.waiting, moment.size, {}
        if not waiting and (stuck := self._stuck()) is not None:
            nothing = Received(b"", self._partitions[stuck].position, stuck)
            waiting.appendleft(Arrival(nothing, self.receiver.empty_at, False))
        while room > 0 and turn.plain is None and (found := self._next(turn, moment)):
            first, queue, take = found
            deliveries: list[Any] = [first.item]
            name, room = deliveries[0].partition, room - weight(deliveries[0])
            while room > 0 and queue and self._joins(first, deliveries[-1], queue[0]):
                deliveries.append(take().item)
                room -= len(deliveries[-1].data) + 1
            if self._decode(deliveries, first, turn, moment):
                touched[name] = self._partitions[name]
        for name, partition in touched.items():
            progress = partition.decoder.progress
            same_head, partition.logged_head = partition.logged_head is progress.head, progress.head
            logged = msgspec.structs.replace(progress, head=b"" if same_head else progress.head)
            watermark = msgspec.structs.astuple(partition.watermark)
            place = Place(partition.position, logged, *watermark)
            if self._source.drop and self.receiver.transport.can_recall and logged.rest.strip():
                place.withheld, logged.rest = len(logged.rest), b""
            turn.places.append((self.name, name, place, same_head))

    def _next(
        self, turn: Turn, moment: Moment
    ) -> tuple[Arrival, deque[Arrival], Callable[[], Arrival]] | None:
        """The delivery to decode next, those that follow it, and what takes one of them."""
        receiver = self.receiver
        parks = moment.is_crowded and receiver.transport.can_pause and not self.on_wall_clock
        bound = self.reach().bound if parks else math.inf
        if self._parking:
            name, slowest = min(self._parking.items(), key=lambda each: each[1].watermark.latest)
            if slowest.watermark.latest - self.clock.lateness <= bound:
                return self._unpark(name), slowest.parked, partial(self._unpark, name)
        while receiver.waiting and not (turn.runs and _is_far_block(receiver.waiting[0])):
            arrival = receiver.take()
            if isinstance(item := arrival.item, Resumed):
                self._partitions[item.partition].pauses -= 1
                self._partitions[item.partition].heard_at = arrival.at
            elif not isinstance(item, Received):
                self._announce(item, arrival, turn)
            elif (own := self._partitions.get(item.partition)) and (
                own.parked or own.watermark.latest - self.clock.lateness > bound
            ):
                self._park(own, item, arrival)
            else:
                return arrival, receiver.waiting, receiver.take
        return None

    def _park(self, partition: Partition, delivery: Received, arrival: Arrival) -> None:
        self._parking[delivery.partition] = partition
        partition.parked.append(arrival)
        partition.parked_bytes += weight(delivery)
        if partition.parked_bytes > _PARKED_BYTES and not partition.is_paused:
            partition.is_paused, partition.pauses = True, partition.pauses + 1
            self.receiver.pause(delivery.partition, True)

    def _unpark(self, name: str) -> Arrival:
        partition = self._parking[name]
        arrival = partition.parked.popleft()
        partition.parked_bytes -= weight(arrival.item)  # type: ignore[arg-type]
        if partition.is_paused and partition.parked_bytes <= _PARKED_BYTES // 2:
            partition.is_paused = False
            self.receiver.pause(name, False)
        if not partition.parked:
            del self._parking[name]
        return arrival

    def _partition_at(self, place: Place, now: float) -> Partition:
        return Partition(place, self.new_decoder(place.progress), now)

    def _stuck(self) -> str | None:
        for name, each in () if self._is_json else self._partitions.items():
            if each.decoder.is_stuck and self.clock.is_idle(each.heard_at, self.receiver.empty_at):
                return name
        return None

    def _joins(self, first: Arrival, last: Received, arrival: Arrival) -> bool:
        item = arrival.item
        if not isinstance(item, Received) or item.partition != last.partition:
            return False
        if arrival.at - first.at > _SAME_MOMENT:
            return False
        if self.receiver.transport.is_stream:
            return not (item.begins or last.ends)
        if item.fields or last.fields or self.receiver.transport.decoder:
            return False
        return self._is_json and _is_a_few_lines(last.data) and _is_a_few_lines(item.data)

    def _decode(
        self, deliveries: list[Received], first: Arrival, turn: Turn, moment: Moment
    ) -> bool:
        """Whether it got far enough to be worth logging."""
        last, name = deliveries[-1], deliveries[0].partition
        if name not in self._partitions:
            self._partitions[name] = self._partition_at(Place(), first.at)
        partition = self._partitions[name]
        decoder = partition.decoder
        now, decoder.latest = first.at + wall_clock.offset, self.clock.latest
        plain_from = self._plain_from(turn, moment)
        if self.receiver.transport.is_stream:
            turn.failures += decoder.begin() if deliveries[0].begins else ()
            data = b"".join([each.data for each in deliveries])
            piece = decoder.stream(data, last.ends, now, plain_from)
        elif last.far:
            piece = self._stand_in(last.far, decoder.progress, turn)
        elif last.data:
            parts = [each.data for each in deliveries]
            data = b"\n".join(map(bytes.rstrip, parts)) if len(parts) > 1 else last.data
            piece = decoder.message(data, now, plain_from, last.fields)
        else:
            piece = Piece()
        partition.position, partition.heard_at = last.position, max(partition.heard_at, first.at)
        # A partition that has been paused since then may have more by now.
        if last.ends and not self.receiver.transport.is_stream and partition.heard_at == first.at:
            partition.heard_at = -math.inf
        if receipts := b"".join([each.receipt for each in deliveries]):
            turn.receipts[self.name] = turn.receipts.get(self.name, b"") + receipts
        self.clock.hear(first, self.receiver.transport.looked_at is not None)
        acknowledgements = [each.acknowledge for each in deliveries if each.acknowledge]
        self.acknowledgements += acknowledgements
        turn.failures += piece.failures
        if piece.plain or piece.records or turn.plain:
            self._place(piece, partition, first, last.far.at if last.far else now, turn, moment)
        has_rows = bool(piece.plain or piece.records or turn.failures)
        return has_rows or bool(acknowledgements) or not decoder.progress.rest

    def _stand_in(self, far: FarPiece, progress: Progress, turn: Turn) -> Piece:
        """A whole block goes straight into `turn`. Only JSON counts lines across messages."""
        line, piece = progress.line if self._is_json else 1, Piece(far.times)
        progress.line = line + far.lines
        for failure in far.failures:
            moved = failure.line and failure.line + line - 1
            piece.failures.append(msgspec.structs.replace(failure, line=moved))
        if not far.rows:
            return piece
        run = len(turn.runs) if far.form == "records" else None
        turn.stretches.append(Stretch(self.name, far.ranges, far.at, run))
        if run is not None:
            places = range(far.first, far.first + far.rows)
            piece.records = list(zip(repeat(far.stock), places))  # type: ignore[arg-type]
            return piece
        block = FarBlock(self._source.channel, b"", far.rows, 0, stocks=[far.stock])
        if far.form == "lines":
            block.rows, block.file, block.first_line = far.lines, source_name(self._source), line
        turn.plain = Batch([block], far.rows, None, None, [])
        return piece

    def _plain_from(self, turn: Turn, moment: Moment) -> float:
        """From which time on rows may be left as they came."""
        if not self._is_plain or len(self._partitions) > 1 or turn.runs:
            return math.inf
        if ignores_times(self._source):
            return -math.inf if moment.is_clear and moment.plain_from < math.inf else math.inf
        return max(moment.plain_from, self.clock.latest)

    def _place(
        self,
        piece: Piece,
        partition: Partition,
        arrival: Arrival,
        now: float,
        turn: Turn,
        moment: Moment,
    ) -> None:
        """Give the rows of `piece`, which were read at `now`, their clock readings."""
        untimed_at = now if piece.untimed_at is None else piece.untimed_at
        is_untimed = piece.plain is None and piece.times.count(untimed_at) == len(piece.times)
        self.clock.choose(is_untimed)
        if self.on_wall_clock and is_untimed and self._source.clock is None:
            partition.decoder.progress.has_times = False  # for the next run to know
        channel, clock = self._source.channel, -math.inf if moment.clock is None else moment.clock
        if piece.plain is not None:
            turn.plain = self._as_it_came(piece.plain)
        if self.on_wall_clock:
            stamp = self.clock.stamp(now, arrival.is_backlog, clock, moment.ceiling)
            if turn.plain is not None:
                turn.plain.opening = turn.plain.closing = turn.stamp = stamp
            else:
                turn.runs.append(Run(channel, [stamp] * len(piece.records), piece.records))
        elif turn.plain is None:
            keys = self.clock.keys(piece, partition, untimed_at, arrival.at)
            if min(keys) < clock:
                pairs = zip(keys, piece.times, strict=True)
                turn.late += sum(key < clock and time != untimed_at for key, time in pairs)
            turn.runs.append(Run(channel, keys, piece.records))
            self.clock.advance(partition, keys, len(keys), arrival, clock)
        elif turn.plain.opening is not None and turn.plain.closing is not None:
            ends = [turn.plain.opening, turn.plain.closing]
            self.clock.advance(partition, ends, turn.plain.count, arrival, clock)

    def _as_it_came(self, plain: Lines) -> Batch:
        name = source_name(self._source)
        block = Block(self._source.channel, plain.data, plain.lines, 0, None, name, plain.first)
        if plain.span:
            block.file, block.first_line = "", None
        is_needless = plain.span or self.on_wall_clock
        span = (plain.span or (None, None)) if is_needless else time_span(self._blocks, plain.data)
        return Batch([block], plain.rows, *span, [])

    def _announce(self, event: Event, arrival: Arrival, turn: Turn) -> None:
        """It goes at once, as the clock may be held until the outage is over."""
        cause = getattr(event, "cause", None)
        name = source_name(self._source)
        self._warn(f"cannot read {name}: {cause}; trying again" if cause else f"{name} is back")
        turn.down[self.name], time = cause is not None, arrival.at + wall_clock.offset
        records = pack_events(type(event), [msgspec.structs.replace(event, time=time)])
        turn.runs.append(Run(self._source.channel, [AT_ONCE], records))


def _is_a_few_lines(data: bytes) -> bool:
    return len(data) < _JOINED_BYTES and is_json_lines(data)


def _is_far_block(arrival: Arrival) -> bool:
    """It needs a turn of its own."""
    item = arrival.item
    return isinstance(item, Received) and item.far is not None and item.far.form != "records"
