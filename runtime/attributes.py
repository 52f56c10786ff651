"""Finds what a monitor or config means by the name of a field, and makes it one attribute.

A path such as "source.ip" becomes a property of the event's class, under a name of ours. So the
index, dispatch, streams and partitioning read every field alike, and no text of the user's but a
plain name gets into generated source.
"""

import dataclasses
import re
import typing
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache
from itertools import count
from types import NoneType
from typing import Any, NamedTuple

import msgspec

from .dotted import field_names, splits, value_at
from .errors import suggest
from .events import Record
from .fields import ATOMS, Classes, annotations_of, classes_of, field_classes, options_of
from .paths import is_path
from .source import define, is_plain_name
from .untyped import READINGS, Reading, as_hashable, as_text_key

_SEPARATOR = re.compile(r"(?<=[^_])__(?=.)")  # so `a___id` is "a._id"
_numbers = count()


class Route(NamedTuple):
    """The way to a value: through fields that the classes declare, and then by `value_at`."""

    fields: tuple[str, ...]
    rest: str
    classes: Classes


class Field(NamedTuple):
    kind: Any
    path: str
    route: Route

    @property
    def classes(self) -> Classes:
        """`(object,)` where they are unknown."""
        return self.route.classes

    @property
    def is_in_record(self) -> bool:
        return issubclass(self.kind, Record) and self.route[:2] == (("fields",), self.path)

    @property
    def is_untyped(self) -> bool:
        """Whether it is a nested value of any class, which the index takes only as it is read."""
        return object in self.classes and (bool(self.route.rest) or len(self.route.fields) > 1)

    @property
    def key(self) -> str:
        """The attribute that sessions, windows and partitions go by."""
        if self.is_in_record:
            return self.attribute(as_text_key)
        return self.attribute(as_hashable if self.is_untyped else None)

    def attribute(self, reading: Reading | None = None) -> str:
        fields, rest, _ = self.route
        if len(fields) == 1 and is_plain_name(fields[0]) and not (rest or reading):
            return fields[0]
        return _derive(self, reading)


class Derived(property):
    name: str
    """As the user gave it."""
    classes: Classes
    find: Any
    """Gives the value before it is read as a key."""


@cache
def field_at(kind: Any, name: str, computed: bool = False) -> Field:
    """With `computed` it may be a property. Raises LookupError if no such struct has it."""
    if name in (own := field_classes(kind)):
        return Field(kind, name, Route((name,), "", own[name]))
    path = name if is_path(name) else _SEPARATOR.sub(".", name)
    first, _, rest = path.partition(".")
    if isinstance(getattr(kind, first, None), property):
        if not computed:
            raise LookupError(
                f"{kind.__name__}.{first} is a property, not a field; test it in a predicate"
            )
        return Field(kind, path, Route((first,), rest, (object,)))
    if issubclass(kind, Record):
        return Field(kind, path, Route(("fields",), path, (object,)))
    return Field(kind, path, _through_members(kind, path))


def classes_at(kind: Any, attribute: str) -> Classes:
    derived = getattr(kind, attribute, None)
    return derived.classes if isinstance(derived, Derived) else field_classes(kind)[attribute]


def name_of(kind: Any, attribute: str) -> str:
    derived = getattr(kind, attribute, None)
    return derived.name if isinstance(derived, Derived) else attribute


def add_attribute(kind: Any, read: Any, name: str, classes: Classes, find: Any) -> str:
    derived, attribute = Derived(read), f"_engine_path{next(_numbers)}"
    derived.name, derived.classes, derived.find = name, classes, find
    setattr(kind, attribute, derived)
    return attribute


@cache
def _derive(field: Field, reading: Reading | None) -> str:
    classes = field.classes if reading is None else (*READINGS[reading], NoneType)
    read, find = _reader(field, reading), _reader(field, None)
    return add_attribute(field.kind, read, field.path, classes, find)


def _reader(field: Field, reading: Reading | None) -> Any:
    (fields, rest, _), lines = field.route, []
    if field.is_in_record and is_path(rest):
        lines = [f"found = value.all({rest!r})"]
        lines.append("value = found[0] if len(found) == 1 else found or None")
    else:
        for name in fields:
            step = f"value.{name}" if is_plain_name(name) else f"getattr(value, {name!r})"
            lines.append(f"if (value := {step}) is None: return None")
        if rest:
            lines += ["holder = value", f"value = value_at(holder, {rest!r})"]
            # A key may really have two underscores in it, and one of XML may be an attribute.
            others = [rest.replace(".", "__")] * ("." in rest) + [f"@{rest}"] * field.is_in_record
            lines += [f"if value is None: value = value_at(holder, {each!r})" for each in others]
    lines.append("return reading(value)" if reading else "return value")
    return define("value", lines, {"value_at": value_at, "reading": reading})


def _follow(annotation: Any, path: str) -> Route:
    """Raises LookupError if no value with that annotation has the path."""
    if not path:
        return Route((), "", classes_of(annotation))
    options, routes, errors = options_of(annotation), [], []
    for option in [each for each in options if each is not NoneType] or options:
        try:
            routes.append(_through(option, path))
        except LookupError as error:
            errors.append(error)
    if not routes:
        raise errors[0]
    classes = [cls for route in routes for cls in route.classes]
    classes += [NoneType] * (len(routes) < len(options))
    way = routes[0] if len(routes) == 1 and not errors else Route((), path, ())
    return way._replace(classes=tuple(dict.fromkeys(classes)))


def _through(option: Any, path: str) -> Route:
    cls, arguments = typing.get_origin(option) or option, typing.get_args(option)
    first, _, rest = path.partition(".")
    unknown = Route((), path, (object,))
    if not isinstance(cls, type):
        return unknown
    if _members(cls):
        if _is_computed(cls, first):
            return unknown
        try:
            return _through_members(cls, path)
        except LookupError:
            subclasses: list[type] = cls.__subclasses__()
            for subclass in subclasses:
                with suppress(LookupError):
                    return Route((), path, (*_through(subclass, path).classes, NoneType))
            raise
    if issubclass(cls, Mapping):
        inner = arguments[1] if len(arguments) == 2 else Any
        for _, after in reversed(splits(path)):
            with suppress(LookupError):
                return Route((), path, (*_follow(inner, after).classes, NoneType))
        return Route((), path, (*classes_of(inner), NoneType))
    if issubclass(cls, list | tuple):
        if not first.isdecimal():
            raise LookupError(f"{first!r} is sought in a list, whose items are 0, 1 and so on")
        inner = arguments[0] if len({*arguments} - {...}) == 1 else Any
        return Route((), path, (*_follow(inner, rest).classes, NoneType))
    if issubclass(cls, ATOMS) and not issubclass(cls, Enum) and not _is_computed(cls, first):
        raise LookupError(f"{cls.__name__} has no field {first!r}")
    return unknown


def _through_members(cls: Any, path: str) -> Route:
    members, errors = _members(cls), []
    names = field_names(cls) if issubclass(cls, msgspec.Struct) else {n: n for n in members}
    for name, rest in ((path, ""), *splits(path)):
        if own := names.get(name) or names.get(name.replace(".", "__")):
            try:
                inner = _follow(members[own], rest)
            except LookupError as error:
                errors.append(error)
                continue
            if typing.is_typeddict(cls):
                return Route((), path, (*inner.classes, NoneType))
            return inner._replace(fields=(own, *inner.fields))
    if errors:
        raise LookupError(f"in {cls.__name__}.{path}, {errors[0]}")
    missing = path if any("." in name for name in names) else path.partition(".")[0]
    raise LookupError(f"{cls.__name__} has no field {missing!r}{suggest(missing, names)}")


def _members(cls: type) -> dict[str, Any]:
    """The annotations of a class that has just the fields that it declares; else nothing."""
    if issubclass(cls, msgspec.Struct):
        return annotations_of(cls)
    if dataclasses.is_dataclass(cls) or typing.is_typeddict(cls) or hasattr(cls, "_fields"):
        with suppress(NameError):
            return typing.get_type_hints(cls)
    return {}


def _is_computed(cls: type, name: str) -> bool:
    """Such as a property, or the year of a date."""
    return name not in _members(cls) and not callable(getattr(cls, name, len))
