"""Rows from CSV, read a column at a time."""

import csv
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import cache

from ..runtime.errors import ConfigError, suggest
from ..runtime.events import Event, Failure, wire_name
from .cells import ColumnReader
from .content import Content
from .csv_header import Header, find_header, text_lines
from .kinds import Chooser, Label, data_fields, find_column
from .numbers import Numbers
from .problems import RowError, row_failure
from .rows import SAMPLE_ROWS, Rows
from .times import USUAL_NAMES, TimeReader

Row = list[str]

_CELL_LIMIT = 4 << 20
_ROW_LINES_LIMIT = 100_000
_ROWS_AT_ONCE = 2000


def expected_columns(content: Content, chooser: Chooser) -> list[str]:
    """The names by which a header is known."""
    names = [chooser.type_column, *(TimeReader(content.settings).names or USUAL_NAMES)]
    return names + [name for kind in chooser.candidates for name in kind.__struct_encode_fields__]


class CsvReader:
    def __init__(self, content: Content, end: int, chooser: Chooser) -> None:
        csv.field_size_limit(_CELL_LIMIT)
        self.content = content
        self.chooser = chooser
        self.end = end
        settings = content.settings
        header = find_header(content, end, expected_columns(content, chooser))
        self._header = header or Header((), 1, ",", False, end, 1)
        self._numbers = Numbers(settings.decimal, self._header.delimiter)
        self._clock = TimeReader(settings, self._numbers)
        self._builder = cache(self._make_builder)
        columns = self._header.columns
        self._time_columns = [columns.index(name) for name in self._clock.find_columns(columns)]
        self._type_column = self._find(chooser.type_column)
        self.timed = bool(self._time_columns) or header is None
        if header is not None:
            self._check_first_rows()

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

    def parse(self, raw: list[Row]) -> list[Row]:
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

    def labels(self, rows: list[Row]) -> list[Label]:
        columns, choose, index = self._header.columns, self.chooser.choose, self._type_column
        if index is None:
            return [choose(None, columns)] * len(rows)
        names = [row[index] for row in rows]
        labels = {name: choose(name.strip(), columns) for name in set(names)}
        return [labels[name] for name in names]

    def times(self, rows: list[Row]) -> list[float]:
        return (
            self._clock.seconds(self._stamps(rows))
            if self.timed
            else [self.content.untimed_at] * len(rows)
        )

    def events(
        self, kind: type[Event], raw: list[Row], rows: list[Row], times: list[float]
    ) -> list[Event]:
        make, readers, cells_needed = self._builder(kind)
        if (cells := min(map(len, raw))) < cells_needed:
            raise RowError(f"the row has {cells} cells and the header {len(self._header.columns)}")
        values = [reader.read([row[index] for row in rows]) for index, reader in readers]
        return list(map(make, times, *values))

    def text(self, raw: Row) -> str:
        return self._header.delimiter.join(raw)

    def _find(self, name: str) -> int | None:
        column = find_column(name, self._header.columns)
        return None if column is None else self._header.columns.index(column)

    def _stamps(self, rows: list[Row]) -> list[str]:
        if len(self._time_columns) == 1:
            index = self._time_columns[0]
            return [row[index] for row in rows]
        parts = ([row[index].strip() for index in self._time_columns] for row in rows)
        return [" ".join(each) if all(each) else "" for each in parts]

    def _check_first_rows(self) -> None:
        columns = self._header.columns
        place = f"{self.content.name}:{self._header.line}"
        if (name := self.content.settings.type_field) and self._type_column is None:
            raise ConfigError(f"{place}: no column {name!r} for the type{suggest(name, columns)}")
        sample: list[Row] = []
        for rows in self.cut(0):
            if isinstance(rows, Rows):
                sample += [row for row in rows.raw[:SAMPLE_ROWS] if len(row) == len(columns)]
                if len(sample) >= SAMPLE_ROWS or rows.reached > _CELL_LIMIT:
                    break
        self._clock.check(place, columns, list(filter(None, self._stamps(sample))))
        index = self._type_column
        names = [None] if index is None else [row[index].strip() for row in sample]
        self.chooser.check(place, [(name, columns) for name in names])
        if index is None and not isinstance(kind := self.chooser.choose(None, columns), str):
            self._builder(kind)

    def _make_builder(
        self, kind: type[Event]
    ) -> tuple[Callable[..., Event], list[tuple[int, ColumnReader]], int]:
        """A constructor, the columns that feed it, and how many cells a row must have."""
        names, readers, cells_needed = ["time"], [], 0
        for field in data_fields(kind):
            index = self._find(field.encode_name)
            if index is not None:
                names.append(field.name)
                readers.append((index, ColumnReader(field, self._numbers, self._clock)))
                cells_needed = max(cells_needed, index + 1 if field.required else 0)
            elif field.required:
                raise RowError(
                    f"no column {field.encode_name!r} for {wire_name(kind)}"
                    + suggest(field.encode_name, self._header.columns)
                )
        # Made from source as dataclasses do, since `map` cannot pass keywords. No input is in it.
        arguments = ", ".join(f"_{at}" for at in range(len(names)))
        keywords = ", ".join(f"{name}=_{at}" for at, name in enumerate(names))
        return eval(f"lambda {arguments}: kind({keywords})", {"kind": kind}), readers, cells_needed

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
