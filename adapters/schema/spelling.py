"""Refuses a JSON file whose keys would leave a field at its default for how they are spelled."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from ...runtime.events import Event, EventTypes, wire_name
from ..files.content import PIECE, Content
from ..formats.problems import RowError, Unreadable
from .kinds import Chooser, Label, data_fields, fold
from .rows import SAMPLE_ROWS


def check_first_lines(content: Content, types: EventTypes, listened: list[type[Event]]) -> None:
    """For JSON Lines that no reader opens."""
    head = content.read(content.text_start, min(content.size, PIECE))
    rows = []
    for line in head.split(b"\n", SAMPLE_ROWS)[:SAMPLE_ROWS]:
        with suppress(ValueError, RecursionError):
            rows.append(msgspec.json.decode(line, type=dict[str, Any]))
    check_spelling(content.name, Chooser(content.settings, types, listened, None), rows)


def check_spelling(place: str, chooser: Chooser, rows: Iterable[dict[str, Any]]) -> None:
    found: dict[Label, set[str]] = {}
    for row in rows:
        name = row.get(chooser.type_column)
        with suppress(RowError):
            label = chooser.choose(None if name is None else str(name), tuple(row))
            found.setdefault(label, set()).update(row)
    for kind, keys in found.items():
        if isinstance(kind, str) or not chooser.types.is_heard(kind):
            continue
        used = {*kind.__struct_encode_fields__, chooser.type_column}
        unused = {fold(key): key for key in sorted(keys - used)}
        for field in data_fields(kind):
            key = unused.get(fold(field.encode_name))
            if key and not field.required and field.encode_name not in keys:
                raise Unreadable(
                    place,
                    f"keys match fields exactly, so {wire_name(kind)}.{field.name} would keep its"
                    f" default beside {key!r}; bind it with field(name={key!r}), or have the source"
                    " rename or drop that key",
                )
