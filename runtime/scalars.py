"""The scalars of numpy and pandas, as the values of Python's that they stand for.

Neither library is imported here: there can be no such value until something else has done that.
"""

import dataclasses
import sys
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from datetime import UTC, date, datetime, time
from operator import is_
from typing import Any

import msgspec
from msgspec.structs import force_setattr

from .events import Event

_LIBRARIES = ("numpy", "pandas")
_FINER_THAN_PYTHON = ("ns", "ps", "fs", "as")

_pack = msgspec.msgpack.Encoder().encode


def is_foreign(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in _LIBRARIES


def native(value: Any) -> Any:
    """Such a scalar as Python has it, with None for NA and NaT. Anything else as it is."""
    if not is_foreign(value):
        return value
    numpy, pandas = map(sys.modules.get, _LIBRARIES)
    if pandas is not None:
        if value is pandas.NA or value is pandas.NaT:
            return None
        if isinstance(value, pandas.Timestamp):
            return value.to_pydatetime(warn=False)
        if isinstance(value, pandas.Timedelta):
            return value.to_pytimedelta()
    if numpy is None or not isinstance(value, numpy.generic):
        return value
    if value.dtype.kind in "Mm" and numpy.datetime_data(value.dtype)[0] in _FINER_THAN_PYTHON:
        value = value.astype(f"{value.dtype.kind}8[us]")
    return float(value) if value.dtype.kind == "f" else value.item()


def all_native[T](values: list[T]) -> list[T]:
    """Events or rows, with copies in place of those that hold such a scalar at any depth."""
    if "numpy" not in sys.modules:
        return values
    try:
        _pack(values)  # the quickest way to see that there is none
    except Exception:
        with suppress(RecursionError):  # reported by whatever cannot take it either
            return list(map(with_native, values))
    return values


def with_native(value: Any) -> Any:
    """The same object, unless it is or holds such a scalar."""
    kind = type(value)
    if kind in (list, tuple, set, frozenset):
        items = _changed(value)
        return value if items is None else kind(items)
    if kind is dict:
        keys, items = _changed(value), _changed(value.values())
        pairs = zip(keys or value, items or value.values(), strict=True)
        return value if keys is None and items is None else dict(pairs)
    if isinstance(value, msgspec.Struct):
        made = _with_fields(value, value.__struct_fields__, force_setattr)
        if made is not value and isinstance(made, Event) and isinstance(made.time, date):
            force_setattr(made, "time", _seconds(made.time))
        return made
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return _with_fields(value, names, object.__setattr__)
    return native(value)


def parts_of(value: Any) -> list[Any] | None:
    """What `from_parts` makes the very same scalar from. None if it is no scalar."""
    plain, name = native(value), type(value).__name__
    if plain is value:
        return None
    if name in ("Timestamp", "Timedelta"):
        return [name, value.asm8, getattr(value, "tzinfo", None)]
    if name in ("NAType", "NaTType"):
        return [name.removesuffix("Type")]
    return [value.dtype.str, int(value.view("i8")) if value.dtype.kind in "Mm" else plain]


def from_parts(name: str, *parts: Any) -> Any:
    if name not in ("Timestamp", "Timedelta", "NA", "NaT"):
        import numpy

        return numpy.array(parts[0], name)[()]
    import pandas  # type: ignore[import-untyped]

    if not parts:
        return getattr(pandas, name)
    value = getattr(pandas, name)(parts[0])
    return value if parts[1] is None else value.tz_localize("UTC").tz_convert(parts[1])


def _seconds(moment: date) -> float:
    exact = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    return (exact if exact.tzinfo else exact.replace(tzinfo=UTC)).timestamp()


def _changed(values: Iterable[Any]) -> list[Any] | None:
    items = list(map(with_native, values))
    return None if all(map(is_, items, values)) else items


def _with_fields(record: Any, names: Iterable[str], assign: Any) -> Any:
    if (values := _changed([getattr(record, name) for name in names])) is None:
        return record
    record = copy(record)
    for name, value in zip(names, values, strict=True):
        assign(record, name, value)
    return record
