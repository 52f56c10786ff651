"""What has changed since the last snapshot."""

from typing import Any


class Journal:
    __slots__ = ("changed", "gone")

    def __init__(self) -> None:
        self.changed: dict[Any, None] = {}
        """Monitor instances, and the nodes of listeners."""
        self.gone: set[bytes] = set()
        """The keys of rows to delete. What begins and ends between two snapshots has none."""
