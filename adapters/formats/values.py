"""What the formats and the schema both know of values."""

import re
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import inspect

# A spreadsheet runs text that starts like this as a formula, unless an apostrophe comes first.
# Text that has such apostrophes already gets one more, so that reading can always drop one.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def to_cell(value: Any) -> str:
    if type(value) is str:
        return "'" + value if _FORMULA.match(value) else value
    if type(value) in (int, float, Decimal):
        return str(value)
    if value is None:
        return ""
    plain = msgspec.to_builtins(value)
    return to_cell(str(plain)) if isinstance(plain, str) else msgspec.json.encode(plain).decode()


def unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def with_floats(value: Any) -> Any:
    """A format may give fractions as Decimals, for the fields that need all their digits."""
    if isinstance(value, dict):
        return {with_floats(key): with_floats(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(with_floats, value))
    return float(value) if isinstance(value, Decimal) else value


def alternatives(info: inspect.Type) -> list[inspect.Type]:
    if isinstance(info, inspect.Metadata):
        return alternatives(info.type)
    if isinstance(info, inspect.UnionType):
        return [each for member in info.types for each in alternatives(member)]
    return [info]
