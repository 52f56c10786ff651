"""What has changed since the last snapshot."""

from typing import Any


class Journal:
    __slots__ = ("changed", "gone")

    def __init__(self) -> None:
        self.changed: dict[Any, None] = {}
        """The nodes of listeners, and instances that have a row. New instances need no note."""
        self.gone: set[bytes] = set()
        """The keys of rows to delete. What begins and ends between two snapshots has none."""
