"""What a snapshot store does. It holds opaque rows, in named spaces that keep them apart."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from ..runtime.records import Row

FORMAT_VERSION = 1
"""Covers the meaning of every stored byte, whichever folder writes it."""


class Update(NamedTuple):
    """What a snapshot changes in one space. The deletions come first."""

    delete: Iterable[bytes]
    put: Iterable[Row]


class Snapshots(Protocol):
    def rows(self, space: str) -> Iterable[Row]:
        """The rows of the last snapshot, in the order of their keys."""

    def commit(self, updates: Mapping[str, Update]) -> None:
        """Make all the updates, durably, or none."""


class MemorySnapshots:
    """Lasts as long as the process."""

    def __init__(self) -> None:
        self._spaces: dict[str, dict[bytes, bytes]] = {}

    def rows(self, space: str) -> list[Row]:
        return sorted(self._spaces.get(space, {}).items())

    def commit(self, updates: Mapping[str, Update]) -> None:
        for space, update in updates.items():
            rows = self._spaces.setdefault(space, {})
            for key in update.delete:
                rows.pop(key, None)
            rows.update(update.put)
