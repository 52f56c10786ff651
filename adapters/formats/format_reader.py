"""Rows from the records of any `Format`."""

from typing import Any

import msgspec

from ...runtime.events import Event, Failure
from ..settings import RECORD_FORMATS, format_of
from .format import Format, make_format
from .problems import cause_of, row_failure
from .reader import PIECE, TOO_LONG, Progress, Reader, Source
from .rows import Parsed, Row, Rows, as_dicts


class FormatReader(Reader):
    """A record is parsed as it is cut, since a format may need to see them all in order."""

    looks_back = PIECE
    too_long = TOO_LONG.replace("line", "record")

    def __init__(self, source: Source, progress: Progress) -> None:
        super().__init__(source, progress)
        form = self._form = make_format(source.settings)
        form.state = msgspec.msgpack.decode(progress.state)
        is_ours = format_of(source.settings).name in RECORD_FORMATS
        self.has_types, self.is_text = form.has_types, form.is_text
        self.has_lines = form.is_text and (is_ours or type(form).cut is Format.cut)

    def find_layout(self, head: bytes, ends: bool) -> bool:
        if not self.source.is_live:
            form = make_format(self.source.settings)
            if form._lines_stand_alone:  # Its first records may show otherwise.
                form._look_ahead(form.cut(head[:PIECE], True))
            self.use_layout(form._lines_stand_alone)
        return True

    def use_layout(self, layout: Any) -> None:
        self.layout = self.starts_at_any_line = layout

    def cut(self, data: bytes, ends: bool, pauses: bool) -> list[Rows | Failure]:
        form, progress, name = self._form, self.progress, self.source.name
        records, first = form.cut(data, ends or pauses), progress.line
        if first == 1:
            form._look_ahead(records)
        rows: list[Any] = []
        found, remaining = list[Rows | Failure](), iter(records)
        while len(rows) < len(records):
            try:
                for record in remaining:
                    rows.append(form.decode(record))
            except Exception as error:  # A user's format may raise anything.
                text = self.text(record)
                found.append(row_failure(name, first + len(rows), cause_of(error), text))
                rows.append(None)
        lines = range(first, first + len(records))
        progress.rest, progress.line = data[sum(map(len, records)) :], lines.stop
        if self.source.is_live:
            progress.state = msgspec.msgpack.encode(form.state)
        if set(map(type, rows)) <= {dict}:
            found.append(Rows(records, lines, rows))
        else:
            lists = [[] if row is None else row if isinstance(row, list) else [row] for row in rows]
            kept = [at for at, own in enumerate(lists) for _ in own]
            rows = [row for own in lists for row in own]
            found.append(Rows([records[at] for at in kept], [lines[at] for at in kept], rows))
        if ends and progress.rest:
            cause = "the input ends in the middle of this record"
            found.append(row_failure(name, progress.line, cause, self.text(progress.rest)))
            progress.rest = b""
        return found

    def text(self, record: bytes) -> str:
        if self._form.is_text:
            return record[:1000].decode(errors="backslashreplace")
        return repr(record[:200])

    def named(self, kind: type[Event], rows: Parsed) -> Parsed:
        return self._form._shaped(kind, as_dicts(rows))

    def record_fields(self, rows: list[Row]) -> list[Row]:
        return list(map(self._form._record_fields, rows))
