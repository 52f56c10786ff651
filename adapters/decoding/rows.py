"""From the rows of any format to pages of encoded events, many rows at a time."""

from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any, NamedTuple, Protocol

import msgspec

from ...runtime.errors import ConfigError
from ...runtime.events import Event, Failure, Record, wire_name
from ..files.content import Content
from ..files.spool import FAILED, Page
from .blocks import TICK, pack_events, pack_ignored
from .kinds import Chooser, Label
from .problems import AmbiguousRow, cause_of, row_failure

SAMPLE_ROWS = 100
"""How many of its first rows show whether a source can be read with its settings."""

_PARTS = 16


class Rows(NamedTuple):
    """Rows as they were cut from a source, with their lines and the offset that was reached."""

    raw: list[Any]
    lines: Sequence[int]
    reached: int


class Reader(Protocol):
    """A format. Each method takes many rows, and raises if any one of them is bad."""

    content: Content
    chooser: Chooser
    timed: bool
    end: int
    """Where `cut` stops."""

    def cut(self, start: int) -> Iterator[Rows | Failure]: ...
    def parse(self, raw: list[Any]) -> list[Any]: ...
    def labels(self, rows: list[Any]) -> list[Label]: ...
    def times(self, rows: list[Any]) -> list[float]: ...
    def events(
        self, kind: type[Event], raw: list[Any], rows: list[Any], times: list[float]
    ) -> list[Event]: ...
    def fields(self, rows: list[Any]) -> list[dict[str, Any]]:
        """The rows as a `Record` holds them."""

    def text(self, raw: Any) -> str | bytes: ...


def read_pages(reader: Reader, start: int, first_origin: int) -> Iterator[tuple[Page, int]]:
    """Every row from `start` on as an event or a failure, with the offset that was reached."""
    origins = count(first_origin)
    for rows in reader.cut(start):
        if isinstance(rows, Failure):
            times, records = [FAILED], [msgspec.msgpack.encode(rows)]
        else:
            times, records = encode_rows(reader, rows.raw, rows.lines)
            start = rows.reached
        yield Page(times, list(islice(origins, len(times))), records), start


def encode_rows(
    reader: Reader, raw: list[Any], lines: Sequence[int]
) -> tuple[list[float], list[bytes]]:
    """A time and a record for each row. That of a bad row is a Failure, at the time FAILED."""
    try:
        return _encode(reader, raw) if raw else ([], [])
    except Exception as error:  # An event's __post_init__ may raise anything.
        if len(raw) == 1:
            file = reader.content.name
            if isinstance(error, AmbiguousRow) and not reader.content.is_live:
                raise ConfigError(f"{file}:{lines[0]}: {error}") from None
            failure = row_failure(file, lines[0], cause_of(error), reader.text(raw[0]))
            return [FAILED], [msgspec.msgpack.encode(failure)]
    times, records = [], []
    step = -(-len(raw) // _PARTS)
    for at in range(0, len(raw), step):
        part = encode_rows(reader, raw[at : at + step], lines[at : at + step])
        times += part[0]
        records += part[1]
    return times, records


def _encode(reader: Reader, raw: list[Any]) -> tuple[list[float], list[bytes]]:
    rows = reader.parse(raw)
    times = reader.times(rows)
    labels = reader.labels(rows)
    groups: dict[Label, list[int]] = {label: [] for label in dict.fromkeys(labels)}
    if len(groups) == 1:
        return times, _encode_as(reader, labels[0], raw, rows, times)
    for index, label in enumerate(labels):
        groups[label].append(index)
    records = {
        label: iter(
            _encode_as(
                reader,
                label,
                [raw[index] for index in indexes],
                [rows[index] for index in indexes],
                [times[index] for index in indexes],
            )
        )
        for label, indexes in groups.items()
    }
    return times, list(map(next, map(records.__getitem__, labels)))


def _encode_as(
    reader: Reader, label: Label, raw: list[Any], rows: list[Any], times: list[float]
) -> list[bytes]:
    if isinstance(label, str):
        if reader.chooser.takes_records and label != TICK:
            name, pairs = label or wire_name(Record), zip(reader.fields(rows), times, strict=True)
            return pack_events(Record, [Record(name, row, time=time) for row, time in pairs])
        return [pack_ignored(label)] * len(rows)
    try:
        return pack_events(label, reader.events(label, raw, rows, times))
    except Exception:
        if len(rows) > 1 or reader.chooser.types.is_heard(label):
            raise
        return [pack_ignored(wire_name(label))]
