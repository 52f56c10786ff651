"""Apama event files: one event to a line, its values by position, and lines that set the time."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ...runtime.events import Event, Record
from ..decoding.blocks import TICK
from .evt_values import NAME, VALUES, by_position, call, parse_values, type_of, with_floats, written
from .format import Format, Row

_BATCH = re.compile(r"BATCH(?:\s+(\d+))?")
_DIRECTIVES = ("&TIME", "&SETTIME", "&FLUSHING")


class Evt(Format):
    """Its state is the time, and whether `&TIME` gave it, after which `BATCH` no longer does."""

    has_types = True

    def decode(self, record: bytes) -> Row | None:
        line = record.decode().strip().removesuffix(";")
        if not line or line.startswith(("//", "#")):
            return None
        if line.startswith("&") or _BATCH.fullmatch(line):
            return self._directive(line)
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
        if self.state:
            row["time"] = self.state[0]
        return row

    def _directive(self, line: str) -> Row | None:
        if batch := _BATCH.fullmatch(line):
            time, is_stated = self.state or (0.0, False)
            if not is_stated:
                self.state = [max(time, int(batch[1] or 0) / 1000), False]
            return None
        name, _, argument = line.removesuffix(")").partition("(")
        if name not in _DIRECTIVES:
            raise ValueError(f"{name} is none of {', '.join(_DIRECTIVES)}")
        if name == "&FLUSHING":
            return None
        self.state = [_seconds(argument.strip()), True]
        return {"type": TICK, "time": self.state[0]}

    def _look_ahead(self, records: list[bytes]) -> None:
        """Events before the first time take that time, so that the clock starts there."""
        for record in records:
            if record.lstrip().startswith((b"&", b"BATCH")) and not (self.state or [0, 0])[1]:
                with suppress(ValueError):
                    self.decode(record)
        if self.state and not self.state[1]:
            self.state = [0.0, False]

    def _shaped(self, kind: type[Event], row: Row) -> Row:
        return by_position(row["type"], row["values"], type_of(kind))

    def _record_fields(self, row: Row) -> Row:
        return {name: with_floats(row[name]) for name in ("channel", "values") if name in row}

    def _encode_event(self, event: Event) -> bytes:
        return f"&TIME({event.time})\n{_line(event)}\n".encode()

    def _with_id(self, record: bytes, identity: int | str) -> bytes:
        return f"// _id {identity}\n".encode() + record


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
