"""The time of one live source: when its rows are delivered, and how far it lets the clock go."""

import math
from collections.abc import Collection
from typing import NamedTuple

from ...runtime.durations import seconds
from ..ordering.clocks import steady, wall_clock
from ..ordering.watermarks import BULK_LULL, LULL, MOST_ALLOWANCE, PACE, Backlog
from ..settings import SourceSettings, ignores_times
from .decoder import Piece
from .partition import Partition
from .receiver import Arrival, Receiver

IDLE_AFTER = 1.0
_PROMPT_IDLE_AFTER = 0.1
_PROMPT = 5.0
"""A partition whose time is this close to the present is prompt."""
CURRENT = 60.0
"""And with this, its rows are not history."""
_BULK_ROWS = 500
_LISTENING = 0.25
"""A source that was found empty this recently would give a row as soon as it had one."""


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


class SourceClock:
    """`partitions` is a view of those that the source has at any time."""

    def __init__(self, source: SourceSettings, partitions: Collection[Partition]) -> None:
        self.on_wall_clock = ignores_times(source)
        self.latest = -math.inf
        """The latest event time of any partition."""
        self.lateness = seconds(source.lateness)
        self._source, self._partitions = source, partitions
        self._idle_after = None if source.idle_after is None else seconds(source.idle_after)
        self._backlog = Backlog(-math.inf)
        self._ahead = -math.inf, -math.inf  # the last stamp from the future, and when it came
        self._ahead_until = self._appeared_at = -math.inf
        self._started_at = self._first_lead = self._current_at = self._stamp = -math.inf

    def start(self, is_untimed: bool, lead: float | None) -> None:
        """`lead` is that which its first rows with a time go on from."""
        self._started_at = steady()
        self._backlog = Backlog(self._started_at)
        self._first_lead = -math.inf if lead is None else lead
        self.latest = max((each.watermark.latest for each in self._partitions), default=-math.inf)
        self.on_wall_clock |= is_untimed and self.latest == -math.inf

    def note_new(self) -> None:
        """It is a file that was not there a moment ago, so its first rows show how late it is."""
        self._appeared_at = steady()

    def answer(self) -> None:
        """What was taken is now in the input log."""
        self._backlog.answer(steady())

    def stop(self, receiver: Receiver) -> None:
        """Only a backlog that the next run can read to its end is still kept back."""
        if receiver.transport.can_resend:
            self._backlog.answer(-math.inf)
            self._backlog.pass_time(receiver.empty_at, math.inf)
        elif not receiver.waiting:
            self._backlog.end()

    def hear(self, arrival: Arrival, only_looks: bool) -> None:
        """If it `only_looks` now and then, a row of one partition says nothing of the others."""
        if not arrival.is_backlog:
            heard = arrival.missed_at if only_looks else arrival.at
            self._current_at = max(self._current_at, heard)

    def choose(self, is_untimed: bool) -> None:
        """Rows have come. One with a time puts the source on event time for good."""
        is_free = self._source.clock is None and self.latest == -math.inf
        self.on_wall_clock = ignores_times(self._source) or (is_untimed and is_free)

    def stamp(self, at: float, is_backlog: bool, clock: float, ceiling: float) -> float:
        """On the wall clock. A backlog came at some time unknown, so it must cause no timeout."""
        self._stamp = max(self._stamp, min(at, ceiling) if is_backlog else at, clock)
        return self._stamp

    def keys(self, piece: Piece, partition: Partition, untimed_at: float, at: float) -> list[float]:
        """A row with no time follows the one before it. One from a fast clock goes as it came."""
        keys, now = piece.times, at + wall_clock.offset
        if untimed_at in keys:
            timed = [each for each in keys if each != untimed_at]
            before = max(self.latest, min(timed, default=at + partition.watermark.lead))
            before = untimed_at if before == -math.inf else min(before, untimed_at)
            keys = [before := before if each == untimed_at else each for each in keys]
        if piece.is_table or max(keys) <= now:
            return keys
        # Stamps that run ahead faster than real time are from no clock, and wait for their time.
        ahead, (stamp, came) = [each for each in keys if each > now], self._ahead
        is_racing = now - came < LULL and max(ahead) - stamp > PACE
        self._ahead = max(ahead), now
        if is_racing or max(ahead) - min(ahead) > PACE or self._ahead_until > now:
            self._ahead_until = max(self._ahead_until, *ahead)
            return keys
        return [min(each, now) for each in keys]

    def advance(
        self, partition: Partition, keys: list[float], rows: int, came: Arrival, clock: float
    ) -> None:
        """Move the partition's time past `rows` rows. `keys` has at least their first and last."""
        mark, first, last = partition.watermark, min(keys), max(keys)
        now = came.at + wall_clock.offset
        last = min(last, now) if self._ahead_until > now else last
        if self._backlog.bound < math.inf and not self._has_set_aside():
            self._backlog.pass_time(came.missed_at, came.at)
        keeps_pace = mark.keeps_pace(first, last, came.at, self.lateness)
        if came.is_backlog or not keeps_pace:
            lull = BULK_LULL if rows >= _BULK_ROWS and last < now - CURRENT else LULL
            self._backlog.add(self.latest - self.lateness, came.at, 0.0 if keeps_pace else lull)
        if mark.latest == -math.inf < self._appeared_at and last > now - MOST_ALLOWANCE:
            mark.lead = last - came.at
            mark.learn(first, self._appeared_at, 0.0)
        elif last >= mark.latest:  # an older row is out of order, which silence is not to blame for
            oldest = first if first >= mark.latest else min(k for k in keys if k >= mark.latest)
            mark.learn(oldest, came.missed_at, came.at - partition.learned_at)
            partition.learned_at = came.at
        if mark.lead == -math.inf:
            mark.lead = self._first_lead
        # Time goes on from the clock, even if all that the source gives is behind it.
        mark.advance(max(last, clock), came.at, came.is_backlog)
        self.latest = max(self.latest, mark.latest)

    def reach(self, receiver: Receiver, ceiling: float) -> Reach:
        """The clock can move to `ceiling` with no timer firing."""
        # These are set after the receiver adds to `waiting`, so they are read before it.
        quiet, has_ended = receiver.quiet_until(), receiver.has_ended
        is_down, is_resending = receiver.is_down, receiver.is_resending
        is_waiting = bool(receiver.waiting)
        if has_ended and not (is_waiting or any(each.parked for each in self._partitions)):
            return Reach(math.inf, self._stamp if self.on_wall_clock else self.latest)
        if self.on_wall_clock:
            # What it has yet to give can be stamped as well at any time before the next timer.
            heard = -math.inf if is_waiting or is_resending else quiet + wall_clock.offset
            reached = max(self._stamp, heard, min(ceiling, wall_clock.now()))
            return Reach(reached, reached, is_current=True)
        quiet = self._current_at if is_waiting else max(self._current_at, quiet)
        if self._backlog.bound < math.inf and not (is_waiting or self._has_set_aside()):
            self._backlog.pass_time(quiet, steady())
        reach = self._reach_by(receiver, quiet, is_waiting or is_down)
        limit = min(reach.sorted_to, self._backlog.bound, ceiling if is_resending else math.inf)
        return reach._replace(sorted_to=limit)

    def hindrance(self, receiver: Receiver) -> str:
        """Why it would hold the clock back."""
        if receiver.is_down:
            return "it cannot be reached"
        if receiver.waiting or receiver.quiet_until() < steady() - IDLE_AFTER:
            return "it has input that is yet to be read"
        if receiver.is_resending:
            return "its producers may be about to send again"
        if self.latest == -math.inf:
            return "it has given nothing yet"
        return "its next rows may be earlier than those that wait"

    def is_idle(self, heard_at: float, quiet: float, is_prompt: bool = False) -> bool:
        usual = _PROMPT_IDLE_AFTER if is_prompt else IDLE_AFTER
        return not quiet - heard_at < (usual if self._idle_after is None else self._idle_after)

    def _has_set_aside(self) -> bool:
        return any(each.is_set_aside for each in self._partitions)

    def _reach_by(self, receiver: Receiver, quiet: float, has_input: bool) -> Reach:
        """On event time, given that nothing from before `quiet` is still to come."""
        lateness, is_automatic = self.lateness, self._idle_after is None
        is_known_empty = is_automatic and receiver.transport.knows_backlog and not has_input
        is_known_empty &= quiet >= self._started_at
        bounds, silences, drift, is_current = [], [], -math.inf, False
        for each in self._partitions:
            mark = each.watermark
            own, is_prompt = mark.latest - lateness, mark.is_within(_PROMPT)
            is_idle = self.is_idle(each.heard_at, quiet, is_prompt)
            elapsed = quiet - each.learned_at
            drift = max(drift, mark.after_silence(quiet, elapsed, lateness) if is_idle else own)
            is_current |= mark.is_within(CURRENT)
            if each.is_set_aside:
                bounds.append(own)
            elif not is_idle and is_automatic and is_prompt:
                bounds.append(max(own, mark.complete_to(quiet, elapsed) - lateness))
            elif not is_idle and (mark.latest > -math.inf or not is_known_empty):
                bounds.append(own)
            elif is_automatic and -math.inf < mark.latest <= wall_clock.now():
                silences.append(max(own, mark.complete_to(quiet, elapsed)))
        if not (self._partitions or is_known_empty or self.is_idle(self._started_at, quiet)):
            bounds.append(-math.inf)
        if bounds:
            return Reach(min(bounds), drift, min(silences, default=math.inf), math.inf, is_current)
        if has_input:
            return Reach(drift, drift, is_current=is_current)
        if is_automatic and not silences and quiet < steady() - _LISTENING:
            silences.append(quiet + wall_clock.offset)
        # Silence speaks only for the present, and a pipe's next rows may be from the past.
        is_in_grace = steady() < max(self._current_at, self._started_at) + receiver.grace
        in_past = drift if receiver.is_pipe and is_automatic and is_in_grace else math.inf
        bound = max(drift, min(silences, default=math.inf))
        return Reach(bound, drift, math.inf, in_past, is_current)
