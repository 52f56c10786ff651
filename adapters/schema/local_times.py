"""Times with no offset, in a zone whose clocks may go back and so show an hour twice."""

import math
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache

from ..formats.problems import AmbiguousRow
from ..settings import SourceSettings, kind_of
from .dated import EPOCH, seconds_of

_SLACK = 300.0
"""How many seconds out of order a row may be, and not be taken for the hour's second round."""


class LocalTimes:
    def __init__(self, settings: SourceSettings, zone: tzinfo) -> None:
        self._settings, self._zone = settings, zone
        self._previous = -math.inf

    def all_at_once(self, moments: Sequence[datetime]) -> list[float] | None:
        """None if any is on a day when the clocks go back."""
        if any(_goes_back(self._zone, day) for day in set(map(datetime.date, moments))):
            return None
        times = seconds_of([datetime.combine(each, each.time(), self._zone) for each in moments])
        self._previous = times[-1]
        return times

    def seconds(self, moment: datetime) -> float:
        moment = datetime.combine(moment, moment.time(), self._zone)
        found = (moment - EPOCH).total_seconds()
        if _goes_back(self._zone, moment.date()):
            later = (moment.replace(fold=1) - EPOCH).total_seconds()
            if later > found and self._is_later(moment, found):
                found = later
        self._previous = found
        return found

    def _is_later(self, moment: datetime, earlier: float) -> bool:
        choice = self._settings.ambiguous
        if choice is None and kind_of(self._settings) == "finite file":
            raise AmbiguousRow(
                f"the time {moment:%Y-%m-%d %H:%M:%S} happens twice in {self._zone}, as the clocks"
                ' go back; set the source\'s ambiguous = "in order" if its rows are as they'
                ' happened, or else "earlier" or "later"'
            )
        if choice in ("earlier", "later"):
            return choice == "later"
        return earlier < self._previous - _SLACK


@lru_cache(maxsize=16384)
def _goes_back(zone: tzinfo, day: date) -> bool:
    first = zone.utcoffset(datetime.combine(day, time.min)) or timedelta()
    last = zone.utcoffset(datetime.combine(day, time.max).replace(fold=1)) or timedelta()
    return last < first
