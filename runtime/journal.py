"""What has changed since the last snapshot."""

from typing import Any


class Journal:
    """Holds monitor instances and the nodes of listeners."""

    __slots__ = ("changed", "gone")

    def __init__(self) -> None:
        self.changed: dict[Any, None] = {}
        self.gone: list[bytes] = []
        """The keys of the rows to delete."""

    def drop(self, thing: Any, row: bytes) -> None:
        """What begins and ends between two snapshots has no row, and leaves no trace."""
        self.changed.pop(thing, None)
        if row:
            self.gone.append(row)
