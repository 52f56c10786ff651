"""A table as a monitor sees it."""

import sys
from collections.abc import Callable, ItemsView, Iterator, MutableMapping, ValuesView
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Self

import msgspec

from ..runtime.annotations import define_names
from ..runtime.durations import Duration
from ..runtime.plugins import Handle, Plugin
from ..runtime.scalars import all_native
from ..runtime.storing.codec import SCALARS, Codec
from .layout import CUT, in_key_order, pack_record, scan_prefix, stored_key, table_prefix
from .optimistic import Row
from .values import converted, from_body, to_body, without_classes

if TYPE_CHECKING:
    from .plugin import MemoryStore


_unpack = Codec.unpack
_ABSENT: Any = object()


class Table[T](MutableMapping[str, T], Handle):
    """Text keys and their values, shared by all contexts. What is read from it is a copy."""

    __slots__ = ("_database", "_host", "_kind", "_names", "_prefix", "_store", "name")

    def __init__(self, store: MemoryStore, name: str, kind: Any) -> None:
        self.name, self._prefix, self._kind = name, table_prefix(name), kind
        if kind is not None:
            define_names(kind)
        self._store, self._database, self._host = store, store._database, store.host
        self._names = store.host.codec.names

    def get(self, key: str, default: Any = None) -> Any:
        # The same as `_find` and `_value`, with no call where the row is an ordinary one.
        try:
            stored = self._prefix + key.encode()
        except AttributeError, UnicodeError:
            stored = stored_key(self._prefix, key)
        if len(stored) > CUT:
            stored = stored_key(self._prefix, key)
        if (record := self._database.read(stored)) is None:
            return default
        _, expires, body, _ = _unpack(record)
        if expires is not None and expires <= self._host.now:
            return default
        if type(body) is not list and (self._kind is None or self._kind is type(body)):
            return body
        return self._value(key, body)

    def put(self, key: str, value: T, ttl: Duration | None = None) -> None:
        """With a `ttl` the row expires that long from now; without one, never."""
        stored, level = stored_key(self._prefix, key), self._database.begin()
        try:
            self._write(stored, key, value, None, ttl)
        except BaseException:
            self._database.roll_back(level)
            raise
        self._store._commit(level)

    def add(self, key: str, value: T, ttl: Duration | None = None) -> bool:
        """Put the row unless the key has one, and say whether it was put."""
        with self._store.transaction():
            if key in self:
                return False
            self.put(key, value, ttl)
            return True

    def mutate(
        self, key: str, fn: Callable[[T], T], default: Any = None, ttl: Duration | None = None
    ) -> T:
        """Replace the value with `fn(value)`, atomically, and return that.

        `fn` is called once, with `default` if there is no row. Without a `ttl` the expiry stays.
        """
        stored, database = stored_key(self._prefix, key), self._database
        level = database.begin()
        try:
            if found := self._store._visible(database.read(stored)):
                _, expires, old, _ = found
                if type(old) is list or self._kind is not None:
                    old = self._value(key, old)
            else:
                expires, old = None, default if type(default) in SCALARS else deepcopy(default)
            new = fn(old)
            if new is None and type(old) not in SCALARS:
                raise TypeError("the function given to mutate() must return the new value")
            new = self._write(stored, key, new, expires, ttl)
        except BaseException:
            database.roll_back(level)
            raise
        self._store._commit(level)
        return new

    def mutate_all(self, fn: Callable[[T], T], prefix: str = "") -> None:
        """Mutate every row whose key starts with `prefix`, in one transaction."""
        with self._store.transaction():
            for key in [key for key, _ in self._live(prefix)]:
                self.mutate(key, fn)

    def row(self, key: str, default: Any = None) -> Row[T]:
        """A private copy, which can be committed as long as nobody else writes the row."""
        return Row(self, key, default)

    def scan(self, prefix: str = "") -> Iterator[tuple[str, T]]:
        """The keys that start with `prefix`, in order, each with its value as it is reached."""
        return ((key, self._value(key, body)) for key, body in self._live(prefix))

    def expiry(self, key: str) -> float | None:
        """When the row expires, or None for never. Raises KeyError if there is none."""
        if found := self._find(stored_key(self._prefix, key)):
            return None if found[1] is None else float(found[1])
        raise KeyError(key)

    def discard(self, key: str) -> bool:
        """Remove the row, and say whether there was one."""
        stored = stored_key(self._prefix, key)
        with self._store.transaction():
            if found := self._find(stored):
                self._database.write(stored, None)
        return found is not None

    def clear(self, prefix: str = "") -> None:
        with self._store.transaction():
            for key, _ in self._live(prefix):
                self.discard(key)

    def pop(self, key: str, default: Any = _ABSENT) -> Any:
        with self._store.transaction():
            value = self[key] if default is _ABSENT else self.get(key, default)
            self.discard(key)
        return value

    def popitem(self) -> tuple[str, T]:
        """Remove and return the first row."""
        with self._store.transaction():
            return super().popitem()

    def setdefault(self, key: str, default: Any = None) -> Any:
        with self._store.transaction():
            self.add(key, default)
            return self[key]

    def update(self, other: Any = (), /, **rows: T) -> None:
        with self._store.transaction():
            super().update(other, **rows)

    def items(self) -> ItemsView[str, T]:
        return _Items(self)

    def values(self) -> ValuesView[T]:
        return _Values(self)

    def describe(self) -> tuple[Plugin, Any]:
        return self._store, (self.name, self._kind)

    def __getitem__(self, key: str) -> T:
        value: T = self.get(key, _ABSENT)
        if value is _ABSENT:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: T) -> None:
        self.put(key, value)

    def __delitem__(self, key: str) -> None:
        if not self.discard(key):
            raise KeyError(key)

    def __contains__(self, key: Any) -> bool:
        return self._find(stored_key(self._prefix, key)) is not None

    def __iter__(self) -> Iterator[str]:
        return (key for key, _ in self._live(""))

    def __len__(self) -> int:
        return sum(self._store._visible(row[1]) is not None for row in self._rows())

    def __bool__(self) -> bool:
        return any(self._store._visible(row[1]) for row in self._rows())

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<table {self.name}>"

    def _rows(self) -> Iterator[tuple[bytes, bytes]]:
        return self._database.rows(self._prefix)

    def _find(self, stored: bytes) -> list[Any] | None:
        return self._store._visible(self._database.read(stored))

    def _live(self, start: str) -> Iterator[tuple[str, Any]]:
        rows = self._database.scan(scan_prefix(self._prefix, start))
        for key, stored, _ in in_key_order(rows, start):
            if found := self._find(stored):  # it may have changed since the scan fetched it
                yield key, found[2]

    def _value(self, key: str, body: Any) -> Any:
        kind = self._kind
        try:
            value = from_body(body, self._names) if type(body) is list else body
            if kind is None or type(value) is kind or _is_instance(value, kind):
                return value
        except (LookupError, TypeError, ValueError) as error:
            if kind is None:
                raise self._misfit(key, f"cannot be read: {error}") from None
        try:
            return converted(without_classes(body), kind)
        except msgspec.ValidationError as error:
            raise self._misfit(key, f"does not fit {_name(kind)}: {error}") from None

    def _write(
        self, stored: bytes, key: str, value: Any, expires: float | None, ttl: Duration | None
    ) -> Any:
        """Inside a transaction. Returns the value as the table has it."""
        kind = self._kind
        if "numpy" in sys.modules and type(value) not in SCALARS:
            [value] = all_native([value])
        if kind is not None and type(value) is not kind and not _is_instance(value, kind):
            try:
                value = msgspec.convert(value, kind)
            except msgspec.ValidationError as error:
                raise self._misfit(key, f"must fit {_name(kind)}: {error}") from None
        try:
            body = value if type(value) in SCALARS else to_body(value, self._names)
        except (TypeError, RecursionError) as error:
            raise self._misfit(key, f"cannot be stored: {error}") from None
        if ttl is not None:
            expires = self._store._expiry(stored, ttl)
        self._database.write(stored, pack_record(self._store._codec, stored, key, body, expires))
        return value

    def _misfit(self, key: str, problem: str) -> TypeError:
        return TypeError(f"row {key!r} of table {self.name} {problem}")


def _is_instance(value: Any, kind: Any) -> bool:
    try:
        return isinstance(value, kind)
    except TypeError:  # such as list[int], or a TypedDict
        return False


def _name(kind: Any) -> str:
    return kind.__name__ if isinstance(kind, type) else str(kind)


class _Items[T](ItemsView[str, T]):
    """The usual view would fail if a row went between reading its key and its value."""

    _mapping: Table[T]

    def __iter__(self) -> Iterator[tuple[str, T]]:
        return self._mapping.scan()


class _Values[T](ValuesView[T]):
    _mapping: Table[T]

    def __iter__(self) -> Iterator[T]:
        return (value for _, value in self._mapping.scan())
