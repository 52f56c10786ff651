"""Connections to SQLite and PostgreSQL, for the snapshot store, the sink and the source alike."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from ..runtime.errors import ConfigError, CorrelatorError
from .outages import Unavailable
from .snapshots import chunks
from .urls import require, scheme_of, shown

# A server that vanishes without closing the connection is noticed within about 20 s.
_POSTGRES_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
    "client_encoding": "utf8",
}
_PASSING_SQLITE = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PROTOCOL")
# Lost connections, conflicts, lack of resources, locks, shutdowns, and a read-only replica.
_PASSING_SQLSTATES = ("08", "40", "53", "55P03", "57", "58", "25006", "25P03")
_SQLITE_VARIABLES = 999  # the least that any build allows in a statement
_SCHEMA_LOCK = 0x636F7272
# The styles that psycopg reads, with no digit of a float left out. A date's order stays as set.
_OUTPUT_STYLES = "SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3"


class Rejected(CorrelatorError):
    """A statement failed, and would fail again."""

    def __init__(self, database: str, cause: Any) -> None:
        super().__init__(f"cannot use {database}: {first_line(cause)}")
        self.cause = cause


class Database:
    """Connects when first used. Any thread may use it."""

    def __init__(
        self, url: str, writes: bool, client: str = "correlator", mode: int = 0o644
    ) -> None:
        """`client` names the connections on a server, for `evict`. `mode` is for a new file."""
        self.name, self._writes, self._mode = shown(url), writes, mode
        self.is_sqlite = scheme_of(url) == "sqlite"
        try:
            parsed = sa.make_url(url)
        except sa.exc.ArgumentError, ValueError:
            parsed = None
        if parsed is None or "@" in (parsed.host or ""):
            raise ConfigError(
                f"{scheme_of(url)}://... is not a valid URL; in a password, write @ as %40"
            )
        if self.is_sqlite:
            if parsed.host or parsed.database in (None, "", ":memory:"):
                raise ConfigError(f"{self.name} names no file; write sqlite:///name.db")
            self._file = Path(str(parsed.database))
            self._engine = sa.create_engine(parsed, connect_args={"isolation_level": None})
            sa.event.listen(self._engine, "connect", self._set_up_sqlite)
        else:
            require("psycopg", "postgres")
            query = {**_POSTGRES_DEFAULTS, **parsed.query, "application_name": client}
            self._engine = sa.create_engine(
                parsed.set(drivername="postgresql+psycopg", query=query),
                # A prepared SELECT * fails once its table has gained a column.
                connect_args={} if writes else {"prepare_threshold": None},
            )
            sa.event.listen(self._engine, "connect", _set_up_postgres)

    @property
    def is_missing(self) -> bool:
        return self.is_sqlite and not self._file.exists()

    @contextmanager
    def transaction(self, writing: bool = False) -> Iterator[sa.Connection]:
        """One that only reads sees one moment. Raises Unavailable for what may pass."""
        if self.is_missing:
            if not self._writes:
                raise Unavailable(f"cannot use {self.name}: there is no such file")
            self._make_folder()
        try:
            with self._engine.begin() as connection:
                if self.is_sqlite:  # left to itself, the driver begins at the first write
                    connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
                elif not writing:
                    connection.exec_driver_sql(
                        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
                    )
                yield connection
        except (sa.exc.DBAPIError, self._engine.dialect.loaded_dbapi.Error) as error:
            cause = getattr(error, "orig", error)
            if not self._may_pass(cause):
                raise Rejected(self.name, cause) from None
            self._engine.dispose()
            raise Unavailable(f"cannot use {self.name}: {first_line(cause)}") from None

    def lock_schema(self, connection: sa.Connection) -> None:
        """Until the transaction ends, since two runs or sinks may be making the same table."""
        if not self.is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))

    def evict(self, client: str) -> None:
        """End the other connections of that name: a paused process would keep its locks."""
        if not self.is_sqlite:
            query = sa.text(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = user"
                " AND application_name = :client AND pid <> pg_backend_pid()"
            )
            with self.transaction() as connection:
                connection.execute(query, {"client": client})

    def close(self) -> None:
        self._engine.dispose()

    def _make_folder(self) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._file.touch(self._mode)
        except OSError as error:
            raise ConfigError(f"cannot make {self._file.parent}: {error.strerror}") from None

    def _set_up_sqlite(self, connection: sqlite3.Connection, _: object) -> None:
        if self._writes:  # so that people's queries and our commits do not wait for each other
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = FULL")

    def _may_pass(self, error: Any) -> bool:
        if self.is_sqlite:
            return str(getattr(error, "sqlite_errorname", "")).startswith(_PASSING_SQLITE)
        if error.sqlstate is None:
            driver = self._engine.dialect.loaded_dbapi
            return isinstance(error, driver.OperationalError | driver.InterfaceError)
        return bool(error.sqlstate.startswith(_PASSING_SQLSTATES))


def _set_up_postgres(connection: Any, _: object) -> None:
    connection.execute(_OUTPUT_STYLES)
    connection.commit()


def insert_into_sqlite(
    cursor: Any, target: str, rows: Sequence[Sequence[Any]], clause: str = ""
) -> None:
    """Many rows to a statement, since each statement gives up the interpreter's lock."""
    marks = f"({','.join('?' * len(rows[0]))})"
    for part in chunks(rows, max(1, _SQLITE_VARIABLES // len(rows[0]))):
        statement = f"INSERT INTO {target} VALUES {','.join([marks] * len(part))}{clause}"
        cursor.execute(statement, [value for row in part for value in row])


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def first_line(error: BaseException) -> str:
    """The rest of a driver's message repeats the statement and its values."""
    return " ".join(str(error).partition("\n")[0].split())
