"""Events from CSV, read a column at a time."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from ...runtime.errors import suggest
from ...runtime.events import Event, wire_name
from ..files.content import Content
from ..schema.cells import ColumnReader, constructor, unguard
from ..schema.kinds import Chooser, Label, data_fields, find_column
from ..schema.lookup import Lookup
from ..schema.named_rows import NamedRowReader
from ..schema.numbers import Numbers
from ..schema.rows import SAMPLE_ROWS, Rows
from ..schema.table import Table, dicts_maker
from ..schema.times import USUAL_NAMES, TimeReader
from .csv_rows import CELL_LIMIT, CsvRows, Row
from .problems import AmbiguousRow, RowError, Unreadable


def expected_columns(content: Content, chooser: Chooser) -> list[str]:
    """The names by which a header is known."""
    names = [chooser.type_column, *(TimeReader(content.settings).names or USUAL_NAMES)]
    names += content.settings.rename
    return names + [name for kind in chooser.candidates for name in kind.__struct_encode_fields__]


class CsvReader(CsvRows):
    def __init__(self, content: Content, end: int, chooser: Chooser) -> None:
        super().__init__(content, end, expected_columns(content, chooser))
        self.chooser = chooser
        settings = content.settings
        self._numbers = Numbers(settings.decimal, self._header.delimiter)
        self.starts_at_any_line = not self._numbers.doubts_points
        self.clock = TimeReader(settings, self._numbers)
        self._builder = cache(self._make_builder)
        columns = self._header.columns
        self._time_columns = [columns.index(name) for name in self.clock.find_columns(columns)]
        self._type_column = self._find(chooser.type_column)
        self.timed = bool(self._time_columns) or not columns
        if columns:
            self._check_first_rows()

    def parse(self, raw: Sequence[Row]) -> Table:
        return self.cells(raw)

    def labels(self, rows: Table) -> list[Label]:
        columns, choose, index = self._header.columns, self.chooser.choose, self._type_column
        if index is None:
            return [choose(None, columns)] * len(rows)
        names = rows.columns[index]
        labels = {name: choose(name.strip(), columns) for name in set(names)}
        return list(map(labels.__getitem__, names))

    def times(self, rows: Table) -> list[float]:
        if self.timed:
            return self.clock.seconds(self.stamps(rows))
        return [self.content.untimed_at] * len(rows)

    def events(
        self, kind: type[Event], raw: Sequence[Row], rows: Table, times: list[float]
    ) -> list[Event]:
        make, readers, cells_needed = self._builder(kind)
        if raw is not rows and (cells := min(map(len, raw))) < cells_needed:
            raise RowError(f"the row has {cells} cells and the header {len(self._header.columns)}")
        return make(times, *(reader.read(rows.columns[index]) for index, reader in readers))

    def fields(self, rows: Table) -> list[dict[str, Any]]:
        return _named(self._header.columns, rows)

    def _find(self, name: str) -> int | None:
        column = find_column(name, self._header.columns)
        return None if column is None else self._header.columns.index(column)

    def stamps(self, rows: Table) -> Sequence[str]:
        columns = [rows.columns[index] for index in self._time_columns]
        if len(columns) == 1:
            return columns[0]
        parts = zip(*(map(str.strip, column) for column in columns), strict=True)
        return [" ".join(each) if all(each) else "" for each in parts]

    def _check_first_rows(self) -> None:
        columns = self._header.columns
        place = f"{self.content.name}:{self._header.line}"
        if (name := self.content.settings.type_field) and self._type_column is None:
            raise Unreadable(place, f"no column {name!r} for the type{suggest(name, columns)}")
        sample: list[Row] = []
        for rows in self.cut(0):
            if isinstance(rows, Rows):
                sample += [row for row in rows.raw[:SAMPLE_ROWS] if len(row) == len(columns)]
                if len(sample) >= SAMPLE_ROWS or rows.reached > CELL_LIMIT:
                    break
        stamps = self.stamps(self.cells(sample)) if sample else []
        self.clock.check(place, columns, list(filter(None, stamps)))
        index = self._type_column
        names = [None] if index is None else [row[index].strip() for row in sample]
        self.chooser.check(place, [(name, columns) for name in names])
        if index is None and not isinstance(kind := self.chooser.choose(None, columns), str):
            self._builder(kind)

    def _make_builder(
        self, kind: type[Event]
    ) -> tuple[Callable[..., list[Event]], list[tuple[int, ColumnReader]], int]:
        """A constructor, the columns that feed it, and how many cells a row must have."""
        names, readers, cells_needed = [], [], 0
        for field in data_fields(kind):
            index = self._find(field.encode_name)
            if index is not None:
                names.append(field.name)
                readers.append((index, ColumnReader(field, self._numbers, self.clock)))
                cells_needed = max(cells_needed, index + 1 if field.required else 0)
            elif field.required:
                raise RowError(
                    f"no column {field.encode_name!r} for {wire_name(kind)}"
                    + suggest(field.encode_name, self._header.columns)
                )
        return constructor(kind, names), readers, cells_needed


class MappedCsvReader(CsvRows, NamedRowReader):
    """For a source that renames or changes its columns."""

    def __init__(self, content: Content, end: int, chooser: Chooser) -> None:
        CsvRows.__init__(self, content, end, expected_columns(content, chooser))
        numbers = Numbers(content.settings.decimal, self._header.delimiter)
        self.starts_at_any_line = not numbers.doubts_points
        NamedRowReader.__init__(self, content, end, chooser, Lookup(), numbers)

    def decode(self, raw: Sequence[Row]) -> list[dict[str, Any]]:
        return _named(self._header.columns, self.cells(raw))


def _named(columns: Sequence[str], rows: Table) -> list[dict[str, Any]]:
    names = tuple(name.strip() for name in columns)
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise AmbiguousRow(f"several columns are named {twice[0]!r}; rename all but one")
    cells = (map(unguard, each) if "'" in "".join(each) else each for each in rows.columns)
    return dicts_maker(names)(*cells)
