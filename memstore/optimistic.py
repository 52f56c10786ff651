"""Rows that are read now and committed later, unless somebody has written them meanwhile."""

from copy import deepcopy
from typing import TYPE_CHECKING, Any

from ..runtime.durations import Duration
from ..runtime.plugins import Handle, Plugin
from .layout import stored_key

if TYPE_CHECKING:
    from .table import Table


class CommitConflict(Exception):
    """A row was written, removed or had expired between being read and being committed."""


class Row[T](Handle):
    """A private copy of one row. Change `value` or call `remove`, and then commit."""

    __slots__ = ("_default", "_removed", "_table", "_version", "key", "value")

    value: T
    _version: int | None  # no two writes have the same; None if there was no row

    def __init__(self, table: Table[T], key: str, default: Any) -> None:
        self._table, self.key, self._default = table, key, default
        self.refresh()

    @property
    def exists(self) -> bool:
        """Whether the table had the row when this copy was last read or committed."""
        return self._version is not None

    def refresh(self) -> None:
        """Read the row again, dropping any edits."""
        found = self._find()
        self.value = self._table._value(self.key, found[2]) if found else deepcopy(self._default)
        self._version, self._removed = found[0] if found else None, False

    def remove(self) -> None:
        """Make the next commit remove the row."""
        self._removed = True

    def commit(self, ttl: Duration | None = None) -> None:
        """Raises CommitConflict, and writes nothing, if the row has changed."""
        self._table._store.commit(self, ttl=ttl)

    def try_commit(self, ttl: Duration | None = None) -> bool:
        return self._table._store.try_commit(self, ttl=ttl)

    def try_commit_or_refresh(self, ttl: Duration | None = None) -> bool:
        if not (committed := self.try_commit(ttl)):
            self.refresh()
        return committed

    def force_commit(self, ttl: Duration | None = None) -> None:
        """Write the row, whatever has happened to it."""
        with self._table._store.transaction():
            version = self._write(ttl)
        self._committed(version)

    def describe(self) -> tuple[Plugin, Any]:
        store, table = self._table.describe()
        return store, (*table, self.key, self._default, self.value, self._version, self._removed)

    def __repr__(self) -> str:
        return f"<row {self.key!r} of table {self._table.name}>"

    @classmethod
    def _revived(cls, table: Table[T], state: list[Any]) -> Row[T]:
        row = cls.__new__(cls)
        row._table = table
        row.key, row._default, row.value, row._version, row._removed = state
        return row

    @property
    def _stored(self) -> bytes:
        return stored_key(self._table._prefix, self.key)

    def _find(self) -> list[Any] | None:
        return self._table._find(self._stored)

    def _current_version(self) -> int | None:
        found = self._find()
        return found[0] if found else None

    def _write(self, ttl: Duration | None) -> int | None:
        """Inside a transaction. Returns the new version."""
        if self._removed:
            self._table.discard(self.key)
        else:
            found = self._find()
            self._table._write(self._stored, self.key, self.value, found[1] if found else None, ttl)
        return self._current_version()

    def _committed(self, version: int | None) -> None:
        self._version, self._removed = version, False
