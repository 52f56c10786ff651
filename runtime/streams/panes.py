"""The nodes that hold a window's state, cut up so that a snapshot writes only what has changed."""

from collections import deque
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from ..nodes import Branch, Node
from .alarms import Alarm
from .stages import STAMP, Item

if TYPE_CHECKING:
    from .flow import Flow
    from .windows import Keeper

CHUNK = 64
"""How many items a row of a snapshot holds."""


class PaneState(NamedTuple):
    key: Any
    start: float
    end: float
    since: int
    alarm: tuple[float, int, int, int] | None
    parts: list[Any]  # of the aggregates that are not replayed
    chunks: int
    gone: int  # how many of the chunks' items have left
    newest: list[Any]  # the items that are in no chunk, flat


class Chunk(Node):
    """A run of a pane's items. It is written once, and deleted when they have all left."""

    items: Any = ()

    def state(self) -> Any:
        return cast(Pane, self.parent).window.flatten(self.items)

    def resume(self, state: Any) -> None:
        pane = cast(Pane, self.parent)
        self.items = pane.window.unflatten(state)
        pane.receive(self)


class Pane(Branch):
    """One key's window. It has chunks only once it has been in a snapshot."""

    window: Keeper = cast("Keeper", None)
    key: Any = None
    items: Any = None  # a deque, oldest first, if the window keeps them
    latest: Any = None  # in a unique window, the items that no other has replaced, by their key
    parts: tuple[Any, ...] = ()
    start: float = 0.0
    end: float = 0.0
    since: int = 0  # arrivals since it last closed
    alarm: Alarm | None = None
    loading: tuple[PaneState, list[Chunk]] | None = None

    def stop(self) -> None:
        self.silence()
        self.stop_all()

    def silence(self) -> None:
        if self.alarm is not None:
            self.alarm.cancel()
            self.alarm = None

    def timer(self) -> Alarm | None:
        return self.alarm

    def has_matched(self) -> bool:
        return True

    def rewrite(self, items: list[Item]) -> None:
        """Hold these in place of its items, which its chunks then no longer describe."""
        self.items.clear()
        self.items += items
        for chunk in self.children:
            chunk.stop()
        self.children.clear()
        self.touch()

    def unchunk_after(self, time: float) -> int:
        """Give up the chunks that an item of this time lies before or in. Returns how many."""
        count = 0
        while self.children and cast(Chunk, next(reversed(self.children))).items[-1][STAMP] > time:
            self.children.popitem()[0].stop()
            count += 1
        return count

    def divide(self) -> None:
        """Before a snapshot: drop the chunks that have left, and make chunks of the new items."""
        newest, gone = self._survey()
        for chunk in self._chunks():
            if gone < len(chunk.items):
                break
            gone -= len(chunk.items)
            del self.children[chunk]
            chunk.stop()
        window = self.window
        for at in range(0, len(newest) - CHUNK + 1, CHUNK):
            serial = next(window.context.serials)
            chunk = Chunk(window.stage.chunks, self.listener, self, serial, self.bound)
            chunk.items = newest[at : at + CHUNK]
            self.children[chunk] = None
            chunk.touch()
        window.note_unchunked(len(newest) % CHUNK)

    def state(self) -> Any:
        newest, gone = self._survey()
        alarm = self.alarm
        return (
            self.key,
            self.start,
            self.end,
            self.since,
            alarm and (alarm.due, alarm.serial, alarm.position, alarm.waits),
            self.window.saved_parts(self),
            len(self.children),
            gone,
            self.window.flatten(newest),
        )

    def resume(self, state: Any) -> None:
        self.window = cast("Flow", self.parent).windows[self.step.index]
        self.loading = PaneState(*state), []
        self.receive(None)

    def receive(self, chunk: Chunk | None) -> None:
        """Its chunks are restored after it, and it is whole with the last."""
        assert self.loading is not None
        saved, chunks = self.loading
        if chunk is not None:
            chunks.append(chunk)
        if len(chunks) == saved.chunks:
            self.loading = None
            self.key, self.start, self.end, self.since = saved[:4]
            older = (item for each in chunks for item in each.items)
            self.items = deque(islice(older, saved.gone, None))
            self.items += self.window.unflatten(saved.newest)
            self.window.load(self, saved)

    def _chunks(self) -> list[Chunk]:
        return cast(list[Chunk], list(self.children))

    def _survey(self) -> tuple[list[Item], int]:
        """The items that are in no chunk, and how many of those in chunks have left."""
        items = self.items or ()
        if not self.children:
            return list(items), 0
        last = cast(Chunk, next(reversed(self.children))).items[-1]
        newest = self.window.unchunked(self, last)
        return newest, len(self.children) * CHUNK - (len(items) - len(newest))
