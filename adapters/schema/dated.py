"""JSON Lines whose "time" is ISO 8601 text, decoded a block at a time."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import call, contains, sub
from typing import Annotated, Any, Union

import msgspec
from msgspec.structs import force_setattr

from ...runtime.source import define

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)


class _DatedHeading(msgspec.Struct, gc=False):
    type: Annotated[str, msgspec.Meta(min_length=1)]
    time: str


_decode_headings = msgspec.json.Decoder(_DatedHeading).decode_lines
_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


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


def line_moments(data: bytes, lines: int) -> list[datetime]:
    """Raises TypeError, ValueError or RecursionError unless each line has a type and a time."""
    headings = _decode_headings(data)
    if len(headings) != lines:
        raise ValueError("not one value to a line")
    return iso_moments([heading.time for heading in headings])


def dated_times(data: bytes, lines: int) -> list[float] | None:
    with suppress(TypeError, ValueError, RecursionError):
        return seconds_of(line_moments(data, lines))
    return None


def with_seconds(line: bytes) -> bytes:
    """The line with a number for its ISO time, or else as it is."""
    with suppress(TypeError, ValueError, KeyError, RecursionError):
        row: dict[str, Any] = _decode_keys(line)
        [row["time"]] = seconds_of(iso_moments([msgspec.json.decode(row["time"], type=str)]))
        return msgspec.json.encode(row)
    return line


def may_set_time(kind: Any) -> bool:
    """Whether an event of the class can be made first, and be given its time afterwards."""
    fields = msgspec.structs.fields(kind)
    is_needed = any(field.required for field in fields if field.name == "time")
    return not (is_needed or hasattr(kind, "__post_init__"))


def with_times(events: list[Any], times: list[float]) -> list[Any]:
    """For events that nothing else has seen yet."""
    deque(map(force_setattr, events, repeat("time"), times), maxlen=0)
    return events


class DatedDecoder:
    """Like `decode_lines` for a union of `kinds`, for lines whose times are given beside them."""

    def __init__(self, kinds: Sequence[Any]) -> None:
        self._makers = dict(map(_twin, kinds))
        self._twins = msgspec.json.Decoder(Union[tuple(self._makers)]).decode_lines  # noqa: UP007
        self._untimed = msgspec.json.Decoder(Union[tuple(kinds)]).decode_lines  # noqa: UP007
        self._may_set_time = all(map(may_set_time, kinds))

    def decode(self, data: bytes, times: list[float]) -> list[Any]:
        if self._may_set_time:
            # Under another name the key is passed over, which is right if no other text has it.
            hidden = data.replace(b'"time"', b'"time\x7f"')
            if len(hidden) - len(data) == len(times):
                with suppress(msgspec.ValidationError):
                    return with_times(self._untimed(hidden), times)
        rows = self._twins(data)
        return list(map(call, map(self._makers.__getitem__, map(type, rows)), rows, times))


def _twin(kind: Any) -> tuple[type, Callable[..., Any]]:
    """A class like `kind` whose time is text, and what makes a `kind` of one and its seconds."""
    fields = [each for each in msgspec.structs.fields(kind) if each.name != "time"]
    config = kind.__struct_config__
    twin = msgspec.defstruct(
        kind.__name__,
        [("time", str), *((each.name, each.type, _default(each)) for each in fields)],
        tag=config.tag,
        kw_only=True,
        forbid_unknown_fields=config.forbid_unknown_fields,
        gc=config.gc,
    )
    given = ["time=time", *(f"{each.name}=row.{each.name}" for each in fields)]
    return twin, define("row, time", [f"return kind({', '.join(given)})"], {"kind": kind})


def _default(field: msgspec.structs.FieldInfo) -> Any:
    settings: Any = {"default": field.default, "default_factory": field.default_factory}
    return msgspec.field(name=field.encode_name, **settings)
