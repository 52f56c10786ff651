"""A source's `rename`, `convert`, `default` and `drop`, applied to each row in that order."""

import math
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from ...runtime.documents import text_of
from ...runtime.dotted import splits
from ...runtime.errors import suggest
from ...runtime.paths import own_text
from ..formats.problems import AmbiguousRow, RowError, cause_of, quote
from ..formats.rows import Row
from ..formats.values import with_floats
from ..settings import SourceSettings
from .columns import Column, near_key
from .fields import TRUTHS
from .numbers import Numbers

type Converter = Callable[[Any], Any]


class RowMapping:
    """Settings that cannot be used raise ValueError. The rows that it is given stay as they are."""

    def __init__(
        self, settings: SourceSettings, column: Callable[[str], Column], numbers: Numbers
    ) -> None:
        self.renamed = {column(old): new for old, new in settings.rename.items()}
        self._converters = [
            (column(name), _converter(step, numbers))
            for name, steps in settings.convert.items()
            for step in (steps if isinstance(steps, list) else [steps])
            if name not in settings.drop  # or a failure would quote its value
        ]
        defaults = msgspec.to_builtins(settings.default)
        self._defaults = [(column(name), value) for name, value in defaults.items()]
        self._dropped = list(map(column, settings.drop))
        self.changed = [*(each for each, _ in self._converters + self._defaults), *self._dropped]
        for each in self._dropped:
            if each.xpath and not each.xpath.steps:
                raise ValueError(f"drop takes names and plain paths such as a/b, not {each.name!r}")

    def rename(self, rows: list[Row], given: Mapping[str, Any] | None = None) -> list[Row]:
        """`given` are fields that came beside the rows, such as the levels of their topic."""
        rows = [row.copy() for row in rows]
        for row in rows if given else ():
            row.update(given or ())
        # All are read before any is written, so that two names can change places.
        moved = [(new, old.values(rows)) for old, new in self.renamed.items()]
        for old in self.renamed:
            _remove(old, rows, by_xpath=False)
        for new, values in moved:
            for row, value in zip(rows, values, strict=True):
                if value is not None and (value != "" or new not in row):
                    row[new] = value
        return rows

    def apply(self, rows: list[Row], given: Mapping[str, Any] | None = None) -> list[Row]:
        rows = self.rename(rows, given)
        for column, convert in self._converters:
            for row, key, found in zip(rows, column.keys(rows), column.values(rows), strict=True):
                if (value := own_text(found)) not in (None, ""):
                    _put(row, key, _converted(convert, column.name, value))
        for column, value in self._defaults:
            for row, key, found in zip(rows, column.keys(rows), column.values(rows), strict=True):
                if found in (None, ""):
                    _put(row, key, value)
        for column in self._dropped:
            _remove(column, rows)
        return rows

    def censored(self, row: Row) -> Row:
        """The row as it came, less all that `drop` would remove, under any name that it has had."""
        rows, dropped = [row.copy()], {column.name for column in self._dropped}
        for column in self._dropped:
            _remove(Column(column.name, folds=True), rows)
        for old, new in self.renamed.items():
            for name in dropped:
                if f"{name}.".startswith(f"{new}.") or near_key(name, (new,)):
                    if old.xpath and not old.xpath.steps:
                        return {}
                    _remove(Column(old.name, folds=True), rows)
        return rows[0]


def _put(row: Row, name: str, value: Any) -> None:
    for first, rest in () if name in row else splits(name):
        if type(row.get(first)) is dict:
            row[first] = row[first].copy()
            return _put(row[first], rest, value)
    row[name] = value


def _remove(column: Column, rows: list[Row], by_xpath: bool = True) -> None:
    for row, key in zip(rows, column.keys(rows), strict=True):
        row.pop(key, None)
    name, path = column.name, column.xpath
    if by_xpath:  # An object goes with all its parts, also where they are flattened.
        for key in [key for key in set().union(*rows) if key.startswith(f"{name}.")]:
            for row in rows:
                row.pop(key, None)
    if column.is_dotted:
        for row in rows:
            row.update(_without_name(row, name))
    elif path and by_xpath:
        has_root = name.startswith("/") and not path.steps[0][0] and len(path.steps) > 1
        for row in rows:
            kept = _without_steps(row, path.steps[has_root:])
            row.clear()
            row.update(kept)


def _without_name(node: Any, name: str) -> Any:
    if type(node) is list:
        return [_without_name(item, name) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {key: value for key, value in node.items() if not f"{key}.".startswith(f"{name}.")}
    for first, rest in splits(name):
        if first in kept:
            kept[first] = _without_name(kept[first], rest)
    return kept


def _without_steps(node: Any, steps: Sequence[tuple[bool, str]]) -> Any:
    if type(node) is list:
        return [_without_steps(item, steps) for item in node]
    if not isinstance(node, dict):
        return node
    (is_deep, name), rest = steps[0], steps[1:]
    kept = {key: value for key, value in node.items() if rest or key != name}
    if name in kept:
        kept[name] = _without_steps(kept[name], rest)
    return {key: _without_steps(value, steps) for key, value in kept.items()} if is_deep else kept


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
    return lambda value: msgspec.to_builtins(function(with_floats(value)))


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
