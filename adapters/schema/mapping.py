"""A source's `rename`, `convert`, `default` and `drop`, applied to each row in that order."""

import math
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from ...runtime.documents import text_of
from ...runtime.errors import suggest
from ...runtime.paths import own_text
from ..files.content import Content
from ..formats.problems import AmbiguousRow, RowError, Unreadable, cause_of, quote
from .cells import TRUTHS
from .lookup import Lookup, Row
from .numbers import Numbers

Converter = Callable[[Any], Any]


class RowMapping:
    """Settings that cannot be used raise ValueError."""

    def __init__(self, content: Content, lookup: Lookup, numbers: Numbers) -> None:
        settings = content.settings
        self._content, self._settings, self._lookup = content, settings, lookup
        self._converters = [
            (name, _converter(step, numbers))
            for name, steps in settings.convert.items()
            for step in (steps if isinstance(steps, list) else [steps])
        ]
        self._defaults = msgspec.to_builtins(settings.default)
        for name in settings.rename:
            lookup.path(name)
        for name in settings.drop:
            if (path := lookup.path(name)) and not path.steps:
                raise ValueError(f"drop takes names and plain paths such as a/b, not {name!r}")

    def apply(self, rows: list[Row]) -> list[Row]:
        """Changes the rows in place."""
        lookup, settings = self._lookup, self._settings
        for name, value in (self._content.given or {}).items():
            for row, key in lookup.keyed(name, rows):
                row[key] = value
        # All are read before any is written, so that two names can change places.
        moved = [(new, lookup.column(old, rows)) for old, new in settings.rename.items()]
        for old in settings.rename:
            for row, key in lookup.keyed(old, rows):
                row.pop(key, None)
        for new, values in moved:
            for row, value in zip(rows, values, strict=True):
                if value is not None and (value != "" or new not in row):
                    row[new] = value
        for name, convert in self._converters:
            for row, key in lookup.keyed(name, rows):
                if (value := own_text(row.get(key))) not in (None, ""):
                    row[key] = _converted(convert, name, value)
        for name, value in self._defaults.items():
            for row, key in lookup.keyed(name, rows):
                if row.get(key) in (None, ""):
                    row[key] = value
        for name in settings.drop:
            for row in rows:
                lookup.remove(name, row)
        return rows


def mapping_of(content: Content, lookup: Lookup, numbers: Numbers) -> RowMapping | None:
    try:
        return RowMapping(content, lookup, numbers) if content.is_mapped else None
    except ValueError as error:
        raise Unreadable(content.name, str(error)) from None


def _converted(convert: Converter, name: str, value: Any) -> Any:
    try:
        return convert(value)
    except AmbiguousRow:
        raise
    except Exception as error:  # The user's function may raise anything.
        raise RowError(f"cannot convert {name!r}, {quote(value)}: {cause_of(error)}") from None


def _converter(step: str | dict[str, Any], numbers: Numbers) -> Converter:
    if isinstance(step, dict):
        table = msgspec.to_builtins(step)
        return lambda value: table.get(text_of(value), value)
    if ":" in step:
        return _function(step)
    named: dict[str, Converter] = {
        "str": text_of,
        "int": partial(_number, numbers, True),
        "float": partial(_number, numbers, False),
        "bool": _truth,
        "json": lambda value: msgspec.json.decode(value) if type(value) is str else value,
        "strip": lambda value: text_of(value).strip(),
        "lower": lambda value: text_of(value).lower(),
        "upper": lambda value: text_of(value).upper(),
    }
    if step not in named:
        raise ValueError(f"convert has the unknown step {step!r}{suggest(step, named)}")
    return named[step]


def _function(reference: str) -> Converter:
    from pkgutil import resolve_name

    try:
        function = resolve_name(reference)
    except Exception as error:
        raise ValueError(f"convert cannot use {reference!r}: {cause_of(error)}") from None
    return lambda value: msgspec.to_builtins(function(value))


def _number(numbers: Numbers, whole: bool, value: Any) -> float:
    text = numbers.respell(value, whole) if type(value) is str else text_of(value)
    try:
        number = Decimal(text or "")
    except ArithmeticError:
        raise ValueError("it is not a number") from None
    if whole and not (math.isfinite(number) and number == int(number)):
        raise ValueError("it is not a whole number")
    return int(number) if whole else float(number)


def _truth(value: Any) -> bool:
    if (truth := TRUTHS.get(text_of(value).strip().lower())) is None:
        raise ValueError(f"it is none of {', '.join(TRUTHS)}")
    return truth
