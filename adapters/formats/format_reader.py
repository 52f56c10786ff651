"""Events from the records of any `Format`."""

from collections.abc import Iterator
from typing import Any

from ...runtime.events import Event, Failure
from ..files.content import LINE_LIMIT, PIECE, Content
from ..schema.blocks import TICK
from ..schema.kinds import Chooser, Label
from ..schema.lookup import Lookup
from ..schema.named_rows import NamedRowReader
from ..schema.numbers import Numbers
from ..schema.rows import Reader, Rows
from ..schema.table import Table
from .format import Format, Row, make_format
from .json_reader import JsonReader, converted
from .problems import Unreadable, cause_of, row_failure

UNFINISHED = "the input ends in the middle of this record"
TOO_LONG = f"the record is longer than the limit of {LINE_LIMIT >> 20} MiB"


def open_format_reader(
    content: Content, end: int, chooser: Chooser, sample: Rows | None = None
) -> Reader:
    """With `sample`, it learns from those rows and reads no content."""
    form = make_format(content.settings)
    if sample is None and form._lines_stand_alone:  # Its first records may show otherwise.
        start = content.text_start
        form._look_ahead(form.cut(content.read(start, max(start, min(end, start + PIECE))), True))
    if form.has_types:
        return _TypedReader(form, sample, content, end, chooser)
    numbers = Numbers(content.settings.decimal or ".")
    return _TextReader(form, sample, content, end, chooser, Lookup(), numbers)


def decode_records(
    form: Format, name: str, records: list[bytes], first: int
) -> tuple[Rows, list[Failure]]:
    """Gives a table of records and their rows.

    A record is decoded as it is cut, since a format may need to see them all in order.
    """
    rows: list[Row | list[Row] | None] = []
    failures, remaining = [], iter(records)
    while len(rows) < len(records):
        try:
            for record in remaining:
                rows.append(form.decode(record))
        except Exception as error:  # A user's format may raise anything.
            text = shown(form, record)
            failures.append(row_failure(name, first + len(rows), cause_of(error), text))
            rows.append(None)
    lines = range(first, first + len(records))
    if set(map(type, rows)) <= {dict}:
        return Rows(Table(records, rows), lines, 0), failures
    several = [[] if row is None else row if isinstance(row, list) else [row] for row in rows]
    kept = [at for at, own in enumerate(several) for _ in own]
    table = Table([records[at] for at in kept], [row for own in several for row in own])
    return Rows(table, [lines[at] for at in kept], 0), failures


def shown(form: Format, record: bytes) -> str:
    return record[:1000].decode(errors="backslashreplace") if form.is_text else repr(record[:200])


class _Records:
    content: Content
    end: int

    def __init__(self, form: Format, sample: Rows | None, *arguments: Any) -> None:
        self._form, self._given = form, sample
        super().__init__(*arguments)
        self.starts_at_any_line = form._lines_stand_alone

    def cut(self, start: int) -> Iterator[Rows | Failure]:
        if self._given is not None:
            return iter([self._given])
        return self._cut_lines(start) if self._form._lines_stand_alone else self._cut_all(start)

    def _cut_lines(self, start: int) -> Iterator[Rows | Failure]:
        content, start = self.content, max(start, self.content.text_start)
        line, form = content.line_number(start), make_format(content.settings)
        before = content.read(max(content.text_start, start - PIECE), start)
        decode_records(form, content.name, form.cut(before, True), 1)  # for the state
        for data in content.chunks(start, self.end):
            records = form.cut(data, True)
            if line == 1:
                form._look_ahead(records)
            rows, failures = decode_records(form, content.name, records, line)
            start, line = start + len(data), line + len(records)
            yield from failures
            yield rows._replace(reached=start)

    def _cut_all(self, start: int) -> Iterator[Rows | Failure]:
        """What comes before `start` is read too, for the count of records and the state."""
        content, form = self.content, make_format(self.content.settings)
        at, number, rest = content.text_start, 1, b""
        while at < self.end:
            stop = start if at < start else self.end
            data = rest + content.read(at, at := min(at + len(rest) + PIECE, stop))
            records = form.cut(data, at == stop)
            if number == 1:
                form._look_ahead(records)
            rest = data[sum(map(len, records)) :]
            rows, failures = decode_records(form, content.name, records, number)
            number += len(records)
            if len(rest) > LINE_LIMIT:
                raise Unreadable(f"{content.name}:{number}", TOO_LONG)
            if at > start:
                yield from failures
                yield rows._replace(reached=at)
        if rest:
            yield row_failure(content.name, number, UNFINISHED, shown(form, rest))

    def decode(self, raw: Any) -> list[Row]:
        rows = raw.columns[1] if type(raw) is Table else [row for _, row in raw]
        # Rows that are changed must be there as they came, should a bad one make them go again.
        is_changed = self._form.has_types or self.content.is_mapped
        return [row.copy() for row in rows] if is_changed else list(rows)

    def text(self, raw: Any) -> Any:
        return shown(self._form, raw[0])

    def fields(self, rows: list[Row]) -> list[Row]:
        return list(map(self._form._record_fields, rows))


class _TextReader(_Records, NamedRowReader):
    pass


class _TypedReader(_Records, JsonReader):
    def labels(self, rows: list[Row]) -> list[Label]:
        others = [row for row in rows if row.get("type") != TICK]
        if len(others) == len(rows):
            return super().labels(rows)
        labels = iter(super().labels(others))
        return [TICK if row.get("type") == TICK else next(labels) for row in rows]

    def events(
        self, kind: type[Event], raw: Any, rows: list[Row], times: list[float]
    ) -> list[Event]:
        return converted(kind, self._form._shaped(kind, rows), times)
