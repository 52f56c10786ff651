"""The statements of the SQL source."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from functools import cache, partial
from itertools import repeat
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from ...persistence.databases import Database, quoted
from ...runtime.errors import ConfigError, suggest
from . import catalog
from .position import Gap, Identity, Row

_PAGE_ROWS = 5000
_PLAIN = (int, float, str, bytes, type(None))

# Those that are writing to what this transaction has read, through any view or join, or that have
# taken a number from one of its sequences.
_WRITERS = f"""
    WITH locks AS (
        SELECT * FROM pg_locks JOIN pg_database ON database = pg_database.oid
        WHERE datname = current_database()),
    read AS (SELECT relation FROM locks WHERE pid = pg_backend_pid())
    SELECT virtualtransaction, coalesce(pid, 0) FROM locks
    WHERE mode = 'RowExclusiveLock' AND relation IN
        (TABLE read UNION SELECT sequence FROM {catalog.SEQUENCES} JOIN read USING (relation))"""
# now() is when a transaction began, so one that has written nothing yet may still be in the past.
_ALL_OPEN = """
    SELECT virtualtransaction, pid FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND datname = current_database() AND usesysid IS NOT NULL
        AND pid <> pg_backend_pid()"""


class Relation:
    """Each call is one short transaction."""

    def __init__(
        self, url: str, cursor: str, query: str | None, schema: str | None, table: str | None
    ) -> None:
        self.database = Database(url, writes=False)
        self._cursor, self._schema, self._table = cursor, schema, table
        self._rows = ".".join(quoted(part) for part in (schema, table) if part)
        if query is not None:
            self._rows = f"(\n{query.strip().rstrip(';')}\n) AS source"

    def check(self, may_grow: bool) -> Identity:
        """With `may_grow`, rows that are added later matter too."""
        name = self.database.name
        with self.snapshot() as table:
            names = table.names()
            if self._cursor not in names:  # SQLite would take its quoted name for text
                hint = suggest(self._cursor, names)
                raise ConfigError(f"{name}: the cursor {self._cursor!r} is not a column{hint}")
            if twice := [each for each in names if names.count(each) > 1]:
                raise ConfigError(
                    f"{name}: the query has two columns named {twice[0]}; rename with AS"
                )
            if self.database.is_sqlite:
                return self._sqlite_identity(table)
            sequence = catalog.unordered_sequence(table.driver, names.index(self._cursor))
            if sequence and may_grow:
                raise ConfigError(
                    f"{name}: the cursor {self._cursor!r} is not safe, as its sequence gives"
                    " numbers out of order. Use a column with DEFAULT now(), or run"
                    f" ALTER SEQUENCE {sequence} CACHE 1 NO CYCLE, with an increment above zero"
                )
            return self._identity(self._key(table))

    def horizon(self, after: Any) -> tuple[Any, dict[str, int]]:
        """The greatest cursor value, and the transactions that may yet commit lesser ones."""
        with self.snapshot() as table:
            limit = table.greatest(after)
            if self.database.is_sqlite or limit is None or _plain(limit) == after:
                return _plain(limit), {}
            others = _ALL_OPEN if isinstance(limit, date) else _WRITERS
            return _plain(limit), dict(table.driver.execute(others).fetchall())

    def still_open(self, transactions: dict[str, int]) -> dict[str, int]:
        with self.database.transaction() as connection:
            found = set(connection.scalars(sa.text("SELECT virtualtransaction FROM pg_locks")))
        return {name: process for name, process in transactions.items() if name in found}

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with self.database.transaction() as connection:
            yield Snapshot(connection, self._rows, self._cursor, self.database.is_sqlite)

    def _sqlite_identity(self, table: Snapshot) -> Identity:
        read = catalog.columns_read(table.driver.connection, table.names)
        reused = {each[1] for each in read if catalog.is_reused(table.connection, *each)}
        if not reused:
            return self._identity(self._key(table))
        is_renamed = all(column != self._cursor for _, column in read)
        return Identity([], [], is_reused=is_renamed or self._cursor in reused)

    def _key(self, table: Snapshot) -> list[str]:
        if self._table is None:
            return []
        key = sa.inspect(table.connection).get_pk_constraint(self._table, self._schema)
        return key["constrained_columns"]

    def _identity(self, key: list[str]) -> Identity:
        if key == [self._cursor]:
            return Identity([], [], is_unique=True)
        return Identity(key, [], is_key=bool(key))


class Snapshot:
    """The rows at one moment, in the order of the cursor. A bound of None is no bound."""

    def __init__(self, connection: sa.Connection, rows: str, cursor: str, is_sqlite: bool) -> None:
        self.connection, self._cursor, self._is_sqlite = connection, cursor, is_sqlite
        self._rows, self._column, self._mark = rows, quoted(cursor), "?"
        # A value that the driver refuses would stop the source at its row for good.
        self.driver: Any = connection.connection.cursor()
        if is_sqlite:
            self.driver.connection.text_factory = partial(str, errors="surrogateescape")
            return
        self._rows, self._column = rows.replace("%", "%%"), self._column.replace("%", "%%")
        self._mark, adapters = "%s", self.driver.adapters
        for name in ("date", "time", "timetz", "timestamp", "timestamptz"):
            usual = adapters.get_loader(adapters.types[name].oid, 0)
            adapters.register_loader(name, _or_text(usual))

    def names(self) -> list[str]:
        self.driver.execute(f"SELECT * FROM {self._rows} LIMIT 0", [])
        return [column[0] for column in self.driver.description]

    def greatest(self, least: Any) -> Any:
        found = self._select(self._column, [{">=": least}], "DESC LIMIT 1")
        return found[0][0] if found else None

    def values(self, tests: dict[str, Any]) -> list[Any]:
        return [_plain(value) for (value,) in self._select(self._column, [tests], "")]

    def rows(self, tests: dict[str, Any], rest: str = "") -> list[Row]:
        return self._named(self._select("*", [tests], rest))

    def page(self, after: Any, limit: Any) -> tuple[list[Row], bool]:
        """Some of the rows between these, and whether that is all."""
        rows = self.rows({">": after, "<=": limit}, f"LIMIT {_PAGE_ROWS}")
        return rows, len(rows) < _PAGE_ROWS

    def rows_in(self, gaps: list[Gap]) -> list[Row]:
        return self._named(self._select("*", [{">": low, "<": high} for low, high in gaps], ""))

    def _named(self, rows: list[Any]) -> list[Row]:
        names = [column[0] for column in self.driver.description]
        values = map(_plain, map(itemgetter(names.index(self._cursor)), rows))
        return list(zip(values, map(dict, map(zip, repeat(names), rows)), strict=True))

    def _select(self, what: str, choices: list[dict[str, Any]], rest: str) -> list[Any]:
        """PostgreSQL is given each value as text, which it reads as the column's own type."""
        column, values, conditions = self._column, [], []
        for tests in choices:
            given = {test: value for test, value in tests.items() if value is not None}
            values += [each if self._is_sqlite else str(each) for each in given.values()]
            condition = " AND ".join(f"{column} {test} {self._mark}" for test in given)
            conditions.append(condition or f"{column} IS NOT NULL")
        where = " OR ".join(conditions)
        statement = f"SELECT {what} FROM {self._rows} WHERE {where} ORDER BY {column} {rest}"
        rows: list[Any] = self.driver.execute(statement, values).fetchall()
        return rows


@cache
def _or_text(usual: Any) -> type:
    """PostgreSQL has times that Python does not, such as infinity."""
    from psycopg import DataError
    from psycopg.adapt import Loader

    class OrText(Loader):
        def __init__(self, oid: int, context: Any = None) -> None:
            self._load = usual(oid, context).load

        def load(self, data: Any) -> Any:
            try:
                return self._load(data)
            except DataError:
                return bytes(data).decode()

    return OrText


def _plain(value: Any) -> Any:
    if isinstance(value, _PLAIN):
        return value
    return str(value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value)
