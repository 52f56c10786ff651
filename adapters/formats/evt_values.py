"""The values of an Apama event file: parsed, fitted to an event class, and written."""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec
from msgspec import inspect

from ...runtime.events import Event, wire_name
from .problems import quote
from .values import alternatives, with_floats

NAME, VALUES, WORD = "$name", "$values", "$word"
"""`pkg.Inner(3)` is {NAME: "pkg.Inner", VALUES: [3]}, and the type in `any(...)` is {WORD: ...}."""

_DEEPEST = 100
_STRING = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(
    rf"""\s*(?: (?P<text>{_STRING})
              | (?P<whole>[-+]?\d++(?![.eE]))
              | (?P<number>[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|Infinity\b)|NaN\b)
              | (?P<call>(?:[^\W\d][\w.$]*+)?)\s*+\(
              | (?P<word>[^\W\d][\w.$]*+(?:<[\w.$<>, ]*>)?)
              | (?P<mark>\S) )""",
    re.VERBOSE,
)
_ESCAPED = re.compile(r"\\(.)")
_MEANINGS = {"n": "\n", "t": "\t", "r": "\r"}
_ESCAPES = str.maketrans({'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r"})
IS_NAME = re.compile(r"(?:[^\W\d][\w.$]*)?").fullmatch
_IS_WORD = re.compile(r"[^\W\d][\w.$]*(?:<[\w.$<>, ]*>)?").fullmatch
_ANY_NAMES = {bool: "boolean", int: "integer", float: "float", Decimal: "decimal", str: "string"}


def parse_values(line: str) -> list[Any]:
    """The values of a line, between commas. Fractions are Decimals, so that none loses digits."""
    open_lists: list[tuple[str, str, list[Any]]] = [("", "", [])]
    wants_value = True
    for token in _TOKEN.finditer(line):
        kind = str(token.lastgroup)
        text, (closer, name, items) = token[kind], open_lists[-1]
        if kind == "mark" and text not in "[{":
            separator = ":" if closer == "}" and len(items) % 2 else ","
            if text == separator and not wants_value:
                wants_value = True
                continue
            if text != closer or separator == ":" or (wants_value and items):
                raise ValueError(f"{text!r} is not expected at column {token.end()}")
            open_lists.pop()
            open_lists[-1][2].append(_closed(closer, name, items))
        elif not wants_value:
            raise ValueError(f"a comma is missing at column {token.start() + 1}")
        elif kind in ("mark", "call"):
            if len(open_lists) > _DEEPEST:
                raise ValueError(f"values nest at most {_DEEPEST} deep")
            open_lists.append((")" if kind == "call" else "]" if text == "[" else "}", text, []))
            continue
        else:
            items.append(_scalar(kind, text))
        wants_value = False
    if len(open_lists) > 1:
        raise ValueError(f"the line ends before its {open_lists[-1][0]!r}")
    return open_lists[0][2]


def _scalar(kind: str, text: str) -> Any:
    if kind == "text":
        return _ESCAPED.sub(lambda found: _MEANINGS.get(found[1], found[1]), text[1:-1])
    if kind == "word":
        return text == "true" if text in ("true", "false") else {WORD: text}
    try:
        return int(text) if kind == "whole" else Decimal(text)
    except ArithmeticError, ValueError:
        raise ValueError(f"the number {quote(text)} is out of range") from None


def _closed(closer: str, name: str, items: list[Any]) -> Any:
    if closer == ")":
        return {NAME: name, VALUES: items}
    if closer == "]":
        return items
    if any(isinstance(key, list | dict) for key in items[::2]):
        raise ValueError("the keys of a dictionary must be text, numbers or booleans")
    return dict(zip(items[::2], items[1::2], strict=True))


type_of: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def fitted(value: Any, info: inspect.Type) -> Any:
    """What `msgspec.convert` takes for a field of that type."""
    name, values = (value.get(NAME), value.get(VALUES)) if type(value) is dict else (None, None)
    if name in ("optional", "any") and values is not None:
        return fitted(values[-1], info) if values else None
    for kind in alternatives(info):
        if isinstance(kind, inspect.StructType | inspect.DataclassType) and values is not None:
            tag = getattr(kind, "tag", None)
            if tag in (None, name) or len(alternatives(info)) == 1:
                row = by_position(str(name), values, kind)
                return row if tag is None else {**row, str(getattr(kind, "tag_field", "")): tag}
        elif isinstance(kind, inspect.TupleType) and name == "" and values is not None:
            return with_floats(values)
        elif isinstance(kind, inspect.CollectionType) and type(value) is list:
            return [fitted(item, kind.item_type) for item in value]
        elif isinstance(kind, inspect.DictType) and type(value) is dict and name is None:
            return {fitted(k, kind.key_type): fitted(v, kind.value_type) for k, v in value.items()}
        elif isinstance(kind, inspect.DecimalType) and isinstance(value, Decimal):
            return value
    return with_floats(value)


def fitted_column(values: Sequence[Any], field: inspect.Field) -> Sequence[Any]:
    """`fitted` for values that are not nested."""
    if Decimal not in map(type, values):
        return values
    if any(isinstance(kind, inspect.DecimalType) for kind in alternatives(field.type)):
        return values
    return [float(value) if type(value) is Decimal else value for value in values]


def by_position(name: str, values: list[Any], kind: Any) -> dict[str, Any]:
    fields = own_fields(kind)
    if len(values) != len(fields):
        names = ", ".join(field.name for field in fields)
        raise ValueError(f"{name} has {len(values)} value(s), not one each for: {names}")
    pairs = zip(fields, values, strict=True)
    return {field.encode_name: fitted(value, field.type) for field, value in pairs}


def own_fields(kind: Any) -> list[inspect.Field]:
    return [f for f in kind.fields if f.name != "time" or not issubclass(kind.cls, Event)]


def written(value: Any, info: inspect.Type | None = None) -> str:
    """`info` is the type of its field. Without one, a value is written as it was parsed."""
    kinds = alternatives(info) if info else []
    if any(isinstance(kind, inspect.NoneType) for kind in kinds):
        rest = tuple(kind for kind in kinds if not isinstance(kind, inspect.NoneType))
        return f"optional({'' if value is None else written(value, inspect.UnionType(rest))})"
    if any(isinstance(kind, inspect.AnyType) for kind in kinds) and type(value) in _ANY_NAMES:
        return f"any({_ANY_NAMES[type(value)]},{written(value)})"
    if value is None:
        return "any()"
    if type(value) in _ANY_NAMES:
        return _written_scalar(value)
    if isinstance(value, msgspec.Struct) or hasattr(value, "__dataclass_fields__"):
        name = wire_name(type(value)) if isinstance(value, Event) else type(value).__name__
        fields = own_fields(type_of(type(value)))
        return call(name, [written(getattr(value, field.name), field.type) for field in fields])
    parts = kinds[0] if len(kinds) == 1 else None
    if isinstance(value, dict):
        if value.keys() == {WORD} and _IS_WORD(value[WORD]):
            return str(value[WORD])
        if value.keys() == {NAME, VALUES}:
            return call(value[NAME], list(map(written, value[VALUES])))
        inner = getattr(parts, "value_type", None)
        return "{" + ",".join(f"{written(k)}:{written(v, inner)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple | set | frozenset):
        items = [written(item, getattr(parts, "item_type", None)) for item in value]
        return call("", items) if isinstance(parts, inspect.TupleType) else f"[{','.join(items)}]"
    return written(msgspec.to_builtins(value))


def call(name: str, values: list[str]) -> str:
    if not IS_NAME(name):
        raise ValueError(f"{quote(name)} cannot be the name of a type in an event file")
    return f"{name}({','.join(values)})"


def _written_scalar(value: Any) -> str:
    if isinstance(value, str):
        return f'"{value.translate(_ESCAPES)}"'
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and not math.isfinite(value):
        value = Decimal(value)
    return str(value)
