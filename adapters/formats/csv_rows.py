"""Cuts CSV into rows of cells."""

import csv
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from io import StringIO

from ...runtime.events import Failure
from ..files.content import Content
from ..schema.rows import Rows
from ..schema.table import Table
from .csv_header import Header, chunks_and_ends, find_header, text_lines
from .problems import RowError, Unreadable, row_failure

Row = Sequence[str]

CELL_LIMIT = 4 << 20
_ROW_LINES_LIMIT = 100_000
_ROWS_AT_ONCE = 2000


class CsvRows:
    def __init__(self, content: Content, end: int, expected: Iterable[str]) -> None:
        csv.field_size_limit(CELL_LIMIT)
        self.content, self.end = content, end
        header = find_header(content, end, expected)
        self._header = header or Header((), 1, ",", False, end, 1)

    def cut(self, start: int) -> Iterator[Rows | Failure]:
        header = self._header
        line = header.body_line if start <= header.body_start else self.content.line_number(start)
        chunks = chunks_and_ends(self.content, max(start, header.body_start), self.end)
        later = ((text_lines(self.content, data, end), end) for data, end in chunks)
        for data, reached in chunks:
            table = self._split(data) or self._parsed(text_lines(self.content, data, reached))
            # Rows that are blank are left out one by one.
            if table and any(all(map(str.strip, column)) for column in table.columns):
                yield Rows(table, range(line, line + len(table)), reached)
                line += len(table)
            else:
                waiting = deque(text_lines(self.content, data, reached))
                line = yield from self._cut_singly(waiting, line, reached, later)

    def cells(self, raw: Sequence[Row]) -> Table:
        if type(raw) is Table:
            return raw
        width = len(self._header.columns)
        if set(map(len, raw)) != {width}:
            for row in raw:
                if "".join(row[width:]).strip():
                    raise RowError(
                        f"the row has {len(row)} cells and the header {width};"
                        f" a cell that holds {self._header.delimiter!r} needs quotes"
                    )
            raw = [[*row[:width], *[""] * (width - len(row))] for row in raw]
        return Table(*zip(*raw, strict=True))

    def text(self, raw: Row) -> str:
        line = StringIO()
        csv.writer(line, delimiter=self._header.delimiter).writerow(raw)
        return line.getvalue()

    def _split(self, data: bytes) -> Table | None:
        """Lines with no quote, that all fit the header, are split at once: twice as quick."""
        if b'"' in data or self._header.is_spaced or len(data) > CELL_LIMIT:
            return None
        try:
            text = (data.replace(b"\r\n", b"\n") if b"\r" in data else data).decode()
        except UnicodeDecodeError:
            return None
        delimiter, step = self._header.delimiter, len(self._header.columns) + 1
        marked = text.replace("\n", f"{delimiter}\n{delimiter}")  # each line end becomes a cell
        cells, lines = marked.split(delimiter), (len(marked) - len(text)) // 2
        if "\r" in text or cells.pop() or len(cells) != lines * step:
            return None
        if cells[step - 1 :: step].count("\n") != lines:
            return None
        return Table(*(cells[at::step] for at in range(step - 1)))

    def _parsed(self, lines: list[str]) -> Table | None:
        """None unless each line is one row that fits the header."""
        with suppress(csv.Error):
            rows = list(self._header.rows(lines))
            if len(rows) == len(lines) and set(map(len, rows)) == {len(self._header.columns)}:
                return Table(*zip(*rows, strict=True))
        return None

    def _cut_singly(
        self, waiting: deque[str], line: int, reached: int, chunks: Iterator[tuple[list[str], int]]
    ) -> Generator[Rows | Failure, None, int]:
        """Cut rows until one ends where a chunk does. Returns the number of the next line."""
        used: list[str] = []
        ran_out = False

        def feed() -> Iterator[str]:
            nonlocal reached, ran_out
            while len(used) < _ROW_LINES_LIMIT:
                if not waiting:
                    more, reached = next(chunks, ([], reached))
                    if not more:
                        ran_out = True
                        return
                    waiting.extend(more)
                used.append(waiting.popleft())
                yield used[-1]

        reader = self._header.rows(feed())
        rows: list[Row] = []
        lines: list[int] = []
        given, reread = reached, 0
        while waiting:
            used.clear()
            try:
                row = next(reader)
                if len(used) > 1 and len(row) != len(self._header.columns):
                    raise csv.Error("the row that it spans does not fit the header")
            except csv.Error as error:
                if ran_out and self.content.put_back(used):
                    break
                ran_out = False
                yield Rows(rows, lines, reached)
                cause = f"a quote is out of place or is not closed ({error})"
                yield row_failure(self.content.name, line, cause, used[0])
                # The lines that the quote ran over are rows of their own.
                waiting.extendleft(reversed(used[1:]))
                reread += len(used)
                if reread > 4 * (_ROW_LINES_LIMIT + line):
                    place = f"{self.content.name}:{line}"
                    raise Unreadable(place, "row after row has an unclosed quote") from None
                reader, rows, lines, line = self._header.rows(feed()), [], [], line + 1
                continue
            if "".join(row).strip():
                rows.append(row)
                lines.append(line)
            line += len(used)
            if reached > given or len(rows) >= _ROWS_AT_ONCE:
                yield Rows(rows, lines, reached)
                rows, lines, given = [], [], reached
        yield Rows(rows, lines, reached)
        return line
