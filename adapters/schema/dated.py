"""Times in ISO 8601, read many at a time."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import contains, sub
from typing import Annotated, Any

import msgspec
from msgspec.structs import force_setattr

SECONDS_LIMIT = 1e11
"""As seconds this is the year 5138, as milliseconds 1973: larger times are in another unit."""
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_NANOS = re.compile(r":\d\d[.,]\d{6}(\d{1,3})").search


class _DatedHeading(msgspec.Struct, gc=False):
    type: Annotated[str, msgspec.Meta(min_length=1)]
    time: str


_decode_headings = msgspec.json.Decoder(_DatedHeading).decode_lines


def iso_moments(texts: Sequence[str]) -> list[datetime]:
    """Raises TypeError or ValueError unless all are ISO 8601."""
    moments = list(map(datetime.fromisoformat, texts))
    # Digits alone are a number, even those that could be a date.
    if not all(map(contains, texts, repeat("-"))):
        raise ValueError("a time has no hyphen")
    return moments


def seconds_of(moments: Sequence[datetime]) -> list[float]:
    """Those with no offset are in UTC. Raises TypeError if only some have one."""
    epoch = EPOCH if moments and moments[0].tzinfo else _NAIVE_EPOCH
    return list(map(timedelta.total_seconds, map(sub, moments, repeat(epoch))))


def nanos_of(stamps: Sequence[Any], times: list[float], form: str | None = None) -> list[int]:
    """For each, what its float leaves out: enough to order equal ones. Empty if that is nothing."""
    with suppress(TypeError, ValueError):
        if form == "nanoseconds":
            return [int(count) - round(time * 1e6) * 1000 for count, time in zip(stamps, times)]  # noqa: B905
        if type(stamps[0]) is str and _NANOS(max(stamps, key=len)):
            return [int(found[1].ljust(3, "0")) if found else 0 for found in map(_NANOS, stamps)]
    return []


def line_stamps(data: bytes, lines: int) -> list[str]:
    """Raises ValueError or RecursionError unless each line has a type and a time that is text."""
    headings = _decode_headings(data)
    if len(headings) != lines:
        raise ValueError("not one value to a line")
    return [heading.time for heading in headings]


def dated_times(data: bytes, lines: int) -> list[float] | None:
    with suppress(TypeError, ValueError, RecursionError):
        return seconds_of(iso_moments(line_stamps(data, lines)))
    return None


def decode_dated(
    decode: Callable[[bytes], list[Any]], data: bytes, times: list[float]
) -> list[Any]:
    """Events from lines whose times are given beside them; none if that cannot be done at once."""
    # Under another name the key is passed over, which is right if no other text has it.
    hidden = data.replace(b'"time"', b'"time\x7f"')
    events = decode(hidden) if len(hidden) - len(data) == len(times) else []
    deque(map(force_setattr, events, repeat("time"), times), maxlen=0)
    return events
