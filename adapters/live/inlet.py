"""One live source: turns what it receives into rows, and says how far its time has come."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import accumulate, repeat
from operator import lt
from typing import Any, NamedTuple

import msgspec

from ...runtime.durations import seconds
from ...runtime.events import Event, EventTypes
from ..files.segments import Batch, time_span
from ..schema.blocks import Block, BlockDecoder, pack_events
from ..schema.kinds import Chooser
from ..settings import format_of, source_name
from .decoder import Lines, LiveDecoder, Piece, Progress
from .decoders import is_json_lines, may_be_plain, new_decoder
from .far_rows import FarBlock, FarPiece, Stretch
from .receiver import Arrival, Receiver, Resumed, weight
from .transport import Received
from .turns import AT_ONCE, Place, Run, Turn

_SAME_MOMENT = 0.005
"""Deliveries that come this close together are decoded as one."""
_JOINED_BYTES = 64 << 10
_PARKED_BYTES = 2 << 20
"""A partition is paused once this much of it is parked, and goes on at half as much."""


class Reach(NamedTuple):
    """How far the clock may go."""

    bound: float
    """Input that is earlier than this is not expected any more. Infinite if none is."""
    drift: float
    """What the time is taken to be while no source has a bound."""


class Moment(NamedTuple):
    """What the run can take now."""

    clock: float | None
    ceiling: float
    """The clock can move to this with no timer firing."""
    takes_plain: bool
    size: int
    is_crowded: bool = False
    """Whether so many rows wait for earlier ones that only the slowest input should be taken."""


class _Partition:
    def __init__(self, place: Place, decoder: LiveDecoder, now: float) -> None:
        self.place, self.decoder, self.heard_at = place, decoder, now
        self.logged_head: bytes | None = None
        self.parked: deque[Arrival] = deque()
        """What came while it was ahead of another. That is neither decoded nor logged yet."""
        self.parked_bytes = 0
        self.is_paused = False
        self.pauses = 0
        """How many the receiver has yet to end."""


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
        self._lateness, self._idle_after = seconds(source.lateness), seconds(source.idle_after)
        self._is_json = format_of(source).name == "jsonl"
        self._partitions: dict[str, _Partition] = {}
        self._parking: dict[str, _Partition] = {}
        self._stamp = self._current_at = -math.inf
        self.retype(types, listened, declared)

    def retype(
        self, types: EventTypes, listened: list[type[Event]], declared: type[Event] | None
    ) -> None:
        """Decode what is still to come as these classes."""
        source = self._source
        self._chooser = Chooser(source, types, listened, declared)
        self._blocks = BlockDecoder(types)
        self._is_plain = may_be_plain(self.receiver.transport, listened) and not self._lateness
        for each in self._partitions.values():
            each.decoder = self._partition_at(Place(progress=each.decoder.progress), 0.0).decoder

    def start(self, places: dict[str, Place], recovering: bool, now: float) -> None:
        self._started_at = now
        self._default = self._partition_at(Place(), now)
        for name, place in places.items():
            copy = msgspec.structs.replace(place, progress=msgspec.structs.replace(place.progress))
            self._partitions[name] = self._partition_at(copy, now)
        self.receiver.start({name: place.position for name, place in places.items()}, recovering)

    def restart(self, receiver: Receiver, now: float) -> None:
        """Go on from what has been taken, with a new receiver in place of one that has stopped."""
        receiver.succeed(self.receiver)
        self.receiver, self._started_at = receiver, now
        self._parking.clear()
        for name, old in self._partitions.items():
            self._partitions[name] = _Partition(old.place, old.decoder, now)
        receiver.start({name: own.place.position for name, own in self._partitions.items()}, False)

    def new_decoder(self, progress: Progress | None = None) -> LiveDecoder:
        transport = self.receiver.transport
        return new_decoder(transport, self._chooser, progress or Progress(), self._warn)

    @property
    def on_wall_clock(self) -> bool:
        return next(iter(self._partitions.values()), self._default).decoder.on_wall_clock

    def is_done(self) -> bool:
        return self.receiver.has_ended and not (self.receiver.waiting or self._parking)

    def has_work(self) -> bool:
        return bool(self.receiver.waiting or self._parking) or self._stuck() is not None

    def reach(self) -> Reach:
        receiver, partitions = self.receiver, self._partitions.values()
        quiet = receiver.quiet_until()
        is_done, is_waiting = self.is_done(), bool(receiver.waiting)
        if self.on_wall_clock:
            reached = self._stamp if is_waiting else max(self._stamp, quiet)
            return Reach(math.inf if is_done else reached, reached)
        current = self._current_at if is_waiting else max(self._current_at, quiet)
        if not partitions:
            is_idle = is_done or current - self._started_at >= self._idle_after
            return Reach(math.inf if is_idle else -math.inf, -math.inf)
        bounds = [
            each.place.latest - self._lateness
            for each in partitions
            if each.parked
            or (not is_done and (each.pauses or current - each.heard_at < self._idle_after))
        ]
        if is_waiting and not bounds:
            bounds = [max(each.place.latest for each in partitions) - self._lateness]
        drift = max(max(each.place.latest, current + each.place.lead) for each in partitions)
        return Reach(min(bounds, default=math.inf), drift - (0 if is_done else self._lateness))

    def take(self, turn: Turn, moment: Moment) -> None:
        """Add what is waiting to `turn`, up to about `moment.size` bytes."""
        waiting, room, touched = self.receiver.waiting, moment.size, {}
        if not waiting and (stuck := self._stuck()) is not None:
            nothing = Received(b"", self._partitions[stuck].place.position, stuck)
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
            place = msgspec.structs.replace(partition.place, progress=logged)
            turn.places.append((self.name, name, place, same_head))

    def _next(
        self, turn: Turn, moment: Moment
    ) -> tuple[Arrival, deque[Arrival], Callable[[], Arrival]] | None:
        """The delivery to decode next, those that follow it, and what takes one of them."""
        receiver = self.receiver
        parks = moment.is_crowded and receiver.transport.can_pause and not self.on_wall_clock
        bound = self.reach().bound if parks else math.inf
        if self._parking:
            name, slowest = min(self._parking.items(), key=lambda each: each[1].place.latest)
            if slowest.place.latest - self._lateness <= bound:
                return self._unpark(name), slowest.parked, partial(self._unpark, name)
        while receiver.waiting and not (turn.runs and _is_far_block(receiver.waiting[0])):
            arrival = receiver.take()
            if isinstance(item := arrival.item, Resumed):
                self._partitions[item.partition].pauses -= 1
                self._partitions[item.partition].heard_at = arrival.at
            elif not isinstance(item, Received):
                self._announce(item, arrival, turn, moment)
            elif (own := self._partitions.get(item.partition)) and (
                own.parked or own.place.latest - self._lateness > bound
            ):
                self._park(own, item, arrival)
            else:
                return arrival, receiver.waiting, receiver.take
        return None

    def _park(self, partition: _Partition, delivery: Received, arrival: Arrival) -> None:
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

    def _partition_at(self, place: Place, now: float) -> _Partition:
        return _Partition(place, self.new_decoder(place.progress), now)

    def _stuck(self) -> str | None:
        for name, each in () if self._is_json else self._partitions.items():
            if each.decoder.is_stuck and self.receiver.empty_at - each.heard_at >= self._idle_after:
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
        decoder, place = partition.decoder, partition.place
        plain_from = math.inf
        if self._is_plain and moment.takes_plain and len(self._partitions) == 1 and not turn.runs:
            floor = -math.inf if moment.clock is None else moment.clock
            plain_from = -math.inf if decoder.on_wall_clock else max(floor, place.latest)
        if self.receiver.transport.is_stream:
            turn.failures += decoder.begin() if deliveries[0].begins else ()
            data = b"".join([each.data for each in deliveries])
            piece = decoder.stream(data, last.ends, first.at, plain_from)
        elif last.far:
            piece = self._stand_in(last.far, decoder.progress, turn)
        elif last.data:
            parts = [each.data for each in deliveries]
            data = b"\n".join(map(bytes.rstrip, parts)) if len(parts) > 1 else last.data
            piece = decoder.message(data, first.at, plain_from, last.fields)
        else:
            piece = Piece()
        place.position, partition.heard_at = last.position, max(partition.heard_at, first.at)
        # A partition that has been paused since then may have more by now.
        if last.ends and not self.receiver.transport.is_stream and partition.heard_at == first.at:
            partition.heard_at = -math.inf
        if receipts := b"".join([each.receipt for each in deliveries]):
            turn.receipts[self.name] = turn.receipts.get(self.name, b"") + receipts
        if not first.is_backlog:
            self._current_at = max(self._current_at, first.at)
        acknowledgements = [each.acknowledge for each in deliveries if each.acknowledge]
        self.acknowledgements += acknowledgements
        turn.failures += piece.failures
        read = first._replace(at=last.far.at) if last.far else first
        stamp = self._stamp_of(read, moment) if decoder.on_wall_clock else None
        if last.far and turn.plain:
            turn.plain.opening = turn.plain.closing = turn.stamp = stamp
        elif piece.plain is not None:
            self._pass_on(piece.plain, stamp, place, turn)
        elif stamp is not None and piece.records:
            turn.runs.append(Run(self._source.channel, [stamp] * len(piece.records), piece.records))
        elif piece.records:
            self._order(piece, place, turn, moment.clock)
        if piece.plain or piece.records:
            lead = place.latest - first.at
            place.lead = max(place.lead, lead) if first.is_backlog else lead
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

    def _stamp_of(self, arrival: Arrival, moment: Moment) -> float:
        """A backlog came at some time unknown, so it must not be the cause of a timeout."""
        at = min(arrival.at, moment.ceiling) if arrival.is_backlog else arrival.at
        self._stamp = max(self._stamp, at, -math.inf if moment.clock is None else moment.clock)
        return self._stamp

    def _pass_on(self, plain: Lines, stamp: float | None, place: Place, turn: Turn) -> None:
        name = source_name(self._source)
        block = Block(self._source.channel, plain.data, plain.lines, 0, None, name, plain.first)
        if plain.span:
            block.file, block.first_line = "", None
        span = plain.span if stamp is None else (stamp, stamp)
        opening, closing = span or time_span(self._blocks, plain.data)
        turn.plain, turn.stamp = Batch([block], plain.rows, opening, closing, []), stamp
        if stamp is None and closing is not None:
            place.latest = closing

    def _order(self, piece: Piece, place: Place, turn: Turn, clock: float | None) -> None:
        """A late row is delivered where the source's time stood, however the input was cut."""
        times, lateness = piece.times, self._lateness
        keys, latest = times, times[-1]
        floor = max(place.latest - lateness, -math.inf if clock is None else clock)
        if times[0] < floor or sorted(times) != times:
            floors = accumulate([time - lateness for time in times], max, initial=floor)
            keys, latest = list(map(max, times, floors)), max(times)
            turn.late += sum(map(lt, times, keys))
        place.latest = max(place.latest, latest)
        turn.runs.append(Run(self._source.channel, keys, piece.records))

    def _announce(self, event: Event, arrival: Arrival, turn: Turn, moment: Moment) -> None:
        cause = getattr(event, "cause", None)
        name = source_name(self._source)
        self._warn(f"cannot read {name}: {cause}; trying again" if cause else f"{name} is back")
        key = self._stamp_of(arrival, moment) if self.on_wall_clock else AT_ONCE
        time = key if key > AT_ONCE else moment.clock or 0.0
        records = pack_events(type(event), [msgspec.structs.replace(event, time=time)])
        turn.runs.append(Run(self._source.channel, [key], records))


def _is_a_few_lines(data: bytes) -> bool:
    return len(data) < _JOINED_BYTES and is_json_lines(data)


def _is_far_block(arrival: Arrival) -> bool:
    """It needs a turn of its own."""
    item = arrival.item
    return isinstance(item, Received) and item.far is not None and item.far.form != "records"
