"""Cuts CSV into rows of cells."""

import csv
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress

from ...runtime.errors import ConfigError
from ...runtime.events import Failure
from ..decoding.problems import RowError, row_failure
from ..decoding.rows import Rows
from ..files.content import Content
from .csv_header import Header, find_header, text_lines

Row = list[str]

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
        chunks = text_lines(self.content, max(start, header.body_start), self.end)
        for lines, reached in chunks:
            rows: list[Row] = []
            with suppress(csv.Error):
                rows = list(header.rows(lines))
            is_tidy = set(map(len, rows)) == {len(header.columns)} and all(map(any, rows))
            if is_tidy and len(rows) == len(lines):
                yield Rows(rows, range(line, line + len(rows)), reached)
                line += len(rows)
            else:
                line = yield from self._cut_singly(deque(lines), line, reached, chunks)

    def cells(self, raw: list[Row]) -> list[Row]:
        width = len(self._header.columns)
        if set(map(len, raw)) == {width}:
            return raw
        for row in raw:
            if "".join(row[width:]).strip():
                raise RowError(
                    f"the row has {len(row)} cells and the header {width};"
                    f" a cell that holds {self._header.delimiter!r} needs quotes"
                )
        return [row + [""] * (width - len(row)) for row in raw]

    def text(self, raw: Row) -> str:
        return self._header.delimiter.join(raw)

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
                    raise ConfigError(f"{place}: row after row has an unclosed quote") from None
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
