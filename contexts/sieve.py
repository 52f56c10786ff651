"""Picks out the events whose keys belong to one partition."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any
from zlib import crc32

from ..runtime.events import Event
from ..runtime.fields import field_classes
from ..runtime.row_keys import key_bytes
from ..runtime.source import define

Fields = tuple[str, ...]
_Sift = Callable[[Sequence[Event]], list[bool]]

_QUICK_HASHES = {
    str: f"crc32({{}}.encode(), {crc32(key_bytes(''))})",
    int: "crc32(b'n%x' % {})",
}
"""`stable_hash` as source, for a key of that class. Each raises for a key of another."""
_MOST_MIXTURES = 256


def stable_hash(key: Any) -> int:
    return crc32(key_bytes(key))


class Sieve:
    """`fields` gives a class's key: nothing if it is broadcast, ValueError if it has none."""

    def __init__(self, fields: Callable[[type[Event]], Fields], count: int, partition: int) -> None:
        self._fields, self._count, self._partition = fields, count, partition
        self._tests: dict[type[Event], Callable[[Event], bool]] = {}
        self._sifts: dict[frozenset[type[Event]], _Sift] = {}

    def owns(self, event: Event) -> bool:
        kind = type(event)
        if kind not in self._tests:
            self._tests[kind] = self._test(kind)
        return self._tests[kind](event)

    def sift(self, events: Sequence[Event]) -> list[bool]:
        """`owns` for each event. Every partition does this for all input, so it must be quick."""
        kinds = frozenset(map(type, events))
        if kinds not in self._sifts:
            if len(self._sifts) == _MOST_MIXTURES:
                self._sifts.clear()
            self._sifts[kinds] = self._write_sift(kinds)
        try:
            return self._sifts[kinds](events)
        except (AttributeError, TypeError, UnicodeError):  # such as a key that is None
            return list(map(self.owns, events))

    def _key(self, kind: type[Event]) -> Fields | None:
        try:
            return self._fields(kind)
        except ValueError:  # nothing here can listen for it
            return None

    def _test(self, kind: type[Event]) -> Callable[[Event], bool]:
        if not (fields := self._key(kind)):
            return lambda event: fields is not None
        key_of = attrgetter(*fields)
        return lambda event: stable_hash(key_of(event)) % self._count == self._partition

    def _write_sift(self, kinds: frozenset[type[Event]]) -> _Sift:
        alike: dict[str, set[type[Event]]] = {}
        for kind in kinds:
            alike.setdefault(self._source(kind), set()).add(kind)
        names: dict[str, Any] = {"crc32": crc32, "owns": self.owns}
        test, *others = alike or ["False"]
        for number, other in enumerate(others):
            names[f"kinds{number}"] = alike[other]
            test = f"{other} if type(event) in kinds{number} else {test}"
        return define("events", [f"return [{test} for event in events]"], names)

    def _source(self, kind: type[Event]) -> str:
        if not (fields := self._key(kind)):
            return str(fields is not None)
        classes = field_classes(kind).get(fields[0], ()) if len(fields) == 1 else ()
        for cls, source in _QUICK_HASHES.items():
            if cls in classes:
                hashed = source.format(f"event.{fields[0]}")
                return f"{hashed} % {self._count} == {self._partition}"
        return "owns(event)"
