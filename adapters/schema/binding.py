"""Makes events of one class from rows, a column at a time."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from itertools import repeat
from operator import is_
from typing import Any

import msgspec
from msgspec import UNSET

from ...runtime.errors import suggest
from ...runtime.events import Event, wire_name
from ...runtime.source import as_tuple, define
from ..formats.problems import RowError
from ..formats.rows import Parsed, Table
from .blocks import pack_events
from .columns import place_of
from .fields import Field, TextField
from .kinds import data_fields


class Binding:
    def __init__(self, kind: type[Event], field: Callable[[Any], Field]) -> None:
        self.kind, self.fields = kind, list(map(field, data_fields(kind)))
        self._is_checked = hasattr(kind, "__post_init__")

    def columns(self, rows: Parsed, has_decimals: bool = False) -> list[Sequence[Any]]:
        if isinstance(rows, Table):
            return [self._cells(field, rows) for field in self.fields]  # type: ignore[arg-type]
        return [each.read(each.column.values(rows, UNSET), has_decimals) for each in self.fields]

    def records(self, columns: list[Sequence[Any]], times: list[float]) -> list[bytes]:
        """Packed as they were read, so that `__post_init__` changes a context's values once."""
        if self.kind.__struct_config__.array_like:
            return pack_events(self.kind, self.events(columns, times))
        records = pack_events(self.kind, list(map(_bare(self.kind), times, *columns)))
        if self._is_checked:  # here, where a row that it refuses can be named
            deque(self.events(columns, times), maxlen=0)
        return records

    def events(self, columns: list[Sequence[Any]], times: list[float]) -> list[Event]:
        filled = map(_with_defaults, self.fields, columns)
        return _constructor(self.kind)(times, *filled)

    def check_header(self, names: tuple[str, ...]) -> None:
        for field in self.fields:
            if field.info.required and place_of(field.name, names) is None:
                hint = suggest(field.name, names)
                raise RowError(f"no column {field.name!r} for {wire_name(self.kind)}{hint}")

    def _cells(self, field: TextField, rows: Table) -> Sequence[Any]:
        if (at := place_of(field.name, rows.names)) is None:
            if field.info.required:
                self.check_header(rows.names)
            return [UNSET] * len(rows)
        if field.info.required and rows.widths and (width := min(rows.widths)) <= at:
            raise RowError(f"the row has {width} cells and the header {len(rows.names)}")
        return field.read_text(rows.cells(at))


def _with_defaults(field: Field, values: Sequence[Any]) -> Sequence[Any]:
    info = field.info
    if info.required or not any(map(is_, values, repeat(UNSET))):
        return values
    make = (lambda: info.default) if info.default_factory is msgspec.NODEFAULT else None
    return [(make or info.default_factory)() if each is UNSET else each for each in values]


@cache
def _bare(kind: type[Event]) -> Any:
    """A struct that is encoded as `kind` is, less what is UNSET. It takes the time first."""
    fields = sorted(msgspec.structs.fields(kind), key=lambda field: field.name != "time")
    names = {f"value{at}": field.encode_name for at, field in enumerate(fields)}
    tag, key = kind.__struct_config__.tag, kind.__struct_config__.tag_field
    return msgspec.defstruct("Bare", names, rename=names, tag=tag, tag_field=key, gc=False)


@cache
def _constructor(kind: type[Event]) -> Callable[..., list[Event]]:
    names = ["time", *(field.name for field in data_fields(kind))]
    values = as_tuple(f"_{at}" for at in range(len(names)))
    keywords = ", ".join(f"{name}=_{at}" for at, name in enumerate(names))
    body = [f"return [kind({keywords}) for {values} in zip(*columns)]"]
    return define("*columns", body, {"kind": kind})
