"""Rows from an XES process log: each event's attributes, and its trace's as `case:...`."""

from collections.abc import Callable
from typing import Any

from ...runtime.documents import local_name
from ...runtime.events import Failure
from .problems import RowError, Unreadable, quote
from .reader import Wanted
from .rows import Row, Rows
from .xml_cutting import Role
from .xml_reader import ElementReader

Raw = tuple[Any, Row | RowError]
"""An event's element, and the attributes of its trace."""

_ROLES: dict[str, Role] = {"log": "container", "trace": "event", "event": "event"}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_TYPES: dict[str, Callable[[str], Any]] = {
    "int": lambda text: int(text.removesuffix(".0")),
    "float": float,
    "boolean": lambda text: _TRUTHS[text.lower()],
}


class XesReader(ElementReader):
    own_times = ("time:timestamp",)
    usual_types = ()
    limit = 64 << 20
    _has_log = False

    def role(self, name: str) -> Role:
        self._has_log = self._has_log or name == "log"
        if name and not self._has_log:
            cause = f'the root is <{name}>, but XES has <log>; set format = "xml"'
            raise Unreadable(self.source.name, cause)
        return _ROLES.get(name, "skipped")

    def cut(self, data: bytes, ends: bool, pauses: bool) -> list[Rows | Failure]:
        found = super().cut(data, ends, pauses)
        return [each if isinstance(each, Failure) else self._events_of(each) for each in found]

    def parse(self, raw: list[Raw], wanted: Wanted) -> list[Row]:
        rows, attributes = [], self._attributes
        for event, case in raw:
            if isinstance(case, RowError):
                raise case
            rows.append(attributes(event) | case)
        return rows

    def text(self, record: Raw) -> str:
        return super().text(record[0])

    @property
    def _attributes(self) -> Callable[[Any], Row]:
        """The annotations of a class give its fields their types: faster, and more lenient."""
        return _typed_attributes if self.source.has_records else _attributes

    def _events_of(self, traces: Rows) -> Rows:
        raw: list[Raw] = []
        lines: list[int] = []
        for trace, line in zip(traces.raw, traces.lines, strict=True):
            events, shift = self._events_in(trace), line - trace.sourceline
            raw += events
            lines += [event.sourceline + shift for event, _ in events]
        return Rows(raw, lines)

    def _events_in(self, trace: Any) -> list[Raw]:
        if local_name(trace.tag) == "event":
            return [(trace, {})]
        events = list(trace.iterchildren("{*}event"))
        own = trace[: len(trace) - len(events)]
        if events and events[0] in own:  # The standard puts a trace's attributes first.
            own = [child for child in trace if local_name(child.tag) != "event"]
        case: Row | RowError
        try:
            case = {f"case:{key}": value for key, value in self._attributes(own).items()}
        except RowError as error:
            case = RowError(f"in its trace, {error}")
        return [(event, case) for event in events]


def _attributes(parent: Any) -> Row:
    row = {child.get(b"key"): child.get(b"value") for child in parent}
    if None in row or None in row.values() or len(row) < len(parent):
        return _typed_attributes(parent)
    return row


def _typed_attributes(parent: Any) -> Row:
    row: Row = {}
    for child in parent:
        if (key := child.get(b"key")) is None:
            raise RowError(f"a <{local_name(child.tag)}> has no key")
        value = _value(child)
        if key in row and row[key] != value:
            raise RowError(f"the attribute {key!r} has two values")
        row[key] = value
    return row


def _value(attribute: Any) -> Any:
    kind, text = attribute.tag.rpartition("}")[2], attribute.get(b"value")
    if text is not None:
        if kind not in _TYPES:
            return text
        try:
            return _TYPES[kind](text) if text else None
        except ValueError, KeyError:
            key = attribute.get("key")
            raise RowError(f"the {kind} attribute {key!r} has {quote(text)}") from None
    if kind == "list":
        items = attribute.find("{*}values")
        return list(map(_value, attribute if items is None else items))
    return _typed_attributes(attribute) if kind == "container" else None
