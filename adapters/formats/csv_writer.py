"""Events as CSV.

Only the sink knows whether the header is written, so each row travels to it with its own header,
as a line of JSON.
"""

import csv
import re
from collections.abc import Callable
from functools import cache

import msgspec

from ...runtime.errors import CorrelatorError
from ...runtime.events import Event, Record, as_written, wire_name
from .flat_events import Slot, Writer, flat_writer
from .problems import shorten
from .values import to_cell

_decode_rows = msgspec.json.Decoder(tuple[str, str]).decode_lines


class _Line:
    """The file of a `csv.writer` whose `writerow` returns the line."""

    def write(self, line: str) -> str:
        # The writer is left to end lines with CRLF, as then it quotes cells that hold either.
        return line[:-2] + "\n"


def make_csv_encoder(delimiter: str) -> Callable[[list[Event]], bytes]:
    join = csv.writer(_Line(), delimiter=delimiter).writerow
    encode_lines = msgspec.json.Encoder().encode_lines
    is_plain = re.compile(rf"""(?![-'=+@\t])[^{delimiter}"\r\n]*""").fullmatch

    @cache
    def layout(kind: type[Event]) -> tuple[str, Writer]:
        columns = dict(zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True))
        fields = sorted(columns, key=lambda field: field != "time")
        header = join([kind.__struct_config__.tag_field, *map(columns.get, fields)])
        name = wire_name(kind)

        def in_full(event: Event) -> str:
            line: str = join([name, *[to_cell(getattr(event, field)) for field in fields]])
            return line

        cells = (part for field in fields for part in (delimiter, Slot(field)))
        return header, flat_writer(kind, [join([name])[:-1], *cells, "\n"], is_plain, in_full)

    def encode_one(event: Event) -> tuple[str, str]:
        if type(event) is Record:
            row = as_written(event)
            return join(map(to_cell, row)), join(map(to_cell, row.values()))
        header, write = layout(type(event))
        return header, write(event)

    return lambda events: encode_lines(map(encode_one, events))


def add_column(record: bytes, delimiter: str, name: str, cell: str) -> bytes:
    [(header, line)] = _decode_rows(record)
    row = f"{header[:-1]}{delimiter}{name}\n", f"{line[:-1]}{delimiter}{cell}\n"
    return msgspec.json.encode(row) + b"\n"


def csv_text(file: str, header: str | None, data: bytes) -> tuple[str, bytes]:
    """The header of a file that has had `header` so far, and what to add to it for `data`."""
    rows = _decode_rows(data)
    lines = [line for _, line in rows]
    if header is None:
        header = rows[0][0]
        lines.insert(0, header)
    for columns, line in rows:
        if columns != header:
            raise CorrelatorError(
                f"{file} has the columns {header.strip()}, so it cannot take the row"
                f" {shorten(line.strip(), 80)} with the columns {columns.strip()}; give each event"
                ' type a sink of its own with events = ["Name"], or write JSON Lines'
            )
    return header, "".join(lines).encode()
