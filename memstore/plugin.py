"""The MemoryStore in one context: a monitor's `self.store`."""

import math
import os
from pathlib import Path
from typing import Any, overload

from ..runtime.durations import Duration, seconds
from ..runtime.plugins import Plugin, PluginHost
from ..runtime.storing.codec import Codec
from .database import FILE_NAME, Database, Write
from .events import CHANNEL, RowChanged
from .folders import flush, make_private
from .horizon import read_horizon
from .layout import LOCAL, MARKS, WAITING, key_of, pack_record, table_of
from .optimistic import CommitConflict, Row
from .settings import Settings
from .shared import Address, SharedStore
from .table import Table
from .values import from_body, without_classes

_unpack = Codec.unpack

_PURGE_EVERY = 256
"""Writes with a ttl. Each purge may delete twice as many rows, so expired ones cannot pile up."""


class MemoryStore(Plugin):
    Settings = Settings
    channels = (CHANNEL,)
    shared = SharedStore

    def __init__(self, settings: Any, host: PluginHost, handle: Any) -> None:
        super().__init__(settings, host, handle)
        self._address = Address(*handle)
        self._database = self._open()
        self._codec = host.codec
        self._tables: dict[Any, Table[Any]] = {}
        self._until_purge = _PURGE_EVERY

    @overload
    def table[T](self, name: str, kind: type[T]) -> Table[T]: ...

    @overload
    def table(self, name: str, kind: Any = None) -> Table[Any]: ...

    def table(self, name: str, kind: Any = None) -> Table[Any]:
        """A table exists once it has a row. With `kind`, every value read or written is one."""
        try:
            return self._tables[name if kind is None else (name, kind)]
        except KeyError:
            table: Table[Any] = Table(self, name, kind)
            return self._tables.setdefault(name if kind is None else (name, kind), table)

    def tables(self) -> list[str]:
        """The names of those that have rows, in order."""
        return [name for name in self._database.table_names() if self.table(name)]

    def transaction(self) -> _Transaction:
        """In `with`: no other context writes meanwhile, and all the writes are made or none."""
        return _Transaction(self)

    def commit(self, *rows: Row[Any], ttl: Duration | None = None) -> None:
        """Commit all the rows, or raise CommitConflict and commit none."""
        with self.transaction():
            for row in rows:
                if row._current_version() != row._version:
                    raise CommitConflict(f"{repr(row)[1:-1]} has changed since it was read")
            if len({row._stored for row in rows}) < len(rows):
                raise ValueError("one commit cannot take two copies of the same row")
            versions = [row._write(ttl) for row in rows]
        for row, version in zip(rows, versions, strict=True):
            row._committed(version)

    def try_commit(self, *rows: Row[Any], ttl: Duration | None = None) -> bool:
        try:
            self.commit(*rows, ttl=ttl)
        except CommitConflict:
            return False
        return True

    def persist(self) -> None:
        """Put what has been committed on the disk, if the run works directly on a `path`."""
        if self.settings.path is not None and not self._address.durable:
            self._database.sync()

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Copy the store as it is now to a folder that can be used as a `path`."""
        if self._database.in_transaction:
            raise RuntimeError("the store cannot be backed up inside a transaction")
        self._back_up(path)

    def start_clock(self, time: float) -> None:
        database = self._database
        with database.transaction():
            for mark, note in database.scan(WAITING):
                stored = mark[len(WAITING) :]
                database.write(mark, None)
                if (found := self._visible(database.read(stored))) and found[1] == math.inf:
                    found[1] = time + _unpack(note)[2]
                    database.write(stored, self._codec.pack(found))

    def save(self) -> None:
        self._database.hand_over_changes()

    def revive(self, described: Any) -> Any:
        name, kind, *row = described
        return Row._revived(self.table(name, kind), row) if row else self.table(name, kind)

    def stop(self) -> None:
        self._database.close()

    def _open(self) -> Database:
        return open_live(self._address, self.settings.max_bytes)

    def _purge(self, most: int) -> None:
        self._database.purge(read_horizon(self._address.horizon), most)

    def _back_up(self, path: str | os.PathLike[str]) -> None:
        back_up(self._database, self.host.folder / path)

    def _visible(self, record: bytes | None) -> list[Any] | None:
        """The parts of a record, unless it has expired by this context's clock."""
        if record is None:
            return None
        parts: list[Any] = _unpack(record)
        return parts if parts[1] is None or parts[1] > self.host.now else None

    def _expiry(self, stored: bytes, ttl: Duration) -> float:
        """Inside the transaction that writes the row."""
        span = seconds(ttl)
        if not self.host.started:
            self._database.write(WAITING + stored, pack_record(self._codec, LOCAL, "", span, None))
            return math.inf
        self._until_purge -= 1
        return self.host.now + span

    def _commit(self, level: int) -> None:
        writes = self._database.commit(level)
        if writes:
            if self.host.is_read(CHANNEL):
                self._announce(writes)
            if self._until_purge <= 0:
                # Writers purge, because the coordinator must never wait for a stuck transaction.
                most, self._until_purge = 2 * (_PURGE_EVERY - self._until_purge), _PURGE_EVERY
                self._purge(most)

    def _announce(self, writes: list[Write]) -> None:
        before = {stored: old for stored, old, _ in reversed(writes)}
        after = {stored: new for stored, _, new in writes if stored < MARKS}
        for stored, record in after.items():
            old, new = self._visible(before[stored]), self._visible(record)
            if old or new:
                event = RowChanged(
                    table_of(stored),
                    key_of(stored, record or before[stored] or b""),
                    "update" if old and new else "insert" if new else "remove",
                    self._announced(old),
                    self._announced(new),
                )
                self.host.announce(event, CHANNEL)

    def _announced(self, parts: list[Any] | None) -> Any:
        try:
            return parts and from_body(parts[2], self._codec.names)
        except LookupError, TypeError, ValueError:  # written by other code
            return parts and without_classes(parts[2])


def open_live(address: Address, max_bytes: int) -> Database:
    database = Database.open(Path(address.folder), max_bytes, address.sync)
    if address.durable and database.changed is None:
        database.changed = set()
    return database


def back_up(database: Database, folder: Path) -> None:
    if (folder / f"{FILE_NAME}-lock").exists():
        raise FileExistsError(f"{folder} has been used as a store; back up to another folder")
    make_private(folder)
    draft = folder / f"{FILE_NAME}.{os.getpid()}"
    try:
        database.copy_to(draft)
        draft.chmod(0o600)
        flush(draft)
        draft.rename(folder / FILE_NAME)
        flush(folder)
    finally:
        draft.unlink(missing_ok=True)


class _Transaction:
    __slots__ = ("_level", "_store")

    def __init__(self, store: MemoryStore) -> None:
        self._store = store

    def __enter__(self) -> None:
        self._level = self._store._database.begin()

    def __exit__(self, raised: object, error: object, traceback: object) -> None:
        if raised is None:
            self._store._commit(self._level)
        else:
            self._store._database.roll_back(self._level)
