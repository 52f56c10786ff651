"""The values that a config gives to a monitor's parameters."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

import msgspec

from .durations import seconds
from .errors import DefinitionError, suggest
from .fields import comparable
from .scalars import with_native


def configured(monitor: str, defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    values = dict(defaults)
    for name, value in given.items():
        if name not in defaults:
            hint = suggest(name, defaults) or f"; declare it with {name} = param(...)"
            raise DefinitionError(f"monitor {monitor} has no parameter {name!r}{hint}")
        try:
            values[name] = _like(defaults[name], with_native(value))
        except ValueError:
            raise DefinitionError(
                f"the parameter {name!r} of monitor {monitor} is"
                f" {type(defaults[name]).__name__}, so it cannot be {value!r}"
            ) from None
    return values


def _like(default: Any, value: Any) -> Any:
    """`value` in the class of the default, since TOML has no sets, enums, Decimals or durations."""
    kind = type(default)
    if isinstance(default, dict) and type(value) is dict:
        pairs = zip(
            _each_like(default, value), _each_like(default.values(), value.values()), strict=True
        )
        value = dict(pairs)
    elif isinstance(default, list | tuple | set | frozenset) and type(value) is list:
        value = _each_like(default, value)
    if default is None or isinstance(value, kind):
        return value
    if (
        isinstance(default, dict)
        and isinstance(value, dict)
        and not isinstance(default, defaultdict)
    ):
        return kind(value)
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError, TypeError:
        if comparable((kind,), (type(value),)):
            return value
    seconds(default)  # all that is left is a duration, written in another of its forms
    if kind is str:
        return f"{seconds(value):f}s"
    return timedelta(seconds=seconds(value)) if kind is timedelta else seconds(value)


def _each_like(defaults: Collection[Any], values: Iterable[Any]) -> list[Any]:
    """If the default's members have one class that TOML may lack, the values take it."""
    model = next(iter(defaults), None)
    if len(set(map(type, defaults))) == 1 and isinstance(model, Enum | Decimal | timedelta):
        return [_like(model, value) for value in values]
    return list(values)
