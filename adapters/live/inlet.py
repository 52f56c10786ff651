"""One live source: turns what it receives into rows, and says how far its time has come."""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import msgspec

from ...runtime.durations import seconds
from ...runtime.events import Event, EventTypes
from ..formats.reader import Progress
from ..ordering.batches import Batch, time_span
from ..ordering.clocks import steady, wall_clock
from ..ordering.watermarks import Backlog, Watermark
from ..schema.blocks import Block, BlockDecoder, pack_events
from ..schema.kinds import Chooser
from ..settings import format_of, ignores_times, source_name
from .decoder import Lines, LiveDecoder, Piece
from .decoders import is_json_lines, may_be_plain, new_decoder
from .far_rows import FarBlock, FarPiece, Stretch
from .receiver import Arrival, Receiver, Resumed, weight
from .transport import Received
from .turns import AT_ONCE, Place, Run, Turn

_SAME_MOMENT = 0.005
"""Deliveries that come this close together are decoded as one."""
_JOINED_BYTES = 64 << 10
_IDLE_AFTER = 1.0
_PROMPT = 5.0, 0.1
"""A partition that is within this much of the present is idle after only that long."""
_CURRENT = 60.0
_LISTENING = 0.25
_PARKED_BYTES = 2 << 20
"""A partition is paused once this much of it is parked, and goes on at half as much."""


class Reach(NamedTuple):
    """How far one source lets the clock go."""

    bound: float
    """Input that is earlier than this is not expected any more. Infinite if none is."""
    drift: float
    """How far its own time has come. The clock passes that only for another source's."""
    sorted_to: float = math.inf
    """Later rows should wait for as long as there is room, as earlier ones may be coming."""
    bound_in_past: float = math.inf
    """A further bound, for as long as no source is current."""
    is_current: bool = False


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


class _Partition:
    def __init__(self, place: Place, decoder: LiveDecoder, now: float) -> None:
        self.place, self.decoder, self.heard_at = place, decoder, now
        self.watermark = Watermark(place.latest, place.lead, place.allowance, place.delay)
        self.learned_at = now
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
        self._lateness = seconds(source.lateness)
        self._idle_after = None if source.idle_after is None else seconds(source.idle_after)
        self._is_json = format_of(source).name == "jsonl"
        self._partitions: dict[str, _Partition] = {}
        self._parking: dict[str, _Partition] = {}
        self._stamp = self._current_at = -math.inf
        self._backlog = Backlog(-math.inf)
        self._started_at = self._first_lead = -math.inf
        # An app of timers alone would wait for ever for its first event.
        self._is_unused = bool(source.url) and source.clock is None and not types.listened
        self.on_wall_clock = ignores_times(source)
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

    def start(
        self, places: dict[str, Place], recovering: bool, was_down: bool, lead: float | None = None
    ) -> None:
        """`lead` is that which its first rows with a time go on from."""
        self._first_lead = -math.inf if lead is None else lead
        now = self._started_at = steady()
        self._backlog = Backlog(now)
        for name, place in places.items():
            copy = msgspec.structs.replace(place, progress=msgspec.structs.replace(place.progress))
            if place.withheld:  # If it is gone, it is still reported as cut off.
                rest = self.receiver.transport.recall(place.position, place.withheld)
                copy.progress.rest = rest or b"?"
            self._partitions[name] = self._partition_at(copy, now)
        self._choose_clock()
        positions = {name: place.position for name, place in places.items()}
        self.receiver.start(positions, recovering, was_down)

    def restart(self, receiver: Receiver) -> None:
        """Go on from what has been taken, with a new receiver in place of one that has stopped."""
        receiver.succeed(self.receiver)
        self.receiver, self._started_at = receiver, (now := steady())
        self._parking.clear()
        for name, old in self._partitions.items():
            self._partitions[name] = _Partition(old.place, old.decoder, now)
            self._partitions[name].watermark = old.watermark
        receiver.start({name: own.place.position for name, own in self._partitions.items()}, False)

    def new_decoder(self, progress: Progress | None = None) -> LiveDecoder:
        transport = self.receiver.transport
        return new_decoder(transport, self._chooser, progress or Progress(), self._warn)

    def stop(self) -> None:
        """Read no more. What has been read, and cannot be again, is left to be taken."""
        receiver = self.receiver
        receiver.stop()
        if not receiver.transport.can_resend:
            return
        if receiver.waiting or self._parking:
            receiver.waiting.clear()
            receiver.empty_at = -math.inf
        self._backlog.pass_time(receiver.empty_at, math.inf)

    def is_done(self) -> bool:
        return self.receiver.has_ended and not (self.receiver.waiting or self._parking)

    def has_work(self) -> bool:
        return bool(self.receiver.waiting or self._parking) or self._stuck() is not None

    def reach(self, ceiling: float = math.inf) -> Reach:
        """The clock can move to `ceiling` with no timer firing."""
        receiver = self.receiver
        quiet, is_down, is_resending = (
            receiver.quiet_until(),
            receiver.is_down,
            receiver.is_resending,
        )
        is_done, is_waiting = self.is_done(), bool(receiver.waiting)
        if self.on_wall_clock:
            is_heard = not (is_waiting or is_resending)
            reached = max(self._stamp, quiet + wall_clock.offset if is_heard else -math.inf)
            if is_done:
                return Reach(math.inf, reached)
            # What it has yet to give can be stamped as well at any time before the next timer.
            reached = max(reached, min(ceiling, wall_clock.now()))
            return Reach(reached, reached, is_current=True)
        if is_done:
            return Reach(math.inf, self._latest())
        quiet = self._current_at if is_waiting else max(self._current_at, quiet)
        if not (is_waiting or self._parking or any(e.pauses for e in self._partitions.values())):
            self._backlog.pass_time(quiet, steady())
        reach = self._reach_by(quiet, is_waiting or is_down)
        is_last = receiver.is_pipe and receiver.transport.closing.is_set()
        limits = reach.sorted_to, math.inf if is_last else self._backlog.bound
        return reach._replace(sorted_to=min(*limits, ceiling if is_resending else math.inf))

    @property
    def is_silent(self) -> bool:
        receiver, source = self.receiver, self._source
        is_quiet = not (receiver.waiting or receiver.is_down) and self._latest() == -math.inf
        return is_quiet and bool(source.url) and source.clock is None

    def hindrance(self) -> str:
        """Why it would hold the clock back."""
        if self.receiver.is_down:
            return "it cannot be reached"
        if self.receiver.waiting or self.receiver.quiet_until() < steady() - _IDLE_AFTER:
            return "it has input that is yet to be read"
        if self.receiver.is_resending:
            return "its producers may be about to send again"
        if self._latest() == -math.inf:
            return "it has given nothing yet"
        return "its next rows may be from before that"

    def _latest(self) -> float:
        return max((each.watermark.latest for each in self._partitions.values()), default=-math.inf)

    def _is_idle(self, heard_at: float, watermark: Watermark, quiet: float) -> bool:
        usual = _PROMPT[1] if watermark.is_within(_PROMPT[0]) else _IDLE_AFTER
        return not quiet - heard_at < (usual if self._idle_after is None else self._idle_after)

    def _reach_by(self, quiet: float, has_input: bool) -> Reach:
        """On event time, given that nothing from before `quiet` is still to come."""
        lateness, is_automatic = self._lateness, self._idle_after is None
        present = quiet + wall_clock.offset
        bounds, silences, drift, is_current = [], [], -math.inf, False
        for each in self._partitions.values():
            mark = each.watermark
            own, is_idle = mark.latest - lateness, self._is_idle(each.heard_at, mark, quiet)
            drift = max(drift, mark.after_silence(quiet, lateness) if is_idle else own)
            is_current |= mark.is_within(_CURRENT)
            if each.parked or each.pauses:
                bounds.append(own)
            elif not is_idle and is_automatic and mark.is_within(_PROMPT[0]):
                bounds.append(max(own, present - mark.delay - lateness))
            elif not is_idle and (mark.latest > -math.inf or not self._is_known_empty(quiet)):
                bounds.append(own)
            elif is_automatic and -math.inf < mark.latest <= wall_clock.now():
                silences.append(max(own, present - mark.delay))
        if not self._partitions and not self._is_known_empty(quiet):
            bounds += [] if self._is_idle(self._started_at, Watermark(), quiet) else [-math.inf]
        if bounds:
            return Reach(min(bounds), drift, min(silences, default=math.inf), math.inf, is_current)
        if has_input:
            return Reach(drift, drift, is_current=is_current)
        if is_automatic and not silences and quiet < steady() - _LISTENING:
            silences.append(present)
        # Silence speaks only for the present, and a pipe's next rows may be from the past.
        is_slow = self.receiver.is_pipe and is_automatic
        is_slow = (
            is_slow and steady() < max(self._current_at, self._started_at) + self.receiver.grace
        )
        bound = max(drift, min(silences, default=math.inf))
        return Reach(bound, drift, math.inf, drift if is_slow else math.inf, is_current)

    def _is_known_empty(self, quiet: float) -> bool:
        """Whether it need not be waited for, though it has given nothing yet."""
        is_sure = self.receiver.transport.knows_backlog and self._idle_after is None
        return is_sure and quiet >= self._started_at and not self.receiver.waiting

    def _choose_clock(self) -> None:
        """One row with a time puts it on event time for good."""
        is_untimed = any(not each.decoder.progress.has_times for each in self._partitions.values())
        is_untimed = (is_untimed or self._is_unused) and self._latest() == -math.inf
        self.on_wall_clock = ignores_times(self._source) or is_untimed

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
            watermark = msgspec.structs.astuple(partition.watermark)
            place = Place(partition.place.position, logged, *watermark)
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
            if slowest.watermark.latest - self._lateness <= bound:
                return self._unpark(name), slowest.parked, partial(self._unpark, name)
        while receiver.waiting and not (turn.runs and _is_far_block(receiver.waiting[0])):
            arrival = receiver.take()
            if isinstance(item := arrival.item, Resumed):
                self._partitions[item.partition].pauses -= 1
                self._partitions[item.partition].heard_at = arrival.at
            elif not isinstance(item, Received):
                self._announce(item, arrival, turn)
            elif (own := self._partitions.get(item.partition)) and (
                own.parked or own.watermark.latest - self._lateness > bound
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
            if each.decoder.is_stuck and self._is_idle(
                each.heard_at, Watermark(), self.receiver.empty_at
            ):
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
        now, decoder.latest = first.at + wall_clock.offset, self._latest()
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
        return max(moment.plain_from, self._latest())

    def _place(
        self,
        piece: Piece,
        partition: _Partition,
        arrival: Arrival,
        now: float,
        turn: Turn,
        moment: Moment,
    ) -> None:
        """Give the rows of `piece`, which were read at `now`, their clock readings."""
        untimed_at = now if piece.untimed_at is None else piece.untimed_at
        is_untimed = piece.plain is None and piece.times.count(untimed_at) == len(piece.times)
        if is_untimed and self._latest() == -math.inf and self._source.clock is None:
            partition.decoder.progress.has_times, self.on_wall_clock = False, True
        elif not is_untimed:
            self.on_wall_clock = ignores_times(self._source)
        if piece.plain is not None:
            turn.plain = self._as_it_came(piece.plain)
        if self.on_wall_clock:
            stamp = self._stamp_of(now, arrival.is_backlog, moment)
            if turn.plain is not None:
                turn.plain.opening = turn.plain.closing = turn.stamp = stamp
            else:
                keys = [stamp] * len(piece.records)
                turn.runs.append(Run(self._source.channel, keys, piece.records))
        elif turn.plain is None:
            keys = self._keys(piece, partition.watermark, untimed_at, arrival)
            if moment.clock is not None and min(keys) < moment.clock:
                pairs = zip(keys, piece.times, strict=True)
                turn.late += sum(k < moment.clock and t != untimed_at for k, t in pairs)
            turn.runs.append(Run(self._source.channel, keys, piece.records))
            self._note(keys, partition, arrival, moment)
        elif turn.plain.opening is not None and turn.plain.closing is not None:
            self._note([turn.plain.opening, turn.plain.closing], partition, arrival, moment)

    def _keys(
        self, piece: Piece, watermark: Watermark, untimed_at: float, arrival: Arrival
    ) -> list[float]:
        """A row with no time follows the one before it. One from a fast clock goes as it came."""
        keys, now = piece.times, arrival.at + wall_clock.offset
        if untimed_at in keys:
            timed = [each for each in keys if each != untimed_at]
            before = max(self._latest(), min(timed, default=arrival.at + watermark.lead))
            before = untimed_at if before == -math.inf else min(before, untimed_at)
            keys = [before := before if each == untimed_at else each for each in keys]
        if not piece.is_table and max(keys) > now:
            keys = [min(each, now) for each in keys]
        return keys

    def _note(
        self, keys: list[float], partition: _Partition, arrival: Arrival, moment: Moment
    ) -> None:
        """Move the partition's time past rows with these keys."""
        mark, first, last = partition.watermark, min(keys), max(keys)
        self._backlog.pass_time(-math.inf if self._parking else arrival.missed_at, arrival.at)
        keeps_pace = mark.keeps_pace(first, last, arrival.at, self._lateness)
        if arrival.is_backlog or not keeps_pace:
            self._backlog.add(self._latest() - self._lateness, arrival.at, keeps_pace)
        if last >= mark.latest:  # an older row is out of order, which silence is not to blame for
            oldest = first if first >= mark.latest else min(k for k in keys if k >= mark.latest)
            mark.learn(oldest, arrival.missed_at, arrival.at - partition.learned_at)
            partition.learned_at = arrival.at
        # Time goes on from the clock, even if all that the source gives is behind it.
        floor = -math.inf if moment.clock is None else moment.clock
        if mark.latest == -math.inf:
            mark.lead = self._first_lead
        mark.advance(max(last, floor), arrival.at, arrival.is_backlog)

    def _stamp_of(self, at: float, is_backlog: bool, moment: Moment) -> float:
        """A backlog came at some time unknown, so it must not be the cause of a timeout."""
        at = min(at, moment.ceiling) if is_backlog else at
        self._stamp = max(self._stamp, at, -math.inf if moment.clock is None else moment.clock)
        return self._stamp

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
