"""Durations: seconds, a timedelta, or text such as "5m" or "1h30m"."""

import math
import re
import sys
from datetime import timedelta
from functools import lru_cache

from .scalars import native

Duration = float | timedelta | str

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"\s*+(\d++\.?+\d*+|\.\d++)\s*+(ms|[smhdw]|$)"


def seconds(duration: object) -> float:
    """Raises ValueError for anything but a finite duration of zero or more."""
    value = math.nan
    if isinstance(duration, str):
        value = _parse(duration)
    elif isinstance(duration, timedelta):
        value = duration.total_seconds()
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        value = float(duration) if abs(duration) <= sys.float_info.max else math.nan
    elif (plain := native(duration)) is not duration:
        return seconds(plain)
    if not 0 <= value < math.inf:
        raise ValueError(
            f"{duration!r} is not a duration: give seconds (0 or more), a timedelta,"
            f' or text such as "5m" or "1h30m" with the units {", ".join(_UNITS)}'
        )
    return value


def later(time: float, span: float) -> float:
    """A fraction is added to the microsecond, so that the sum equals a time that is read."""
    return round(time + span, 6) if span % 1 else time + span


@lru_cache(maxsize=1024)
def _parse(text: str) -> float:
    text = text.strip()
    if not re.fullmatch(f"(?:{_PART})+", text):
        return math.nan
    return sum(float(count) * _UNITS[unit or "s"] for count, unit in re.findall(_PART, text))


def positive_seconds(value: object) -> float:
    if not (found := seconds(value)):
        raise ValueError("it must be longer than zero")
    return found
