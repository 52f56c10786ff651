"""The event that tells of a write."""

from typing import Any, Literal

from ..runtime.events import Notice

CHANNEL = "memstore"


class RowChanged(Notice):
    """Sent on the channel "memstore" for each row that a commit wrote. Expiry sends none."""

    table: str
    key: str
    change: Literal["insert", "update", "remove"]
    old: Any = None
    new: Any = None
