"""Apama event files: one event to a line, its values by position, and lines that set the time."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from itertools import chain
from typing import Any

import msgspec

from ...runtime.events import Event, Record, wire_name
from ...runtime.fields import field_classes
from .evt_values import (
    IS_NAME,
    NAME,
    VALUES,
    by_position,
    call,
    fitted_column,
    own_fields,
    parse_values,
    type_of,
    written,
)
from .flat_events import Slot, Writer, flat_writer
from .format import Format, Row
from .rows import TICK, dicts_maker
from .values import with_floats

_BATCH = re.compile(r"BATCH(?:\s+(\d+))?")
_DIRECTIVES = ("&TIME", "&SETTIME", "&FLUSHING")
_SIMPLE = re.compile(r'([^\W\d][\w.$]*+)\(((?:"[^"\\]*+"|[-+.,\d eE]++|true|false)*+)\)').fullmatch
"""An event whose values are not nested, and are spelled as in JSON if JSON can read them."""
_read_json = msgspec.json.Decoder(float_hook=Decimal).decode
_NEEDS_NO_ESCAPE = re.compile(r'[^"\\\n\t\r]*').fullmatch


class Evt(Format):
    """Its state is the time, and whether `&TIME` gave it, after which `BATCH` no longer does."""

    has_types = True

    def decode(self, record: bytes) -> Row | None:
        line = record.decode().strip().removesuffix(";").rstrip()
        if line.startswith("&"):
            return self._directive(line)
        if simple := _SIMPLE(line):
            try:
                return self._timed({"type": simple[1], "values": _read_json(f"[{simple[2]}]")})
            except ValueError, ArithmeticError:
                pass  # JSON has no such spelling as +1 or 2.
        if not line or line.startswith(("//", "#")):
            return None
        if batch := _BATCH.fullmatch(line):
            time, is_stated = self.state or (0.0, False)
            if not is_stated:
                self.state = [max(time, float(batch[1] or 0) / 1000), False]
            return None
        try:
            *channel, event = parse_values(line)
        except ValueError as error:
            raise ValueError(f"the line is not an event: {error}") from None
        if not (
            type(event) is dict and event.get(NAME) and list(map(type, channel)) in ([], [str])
        ):
            raise ValueError('the line is not an event, such as Tick("X",1.5)')
        row = {"type": event[NAME], "values": event[VALUES]}
        if channel:
            row["channel"] = channel[0]
        return self._timed(row)

    def _timed(self, row: Row) -> Row:
        if self.state:
            row["time"] = self.state[0]
        return row

    def _directive(self, line: str) -> Row | None:
        name, _, argument = map(str.strip, line.removesuffix(")").partition("("))
        if name not in _DIRECTIVES:
            raise ValueError(f"{name} is none of {', '.join(_DIRECTIVES)}")
        if name == "&FLUSHING":
            return None
        self.state = [_seconds(argument), True]
        return {"type": TICK, "time": self.state[0]}

    def _look_ahead(self, records: list[bytes]) -> None:
        """Events before the first time take that time, so that the clock starts there."""
        for record in records:
            if record.lstrip().startswith((b"&", b"BATCH")) and not (self.state or [0, 0])[1]:
                with suppress(ValueError):
                    self.decode(record)
        if self.state and not self.state[1]:
            self.state = [0.0, False]

    def _shaped(self, kind: type[Event], rows: list[Row]) -> list[Row]:
        info, values = type_of(kind), [row["values"] for row in rows]
        keys = [field.encode_name for field in own_fields(info)]
        is_flat = set(map(type, chain.from_iterable(values))) <= {str, int, bool, Decimal}
        if is_flat and keys and set(map(len, values)) == {len(keys)}:
            columns = map(fitted_column, zip(*values, strict=True), own_fields(info))
            return dicts_maker(tuple(keys))(*columns)
        return [by_position(row["type"], row["values"], info) for row in rows]

    def _record_fields(self, row: Row) -> Row:
        return {name: with_floats(row[name]) for name in ("channel", "values") if name in row}

    def _encode_events(self, events: list[Event]) -> Iterable[bytes]:
        return [_writer(type(event))(event).encode() for event in events]

    def _with_id(self, record: bytes, identity: int | str) -> bytes:
        return f"// _id {identity}\n".encode() + record


@cache
def _writer(kind: type[Event]) -> Writer:
    def in_full(event: Event) -> str:
        return f"&TIME({event.time})\n{_line(event)}\n"

    classes = field_classes(kind)
    fields = [name for name in kind.__struct_fields__ if name != "time"]
    if not IS_NAME(wire_name(kind)) or any(len(classes[name]) > 1 for name in fields):
        return in_full
    layout: list[str | Slot] = ["&TIME(", Slot("time"), f")\n{wire_name(kind)}("]
    for name in fields:
        mark = '"' * (classes[name] == (str,))
        layout += [f"{',' * (name != fields[0])}{mark}", Slot(name), mark]
    return flat_writer(kind, [*layout, ")\n"], _NEEDS_NO_ESCAPE, in_full)


def _line(event: Event) -> str:
    if not isinstance(event, Record):
        return written(event)
    fields: dict[str, Any] = {k: v for k, v in event.fields.items() if k not in ("type", "time")}
    if "values" not in fields or fields.keys() - {"values", "channel"}:
        fields = {"values": list(fields.values())}
    prefix = f"{written(str(fields['channel']))}," if "channel" in fields else ""
    return prefix + call(event.type, list(map(written, fields["values"])))


def _seconds(argument: str) -> float:
    if not argument.startswith('"'):
        return float(argument)
    moment = datetime.fromisoformat(argument.strip('"'))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
