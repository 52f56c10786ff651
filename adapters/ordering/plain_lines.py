"""The times of JSON Lines, which may go to the contexts as they stand if they are in order."""

from contextlib import suppress

import msgspec

from ..formats.json_reader import is_object
from ..schema.blocks import Heading
from ..schema.dated import SECONDS_LIMIT, iso_moments, line_stamps, nanos_of, seconds_of

_headings = msgspec.json.Decoder(Heading)


def dated_ends(data: bytes, lines: int) -> tuple[list[float], list[int]] | None:
    """The first and last of ISO times that are in order. The rest need not become numbers."""
    with suppress(TypeError, ValueError, RecursionError):
        moments = iso_moments(stamps := line_stamps(data, lines))
        if nanos := nanos_of(stamps, []):
            return seconds_of(moments), nanos
        if sorted(moments) == moments:
            return seconds_of([moments[0], moments[-1]]), []
    return None


def in_order(times: list[float]) -> bool:
    return not times or (
        sorted(times) == times and times[0] > -SECONDS_LIMIT and times[-1] < SECONDS_LIMIT
    )


def line_times(data: bytes, lines: int) -> list[float] | None:
    """The times of the well-formed lines, or None if one of those lacks its heading."""
    return found[0] if (found := fine_times(data, lines)) else None


def fine_times(data: bytes, lines: int) -> tuple[list[float], list[int]] | None:
    """With their nanoseconds, if any has some."""
    with suppress(TypeError, ValueError, RecursionError):
        times = [heading.time for heading in _headings.decode_lines(data)]
        if len(times) == lines:
            return times, []
    with suppress(TypeError, ValueError, RecursionError):
        return _dated(data, lines)
    times, nanos = [], []
    for line in data.split(b"\n"):
        try:
            time, nano = _time_of(line)
        except TypeError, ValueError, RecursionError:
            if line.startswith(b"\0") or is_object(line):
                return None
        else:
            times += time
            nanos += nano or [0]
    return times, nanos if any(nanos) else []


def _time_of(line: bytes) -> tuple[list[float], list[int]]:
    try:
        return [_headings.decode(line).time], []
    except msgspec.ValidationError:
        return _dated(line, 1)


def _dated(data: bytes, lines: int) -> tuple[list[float], list[int]]:
    stamps = line_stamps(data, lines)
    return seconds_of(iso_moments(stamps)), nanos_of(stamps, [])
