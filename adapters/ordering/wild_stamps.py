"""Tells a wild stamp, such as 0 for "missing" or 2062 for 2026, from a real gap in the data."""

import math
import time
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby

import msgspec

from ...runtime.durations import seconds
from ..settings import SourceSettings

END_OF_1970 = 365 * 86400.0
"""Up to here a time may be a stand-in for none, or come from a clock that was never set."""

_MONTH = 30 * 86400.0


class Plausible(msgspec.Struct, array_like=True, frozen=True):
    """The times that are not wild."""

    first: float
    last: float

    def problems(self, stamps: Sequence[float]) -> dict[float, str]:
        if self.first <= min(stamps) and max(stamps) <= self.last:
            return {}
        return {each: cause for each in stamps if (cause := self.problem(each))}

    def problem(self, stamp: float) -> str | None:
        if self.first <= stamp <= self.last:
            return None
        side, edge = ("before", self.first) if stamp < self.first else ("after", self.last)
        return (
            f"the time {shown_time(stamp)} stands alone, long {side} the other rows"
            f" ({shown_time(edge)}); if it is right, raise the source's max_gap and max_ahead"
        )


class _Cluster(msgspec.Struct):
    first: float
    last: float
    rows: float

    @property
    def weight(self) -> float:
        """One value that is repeated is no more telling than it is once."""
        return 1 if self.first == self.last and self.rows < math.inf else self.rows


class Spread:
    """How the times of some input lie, month by month. `latest` is that of earlier input."""

    def __init__(self, sources: Iterable[SourceSettings], latest: float | None) -> None:
        limits = [(seconds(each.max_gap), seconds(each.max_ahead)) for each in sources]
        self._max_gap, self._max_ahead = map(max, zip((0.0, 0.0), *limits, strict=True))
        self._months: dict[float, _Cluster] = {}
        if latest is not None and latest > END_OF_1970:
            self._count(latest, latest, math.inf)

    @property
    def latest(self) -> float | None:
        return max((each.last for each in self._months.values()), default=None)

    def add(self, times: Sequence[float]) -> None:
        """Infinite ones are left out."""
        if not times:
            return
        first, last = min(times), max(times)
        if first // _MONTH == last // _MONTH:
            return self._count(first, last, len(times))
        for _, same in groupby(sorted(filter(math.isfinite, times)), _MONTH.__rfloordiv__):
            own = list(same)
            self._count(own[0], own[-1], len(own))

    def is_narrow(self) -> bool:
        """Whether no stamp can be wild, whatever else lies between those that were added."""
        first = min((each.first for each in self._months.values()), default=0.0)
        last = self.latest or 0.0
        is_across = first <= time.time() + self._max_ahead < last
        return last - first <= (min(_MONTH, self._max_gap) if is_across else self._max_gap)

    def plausible(self) -> Plausible | None:
        """None if all are."""
        if self.is_narrow():
            return None
        months = sorted(self._months.values(), key=lambda each: each.first)
        kept = self._without_strays(self._without_future(months))
        found = Plausible(kept[0].first, kept[-1].last)
        return None if found == Plausible(months[0].first, months[-1].last) else found

    def _without_future(self, months: list[_Cluster]) -> list[_Cluster]:
        """Dates that were shifted on purpose run on into the future, or lie there altogether."""
        limit = time.time() + self._max_ahead
        before = [each for each in months if END_OF_1970 < each.first <= limit]
        after = [each for each in months if each.first > limit]
        if not (before and after):
            return months
        past, future = _joined(before), _joined(after)
        gap = future.first - past.last
        is_apart = gap > past.last - past.first or future.weight * 10 <= past.rows
        is_wild = gap > _MONTH and future.weight <= past.rows and is_apart
        return months[: -len(after)] if is_wild else months

    def _without_strays(self, months: list[_Cluster]) -> list[_Cluster]:
        eras, now = months[:1], time.time()
        for month in months[1:]:
            is_near = month.first - eras[-1].last <= self._max_gap
            eras[-1:] = [_joined([eras[-1], month])] if is_near else [eras[-1], month]
        main = max(eras, key=lambda each: (each.weight, -abs(each.last - now)))
        return [
            each
            for each in eras
            if each is main or (each.last > END_OF_1970 and each.weight > max(1, main.weight / 10))
        ]

    def _count(self, first: float, last: float, rows: float) -> None:
        month, new = first // _MONTH, _Cluster(first, last, rows)
        self._months[month] = _joined([self._months.get(month, _Cluster(first, last, 0)), new])


def _joined(clusters: list[_Cluster]) -> _Cluster:
    first, last = min(each.first for each in clusters), max(each.last for each in clusters)
    return _Cluster(first, last, sum(each.rows for each in clusters))


def shown_time(stamp: float) -> str:
    try:
        moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=stamp)
    except OverflowError:
        return f"{stamp:g}"
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
