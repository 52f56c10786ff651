"""Makes the SQL sink's tables, and puts each event into one once."""

import re
import sqlite3
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from ...persistence.databases import Database, first_line, insert_into_sqlite, quoted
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
_BAD_VALUE_SQLSTATES = ("22", "23", "54", "P0001")
_NO_OFFSET = re.compile(r"T[\d:.]+$")

_decode_rows = msgspec.json.Decoder(list[Any]).decode_lines


class Tables:
    def __init__(self, url: str, table: str | None, schema: str | None) -> None:
        self._url, self._table, self._schema = url, table, schema
        self._database = Database(url, writes=True)
        self._run = ""
        self._ready: set[str] = set()

    def check(self) -> None:
        """Connect, and refuse a table that could take no row."""
        with self._database.transaction() as connection:
            if self._table is not None:
                self._columns_of(connection, self._table)

    def insert(self, delivery: Delivery) -> dict[int, str]:
        """In one transaction, the rows that are not there yet. Gives those that were refused."""
        by_layout: dict[str, Rows] = {}
        for number, row in enumerate(_decode_rows(b"".join(delivery.records)), delivery.first):
            by_layout.setdefault(row[0], []).append(row)
            row[0] = number
        self._take_over(delivery.run)
        refused: dict[int, str] = {}
        with self._database.transaction(writing=True) as connection:
            for text, rows in by_layout.items():
                layout = read_layout(text)
                if text not in self._ready:
                    self._prepare(connection, layout)
                refused |= self._insert_new(connection, layout, delivery.run, rows)
        self._ready.update(by_layout)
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
        name = column.encode()
        return (name.lower() if self._database.is_sqlite else name[:63]).decode(errors="ignore")

    def _needs_type(self, layout: Layout) -> bool:
        """Unless a field has that column."""
        return TYPE not in map(self._folded, layout.columns)

    def _prepare(self, connection: sa.Connection, layout: Layout) -> None:
        """Make its table, or add the columns that the table lacks."""
        self._database.lock_schema(connection)
        kinds: dict[str, Kind] = {TYPE: "text"} if self._needs_type(layout) else {}
        kinds |= layout.columns
        table = sa.Table(
            self._name_for(layout),
            sa.MetaData(schema=self._schema),
            sa.Column(RUN, sa.Text, primary_key=True),
            sa.Column(ID, sa.BigInteger, primary_key=True, autoincrement=False),
            *(sa.Column(name, _TYPES[kind]) for name, kind in kinds.items()),
        )
        if not (present := self._columns_of(connection, table.name)):
            table.create(connection)
            return
        for column in table.columns:
            if self._folded(column.name) not in present:
                name = connection.dialect.identifier_preparer.format_table(table)
                added = sa.schema.CreateColumn(column).compile(connection)
                connection.exec_driver_sql(f"ALTER TABLE {name} ADD COLUMN {added}")

    def _insert_new(
        self, connection: sa.Connection, layout: Layout, run: str, rows: Rows
    ) -> dict[int, str]:
        table = sa.table(self._name_for(layout), sa.column(RUN), sa.column(ID), schema=self._schema)
        span = table.c[RUN] == run, table.c[ID].between(rows[0][0], rows[-1][0])
        if present := set(connection.scalars(sa.select(table.c[ID]).where(*span))):
            rows = [row for row in rows if row[0] not in present]
        shared = {RUN: run, TYPE: layout.type} if self._needs_type(layout) else {RUN: run}
        values = list(shared.values())
        for row in rows:
            row += values
        if not self._database.is_sqlite:
            _mark_as_utc(layout, rows)
        name = ".".join(quoted(part) for part in (self._schema, table.name) if part)
        target = f"{name} ({', '.join(map(quoted, [ID, *layout.columns, *shared]))})"
        refused = self._write(connection.connection.cursor(), target, rows)
        return {n: f"the table {table.name} refused the row: {why}" for n, why in refused.items()}

    def _write(self, cursor: Any, target: str, rows: Rows) -> dict[int, str]:
        """Halves the rows until those with a bad value are found."""
        if not rows:
            return {}
        cursor.execute("SAVEPOINT part")
        try:
            (insert_into_sqlite if self._database.is_sqlite else _copy)(cursor, target, rows)
        except Exception as error:
            if not _is_bad_value(error):
                raise
            cause = first_line(error)
        else:
            cursor.execute("RELEASE SAVEPOINT part")
            return {}
        cursor.execute("ROLLBACK TO SAVEPOINT part")
        cursor.execute("RELEASE SAVEPOINT part")
        if len(rows) == 1:
            return {rows[0][0]: cause}
        half = len(rows) // 2
        return self._write(cursor, target, rows[:half]) | self._write(cursor, target, rows[half:])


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


def _is_bad_value(error: Exception) -> bool:
    """Whether the fault is with a row, and not with the table or the connection."""
    if state := getattr(error, "sqlstate", None):
        return bool(state.startswith(_BAD_VALUE_SQLSTATES))
    if isinstance(error, sqlite3.IntegrityError | OverflowError):
        return True
    return type(error).__name__ in ("DataError", "ProgrammingError")  # the driver cannot send it
