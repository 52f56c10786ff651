"""Makes the SQL sink's tables, and puts each event into one once."""

import re
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from ...persistence.databases import Database, Rejected, first_line, insert_into_sqlite, quoted
from ...runtime.errors import ConfigError
from ..sinks import Delivery
from .rows import ID, RUN, TYPE, Kind, Layout, read_layout

Rows = list[list[Any]]
"""Each has its number, the values of its layout's columns, and then what all of them share."""

_NAMES = {"Metric": "metrics", "Failure": "errors", "Record": "records"}
_TYPES: dict[Kind, Any] = {
    "float": sa.Double(),
    "int": sa.BigInteger(),
    "bool": sa.Boolean(),
    "text": sa.Text(),
    "decimal": sa.Numeric().with_variant(sa.Text(), "sqlite"),  # which would round it
    "date": sa.Date(),
    "datetime": sa.DateTime(timezone=True),
    "json": JSONB().with_variant(sa.Text(), "sqlite"),
}
_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
_NAME_BYTES = 63
# Missing objects and rights, what is not supported, and the server's own faults.
_TABLE_SQLSTATES = ("0A", "25", "28", "3D", "3F", "42", "55", "F0", "XX")
# Where PostgreSQL raises the errors of triggers and of row-level security, under any code.
_ROW_CHECKS = ("exec_stmt_raise", "ExecWithCheckOptions")
_NO_COPY_SQLSTATES = ("0A000", "42809")  # under row-level security, and into a view
_NO_PARENT_SQLSTATE = "23503"
_TABLE_MESSAGES = re.compile("no such|no column|cannot|reserved|already|unknown function")
_PARTS = 8
_PASSES = 3
_NO_OFFSET = re.compile(r"T[\d:.]+$")

_decode_rows = msgspec.json.Decoder(list[Any]).decode_lines


class _Target(NamedTuple):
    """Where the rows of one layout go."""

    table: str
    columns: tuple[str, ...]


class Tables:
    def __init__(self, url: str, table: str | None, schema: str | None) -> None:
        self._url, self._table, self._schema = url, table, schema
        self._database = Database(url, writes=True)
        self._run = ""
        self._targets: dict[str, _Target] = {}
        self._can_copy = not self._database.is_sqlite

    def check(self) -> None:
        """Connect, and refuse a table that could take no row."""
        with self._database.transaction() as connection:
            if self._table is not None:
                self._columns_of(connection, self._table)

    def insert(self, delivery: Delivery) -> dict[int, str]:
        """The rows that are not there yet. Gives those that were refused."""
        by_layout: dict[str, Rows] = {}
        for number, row in enumerate(_decode_rows(b"".join(delivery.records)), delivery.first):
            by_layout.setdefault(row[0], []).append(row)
            row[0] = number
        self._take_over(delivery.run)
        groups: list[tuple[_Target, Rows]] = []
        refused: dict[int, str] = {}
        for text, rows in by_layout.items():
            layout = read_layout(text)
            try:
                target = self._targets[text] = self._targets.get(text) or self._prepare(layout)
            except Rejected as error:
                if not _is_bad_row(error.cause):
                    raise
                cause = f"{layout.type} fits no table: {first_line(error.cause)}"
                refused |= {row[0]: cause for row in rows}
                continue
            self._complete(layout, rows)
            groups.append((target, rows))
        if self._write(groups) is not None:
            refused |= self._write_around_bad_rows(groups)
        return refused

    def close(self) -> None:
        self._database.close()

    def _take_over(self, run: str) -> None:
        """A paused process may be in the middle of sending the same rows."""
        if run != self._run:
            self._database.close()
            self._database = Database(self._url, writes=True, client=f"correlator {run}")
            self._database.evict(f"correlator {run}")
            self._run = run

    def _name_for(self, layout: Layout) -> str:
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|\W+", "_", layout.type)
        return self._table or _NAMES.get(layout.type) or words.lower()

    def _columns_of(self, connection: sa.Connection, name: str) -> set[str]:
        """Empty if there is no such table."""
        inspector = sa.inspect(connection)
        if not inspector.has_table(name, self._schema):
            return set()
        found = {self._folded(each["name"]) for each in inspector.get_columns(name, self._schema)}
        if not {RUN, ID} <= found:
            raise ConfigError(
                f"the table {name} in {self._database.name} lacks the columns that keep a row from"
                f" being doubled; add {RUN} TEXT and {ID} BIGINT with a unique index on the two,"
                ' or give the sink another with table = "name"'
            )
        return found

    def _folded(self, column: str) -> str:
        """SQLite ignores the case of a name, and PostgreSQL all but its first 63 bytes."""
        if self._database.is_sqlite:
            return column.encode().lower().decode()
        return _cut(column, _NAME_BYTES)

    def _needs_type(self, layout: Layout) -> bool:
        """Unless a field has that column."""
        return TYPE not in map(self._folded, layout.columns)

    def _columns_for(self, layout: Layout) -> dict[str, Kind]:
        """A name that is the database's own, or that it takes for another, gains underscores."""
        taken = {"", RUN, ID} | (set() if self._database.is_sqlite else _SYSTEM_COLUMNS)
        columns: dict[str, Kind] = {}
        for field, kind in layout.columns.items():
            name, marks = field, ""
            while self._folded(name) in taken:
                marks += "_"
                name = _cut(field, _NAME_BYTES - len(marks)) + marks
            taken.add(self._folded(name))
            columns[name] = kind
        return columns

    def _prepare(self, layout: Layout) -> _Target:
        """Make its table, or add the columns that the table lacks."""
        own = self._columns_for(layout)
        shared: dict[str, Kind] = {TYPE: "text"} if self._needs_type(layout) else {}
        table = sa.Table(
            self._name_for(layout),
            sa.MetaData(schema=self._schema),
            sa.Column(RUN, sa.Text, primary_key=True),
            sa.Column(ID, sa.BigInteger, primary_key=True, autoincrement=False),
            *(sa.Column(name, _TYPES[kind]) for name, kind in (shared | own).items()),
        )
        with self._database.transaction(writing=True) as connection:
            self._database.lock_schema(connection)
            if not (present := self._columns_of(connection, table.name)):
                table.create(connection)
            for column in table.columns if present else ():
                if self._folded(column.name) not in present:
                    name = connection.dialect.identifier_preparer.format_table(table)
                    added = sa.schema.CreateColumn(column).compile(connection)
                    connection.exec_driver_sql(f"ALTER TABLE {name} ADD COLUMN {added}")
        return _Target(table.name, (ID, *own, RUN, *shared))

    def _complete(self, layout: Layout, rows: Rows) -> None:
        shared = [self._run, layout.type] if self._needs_type(layout) else [self._run]
        for row in rows:
            row += shared
        if not self._database.is_sqlite:
            _mark_as_utc(layout, rows)

    def _write_around_bad_rows(self, groups: list[tuple[_Target, Rows]]) -> dict[int, str]:
        """In the events' order, and in whole transactions, as a check may come at the commit."""
        left = [(target, row) for target, rows in groups for row in rows]
        left.sort(key=lambda each: each[1][0])
        refused: dict[int, str] = {}
        for _ in range(_PASSES):  # a deferred key lets a row come before the one that it names
            orphans = []
            for _, row in left:
                refused.pop(row[0], None)
            for target, row, error in self._bad_rows(left):
                refused[row[0]] = f"the table {target.table} refused the row: {first_line(error)}"
                if getattr(error, "sqlstate", None) == _NO_PARENT_SQLSTATE:
                    orphans.append((target, row))
            if len(orphans) in (0, len(left)):
                break
            left = orphans
        return refused

    def _bad_rows(
        self, rows: Sequence[tuple[_Target, list[Any]]]
    ) -> Iterator[tuple[_Target, list[Any], Exception]]:
        """Writes the others."""
        for part in batched(rows, -(-len(rows) // _PARTS), strict=False):
            groups: dict[_Target, Rows] = {}
            for target, row in part:
                groups.setdefault(target, []).append(row)
            if (error := self._write(list(groups.items()))) is not None:
                yield from self._bad_rows(part) if part[1:] else [(*part[0], error)]

    def _write(self, groups: list[tuple[_Target, Rows]]) -> Exception | None:
        """In one transaction. Gives the error if the fault is with a row."""
        try:
            with self._database.transaction(writing=True) as connection:
                for target, rows in groups:
                    self._insert_new(connection, target, rows)
        except OverflowError as error:
            return error
        except Rejected as error:
            cause: Exception = error.cause
            if self._can_copy and getattr(cause, "sqlstate", None) in _NO_COPY_SQLSTATES:
                self._can_copy = False
                return self._write(groups)
            if not _is_bad_row(cause):
                raise
            return cause
        return None

    def _insert_new(self, connection: sa.Connection, target: _Target, rows: Rows) -> None:
        table = sa.table(target.table, sa.column(RUN), sa.column(ID), schema=self._schema)
        span = table.c[RUN] == self._run, table.c[ID].between(rows[0][0], rows[-1][0])
        if present := set(connection.scalars(sa.select(table.c[ID]).where(*span))):
            rows = [row for row in rows if row[0] not in present]
        if rows:
            name = ".".join(quoted(part) for part in (self._schema, target.table) if part)
            into = f"{name} ({', '.join(map(quoted, target.columns))})"
            one_by_one = insert_into_sqlite if self._database.is_sqlite else _insert
            (_copy if self._can_copy else one_by_one)(connection.connection.cursor(), into, rows)


def _cut(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")


def _mark_as_utc(layout: Layout, rows: Rows) -> None:
    """PostgreSQL would take a time with no offset to be in its own zone."""
    for at in (at for at, kind in enumerate(layout.columns.values(), 1) if kind == "datetime"):
        for row in rows:
            if isinstance(row[at], str) and _NO_OFFSET.search(row[at]):
                row[at] += "Z"


def _copy(cursor: Any, target: str, rows: Rows) -> None:
    with cursor.copy(f"COPY {target} FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)


def _insert(cursor: Any, target: str, rows: Rows) -> None:
    """Numbers go as text, as in COPY, so that each is read as its column's type."""
    marks = ", ".join(["%s"] * len(rows[0]))
    cursor.executemany(
        f"INSERT INTO {target.replace('%', '%%')} VALUES ({marks})",
        [[str(each) if isinstance(each, int | float) else each for each in row] for row in rows],
    )


def _is_bad_row(error: Any) -> bool:
    """Whether the fault is with an event, and not with a table that somebody could put right."""
    if state := getattr(error, "sqlstate", None):
        return error.diag.source_function in _ROW_CHECKS or not state.startswith(_TABLE_SQLSTATES)
    if getattr(error, "sqlite_errorname", "") == "SQLITE_ERROR":  # as from a function in a check
        return not _TABLE_MESSAGES.search(str(error))
    return type(error).__name__ in ("IntegrityError", "DataError", "ProgrammingError")
