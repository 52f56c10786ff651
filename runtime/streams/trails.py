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

    def __init__(self, node: "Flow", stage: Stage, settings: dict[str, Any]) -> None:
        super().__init__(node, stage, settings)
        # Generated source holds on to these two, so they are never replaced.
        self.tallies: dict[Any, Tally] = {}
        self.items: deque[Item] = deque()

    def open_tally(self, key: Any) -> Tally:
        check_key(key)
        tally = self._tally(key)
        if not self.panes:
            self.pane = self.new_pane(None)
            self.pane.items = self.items
            self.watch(self.pane)
        return tally

    def expire(self, pane: Pane, span: float) -> list[Item]:
        self.stage.evict(self.node, self.context.now, span)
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
        self.items += pane.items
        self.pane, pane.items = pane, self.items
        super().load(pane, saved)

    def rebuild(self, pane: Pane, states: list[Any]) -> None:
        for _, tally, *values in pane.items:
            tally.size += 1
            self.stage.replay(tally.parts, None, values)
        for key in [key for key, tally in self.tallies.items() if not tally.size]:
            del self.tallies[key]

    def stop(self) -> None:
        super().stop()
        self.items.clear()
        self.tallies.clear()

    def _tally(self, key: Any) -> Tally:
        tally = self.tallies[key] = Tally(key, self.stage.make(self.node.constants))
        return tally


def item_width(stage: Stage) -> int:
    return 2 + len(stage.parts)
