"""What a snapshot store does. It holds opaque rows, in named spaces that keep them apart."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple, Protocol

from ..runtime.storing.records import Row

FORMAT_VERSION = 1
"""Covers the meaning of every stored byte, whichever folder writes it."""


class Update(NamedTuple):
    """What a snapshot changes in one space. The deletions come first."""

    delete: Iterable[bytes]
    put: Iterable[Row]


class Snapshots(Protocol):
    def get(self, space: str, key: bytes) -> bytes | None: ...

    def rows(self, space: str, start: bytes = b"") -> Iterable[Row]:
        """The rows of the last snapshot, in the order of their keys, from `start` on."""

    def commit(self, updates: Mapping[str, Update]) -> None:
        """Make all the updates, durably, or none."""


class MemorySnapshots:
    """Lasts as long as the process."""

    def __init__(self) -> None:
        self._spaces: dict[str, dict[bytes, bytes]] = {}
        self._sorted: dict[str, list[Row]] = {}

    def get(self, space: str, key: bytes) -> bytes | None:
        return self._spaces.get(space, {}).get(key)

    def rows(self, space: str, start: bytes = b"") -> Iterator[Row]:
        if space not in self._sorted:
            self._sorted[space] = sorted(self._spaces.get(space, {}).items())
        rows = self._sorted[space]
        return (rows[n] for n in range(bisect_left(rows, (start,)), len(rows)))

    def commit(self, updates: Mapping[str, Update]) -> None:
        for space, update in updates.items():
            self._sorted.pop(space, None)
            rows = self._spaces.setdefault(space, {})
            for key in update.delete:
                rows.pop(key, None)
            rows.update(update.put)


def chunks[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])
