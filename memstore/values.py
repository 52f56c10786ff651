"""A value as the body of a record.

A body is the codec's tree. Trees have no maps, so a map is free to stand for the commonest rows,
which are then quick: alone for a dict of scalars, and in ["flat", class, map] for a class of them.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict

from ..runtime.plugins import Handle
from ..runtime.storing.codec import SCALARS, Reader, Writer
from ..runtime.storing.names import Names

_are_scalars = SCALARS.issuperset
_are_text = frozenset({str}).issuperset


class _Flat(NamedTuple):
    """How instances of a class are taken apart and made again without the codec."""

    fields: Callable[[Any], dict[str, Any]]
    make: Callable[..., Any]
    """Takes the fields by name. Raises TypeError if the class now has others."""


@cache
def _flat(kind: Any) -> _Flat | None:
    if not isinstance(kind, type):
        return None
    if issubclass(kind, msgspec.Struct):
        return None if hasattr(kind, "__post_init__") else _Flat(asdict, kind)
    if not dataclasses.is_dataclass(kind) or any("__slots__" in vars(c) for c in kind.__mro__):
        return None
    names = {field.name for field in dataclasses.fields(kind)}

    def make(**fields: Any) -> Any:
        if fields.keys() != names:
            raise TypeError
        made = object.__new__(kind)
        made.__dict__.update(fields)
        return made

    return _Flat(vars, make)


def to_body(value: Any, names: Names) -> Any:
    """Raises TypeError for a value that would not come back as it is."""
    kind: type = type(value)
    if kind in SCALARS:
        return value
    if kind is dict:
        if _are_text(map(type, value)) and _are_scalars(map(type, value.values())):
            return value
    elif form := _flat(kind):
        fields = form.fields(value)
        if _are_scalars(map(type, fields.values())):
            return ["flat", names.name(kind), fields]
    return _RowWriter(names).tree(value)


def from_body(body: Any, names: Names) -> Any:
    """Raises LookupError, TypeError or ValueError if a class in it is gone or has changed."""
    if type(body) is not list:
        return body
    if body[0] == "flat" and (form := _flat(names.find(body[1]))):
        try:
            return form.make(**body[2])
        except TypeError:
            pass  # its fields have changed, which the codec deals with
    return Reader(names).value(_tree(body))


def without_classes(body: Any) -> Any:
    """The value, with a dict for each instance of a user's class. Imports nothing."""
    return _ClasslessReader(Names()).value(_tree(body)) if type(body) is list else body


def as_json(body: Any) -> Any:
    """The nearest that JSON has. Equal values give the same, in any process."""
    value = without_classes(body)
    try:
        return _as_json(value)
    except RecursionError:
        return repr(value)


def converted(value: Any, kind: Any) -> Any:
    """A value from a file or from other code as a `kind`. Raises msgspec.ValidationError."""
    if isinstance(value, dict) and (names := _spellings(kind)):
        value = {names.get(str(name).casefold(), name): cell for name, cell in value.items()}
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        if not (isinstance(value, dict) and "" in value.values()):
            raise
    # An empty cell of a CSV file leaves its field at the default.
    return converted({name: cell for name, cell in value.items() if cell != ""}, kind)


@cache
def _spellings(kind: Any) -> dict[str, str]:
    """The fields of a class by their lower case, unless two of them differ only in that."""
    from msgspec.inspect import type_info

    names = [field.encode_name for field in getattr(type_info(kind), "fields", ())]
    spellings = {name.casefold(): name for name in names}
    return spellings if len(spellings) == len(names) else {}


def _tree(body: list[Any]) -> list[Any]:
    if body[0] == "flat":
        return ["record", body[1], list(body[2]), list(body[2].values())]
    return body


def _as_json(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, dict):
        return {str(_as_json(key)): _as_json(each) for key, each in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_as_json, value), key=repr)
    if isinstance(value, list | tuple) or hasattr(value, "maxlen"):
        return list(map(_as_json, value))
    return msgspec.to_builtins(value, enc_hook=str)


class _RowWriter(Writer):
    __slots__ = ()

    def _special(self, value: Any) -> list[Any]:
        if isinstance(value, Handle):
            raise TypeError(f"{value!r} belongs to one context, so it cannot be put in a table")
        return super()._special(value)


class _Fields(dict[str, Any]):
    """Stands for an instance, which may be in a set or be a key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


class _ClasslessReader(Reader):
    __slots__ = ()

    def _read_named(self, name: str) -> Any:
        return name

    def _read_enum(self, name: str, value: Any) -> Any:
        return self.value(value)

    def _read_namedtuple(self, name: str, fields: list[str], values: list[Any]) -> Any:
        return tuple(self.many(values))

    def _read_record(self, name: str, fields: list[str], values: list[Any]) -> Any:
        made = self._remember(_Fields())
        made.update(zip(fields, self.many(values), strict=True))
        return made
