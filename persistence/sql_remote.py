"""Snapshots in two tables of SQLite or PostgreSQL, which any number of named stores share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from ..runtime.storing.records import Row
from .databases import Database, insert_into_sqlite
from .remote import Head, Sighting, head_text, read_head
from .snapshots import Update, chunks

_SCHEMA = sa.MetaData()
_STORES = sa.Table(
    "correlator_stores",
    _SCHEMA,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("head", sa.Text, nullable=False),
    sa.Column("beats", sa.BigInteger, nullable=False),
)
_ROWS = sa.Table(
    "correlator_rows",
    _SCHEMA,
    sa.Column("store", sa.Text, primary_key=True),
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("value", sa.LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)
_TARGET = "correlator_rows (store, key, value)"
_OR_UPDATE = " ON CONFLICT (store, key) DO UPDATE SET value = excluded.value"
_ADD_STORE = sa.text("INSERT INTO correlator_stores VALUES (:name, '', 0) ON CONFLICT DO NOTHING")
_STATEMENT_BYTES = 8 << 20


class SqlRemote:
    keeps_changes = False

    def __init__(self, url: str, store: str, owner: str | None) -> None:
        self._database = Database(url, owner is not None, f"correlator {owner}", mode=0o600)
        self.name = self._database.name
        self._store, self._ours = store, _STORES.c.name == store

    def look(self) -> Sighting:
        if self._database.is_missing:
            return Sighting(None, 0)
        with self._database.transaction() as connection:
            return self._look(connection)

    def beat(self) -> Head | None:
        with self._database.transaction(writing=True) as connection:
            connection.execute(_STORES.update().where(self._ours).values(beats=_STORES.c.beats + 1))
            return self._look(connection).head

    def swap(self, old: Head | None, new: Head, change: Update, replace: bool = False) -> bool:
        with self._database.transaction(writing=True) as connection:
            if old is None:
                self._database.lock_schema(connection)
                _SCHEMA.create_all(connection)
                connection.execute(_ADD_STORE, {"name": self._store})
            delete = _ROWS.delete().where(_ROWS.c.store == self._store)
            if replace:
                connection.execute(delete)
            for keys in chunks(change.delete, 900):
                connection.execute(delete.where(_ROWS.c.key.in_(keys)))
            self._put(connection.connection.cursor(), change.put)
            # Last, so that the head is not locked against beats while the rows are written.
            found = connection.scalar(sa.select(_STORES.c.head).where(self._ours).with_for_update())
            if read_head(found, self.name) != old:
                connection.rollback()
                return False
            connection.execute(_STORES.update().where(self._ours).values(head=head_text(new)))
        return True

    @contextmanager
    def everything(self) -> Iterator[tuple[Head | None, Iterable[Row]]]:
        query = sa.select(_ROWS.c.key, _ROWS.c.value).where(_ROWS.c.store == self._store)
        with self._database.transaction() as connection:
            head = self._look(connection).head
            with connection.execute(query.execution_options(yield_per=2000)) as rows:
                yield head, ((key, value) for key, value in rows)

    def changes(self, after: int, head: Head) -> list[Update] | None:
        return None

    def evict(self, owner: str) -> None:
        self._database.evict(f"correlator {owner}")

    def weakness(self) -> str | None:
        return None

    def close(self) -> None:
        self._database.close()

    def _look(self, connection: sa.Connection) -> Sighting:
        query = sa.select(_STORES.c.head, _STORES.c.beats).where(self._ours)
        found = sa.inspect(connection).has_table(_STORES.name) and connection.execute(query).first()
        return Sighting(read_head(found[0], self.name), found[1]) if found else Sighting(None, 0)

    def _put(self, cursor: Any, rows: Iterable[Row]) -> None:
        for part in _by_size(rows):
            if self._database.is_sqlite:
                values = [(self._store, *row) for row in part.items()]
                insert_into_sqlite(cursor, _TARGET, values, _OR_UPDATE)
            else:
                arrays = "SELECT %s, * FROM unnest(%b::bytea[], %b::bytea[])"
                columns = self._store, list(part), list(part.values())
                cursor.execute(f"INSERT INTO {_TARGET} {arrays}{_OR_UPDATE}", columns)


def _by_size(rows: Iterable[Row]) -> Iterator[dict[bytes, bytes]]:
    part, size = {}, 0
    for key, value in rows:
        part[key] = value
        size += len(key) + len(value)
        if size > _STATEMENT_BYTES:
            yield part
            part, size = {}, 0
    if part:
        yield part
