"""From the rows of any format to pages of encoded events, many rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import msgspec

from ...runtime.events import Event, Failure, Record, wire_name
from ..files.content import LINE_LIMIT, Content
from ..files.spool import FAILED, Page
from ..formats.problems import AmbiguousRow, RowError, Unreadable, cause_of, row_failure
from .blocks import TICK, pack_events, pack_ignored
from .kinds import Chooser, Label
from .table import picker
from .times import TimeReader

SAMPLE_ROWS = 100
"""How many of its first rows show whether a source can be read with its settings."""

_PARTS = 16


class Rows(NamedTuple):
    """Rows as they were cut from a source, with their lines and the offset that was reached."""

    raw: Sequence[Any]
    lines: Sequence[int]
    reached: int


class Reader(Protocol):
    """A format. Each method takes many rows, and raises if any one of them is bad."""

    content: Content
    chooser: Chooser
    clock: TimeReader
    timed: bool
    end: int
    """Where `cut` stops."""
    starts_at_any_line: bool
    """Whether a row reads the same whether or not the rows before it were read."""

    def cut(self, start: int) -> Iterator[Rows | Failure]: ...
    def parse(self, raw: Any) -> Sequence[Any]: ...
    def labels(self, rows: Any) -> list[Label]: ...
    def stamps(self, rows: Any) -> Sequence[Any]: ...
    def times(self, rows: Any) -> list[float]: ...
    def events(self, kind: type[Event], raw: Any, rows: Any, times: list[float]) -> list[Event]: ...
    def fields(self, rows: Any) -> list[dict[str, Any]]:
        """The rows as a `Record` holds them."""

    def text(self, raw: Any) -> str | bytes: ...


def first_rows(reader: Reader) -> tuple[int, list[Any]]:
    """The line of the first row that can be read, and a sample of the rows from there on."""
    first, sample = 0, list[Any]()
    for rows in reader.cut(reader.content.text_start):
        if isinstance(rows, Rows):
            for at, line in enumerate(rows.lines):
                with suppress(ValueError, RecursionError, RowError):
                    sample += reader.parse(rows.raw[at : at + 1])
                    first = first or line
                if len(sample) == SAMPLE_ROWS or (sample and rows.reached > LINE_LIMIT):
                    return first, sample
    return first, sample


def all_stamps(reader: Reader) -> Iterator[Any]:
    """The time of each row that can be read, as it is written."""
    for rows in reader.cut(reader.content.text_start):
        if isinstance(rows, Rows):
            for at in range(len(rows.lines)):
                with suppress(ValueError, RecursionError, RowError):
                    yield from reader.stamps(reader.parse(rows.raw[at : at + 1]))


def read_pages(reader: Reader, start: int, first_origin: int) -> Iterator[tuple[Page, int]]:
    """Every row from `start` on as an event or a failure, with the offset that was reached."""
    origin = first_origin
    for rows in reader.cut(start):
        times, records = encode_cut(reader, rows)
        start = start if isinstance(rows, Failure) else rows.reached
        yield Page(times, list(range(origin, origin := origin + len(times))), records), start


def encode_cut(reader: Reader, rows: Rows | Failure) -> tuple[list[float], list[bytes]]:
    if isinstance(rows, Failure):
        return [FAILED], [msgspec.msgpack.encode(rows)]
    return encode_rows(reader, rows.raw, rows.lines)


def encode_rows(
    reader: Reader, raw: Sequence[Any], lines: Sequence[int]
) -> tuple[list[float], list[bytes]]:
    """A time and a record for each row. That of a bad row is a Failure, at the time FAILED."""
    try:
        return _encode(reader, raw) if raw else ([], [])
    except Exception as error:  # An event's __post_init__ may raise anything.
        if len(raw) == 1:
            file = reader.content.name
            if isinstance(error, AmbiguousRow) and not reader.content.is_live:
                raise Unreadable(f"{file}:{lines[0]}", str(error)) from None
            failure = row_failure(file, lines[0], cause_of(error), reader.text(raw[0]))
            return [FAILED], [msgspec.msgpack.encode(failure)]
    times, records = [], []
    step = -(-len(raw) // _PARTS)
    for at in range(0, len(raw), step):
        part = encode_rows(reader, raw[at : at + step], lines[at : at + step])
        times += part[0]
        records += part[1]
    return times, records


def _encode(reader: Reader, raw: Sequence[Any]) -> tuple[list[float], list[bytes]]:
    rows = reader.parse(raw)
    times = reader.times(rows)
    plausible = reader.content.plausible if reader.timed else None
    if plausible and (cause := plausible.problem(min(times)) or plausible.problem(max(times))):
        raise RowError(cause)
    labels = reader.labels(rows)
    groups: dict[Label, list[int]] = {label: [] for label in dict.fromkeys(labels)}
    if len(groups) == 1:
        return times, _encode_as(reader, labels[0], raw, rows, times)
    for index, label in enumerate(labels):
        groups[label].append(index)
    records = {}
    for label, indexes in groups.items():
        pick = picker(indexes)
        own = pick(rows)
        own_raw = own if raw is rows else pick(raw)
        records[label] = iter(_encode_as(reader, label, own_raw, own, pick(times)))
    return times, list(map(next, map(records.__getitem__, labels)))


def _encode_as(
    reader: Reader, label: Label, raw: Sequence[Any], rows: Sequence[Any], times: list[float]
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
