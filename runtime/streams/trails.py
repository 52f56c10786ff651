"""The commonest window, by time alone and read on arrival: one queue for the items of all keys.

Each arrival drops what has expired under any key, in source that is part of the stream's own
function. An item is its time, its key's tally and its values. A tally is one of the key's
aggregates, and holds the others.
"""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from ..source import as_tuple, indent
from . import panes
from .aggregate import Aggregate
from .fragments import MAY_BE_LATE, Fragment, touch_source
from .panes import Pane, PaneState
from .parts import Call, Part, names
from .queues import Queue
from .stages import Item, Stage
from .sums import COUNTING, Count
from .windows import Sliding, check_key

if TYPE_CHECKING:
    from .flow import Flow


def write_trail(stage: Stage, width: int) -> list[str]:
    """Complete the stage. Returns lines that take the row `c0, c1, ...` and append its results."""
    shown, parts, index = len(stage.parts), stage.parts, stage.index
    if not any(part.inline for part in parts):
        parts.append(Part(Count, "{}", [], COUNTING, replayed=True))
    lead = stage.lead = next(n for n, part in enumerate(parts) if part.inline)
    counting: Any = parts[lead].cls
    parts[lead] = parts[lead]._replace(cls=_as_tally(counting))
    window, items, tallies = f"$window{index}", f"$items{index}", f"$tallies{index}"

    def unpack(letter: str) -> list[str]:
        rest = [name for name in names(letter, parts) if name != f"{letter}{lead}"]
        return [f"{as_tuple(rest)} = {letter}{lead}.rest"] if rest else []

    add, remove = unpack("a"), unpack("b")
    for n, part in enumerate(parts):
        add += part.add_source(f"a{n}", f"v{n}", "c0", f"a{n}.missing += 1" * (n == lead))
        remove += part.remove_source(f"b{n}", f"w{n}", f"b{n}.missing -= 1" * (n == lead))
    take = [
        *remove,
        f"if b{lead}.count == 0 and not b{lead}.missing: del {tallies}[b{lead}.key]",
        "break",
    ]
    oldest = ", ".join([f"{items}.front", f"b{lead}", *names("w", parts)])
    evict = [
        f"while {items}.front + span <= now:",
        f"    for {oldest} in {items}.oldest:",
        *indent(indent(take)),
        "    else:",
        f"        if not {items}.refill(): break",
    ]
    item = ["now", f"a{lead}", *names("v", parts)]
    stage.evict = Fragment("now, span", evict).function
    return [
        *[f"v{n} = {part.reading()}" for n, part in enumerate(parts)],
        f"a{lead} = {tallies}.get(key)",
        f"if a{lead} is None: a{lead} = {window}.open_tally(key)",
        *add,
        f"now, span = $context.now, {window}.span",
        *[f"$newest{index}_{column}.append({name})" for column, name in enumerate(item)],
        f"if {MAY_BE_LATE}: {window}.place(a{lead})",
        *evict,
        touch_source(f"{window}.pane"),
        *[x for n in range(shown) for x in parts[n].result_source(f"a{n}", f"c{width + n}", "c0")],
    ]


@cache
def _as_tally(cls: Any) -> type[Aggregate]:
    """An aggregate that counts its values can stand for its key too, which saves look-ups."""
    return type(cls.__name__, (cls,), {"__slots__": ("key", "missing", "rest")})


class Trail(Sliding):
    """It has one pane, which holds the queue, for as long as that has items."""

    __slots__ = ("_chunked", "items", "pane", "tallies")
    pane: Pane

    def __init__(self, node: Flow, stage: Stage, settings: dict[str, Any]) -> None:
        super().__init__(node, stage, settings)
        # Generated source holds on to these two, so they are never replaced.
        self.tallies: dict[Any, Any] = {}
        self.items = Queue(item_width(stage))
        self._chunked = 0  # what `items.entered` was with the last item that is in a chunk

    def open_tally(self, key: Any) -> Any:
        check_key(key)
        tally = self._tally(key)
        if not self.panes:
            self.pane = self.new_pane(None)
            self.pane.items = self.items
            self.watch(self.pane)
        return tally

    def place(self, tally: Any) -> None:
        """If the last item is late, give it its place in the order of time."""
        if (time := self.late_time()) is None:
            return
        behind, lead = self.items.move_back(time), self.stage.lead
        self._chunked -= self.pane.unchunk_after(time) * panes.CHUNK

        def calls(items: Iterable[Item]) -> list[Call]:
            return [(None, item[2:]) for item in items if item[1] is tally]

        if any(each._order != "none" for each in tally.rest):
            parts = (*tally.rest[:lead], tally, *tally.rest[lead:])
            self.reorder(parts, calls(self.items.tail(behind + 1)), lambda: calls(self.items))

    def expire(self, pane: Pane, span: float) -> list[Item]:
        self.stage.evict(self.node, self.context.now, span)
        pane.touch()
        if not self.items:
            self.free(pane)
            self.tallies.clear()  # an emptied dict keeps its size
        return []

    def unchunked(self, pane: Pane, last: Item) -> list[Item]:
        return self.items.tail(self.items.entered - self._chunked)

    def note_unchunked(self, count: int) -> None:
        self._chunked = self.items.entered - count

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
        self.note_unchunked(len(saved.newest) // item_width(self.stage))
        super().load(pane, saved)

    def rebuild(self, pane: Pane, states: list[Any]) -> None:
        lead = self.stage.lead
        for _, tally, *values in pane.items:
            tally.missing += values[lead] is None
            self.stage.replay((*tally.rest[:lead], tally, *tally.rest[lead:]), None, values)
        for key in [key for key, each in self.tallies.items() if not each.count + each.missing]:
            del self.tallies[key]

    def stop(self) -> None:
        super().stop()
        self.items.clear()
        self.tallies.clear()

    def _tally(self, key: Any) -> Any:
        rest = list(self.stage.make(self.node.constants))
        tally = self.tallies[key] = rest.pop(self.stage.lead)
        tally.key, tally.missing, tally.rest = key, 0, tuple(rest)
        return tally


def item_width(stage: Stage) -> int:
    return 2 + len(stage.parts)
