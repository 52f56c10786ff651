"""The attributes of an event that hold its key, for `correlate_by` and `partition_by`.

A key that is no field, such as an XPath, becomes a property of the event's class. So dispatch,
the index and partitioning read every key alike. It is text, or None if the event has no one key.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any
from zlib import crc32

import msgspec

from .documents import text_of
from .events import Event, Record, wire_name
from .fields import ATOMS, field_classes, hashable
from .paths import XPath, compiled, is_path, own_text
from .source import define
from .templates import no_field

Finder = Callable[[Any], list[Any]]


class _Derived(property):
    part: XPath | str
    find: Finder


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


def refuse_key(key: Any, event: Event, fields: Sequence[str]) -> None:
    """Raises ValueError, with the cause, unless a session can have this key."""
    for field in fields:
        derived = getattr(type(event), field)
        if isinstance(derived, _Derived) and getattr(event, field) is None:
            nodes = derived.find(event)
            cause = "is missing" if not nodes else "is empty, or is not text"
            cause = f"matches {len(nodes)} nodes" if len(nodes) > 1 else cause
            raise ValueError(f"the key {derived.part!r} {cause}, so no session can take the event")
    if key is None or key != key:
        raise ValueError(f"the event's key is {key}, so no session can take it")


def _attribute(kind: type[Event], part: XPath | str) -> str:
    if isinstance(part, str) and part.startswith("/"):
        part = compiled(part)
    if isinstance(part, XPath) or (kind is Record and part not in ("type", "time")):
        return _derive(kind, part)
    classes = field_classes(kind).get(part)
    if classes is None:
        raise LookupError(no_field(kind, part).rstrip("?"))
    if object not in classes and not hashable(classes):
        raise ValueError(f"{kind.__name__}.{part} can change, so it cannot be a key")
    return part


@cache
def _derive(kind: type[Event], part: XPath | str) -> str:
    find = _finder(kind, part)

    def key(event: Event) -> str | None:
        nodes = find(event)
        if len(nodes) != 1:
            return None
        node = nodes[0]
        if type(node) is not str:
            node = own_text(node)
            if isinstance(node, dict | list) or node != node:
                return None
            node = text_of(node)
        return node.strip() or None

    derived = _Derived(key)
    fields = _fields_at(kind, part) if isinstance(part, XPath) and kind is not Record else []
    if len(fields) == 1:  # the usual case, several times faster
        [field] = fields
        body = [f"text = event.{field}", "return type(text) is str and text.strip() or key(event)"]
        derived = _Derived(define("event", body, {"key": key}))
    derived.part, derived.find = part, find
    words = re.sub(r"[^A-Za-z0-9]+", "_", repr(part))
    name = f"_key_{words}{crc32(repr(part).encode()):x}"
    setattr(kind, name, derived)
    return name


def _finder(kind: type[Event], part: XPath | str) -> Finder:
    if isinstance(part, str):
        return lambda record: record.all(part)
    path, root = part, wire_name(kind)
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
