"""Cuts CSV into rows of cells, which are read a column at a time."""

import csv
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import StringIO
from typing import Any

import msgspec

from ...runtime.events import Failure
from .csv_header import Header, find_header
from .problems import NOT_UTF8, RowError, Unreadable, row_failure
from .reader import Reader, Wanted
from .rows import Rows, Table

CELL_LIMIT = 4 << 20
_ROW_LINES_LIMIT = 100_000


class CsvReader(Reader):
    has_cells = has_heading = starts_at_any_line = True
    decimal = None
    _header = Header(("",), 1, ",", False, 1)
    _reread = 0

    def find_layout(self, head: bytes, ends: bool) -> bool:
        csv.field_size_limit(CELL_LIMIT)
        if header := find_header(self.source, head, ends):
            self.use_layout(header)
        return ends or header is not None

    def use_layout(self, layout: Any) -> None:
        csv.field_size_limit(CELL_LIMIT)
        self.layout = self._header = msgspec.convert(layout, Header)
        self.delimiter, self.header_line = self._header.delimiter, self._header.line

    @property
    def is_stuck(self) -> bool:  # type: ignore[override]
        return self.layout is not None and self.progress.rest.count(b"\n") > 1

    def cut(self, data: bytes, ends: bool, pauses: bool) -> list[Rows | Failure]:
        progress, found = self.progress, list[Rows | Failure]()
        stop = len(data) if ends else max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
        whole, progress.rest = data[:stop], data[stop:]
        if (count := self._header.body_line - progress.line) > 0:
            above = whole.splitlines(keepends=True)[:count]
            self._decoded(above, found)
            whole, progress.line = whole[sum(map(len, above)) :], progress.line + len(above)
        if not whole or self.layout is None:
            return found
        if not (table := self._split(whole)):
            table = self._parsed(self._decoded(whole.splitlines(keepends=True), []))
        # Rows that are blank are left out one by one.
        if table and any(all(map(str.strip, column)) for column in table.columns):
            first, progress.line = progress.line, progress.line + len(table)
            return [*found, Rows(table, range(first, progress.line))]
        lines = self._decoded(whole.splitlines(keepends=True), found)
        found += self._cut_singly(deque(lines), may_grow=not (ends or pauses))
        return found

    def parse(self, raw: Table | list[list[str]], wanted: Wanted) -> Table:
        if isinstance(raw, Table):
            return raw
        names, widths = self._header.columns, list(map(len, raw))
        if set(widths) == {width := len(names)}:
            return Table(names, list(zip(*raw, strict=True)))
        for row in raw:
            if "".join(row[width:]).strip():
                raise RowError(
                    f"the row has {len(row)} cells and the header {width};"
                    f" a cell that holds {self.delimiter!r} needs quotes"
                )
        even = ([*row[:width], *[""] * (width - len(row))] for row in raw)
        return Table(names, list(zip(*even, strict=True)), widths)

    def text(self, record: Sequence[str]) -> str:
        line = StringIO()
        csv.writer(line, delimiter=self.delimiter).writerow(record)
        return line.getvalue()

    def _decoded(self, lines: list[bytes], found: list[Rows | Failure]) -> list[str]:
        """In live input, a line that is not UTF-8 becomes a failure and is left blank."""
        with suppress(UnicodeDecodeError):
            return list(map(bytes.decode, lines))
        texts = []
        for number, line in enumerate(lines, self.progress.line):
            try:
                texts.append(line.decode())
            except UnicodeDecodeError:
                found.append(self.refusal(number, NOT_UTF8, line))
                texts.append("\n")
        return texts

    def _split(self, data: bytes) -> Table | None:
        """Lines with no quote, that all fit the header, are split at once: twice as quick."""
        if b'"' in data or self._header.is_spaced or len(data) > CELL_LIMIT:
            return None
        try:
            text = (data.replace(b"\r\n", b"\n") if b"\r" in data else data).decode()
        except UnicodeDecodeError:
            return None
        delimiter, step = self.delimiter, len(self._header.columns) + 1
        marked = text.replace("\n", f"{delimiter}\n{delimiter}")  # each line end becomes a cell
        cells, lines = marked.split(delimiter), (len(marked) - len(text)) // 2
        if "\r" in text or cells.pop() or len(cells) != lines * step:
            return None
        if cells[step - 1 :: step].count("\n") != lines:
            return None
        return Table(self._header.columns, [cells[at::step] for at in range(step - 1)])

    def _parsed(self, lines: list[str]) -> Table | None:
        """None unless each line is one row that fits the header."""
        with suppress(csv.Error):
            rows = list(self._header.rows(lines))
            if len(rows) == len(lines) and set(map(len, rows)) == {len(self._header.columns)}:
                return Table(self._header.columns, list(zip(*rows, strict=True)))
        return None

    def _cut_singly(self, waiting: deque[str], may_grow: bool) -> Iterator[Rows | Failure]:
        progress, name, used, ran_out = self.progress, self.source.name, list[str](), False

        def feed() -> Iterator[str]:
            nonlocal ran_out
            while waiting and len(used) < _ROW_LINES_LIMIT:
                used.append(waiting.popleft())
                yield used[-1]
            ran_out = len(used) < _ROW_LINES_LIMIT

        reader, rows, lines = self._header.rows(feed()), list[list[str]](), list[int]()
        while waiting:
            used.clear()
            try:
                row = next(reader)
                if len(used) > 1 and len(row) != len(self._header.columns):
                    raise csv.Error("the row that it spans does not fit the header")
            except csv.Error as error:
                if ran_out and may_grow:
                    progress.rest = "".join(used).encode() + progress.rest
                    break
                yield Rows(rows, lines)
                cause = f"a quote is out of place or is not closed ({error})"
                yield row_failure(name, progress.line, cause, used[0])
                # The lines that the quote ran over are rows of their own.
                waiting.extendleft(reversed(used[1:]))
                self._reread += len(used)
                if self._reread > 4 * (_ROW_LINES_LIMIT + progress.line):
                    place = f"{name}:{progress.line}"
                    raise Unreadable(place, "row after row has an unclosed quote") from None
                reader, rows, lines, ran_out = self._header.rows(feed()), [], [], False
                progress.line += 1
                continue
            if "".join(row).strip():
                rows.append(row)
                lines.append(progress.line)
            progress.line += len(used)
        yield Rows(rows, lines)
