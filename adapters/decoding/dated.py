"""JSON Lines whose "time" is ISO 8601 text, decoded a block at a time."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import call, sub
from typing import Any, Union

import msgspec

from ...runtime.source import define

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def iso_seconds(texts: Sequence[str], naive_is_utc: bool = True) -> list[float]:
    """Raises TypeError or ValueError unless all are ISO 8601, with an offset or all without."""
    moments = list(map(datetime.fromisoformat, texts))
    # Digits alone are a number, even those that could be a date.
    if texts and not ("-" in texts[0] and (moments[0].tzinfo or naive_is_utc)):
        raise ValueError(texts[0])
    epoch = _EPOCH if texts and moments[0].tzinfo else _NAIVE_EPOCH
    return list(map(timedelta.total_seconds, map(sub, moments, repeat(epoch))))


def with_seconds(line: bytes) -> bytes:
    """The line with a number for its ISO time, or else as it is."""
    with suppress(TypeError, ValueError, KeyError, RecursionError):
        row: dict[str, Any] = _decode_keys(line)
        [row["time"]] = iso_seconds([msgspec.json.decode(row["time"], type=str)])
        return msgspec.json.encode(row)
    return line


def dated_decoder(kinds: Sequence[Any]) -> Callable[[bytes], list[Any]]:
    """Like `decode_lines` for a union of `kinds`. Each is first read as a twin with a text time."""
    makers = dict(map(_twin, kinds))
    decode = msgspec.json.Decoder(Union[tuple(makers)]).decode_lines  # noqa: UP007

    def decode_dated(data: bytes) -> list[Any]:
        rows = decode(data)
        times = iso_seconds([row.time for row in rows])
        return list(map(call, map(makers.__getitem__, map(type, rows)), rows, times))

    return decode_dated


def _twin(kind: Any) -> tuple[type, Callable[..., Any]]:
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
    given = [f"{each.name}=row.{each.name}" for each in fields]
    given += ["time=time"] * ("time" in kind.__struct_fields__)
    return twin, define("row, time", [f"return kind({', '.join(given)})"], {"kind": kind})


def _default(field: msgspec.structs.FieldInfo) -> Any:
    settings: Any = {"default": field.default, "default_factory": field.default_factory}
    return msgspec.field(name=field.encode_name, **settings)
