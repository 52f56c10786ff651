"""The statements of the SQL source. Each call is one short transaction."""

from datetime import date
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from ...persistence.databases import Database, quoted
from ...runtime.errors import ConfigError, suggest

Rows = list[tuple[Any, dict[str, Any]]]
"""Each after its cursor value, which is a number, text or bytes."""

_PAGE_ROWS = 5000

# Those that are writing to what this transaction has read, through any view or join.
_WRITERS = """
    SELECT virtualtransaction, coalesce(pid, 0) FROM pg_locks
    WHERE mode = 'RowExclusiveLock' AND (database, relation) IN
        (SELECT database, relation FROM pg_locks WHERE pid = pg_backend_pid())"""
# now() is when a transaction began, so one that has written nothing yet may still be in the past.
_ALL_OPEN = """
    SELECT virtualtransaction, pid FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND datname = current_database() AND usesysid IS NOT NULL
        AND pid <> pg_backend_pid()"""


class Relation:
    def __init__(
        self, url: str, cursor: str, query: str | None, table: tuple[str | None, ...]
    ) -> None:
        self.database = Database(url, writes=False)
        self._cursor = cursor
        rows = ".".join(quoted(part) for part in table if part)
        if query is not None:
            rows = f"(\n{query.strip().rstrip(';')}\n) AS source"
        self._rows, self._column, self._mark = rows, quoted(cursor), "?"
        if not self.database.is_sqlite:
            self._rows, self._column = rows.replace("%", "%%"), self._column.replace("%", "%%")
            self._mark = "%s"

    def check(self) -> None:
        with self.database.transaction() as connection:
            names = _run(connection.connection.cursor(), f"SELECT * FROM {self._rows} LIMIT 0", [])[
                0
            ]
        if self._cursor not in names:  # SQLite would take its quoted name for text
            raise ConfigError(
                f"{self.database.name}: the cursor {self._cursor!r} is not a column"
                + suggest(self._cursor, names)
            )
        if twice := [name for name in names if names.count(name) > 1]:
            raise ConfigError(
                f"{self.database.name}: the query has two columns named {twice[0]}; rename with AS"
            )

    def horizon(self, after: Any) -> tuple[Any, dict[str, int]]:
        """The greatest cursor value, and the transactions that may yet commit lesser ones."""
        with self.database.transaction() as connection:
            order = f"ORDER BY {self._column} DESC LIMIT 1"
            found = self._select(
                connection.connection.cursor(), self._column, {">=": after}, order
            )[1]
            limit = found[0][0] if found else None
            if self.database.is_sqlite or limit is None or _plain(limit) == after:
                return _plain(limit), {}
            others = connection.exec_driver_sql(_ALL_OPEN if isinstance(limit, date) else _WRITERS)
            return _plain(limit), {row[0]: row[1] for row in others}

    def still_open(self, transactions: dict[str, int]) -> dict[str, int]:
        with self.database.transaction() as connection:
            found = set(connection.scalars(sa.text("SELECT virtualtransaction FROM pg_locks")))
        return {name: process for name, process in transactions.items() if name in found}

    def page(self, start: Any, limit: Any) -> tuple[Rows, bool]:
        """All rows with the value `start`, then some of the next; and whether that is all."""
        with self.database.transaction() as connection:
            rows = [] if start is None else self._read(connection, {"=": start}, "")
            order = f"ORDER BY {self._column} LIMIT {_PAGE_ROWS}"
            more = self._read(connection, {">": start, "<=": limit}, order)
        # The next page starts with all the rows of this one's last value, so none is left out.
        return [(start, row) for _, row in rows] + more, len(more) < _PAGE_ROWS

    def _read(self, connection: sa.Connection, tests: dict[str, Any], rest: str) -> Rows:
        names, rows = self._select(self._lenient_cursor(connection), "*", tests, rest)
        at = names.index(self._cursor)
        return [(_plain(row[at]), dict(zip(names, row, strict=True))) for row in rows]

    def _lenient_cursor(self, connection: sa.Connection) -> Any:
        """A value that the driver refuses would stop the source at its row for good."""
        cursor: Any = connection.connection.cursor()
        if self.database.is_sqlite:
            cursor.connection.text_factory = partial(str, errors="surrogateescape")
        else:
            for name in ("date", "time", "timetz", "timestamp", "timestamptz"):
                usual = cursor.adapters.get_loader(cursor.adapters.types[name].oid, 0)
                cursor.adapters.register_loader(name, _or_text(usual))
        return cursor

    def _select(
        self, cursor: Any, what: str, tests: dict[str, Any], rest: str
    ) -> tuple[list[str], list[Any]]:
        """PostgreSQL is given each value as text, which it reads as the column's own type."""
        tests = {test: value for test, value in tests.items() if value is not None}
        where = "".join(f" AND {self._column} {test} {self._mark}" for test in tests)
        values = [each if self.database.is_sqlite else str(each) for each in tests.values()]
        statement = f"SELECT {what} FROM {self._rows} WHERE {self._column} IS NOT NULL{where}"
        return _run(cursor, f"{statement} {rest}", values)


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


def _run(cursor: Any, statement: str, values: list[Any]) -> tuple[list[str], list[Any]]:
    cursor.execute(statement, values)
    return [column[0] for column in cursor.description], cursor.fetchall()


def _plain(value: Any) -> Any:
    return value if value is None or isinstance(value, int | float | str | bytes) else str(value)
