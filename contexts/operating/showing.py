"""Any value of a monitor's as data that JSON can hold, cut short if it is large."""

import dataclasses
import math
from collections import deque
from enum import Enum
from itertools import islice
from typing import Any

import msgspec

from ...runtime.events import Event, as_written, wire_name

_ITEMS = 100
_CHARACTERS = 2000
_DEPTH = 6
_MORE = "…"


def shown(value: Any, depth: int = _DEPTH) -> Any:
    if value is None or type(value) in (bool, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if isinstance(value, Enum):
        return shown(value.value, depth)
    if (fields := _fields(value)) is not None:
        pairs = islice(fields.items(), _ITEMS if depth else 0)
        own = {text_of(name): shown(each, depth - 1) for name, each in pairs}
        return own | ({_MORE: len(fields) - len(own)} if len(fields) > len(own) else {})
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = [shown(each, depth - 1) for each in islice(value, _ITEMS if depth else 0)]
        return items + [f"{_MORE} {len(value) - len(items):,} more"] * (len(value) > len(items))
    return text_of(value)


def text_of(value: Any) -> str:
    try:
        text = str(value)
    except Exception:
        text = object.__repr__(value)
    text = text if len(text) <= _CHARACTERS else text[:_CHARACTERS] + _MORE
    return text.encode(errors="backslashreplace").decode()


def _fields(value: Any) -> dict[Any, Any] | None:
    value = as_written(value) if isinstance(value, Event) else value
    if isinstance(value, msgspec.Struct):
        own = dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
        return {"type": wire_name(type(value)), **own} if isinstance(value, Event) else own
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    # Another kind of mapping may be a table of the MemoryStore, which is slow to count.
    return value if isinstance(value, dict) else None
