"""Rows from an XES process log: each event's attributes, and its trace's as `case:...`."""

from collections.abc import Callable, Iterator
from typing import Any

from lxml import etree

from ...runtime.documents import local_name
from ...runtime.events import Failure
from ..files.content import Content
from ..schema.kinds import Chooser
from ..schema.lookup import Lookup, Row
from ..schema.named_rows import NamedRowReader
from ..schema.numbers import Numbers
from ..schema.rows import Rows
from .problems import RowError, quote
from .xml_cutting import Role
from .xml_files import cut_elements, gathered

Raw = tuple[Any, Row | RowError]
"""An event's element, and the attributes of its trace."""

_TRACE_LIMIT = 64 << 20
_ROLES: dict[str, Role] = {"log": "container", "trace": "event", "event": "event"}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_TYPES: dict[str, Callable[[str], Any]] = {
    "int": lambda text: int(text.removesuffix(".0")),
    "float": float,
    "boolean": lambda text: _TRUTHS[text.lower()],
}


class XesReader(NamedRowReader):
    usual_times = ("time:timestamp", "time", "timestamp")
    usual_types = ()

    def __init__(self, content: Content, end: int, chooser: Chooser) -> None:
        # The annotations of a class give its fields their types, which is faster and more lenient.
        self._attributes = _typed_attributes if chooser.takes_records else _attributes
        super().__init__(content, end, chooser, Lookup(), Numbers(content.settings.decimal or "."))

    def cut(self, start: int) -> Iterator[Rows | Failure]:
        has_log = start > self.content.text_start

        def role(name: str) -> Role:
            nonlocal has_log
            has_log = has_log or name == "log"
            if name and not has_log:
                raise RowError(f'the root is <{name}>, but XES has <log>; set format = "xml"')
            return _ROLES.get(name, "skipped")

        for found, reached in cut_elements(self.content, start, self.end, role, _TRACE_LIMIT):
            for rows in gathered(found, reached):
                yield rows if isinstance(rows, Failure) else self._events_of(rows)

    def decode(self, raw: list[Raw]) -> list[Row]:
        rows = []
        for event, case in raw:
            if isinstance(case, RowError):
                raise case
            rows.append(self._attributes(event) | case)
        return rows

    def text(self, raw: Raw) -> str:
        return str(etree.tostring(raw[0], encoding="unicode", with_tail=False))

    def _events_of(self, traces: Rows) -> Rows:
        raw: list[Raw] = []
        lines: list[int] = []
        for trace, line in zip(traces.raw, traces.lines, strict=True):
            events, shift = self._events_in(trace), line - trace.sourceline
            raw += events
            lines += [event.sourceline + shift for event, _ in events]
        return Rows(raw, lines, traces.reached)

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
