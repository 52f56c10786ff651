"""What has changed since the last snapshot."""

from typing import Any


class Journal:
    """Holds monitor instances and the nodes of listeners."""

    __slots__ = ("changed", "gone")

    def __init__(self) -> None:
        self.changed: dict[Any, None] = {}
        self.gone: list[Any] = []

    def drop(self, thing: Any, saved: object) -> None:
        """What begins and ends between two snapshots leaves no trace."""
        self.changed.pop(thing, None)
        if saved:
            self.gone.append(thing)
