"""The attributes of an event that hold its key, and the one rule for a key that is missing.

An XPath becomes an attribute as a dotted path does. It is text, or None if it has no one value.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from types import NoneType
from typing import Any, NoReturn

import msgspec

from .attributes import Derived, add_attribute, field_at, name_of
from .events import Event, Record, wire_name
from .fields import ATOMS, Classes, field_classes, hashable
from .paths import XPath, compiled, is_path
from .source import define, is_plain_name
from .untyped import as_text_key

Finder = Callable[[Any], list[Any]]


class MissingKey(ValueError):
    """None and NaN equal no key, not even themselves, and so correlate nothing."""


def key_fields(setting: Any, kind: type[Event], name: str) -> tuple[str, ...]:
    """`name` is that of the setting. Raises ValueError if `kind` has no such key."""
    hint = f"; or add {kind.__name__} to broadcast"
    if isinstance(setting, dict):
        base = next((base for base in kind.__mro__ if base in setting), None)
        if base is None:
            raise ValueError(f"{name} does not give the key of {kind.__name__}: add it{hint}")
        setting = setting[base]
    parts = tuple(setting) if isinstance(setting, list | tuple) else (setting,)
    if not parts or not all(isinstance(part, str | XPath) for part in parts):
        raise ValueError(
            f"{name} is a field name, xpath(...), a tuple of them, or {{EventClass: field}}"
        )
    try:
        return tuple(_attribute(kind, part) for part in parts)
    except LookupError as error:
        raise ValueError(f"{name} names a key, but {error}{hint}") from None


def no_key(name: str, value: Any, effect: str, cause: str = "") -> NoReturn:
    cause = cause or ("is None" if value is None else "is NaN")
    raise MissingKey(f"the key {name} {cause}, so {effect}")


def missing_source(value: str, classes: Classes) -> str:
    """The test of whether the variable `value` is no key."""
    never_nan = {int, str, NoneType}.issuperset(classes)
    return f"{value} is None" if never_nan else f"{value} is None or {value} != {value}"


def refuse_key(event: Event, fields: Sequence[str]) -> None:
    """Raises MissingKey, with the cause, unless a session can have the event's key."""
    for field in fields:
        value, cause = getattr(event, field), ""
        if value is None or value != value:
            derived = getattr(type(event), field)
            if isinstance(derived, Derived) and value is None:
                found = derived.find(event)
                cause = "is missing" if found is None else "is empty, or is not text"
                if isinstance(found, list) and len(found) > 1:
                    cause = f"matches {len(found)} nodes"
            no_key(name_of(type(event), field), value, "no session can take the event", cause)


def _attribute(kind: type[Event], part: XPath | str) -> str:
    if isinstance(part, str) and part.startswith("/"):
        part = compiled(part)
    if isinstance(part, XPath):
        return _derive(kind, part)
    try:
        field = field_at(kind, part)
    except LookupError as error:
        raise LookupError(str(error).rstrip("?")) from None
    if object not in field.classes and not hashable(field.classes):
        raise ValueError(f"{kind.__name__}.{part} can change, so it cannot be a key")
    return field.key


@cache
def _derive(kind: type[Event], path: XPath) -> str:
    find = _finder(kind, path)

    def key(event: Event) -> str | None:
        nodes = find(event)
        return as_text_key(nodes[0]) if len(nodes) == 1 else None

    read: Callable[..., Any] = key
    fields = [] if kind is Record else _fields_at(kind, path)
    if len(fields) == 1 and is_plain_name(field := fields[0]):  # as usual; several times faster
        body = [f"text = event.{field}", "return type(text) is str and text.strip() or key(event)"]
        read = define("event", body, {"key": key})
    return add_attribute(kind, read, repr(path), (str, NoneType), lambda e: find(e) or None)


def _finder(kind: type[Event], path: XPath) -> Finder:
    root = wire_name(kind)
    if kind is Record:
        return lambda record: path.find(record.fields, record.type)
    if not (fields := _fields_at(kind, path)):
        return lambda event: path.find(bound_document(msgspec.to_builtins(event)), root)

    def find(event: Event) -> list[Any]:
        values = (getattr(event, field) for field in fields)
        return [msgspec.to_builtins(value) for value in values if value is not None]

    return find


def _fields_at(kind: type[Event], path: XPath) -> list[str]:
    """Nothing if that depends on the event. Raises LookupError if no event can have any."""
    bound = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
    if path.expression in bound:
        return [bound[path.expression]]
    classes = field_classes(kind).values()
    if not (path.steps and all(issubclass(cls, ATOMS) for each in classes for cls in each)):
        return []
    fields = path.find(bound_document(bound), wire_name(kind))
    if not fields or not all(isinstance(field, str) for field in fields):
        raise LookupError(
            f"{kind.__name__} has no field at {path.expression};"
            f" bind one with field(name={path.expression!r})"
        )
    return fields


def bound_document(values: dict[str, Any]) -> dict[str, Any]:
    """A field that is bound to a plain path goes where that path would find it."""
    document: dict[str, Any] = {}
    for name, value in values.items():
        steps = compiled(name).steps if "/" in name and is_path(name) else []
        *parents, last = [step.rpartition(":")[2] for _, step in steps] or [name]
        place = document
        for parent in parents[1:] if re.match(r"/[^/]", name) else parents:
            if not isinstance(place.get(parent), dict):
                place[parent] = {"#text": place[parent]} if parent in place else {}
            place = place[parent]
        place[last] = value
    return document
