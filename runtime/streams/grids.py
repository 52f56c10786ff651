"""Where tumbling and hopping windows begin and end."""

from datetime import datetime, timedelta
from functools import lru_cache

_HOUR, _DAY = 3600.0, 86400.0
_DAYS = {"day": _DAY, "week": 7 * _DAY}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_MONDAY = datetime(1970, 1, 5)  # so that weeks start on one


@lru_cache(maxsize=256)  # every key asks for the same window
def grid(size: float | str, every: float | str, zone: str | None) -> Grid:
    """Windows of `size`, one ending each `every`. Raises ValueError if the zone cannot do that."""
    if zone is None and not isinstance(size, str) and not isinstance(every, str):
        return Grid(size, every)
    return _Calendar(size, every, zone or "UTC")


class Grid:
    """Counts from the epoch."""

    def __init__(self, size: float, every: float) -> None:
        self.size, self.every = size, every
        self._valid = (0.0, 0.0)
        self._window = (0.0, 0.0)

    def window(self, time: float) -> tuple[float, float]:
        """The start and end of the first window to end later than `time`."""
        if not self._valid[0] <= time < self._valid[1]:
            self._window = self._find(time)
            self._valid = time, self._window[1]
        return self._window

    def _find(self, time: float, offset: float = 0.0) -> tuple[float, float]:
        # Rounded, so that an event at 0.3 lies on the third boundary of 0.1.
        number = (time + offset) // self.every
        while (end := round(number * self.every - offset, 6)) <= time:
            number += 1
        return round((number - self.size / self.every) * self.every - offset, 6), end


class _Calendar(Grid):
    """Follows a zone's wall clock, so a day may last 23 hours or 25."""

    def __init__(self, size: float | str, every: float | str, zone: str) -> None:
        from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

        try:
            self._zone = ZoneInfo(zone)
        except ZoneInfoNotFoundError, ValueError, TypeError, OSError:
            raise ValueError(f"there is no time zone {zone!r}") from None
        self._months = _MONTHS.get(str(size), 0)
        super().__init__(*(_DAYS.get(x, _DAY) if isinstance(x, str) else x for x in (size, every)))
        if self.every % _DAY and not round(_DAY / self.every, 6).is_integer():
            raise ValueError("in a time zone, a period must divide a day or be whole days")

    def _find(self, time: float, offset: float = 0.0) -> tuple[float, float]:
        local = datetime.fromtimestamp(time, self._zone)
        if self._months:
            month = (local.year * 12 + local.month - 1) // self._months * self._months
            first, following = (
                datetime(m // 12, m % 12 + 1, 1) for m in (month, month + self._months)
            )
            return self._instant(first), self._instant(following)
        if self.every <= _HOUR:  # the hour that a zone repeats has windows of its own
            return super()._find(time, (local.utcoffset() or timedelta()).total_seconds())
        step = timedelta(seconds=self.every)
        end = _MONDAY + (local.replace(tzinfo=None) - _MONDAY) // step * step
        while self._instant(end) <= time:
            end += step
        return self._instant(end - timedelta(seconds=self.size)), self._instant(end)

    def _instant(self, wall: datetime) -> float:
        return wall.replace(tzinfo=self._zone).timestamp()
