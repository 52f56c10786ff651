"""Events as rows for a SQL table.

A record is a JSON array: a layout, then the value of each column. The layout, itself JSON, names
the event type and gives each column's name and kind, so a record outlasts a change to its class.
"""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import inspect

from ...runtime.events import Event, Failure, Record, wire_name

Kind = Literal["float", "int", "bool", "text", "decimal", "date", "datetime", "json"]

RUN, ID, TYPE = "_run", "_id", "type"

_encode = msgspec.json.Encoder().encode
_encode_lines = msgspec.json.Encoder().encode_lines

_KINDS: dict[type, Kind] = {
    inspect.FloatType: "float",
    inspect.IntType: "int",
    inspect.BoolType: "bool",
    inspect.StrType: "text",
    inspect.BytesType: "text",
    inspect.UUIDType: "text",
    inspect.TimeType: "text",
    inspect.TimeDeltaType: "text",
    inspect.DecimalType: "decimal",
    inspect.DateType: "date",
    inspect.DateTimeType: "datetime",
}
_KINDS_OF_VALUES: dict[type, Kind] = {str: "text", int: "int", bool: "bool"}


class Layout(NamedTuple):
    type: str
    columns: dict[str, Kind]


def read_layout(text: str) -> Layout:
    return msgspec.json.decode(text, type=Layout)


def encode_rows(events: list[Event]) -> bytes:
    return _encode_lines([_row_maker(type(event))(event) for event in events])


def event_of(record: bytes) -> dict[str, Any]:
    text, *values = msgspec.json.decode(record)
    layout = read_layout(text)
    event = {TYPE: layout.type}
    for (name, kind), value in zip(layout.columns.items(), values, strict=True):
        event[name] = msgspec.json.decode(value) if kind == "json" and value else value
    return event


@cache
def _row_maker(kind: type[Event]) -> Callable[[Event], Any]:
    fields = sorted(msgspec.structs.fields(kind), key=lambda field: field.name != "time")
    columns = {field.encode_name: _kind_of(field.type) for field in fields}
    if kind is Record:  # its type is data, which must not make tables
        columns = {TYPE if name == "kind" else name: each for name, each in columns.items()}
    if reserved := {RUN, ID} & columns.keys():
        raise TypeError(f"the column {reserved.pop()} is the sink's own; rename that field")
    layout = _encode(Layout(wire_name(kind), columns)).decode()
    nested = [n for n, each in enumerate(columns.values(), 1) if each == "json"]
    values = attrgetter("time", *(field.name for field in fields))  # two at least make a tuple

    def row_of(event: Event) -> Any:
        row = list(values(event))
        row[0] = layout
        for n in nested:
            if row[n] is not None:
                row[n] = _encode(row[n]).decode()
        return row

    def row_of_failure(event: Event) -> Any:
        """It may quote input with a zero byte, which PostgreSQL would refuse."""
        return msgspec.Raw(_encode(row_of(event)).replace(b"\\u0000", b"\\ufffd"))

    return row_of_failure if kind is Failure else row_of


def _kind_of(annotation: Any) -> Kind:
    try:
        kinds = _kinds_in(inspect.type_info(annotation))
    except TypeError, NameError:
        return "json"
    return "float" if kinds == {"int", "float"} else kinds.pop() if len(kinds) == 1 else "json"


def _kinds_in(info: inspect.Type) -> set[Kind]:
    if isinstance(info, inspect.Metadata):
        return _kinds_in(info.type)
    if isinstance(info, inspect.UnionType):
        return {kind for part in info.types for kind in _kinds_in(part)}
    if isinstance(info, inspect.LiteralType):
        return {_KINDS_OF_VALUES[type(value)] for value in info.values if value is not None}
    if isinstance(info, inspect.EnumType):
        return {_KINDS_OF_VALUES.get(type(member.value), "json") for member in info.cls}
    return set() if isinstance(info, inspect.NoneType) else {_KINDS.get(type(info), "json")}
