"""Events, and the table that finds an event class by its wire name."""

import annotationlib
import math
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, dataclass_transform
from weakref import WeakSet

import msgspec

from .annotations import define_names
from .dotted import value_at
from .errors import DefinitionError, caller
from .paths import compiled, is_path, own_text

UNTIMED = -math.inf
"""The `time` of an event that has not been given one. Unlike NaN, it equals itself."""


_SCALARS = [
    spelling
    for cls in (str, int, float, bool)
    for spelling in (cls, cls | None, cls.__name__, f"{cls.__name__} | None")
]


_new_classes: WeakSet[Any] = WeakSet()
"""Those whose annotations have not been looked at since their modules were whole."""


def _annotations(namespace: dict[str, Any]) -> dict[str, Any]:
    """Those of a class that is being defined. A name that is not defined yet is no error."""
    if annotate := annotationlib.get_annotate_from_class_namespace(namespace):
        return annotationlib.call_annotate_function(annotate, annotationlib.Format.FORWARDREF)
    return dict(namespace.get("__annotations__", {}))


def _may_hold_others(bases: tuple[Any, ...], annotations: dict[str, Any]) -> bool:
    """If not, an event is in no reference cycle, and is made and freed faster untracked."""
    return any(
        base is not msgspec.Struct and (type(base) is not _EventMeta or base.__struct_config__.gc)
        for base in bases
    ) or any(each not in _SCALARS for each in annotations.values())


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class _EventMeta(msgspec.StructMeta):
    def __new__(
        cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any
    ) -> _EventMeta:
        # Set on each class, so that a subclass does not inherit its parent's wire name.
        options.setdefault("tag", name)
        annotations = _annotations(namespace)
        options.setdefault("gc", bool(options.get("dict")) or _may_hold_others(bases, annotations))
        if annotations.get("time", float) not in (float, "float"):
            raise DefinitionError(
                f"{caller()}: every event has a time, as float seconds; take it out of {name}."
                " datetime.fromtimestamp(event.time, UTC) gives it as a date"
            )
        try:
            kind = super().__new__(cls, name, bases, namespace, **options)
            _new_classes.add(kind)
            return kind
        except ValueError as error:
            if "tag_field='type'" not in str(error):
                raise
        raise DefinitionError(
            f'{caller()}: "type" is the key that names the class, so {name} cannot have it as a'
            ' field. Call the field kind, and give the source rename = { type = "kind" }'
        )

    def __rshift__(cls, other: object) -> NoReturn:
        name = cls.__name__
        raise DefinitionError(f"{caller()}: {name} is not a pattern; write match({name})")


class Event(msgspec.Struct, metaclass=_EventMeta, frozen=True, kw_only=True):
    """Something that happened at `time`, in seconds since 1970 UTC. Subclass it to add fields."""

    time: float = UNTIMED


class Notice(Event):
    """What the engine tells monitors about their own run. No row of input can be one."""


class Internal(Event):
    """A message from one part of the engine to another. No look-up by wire name finds one."""


class Metric(Event):
    """A measurement given out by `Monitor.publish`."""

    name: str
    value: float
    labels: dict[str, Any] = msgspec.field(default_factory=dict)


class Record(Event):
    """A row of any format whose type has no class. `record[name]` takes a key or a path."""

    type: str = msgspec.field(name="kind")
    fields: dict[str, Any] = msgspec.field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        """Raises LookupError unless there is just one such value."""
        if (value := self.get(name)) is None and name not in self.fields:
            raise KeyError(name)
        return value

    def __contains__(self, name: str) -> bool:
        return bool(self.all(name))

    def get(self, name: str, default: Any = None) -> Any:
        """Raises LookupError if an XPath matches several nodes."""
        if name in self.fields:
            return self.fields[name]
        if (value := value_at(self.fields, name)) is not None:
            return value
        found = self.all(name)
        if len(found) > 1:
            raise LookupError(f"{name} matches {len(found)} nodes; use all()")
        return found[0] if found else default

    def all(self, name: str) -> list[Any]:
        """All that a key, a dotted path or an XPath matches. A list counts as its items."""
        if name not in self.fields and is_path(name):
            return list(map(own_text, compiled(name).find(self.fields, self.type)))
        if (value := value_at(self.fields, name)) is None and name not in self.fields:
            value = self.fields.get("@" + name)
        return value if isinstance(value, list) else [] if value is None else [value]


class Failure(Event, omit_defaults=True):
    """An entry of the error table: input that cannot be decoded, or an action that raised."""

    cause: str
    file: str | None = None
    line: int | None = None
    text: str | None = None
    context: str | None = None
    monitor: str | None = None
    action: str | None = None
    """The function that raised. With no monitor, "emit" or "send": the event could not leave."""
    event: Any = None
    traceback: str | None = None


def wire_name(kind: type[Event]) -> str:
    return str(kind.__struct_config__.tag)


def type_name(event: Event) -> str:
    return event.type if isinstance(event, Record) else wire_name(type(event))


def as_written(event: Event) -> Any:
    """What a sink encodes for an event: a `Record` is written as the row that it stands for."""
    if not isinstance(event, Record):
        return event
    heading = {"type": event.type, "time": event.time}
    return {**heading, **event.fields, **heading}


def descendants(kind: type[Event]) -> Iterator[type[Event]]:
    for child in kind.__subclasses__():
        yield child
        yield from descendants(child)


class EventTypes:
    """An app's event classes by wire name. Those that it listens for come first."""

    def __init__(self, listened: Iterable[type[Event]] = ()) -> None:
        while _new_classes:
            define_names(_new_classes.pop())
        self.heard: dict[str, type[Event]] = {}
        """All that something listens for."""
        self.listened: dict[str, type[Event]] = {}
        """Those of them that a row of input may be."""
        for kind in listened:
            self.add(kind)

    def add(self, kind: type[Event]) -> None:
        name = wire_name(kind)
        known = self.heard.setdefault(name, kind)
        if known is not kind:
            raise DefinitionError(
                f"two event classes have the wire name {name!r}:"
                f" {known.__module__}.{known.__qualname__} and"
                f" {kind.__module__}.{kind.__qualname__}; import one class in both places,"
                ' or rename one with class Name(Event, tag="other")'
            )
        if not issubclass(kind, Notice):
            self.listened[name] = kind

    def remove(self, kind: type[Event]) -> None:
        self.heard = {name: each for name, each in self.heard.items() if each is not kind}
        self.listened = {name: each for name, each in self.listened.items() if each is not kind}

    def find(self, name: str) -> type[Event] | None:
        """The class of a row that names this type. Input is data, so it is never a `Notice`."""
        kind = self.resolve(name)
        return None if kind is None or issubclass(kind, Notice) else kind

    def resolve(self, name: str) -> type[Event] | None:
        """For a name that the config or the engine gives, and never for one from input.

        If no class that is listened for has the name, it is the newest that does.
        """
        if name in self.heard:
            return self.heard[name]
        named = (kind for kind in descendants(Event) if wire_name(kind) == name)
        public = [kind for kind in named if not issubclass(kind, Internal)]
        return public[-1] if public else None

    def is_heard(self, kind: type[Event]) -> bool:
        """Whether something listens for `kind` or for one of its base classes."""
        return issubclass(kind, tuple(self.heard.values()))
