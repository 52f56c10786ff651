"""The year of a date that is written without one."""

from calendar import isleap
from datetime import UTC, datetime, timedelta

LEAP_DAY = (2, 29)


def latest_year(month: int, day: int) -> int:
    """The last in which that day has come, in any zone."""
    soon = datetime.now(UTC) + timedelta(days=2)
    year = soon.year - ((month, day) > (soon.month, soon.day))
    while (month, day) == LEAP_DAY and not isleap(year):
        year -= 1
    return year


def years_on(before: int, month: int) -> int:
    """1 if New Year lies between a row of the month `before` and the next, or -1 if backwards."""
    return (month < before - 6) - (month > before + 6)
