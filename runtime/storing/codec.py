"""State as MessagePack, with an exact round trip.

None, bools, numbers, text and bytes stand for themselves. Anything else is a list that starts with
a tag. A mutable value that is met twice is written once, so sharing and cycles survive.
"""

import dataclasses
import enum
import random
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from functools import partial, reduce
from operator import or_
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    EllipsisType,
    FunctionType,
    GenericAlias,
    MethodType,
    NoneType,
    UnionType,
)
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import msgspec
from msgspec.structs import force_setattr

from ..errors import DefinitionError, caller
from ..expressions import FieldReference, Operation, Parameter
from ..fields import assigned
from ..scalars import from_parts, parts_of
from ..sequencer import Listener
from .names import Names

SCALARS = frozenset({NoneType, bool, int, float, str, bytes})

_CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo")
_DAY = ("year", "month", "day")


def _parts(*names: str) -> Callable[[Any], list[Any]]:
    return lambda value: [getattr(value, name) for name in names]


def _offset(zone: tzinfo) -> list[Any]:
    offset, name = zone.utcoffset(None), zone.tzname(None)
    assert offset is not None
    return [offset] if timezone(offset).tzname(None) == name else [offset, name]


def _parameter(name: str) -> Parameter:
    parameter = Parameter(None)
    parameter._name = name
    return parameter


# Immutable classes: the tag, the parts of a value, and the value from its parts.
_VALUES: dict[type, tuple[str, Callable[[Any], Sequence[Any]], Callable[..., Any]]] = {
    complex: ("complex", _parts("real", "imag"), complex),
    range: ("range", _parts("start", "stop", "step"), range),
    Decimal: ("decimal", lambda value: [str(value)], Decimal),
    Fraction: ("fraction", _parts("numerator", "denominator"), Fraction),
    UUID: ("uuid", lambda value: [str(value)], UUID),
    type(Path()): ("path", lambda value: [str(value)], Path),
    re.Pattern: ("regex", _parts("pattern", "flags"), re.compile),
    date: ("date", _parts(*_DAY), date),
    time: ("time", _parts("fold", *_CLOCK), lambda fold, *rest: time(*rest, fold=fold)),
    datetime: (
        "datetime",
        _parts("fold", *_DAY, *_CLOCK),
        lambda fold, *rest: datetime(*rest).replace(fold=fold),
    ),
    timedelta: ("timedelta", _parts("days", "seconds", "microseconds"), timedelta),
    timezone: ("offset", _offset, timezone),
    ZoneInfo: ("zone", _parts("key"), ZoneInfo),
    # The kind of a table's rows.
    GenericAlias: ("generic", _parts("__origin__", "__args__"), GenericAlias),
    UnionType: ("union", _parts("__args__"), partial(reduce, or_)),
    EllipsisType: ("ellipsis", _parts(), EllipsisType),
    # The parts of a pattern that a monitor keeps in an attribute.
    FieldReference: ("field", _parts("_template", "_name"), FieldReference),
    Operation: ("operation", lambda value: [value._source, *value._operands], Operation),
    Parameter: ("param", _parts("_name"), _parameter),
    CodeType: ("code", _parts("co_filename"), lambda file: compile("", file, "exec")),
}
_MAKERS = {tag: make for tag, _, make in _VALUES.values()} | {"scalar": from_parts}
_FROZEN = {"tuple": tuple, "frozenset": frozenset}
_SEQUENCES = {"list": list, "set": set, "deque": deque, "bytearray": bytearray}
_MAPPINGS = {"dict": dict, "ordered": OrderedDict, "counter": Counter, "defaultdict": defaultdict}
_TAGS: dict[type, str] = {cls: tag for tag, cls in (_FROZEN | _SEQUENCES | _MAPPINGS).items()}


class Handle:
    """Something that a plug-in gives a monitor, and that the monitor may keep in its state."""

    __slots__ = ()

    def describe(self) -> tuple[Any, Any]:
        """Its plug-in, and the plain data from which that one's `revive` makes it again."""
        raise NotImplementedError


class Codec:
    def __init__(self) -> None:
        self.names = Names()
        self.pack: Callable[[Any], bytes] = msgpack.Packer(
            default=_pack_big_int, unicode_errors="surrogatepass"
        ).pack

    @staticmethod
    def unpack(data: bytes) -> Any:
        return msgpack.unpackb(data, ext_hook=_unpack_big_int, unicode_errors="surrogatepass")

    def check_listener(self, constants: list[Any], function: Any, method_of: type | None) -> None:
        try:
            self.names.action(function, method_of)
            if not SCALARS.issuperset(map(type, constants)):
                Writer(self.names).many(constants)
        except TypeError as error:
            raise DefinitionError(
                f"{caller()}: this listener cannot be saved in a snapshot: {error}."
                " Use methods and importable functions, or set persistent = False"
            ) from None


class Writer:
    """Turns the values of one record into trees. Raises TypeError for what cannot be saved."""

    __slots__ = ("_kept", "_names", "_open", "_owner", "_seen", "mutable")

    def __init__(self, names: Names, owner: Any = None) -> None:
        self._names, self._owner = names, owner
        self._seen: dict[int, int] = {}
        self._kept: list[Any] = []  # so that no id is used again
        self._open: list[int] = []  # structs being written: they are made after their fields
        self.mutable = False
        """Whether anything written could change in place."""

    def many(self, values: Collection[Any]) -> list[Any]:
        if SCALARS.issuperset(map(type, values)):
            return list(values)
        return [value if type(value) in SCALARS else self.tree(value) for value in values]

    def tree(self, value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        if id(value) in self._seen:
            if id(value) in self._open:
                raise TypeError(f"a {kind.__name__} that contains itself cannot be saved")
            return ["again", self._seen[id(value)]]
        if kind is tuple or kind is frozenset:
            return [_TAGS[kind], self.many(value)]
        if kind in _TAGS:
            return self._container(_TAGS[kind], value)
        if kind in _VALUES:
            return [_VALUES[kind][0], *self.many(_VALUES[kind][1](value))]
        if isinstance(value, msgspec.Struct):
            self._open.append(id(value))
            tree = self._record(value, value.__struct_fields__, value.__struct_config__.frozen)
            self._open.pop()
            return tree
        if isinstance(value, enum.Enum):
            return ["enum", self._names.name(kind), self.tree(value.value)]
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            return ["named", self._names.name(value)]
        if dataclasses.is_dataclass(value):
            names = [field.name for field in dataclasses.fields(value)]
            names += [name for name in getattr(value, "__dict__", ()) if name not in names]
            return self._record(value, [name for name in names if hasattr(value, name)], False)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return ["namedtuple", self._names.name(kind), list(value._fields), self.many(value)]
        return self._special(value)

    def _special(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind is Listener:
            self.mutable = True
            return ["listener", value.serial if value.active else None]
        if kind is MethodType and value.__self__ is self._owner:
            return ["method", value.__name__]
        if value is self._owner:
            return ["self"]
        if isinstance(value, Handle):
            self._remember(value, frozen=False)
            plugin, described = value.describe()
            return ["handle", plugin.name, self.tree(described)]
        if parts := parts_of(value):
            return ["scalar", *self.many(parts)]
        if kind is random.Random:
            self._remember(value, frozen=False)
            return ["random", self.tree(value.getstate())]
        raise TypeError(f"a {kind.__module__}.{kind.__qualname__} cannot be saved")

    def _remember(self, value: Any, frozen: bool) -> None:
        self._seen[id(value)] = len(self._kept)
        self._kept.append(value)
        self.mutable = self.mutable or not frozen

    def _container(self, tag: str, value: Any) -> list[Any]:
        self._remember(value, frozen=False)
        if tag in _SEQUENCES:
            return [tag, self.many(value), getattr(value, "maxlen", None)]
        factory = self.tree(getattr(value, "default_factory", None))
        return [tag, factory, self.many(value.keys()), self.many(value.values())]

    def _record(self, value: Any, fields: Sequence[str], frozen: bool) -> list[Any]:
        self._remember(value, frozen)
        values = self.many([getattr(value, name) for name in fields])
        return ["record", self._names.name(type(value)), fields, values]


class Reader:
    """The reverse of `Writer`. Raises LookupError, TypeError or ValueError if the code differs."""

    __slots__ = ("_lenient", "_listeners", "_names", "_owner", "_seen")

    def __init__(
        self, names: Names, owner: Any = None, listeners: Any = None, lenient: bool = False
    ) -> None:
        """If `lenient`, a record whose class is gone or has other fields becomes a dict."""
        self._names, self._owner, self._lenient = names, owner, lenient
        self._listeners: dict[int, Listener] = listeners or {}
        self._seen: list[Any] = []

    def many(self, trees: list[Any]) -> list[Any]:
        if list not in map(type, trees):
            return trees
        return [self.value(tree) if type(tree) is list else tree for tree in trees]

    def value(self, tree: Any) -> Any:
        if type(tree) is not list:
            return tree
        tag, *parts = tree
        if tag in _FROZEN:
            return _FROZEN[tag](self.many(parts[0]))
        if tag in _SEQUENCES:
            made: Any = self._remember(
                deque(maxlen=parts[1]) if tag == "deque" else _SEQUENCES[tag]()
            )
            (made.update if tag == "set" else made.extend)(self.many(parts[0]))
            return made
        if tag in _MAPPINGS:
            made = self._remember(_MAPPINGS[tag]())
            if tag == "defaultdict":
                made.default_factory = self.value(parts[0])
            fill = OrderedDict.update if tag == "ordered" else dict.update
            fill(made, zip(self.many(parts[1]), self.many(parts[2]), strict=True))
            return made
        if tag in _MAKERS:
            return _MAKERS[tag](*self.many(parts))
        if self._lenient and tag in ("record", "namedtuple", "enum") and self._has_changed(*tree):
            if tag == "enum":
                return self.value(parts[1])
            made = self._remember({}) if tag == "record" else {}
            made.update(zip(parts[1], self.many(parts[2]), strict=True))
            return made
        return getattr(self, f"_read_{tag}")(*parts)

    def _has_changed(self, tag: str, name: str, detail: Any, *_: Any) -> bool:
        try:
            cls = self._names.find(name)
        except LookupError:
            return True
        if tag == "enum":
            return type(detail) is not list and detail not in [member.value for member in cls]
        if dataclasses.is_dataclass(cls):
            return {field.name for field in dataclasses.fields(cls)} != set(detail)
        return set(getattr(cls, "__struct_fields__", getattr(cls, "_fields", ()))) != set(detail)

    def _remember(self, value: Any) -> Any:
        self._seen.append(value)
        return value

    def _class(self, name: str, base: type) -> Any:
        cls = self._names.find(name)
        if not (isinstance(cls, type) and issubclass(cls, base)):
            raise TypeError(f"{name} is no longer a kind of {base.__name__}")
        return cls

    def _read_again(self, number: int) -> Any:
        return self._seen[number]

    def _read_named(self, name: str) -> Any:
        return self._names.find(name)

    def _read_enum(self, name: str, value: Any) -> Any:
        return self._class(name, enum.Enum)(self.value(value))

    def _read_namedtuple(self, name: str, fields: list[str], values: list[Any]) -> Any:
        return self._class(name, tuple)(**dict(zip(fields, self.many(values), strict=True)))

    def _read_listener(self, serial: int | None) -> Listener:
        return self._listeners.get(serial or 0) or Listener.ended()

    def _read_method(self, name: str) -> Any:
        return getattr(self._owner, name)

    def _read_self(self) -> Any:
        return self._owner

    def _read_handle(self, plugin: str, described: Any) -> Any:
        number = len(self._seen)
        self._seen.append(None)
        self._seen[number] = self._owner.plugin(plugin).revive(self.value(described))
        return self._seen[number]

    def _read_random(self, state: Any) -> random.Random:
        generator: random.Random = self._remember(random.Random())
        generator.setstate(self.value(state))
        return generator

    def _read_record(self, name: str, fields: list[str], values: list[Any]) -> Any:
        """A field that was added since takes its default, and one that was removed is dropped."""
        cls = self._class(name, object)
        if issubclass(cls, msgspec.Struct):
            return self._read_struct(cls, fields, values)
        if not dataclasses.is_dataclass(cls):
            raise TypeError(f"{name} is no longer a dataclass")
        made = self._remember(object.__new__(cls))  # type: ignore[arg-type]
        saved = dict(zip(fields, self.many(values), strict=True))
        for field in dataclasses.fields(cls):
            if field.name not in saved and field.init:
                if field.default_factory is not dataclasses.MISSING:
                    saved[field.name] = field.default_factory()
                elif field.default is not dataclasses.MISSING:
                    saved[field.name] = field.default
                else:
                    raise TypeError(f"{name} has a new field {field.name!r} with no default")
        if not saved.keys() <= (declared := cls.__dataclass_fields__).keys():
            self._note_lost(type(made), fields, {*declared, *assigned(type(made))})
        for attribute, value in saved.items():
            if hasattr(made, "__dict__") or hasattr(cls, attribute):
                object.__setattr__(made, attribute, value)
        return made

    def _note_lost(self, cls: type, saved: list[str], known: Collection[str]) -> None:
        for name in saved:
            if name not in known:
                self._names.lost_fields.add(f"{cls.__name__}.{name}")

    def _read_struct(self, cls: Any, fields: list[str], values: list[Any]) -> Any:
        number = len(self._seen)
        self._seen.append(None)
        saved = zip(fields, self.many(values), strict=True)
        known = {name: value for name, value in saved if name in cls.__struct_fields__}
        self._note_lost(cls, fields, known)
        made = self._seen[number] = cls(**known)
        if hasattr(cls, "__post_init__"):  # it may have changed what was already final
            for name, value in known.items():
                force_setattr(made, name, value)
        return made


def _pack_big_int(value: int) -> Any:
    return msgpack.ExtType(0, value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True))


def _unpack_big_int(code: int, data: bytes) -> int:
    return int.from_bytes(data, "big", signed=True)
