"""The commonest window, by time alone and read on arrival: one queue for the items of all keys.

Each arrival drops what has expired under any key, in source that `Stage` writes into the stream's
function. An item is its time, its key's tally and its values.
"""

from collections import deque
from typing import TYPE_CHECKING, Any

from .panes import Pane, PaneState
from .stages import Item, Stage
from .windows import Sliding, check_key

if TYPE_CHECKING:
    from .flow import Flow


class Tally:
    __slots__ = ("key", "parts", "size")

    def __init__(self, key: Any, parts: tuple[Any, ...]) -> None:
        self.key, self.parts, self.size = key, parts, 0


class Trail(Sliding):
    """It has one pane, which holds the queue, for as long as that has items."""

    __slots__ = ("items", "pane", "tallies")
    pane: Pane
    items: deque[Item]

    def __init__(self, node: "Flow", stage: Stage, settings: dict[str, Any]) -> None:
        super().__init__(node, stage, settings)
        self.tallies: dict[Any, Tally] = {}

    def open_tally(self, key: Any) -> Tally:
        check_key(key)
        tally = self._tally(key)
        if not self.panes:
            self.pane = self.new_pane(None)
            self.items = self.pane.items = deque()
            self.watch(self.pane)
        return tally

    def expire(self, pane: Pane, span: float) -> list[Item]:
        self.stage.evict(self.node, self, self.context.now, span)
        pane.touch()
        if not self.items:
            self.free(pane)
            self.tallies.clear()  # an emptied dict keeps its size
        return []

    def flatten(self, items: list[Item]) -> list[Any]:
        flat = super().flatten(items)
        width = item_width(self.stage)
        flat[1::width] = [tally.key for tally in flat[1::width]]
        return flat

    def unflatten(self, flat: list[Any]) -> list[Item]:
        width = item_width(self.stage)
        flat[1::width] = [self.tallies.get(key) or self._tally(key) for key in flat[1::width]]
        return list(zip(*[iter(flat)] * width, strict=True))

    def load(self, pane: Pane, saved: PaneState) -> None:
        self.pane, self.items = pane, pane.items
        super().load(pane, saved)

    def rebuild(self, pane: Pane, states: list[Any]) -> None:
        for _, tally, *values in pane.items:
            tally.size += 1
            self.stage.replay(tally.parts, None, values)
        self.tallies = {key: tally for key, tally in self.tallies.items() if tally.size}

    def _tally(self, key: Any) -> Tally:
        tally = self.tallies[key] = Tally(key, self.stage.make(self.node.constants))
        return tally


def item_width(stage: Stage) -> int:
    return 2 + len(stage.parts)
