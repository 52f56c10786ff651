"""Picks out the events whose keys belong to one partition."""

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any
from zlib import crc32

from ...runtime.attributes import classes_at
from ...runtime.events import Event, wire_name
from ...runtime.fields import field_classes
from ...runtime.hashing import NOT_QUICK, QUICK_HASHES, stable_hash
from ...runtime.source import define

Fields = tuple[str, ...]
_Sift = Callable[[Sequence[Event]], list[bool]]

_MOST_MIXTURES = 256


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
        try:
            return self._tests[kind](event)
        except Exception:  # its key cannot be worked out, which the first partition will report
            return self._partition == 0

    def sift(self, events: Sequence[Event]) -> list[bool]:
        """`owns` for each event. Every partition does this for all input, so it must be quick."""
        kinds = frozenset(map(type, events))
        if kinds not in self._sifts:
            if len(self._sifts) == _MOST_MIXTURES:
                self._sifts.clear()
            self._sifts[kinds] = self._write_sift(kinds)
        try:
            return self._sifts[kinds](events)
        except NOT_QUICK:  # such as a key that is None
            return list(map(self.owns, events))

    def wire_keys(self, kinds: Iterable[type[Event]]) -> dict[str, str]:
        """The `keys` of a Split: for those classes whose key is just what their JSON says."""
        found = {}
        for kind in kinds:
            fields = self._key(kind) or ()
            if (
                len(fields) == 1
                and field_classes(kind).get(fields[0]) in ((str,), (int,))
                and not hasattr(kind, "__post_init__")
            ):
                key = kind.__struct_encode_fields__[kind.__struct_fields__.index(fields[0])]
                if key not in ("type", "time") and "." not in key:  # which may be a path
                    found[wire_name(kind)] = key
        return found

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
        classes = classes_at(kind, fields[0]) if len(fields) == 1 else ()
        for cls, source in QUICK_HASHES.items():
            if cls in classes:
                hashed = source.format(f"event.{fields[0]}")
                return f"{hashed} % {self._count} == {self._partition}"
        return "owns(event)"
