"""One LMDB file of records: transactions that nest, an index by expiry, and a note of changes."""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from threading import get_ident
from typing import Any, Self
from weakref import WeakValueDictionary

import lmdb
import msgpack

from ..runtime.errors import Fatal, StateError
from ..runtime.storing.records import Row
from .layout import EXPIRY_AT, FORMAT_VERSION, LOCAL, MARKS, NO_EXPIRY, check_format, table_of
from .mapped_file import NO_ROOM, MappedFile

FILE_NAME = "memstore.mdb"
OUTERMOST = -1

Write = tuple[bytes, bytes | None, bytes | None]
"""A stored key, with its record before and after."""

_FORMAT = LOCAL + b"format"
_IDENTITY = LOCAL + b"identity"
_EXPIRING = LOCAL + b"e"
_CHANGED = LOCAL + b"c"
_CHUNK = 256

_opened: WeakValueDictionary[Path, Database] = WeakValueDictionary()


class Database:
    """A failure of the storage raises Fatal."""

    @classmethod
    def open(cls, folder: Path, max_bytes: int, sync: bool) -> Database:
        """LMDB refuses a second open in one process, so all who ask get the same one."""
        path = folder.resolve() / FILE_NAME
        database = _opened.get(path) or _opened.setdefault(path, cls(path, max_bytes, sync))
        database._users += 1
        return database

    def __init__(self, path: Path, max_bytes: int, sync: bool) -> None:
        self.path = path
        self.changed: set[bytes] | None = None
        """If it is a set, it gathers the keys that this process writes."""
        self._users = 0
        self._writing: Any = None
        self._writer = 0  # the thread that `_writing` belongs to
        self._writes: list[Write] = []
        with self._storage():
            self._file = MappedFile(path, max_bytes, sync=sync)
        self._environment, self._begin = self._file.environment, self._file.begin
        try:
            self._check_format()
            self.clear_dead_readers()
        except BaseException:
            self._environment.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        self._users -= 1
        if not self._users:
            _opened.pop(self.path, None)
            self._environment.close()

    def read(self, stored: bytes) -> Any:
        """The record, or None."""
        remaps = self._file.remaps
        try:
            if self._writing is not None and self._writer == get_ident():
                return self._writing.get(stored)
            return self._begin().get(stored)
        except lmdb.Error as error:
            if self._file.has_remapped(remaps):  # by another thread
                return self.read(stored)
            raise self._failure(error) from None

    def rows(self, prefix: bytes = b"", start: bytes = b"") -> Iterator[Row]:
        """As they are at one moment; with no prefix, all but what is local."""

        def read(start: bytes) -> Iterator[Row]:
            cursor = (self._writing if self.in_transaction else self._begin()).cursor()
            for stored, record in cursor if cursor.set_range(start) else ():
                if not (stored.startswith(prefix) if prefix else stored < LOCAL):
                    break
                yield stored, record

        with self._storage():
            yield from self._file.rows(read, start or prefix)

    def scan(self, prefix: bytes = b"") -> Iterator[Row]:
        """Like `rows`, but holds nothing while it is suspended, so the caller may write."""
        start = prefix
        while chunk := list(islice(self.rows(prefix, start), _CHUNK)):
            yield from chunk
            start = chunk[-1][0] + b"\0"

    def table_names(self) -> Iterator[str]:
        start = b""
        while (row := next(self.rows(start=start), None)) and row[0] < MARKS:
            yield (name := table_of(row[0]))
            start = name.encode() + b"\1"

    @property
    def in_transaction(self) -> bool:
        return self._writing is not None and self._writer == get_ident()

    def begin(self) -> int:
        """Returns what `commit` and `roll_back` take. One begun inside another is part of it."""
        thread = get_ident()
        if self._writing is not None and self._writer == thread:
            return len(self._writes)
        try:
            transaction = self._begin(None, None, True)
        except lmdb.Error as error:
            raise self._failure(error) from None
        self._writer, self._writes, self._writing = thread, [], transaction
        return OUTERMOST

    def write(self, stored: bytes, record: bytes | None) -> None:
        """Inside a transaction. None deletes."""
        transaction = self._writing
        try:
            old = transaction.replace(stored, record) if record else transaction.pop(stored)
            if old and old[EXPIRY_AT] != NO_EXPIRY:
                transaction.delete(_expiry_entry(stored, old))
            if record and record[EXPIRY_AT] != NO_EXPIRY:
                transaction.put(_expiry_entry(stored, record), b"")
        except lmdb.Error as error:
            raise self._failure(error) from None
        if old or record:
            self._writes.append((stored, old, record))
            if self.changed is not None:
                self.changed.add(stored)

    def commit(self, level: int) -> list[Write] | None:
        """What has now become visible to others."""
        if level != OUTERMOST:
            return None
        transaction, writes, self._writing = self._writing, self._writes, None
        try:
            transaction.commit()
        except lmdb.Error as error:
            raise self._failure(error) from None
        return writes

    def roll_back(self, level: int) -> None:
        if level == OUTERMOST:
            transaction, self._writing = self._writing, None
            transaction.abort()
        else:
            for stored, old, _ in reversed(self._writes[level:]):
                self.write(stored, old)
            del self._writes[level:]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        level = self.begin()
        try:
            yield
        except BaseException:
            self.roll_back(level)
            raise
        self.commit(level)

    def write_local(self, key: bytes, value: bytes | None) -> None:
        with self.transaction(), self._storage():
            if value is None:
                self._writing.delete(key)
            else:
                self._writing.put(key, value)

    def fill(self, rows: Iterable[Row]) -> None:
        """Put any number of rows, a few at a time."""
        remaining = iter(rows)
        while chunk := list(islice(remaining, 64 * _CHUNK)):
            with self.transaction():
                for row in chunk:
                    self.write(*row)

    def become(self, other: Database) -> None:
        """Take on the rows of `other` in one transaction, writing only those that differ."""
        with self._storage():
            self._file.reserve(other._file.used)
        with self.transaction():
            for stored, _ in self.scan():
                if other.read(stored) is None:
                    self.write(stored, None)
            for stored, record in other.rows():
                if self.read(stored) != record:
                    self.write(stored, record)

    def purge(self, clock: float, most: int | None = None) -> None:
        """Delete rows that have expired by `clock`, the oldest first."""
        last, size = _EXPIRING + _sortable(struct.pack(">d", clock + 0.0)), len(_EXPIRING) + 8
        with self.transaction():
            for entry, _ in islice(self.scan(_EXPIRING), most):
                if entry[:size] > last:
                    break
                self.write(entry[size:], None)

    def hand_over_changes(self) -> None:
        """Leave the keys that this process has changed where `take_changes` finds them."""
        if self.changed:
            self.write_local(_CHANGED + os.urandom(16), msgpack.packb(list(self.changed)))
            self.changed.clear()

    def take_changes(self) -> list[bytes]:
        assert self.changed is not None
        for key, packed in self.scan(_CHANGED):
            self.changed.update(msgpack.unpackb(packed))
            self.write_local(key, None)
        keys, self.changed = sorted(self.changed), set()
        return keys

    @property
    def stamp(self) -> bytes:
        """Differs after any write, and between stores."""
        return bytes(self.read(_IDENTITY)) + self._commits.to_bytes(8)

    @property
    def is_new(self) -> bool:
        return self._commits <= 1

    def clear_dead_readers(self) -> None:
        """A reader that was killed would stop the reuse of pages."""
        with self._storage():
            self._environment.reader_check()

    def sync(self) -> None:
        with self._storage():
            self._environment.sync(True)

    def copy_to(self, file: Path) -> None:
        """Raises OSError, since the store itself is unharmed."""
        try:
            self._environment.copy(str(file))
        except lmdb.Error as error:
            raise OSError(f"cannot write {file}: {error}") from None

    @property
    def _commits(self) -> int:
        return int(self._environment.info()["last_txnid"])

    def _check_format(self) -> None:
        if not self._commits:
            with self.transaction():
                if self.read(_FORMAT) is None:  # or another process got there first
                    self.write_local(_FORMAT, b"%d" % FORMAT_VERSION)
                    self.write_local(_IDENTITY, os.urandom(16))
        version = self.read(_FORMAT)
        if version is None or not version.isdigit():
            raise StateError(f"{self.path} is not a MemoryStore; it was left untouched")
        check_format(int(version), self.path)

    @contextmanager
    def _storage(self) -> Iterator[None]:
        try:
            yield
        except lmdb.Error as error:
            raise self._failure(error) from None

    def _failure(self, error: Exception) -> Fatal:
        if isinstance(error, lmdb.MapFullError):
            if self._file.is_short:
                return Fatal(f"the MemoryStore cannot take this transaction: {NO_ROOM}")
            size = self._environment.info()["map_size"]
            return Fatal(f"the MemoryStore is full at {size} bytes; raise max_bytes in [memstore]")
        return Fatal(f"the MemoryStore cannot use {self.path}: {error}")


def _expiry_entry(stored: bytes, record: bytes) -> bytes:
    return _EXPIRING + _sortable(record[EXPIRY_AT + 1 : EXPIRY_AT + 9]) + stored


def _sortable(double: bytes) -> bytes:
    """Big-endian floats sort as bytes once the sign is flipped, and all of a negative one."""
    return (int.from_bytes(double) ^ (2**64 - 1 if double[0] & 0x80 else 2**63)).to_bytes(8)
