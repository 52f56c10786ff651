"""How far the event time of a live source has come, by what it has given and by its silence.

Times of arrival are steady times, and stamps are event times.
"""

import math
from collections import deque

import msgspec

from .clocks import wall_clock

MOST_ALLOWANCE = 900.0
"""However late a source has delivered, its silence counts after this long."""

_MARGIN = 1.5
_HALF_LIFE = 60.0
PACE = 1.5
"""Stamps may stray this far from the pace of real time, as whole seconds do."""
LULL = 0.25
BULK_LULL = 1.0
_LONGEST_SORT = 2.0
_MARK_EVERY = 0.1


class Watermark(msgspec.Struct):
    """That of one partition."""

    latest: float = -math.inf
    """The latest event time so far."""
    lead: float = -math.inf
    """Event time minus real time, by which time goes on while the partition is quiet."""
    allowance: float = 0.0
    """By how much rows have come after its silence would have passed them."""
    delay: float = 0.0
    """How old they have been when they came."""

    def is_within(self, seconds: float) -> bool:
        """Whether its time is that close to the present."""
        return self.lead - wall_clock.offset > -seconds

    def keeps_pace(self, first: float, last: float, at: float, lateness: float) -> bool:
        """Whether these stamps are of the present, or go on from the last in real time."""
        return any(
            at + lead - PACE - lateness <= first and last <= at + lead + PACE
            for lead in (wall_clock.offset, self.lead)
        )

    def learn(self, stamp: float, missed_at: float, elapsed: float) -> None:
        """A row with `stamp` was not there yet at `missed_at`. The last came `elapsed` before."""
        if self.lead > -math.inf and missed_at > -math.inf:
            age = missed_at + wall_clock.offset - stamp
            self.allowance = _earned(self.allowance, missed_at + self.lead - stamp, elapsed)
            self.delay = _earned(self.delay, age if age < MOST_ALLOWANCE else 0.0, elapsed)

    def advance(self, latest: float, at: float, is_backlog: bool) -> None:
        """A backlog may have waited since long before `at`, so it cannot lessen the lead."""
        self.latest = max(self.latest, latest)
        self.lead = max(self.lead, self.latest - at) if is_backlog else self.latest - at

    def after_silence(self, until: float, elapsed: float, lateness: float) -> float:
        """The event time that it has reached by giving nothing for `elapsed`, until then."""
        allowance = max(lateness, _faded(self.allowance, elapsed))
        return max(self.latest - lateness, until + min(self.lead, wall_clock.offset) - allowance)

    def complete_to(self, until: float, elapsed: float) -> float:
        """The time before which that silence rules out rows of the present."""
        return until + wall_clock.offset - _faded(self.delay, elapsed)


def _faded(seconds: float, elapsed: float) -> float:
    return seconds and seconds * math.exp2(-max(0.0, elapsed) / max(_HALF_LIFE, 4 * seconds))


def _earned(before: float, seen: float, elapsed: float) -> float:
    return min(max(_faded(before, elapsed), _MARGIN * seen), MOST_ALLOWANCE)


class Backlog:
    """Keeps rows back for sorting while their source is catching up, or is giving history.

    It begins by keeping all back, as a run may start in the middle of a backlog.
    """

    def __init__(self, now: float) -> None:
        self._marks = deque([(now, -math.inf)])  # a time, and the source's latest stamp until then
        self._last_at = self._ends_at = now
        self._lull = 0.0

    @property
    def bound(self) -> float:
        """Later rows than this must wait."""
        return self._marks[0][1] if self._marks else math.inf

    def add(self, latest: float, at: float, lull: float) -> None:
        """Rows came at `at`, when the latest stamp was `latest`. More may follow within `lull`."""
        if lull >= BULK_LULL and self._marks:  # an upload of history is sorted as a whole
            self._marks = deque([(at, self._marks[0][1])])
        elif not self._marks or at >= self._marks[-1][0] + _MARK_EVERY:
            self._marks.append((at, latest))
        self._last_at, self._lull = at, max(self._lull, lull)
        self._ends_at = max(self._ends_at, at + lull)

    def answer(self, now: float) -> None:
        """A producer may have waited until now to hear that its rows were taken."""
        if self._lull:
            self._ends_at, self._lull = max(self._ends_at, now + self._lull), 0.0

    def pass_time(self, empty_at: float, now: float) -> None:
        """A producer of history may be slower than its reader, so to be empty is not enough."""
        if empty_at >= self._last_at and now >= self._ends_at and not self._lull:
            self._marks.clear()
        while len(self._marks) > 1 and self._marks[1][0] <= empty_at - _LONGEST_SORT:
            self._marks.popleft()

    def end(self) -> None:
        self._marks.clear()
