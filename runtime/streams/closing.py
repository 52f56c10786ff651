"""Windows that close: on a grid of times, after a number of items, or after a silence."""

import math
from typing import Any

from ..durations import later
from ..monitors import Monitor
from .alarms import Alarm
from .builder import Window
from .flow import Flow
from .grids import grid
from .panes import Pane
from .stages import STAMP, Item, Row
from .windows import Keeper


class _Closing(Keeper):
    __slots__ = ()

    def close(self, pane: Pane, end: float) -> list[Row]:
        rows: list[Row] = []
        if "on_close" in self.stage.triggers:
            rows = [(Window(pane.key, pane.start, end), *self.stage.results(self.node, pane.parts))]
        left: list[Item] = []
        if self.stage.removal != "never":
            while pane.items and self.is_spent(pane):
                left.append(self.take_oldest(pane))
            rows += self.rows(pane, left)
        if self.stage.removal == "never" or not pane.items:
            self.free(pane)
        else:
            pane.touch()
        return rows

    def is_spent(self, pane: Pane) -> bool:
        """Whether the oldest item of a window that closes is no part of the next."""
        return True

    def arm(self, pane: Pane, due: float, waits: int = 0) -> None:
        self.set_alarm(pane, due, next(self.context.serials), self.context.position, waits)


class Periods(_Closing):
    """Tumbling and hopping. A pane holds the window that closes next."""

    __slots__ = ("grid",)

    def configure(self, settings: dict[str, Any]) -> None:
        size = settings["size"]
        self.grid = grid(size, settings.get("every", size), self.stage.zone)
        super().configure(settings)

    def time(self) -> float:
        """The result of a minute that ends on the hour belongs to the hour that ends with it."""
        return self._counted_at(self.context.now)

    def open(self, key: Any, time: float) -> Pane | None:
        start, end = self.grid.window(time)
        pane = super().open(key, time) if start <= time else None
        if pane is not None:
            pane.start, pane.end = start, end
            self.arm(pane, end, self.stage.lag if end > self.context.now else 0)
        return pane

    def has_closed(self, key: Any, time: float) -> bool:
        pane = self.current(key, now := self.time())
        return time < (pane.start if pane else self.grid.window(now)[0])

    def is_spent(self, pane: Pane) -> bool:
        return bool(pane.items[0][STAMP] < self.grid.window(pane.end)[0]) or self._tumbles()

    def ring(self, pane: Pane) -> None:
        rows = self.close(pane, pane.end)
        if not pane.done:
            pane.start, pane.end = self.grid.window(pane.end)
            self.arm(pane, pane.end, self.stage.lag)
        self.node.pass_on(self.stage, pane.key, rows)

    def outlasts(self, time: float) -> float:
        overlap = 0.0 if self._tumbles() else max(self.size - self.every, 0.0)
        return self.grid.window(self._counted_at(time) + overlap)[1] if self.is_loud() else time

    def begin_at(self, alarm: Alarm, start: float) -> None:
        super().begin_at(alarm, start)
        assert alarm.pane is not None
        alarm.pane.start, alarm.pane.end = self.grid.window(self.context.now)
        alarm.due = alarm.pane.end

    def _tumbles(self) -> bool:
        return "every" not in self.settings

    def _counted_at(self, time: float) -> float:
        return math.nextafter(time, -math.inf) if self.stage.lag else time


class Batches(_Closing):
    __slots__ = ()

    def configure(self, settings: dict[str, Any]) -> None:
        super().configure(settings)
        self.limit = self.size

    def entered(self, pane: Pane, time: float) -> list[Row]:
        pane.since += 1
        return [] if pane.since < self.every else self.finish(pane, time)

    def finish(self, pane: Pane, time: float) -> list[Row]:
        pane.since = 0
        if self.stage.removal != "never":
            pane.start = pane.items[0][STAMP]
        return self.close(pane, time)

    def is_spent(self, pane: Pane) -> bool:
        return bool(len(pane.items) > self.size - self.every)


class Gaps(_Closing):
    __slots__ = ()

    def entered(self, pane: Pane, time: float) -> list[Row]:
        if time >= self.context.now:
            self.arm(pane, later(time, self.size))
            return []
        pane.start = min(pane.start, time)
        if pane.alarm is None or pane.alarm.due < later(time, self.size):
            self.arm(pane, later(time, self.size))
        return []

    def has_closed(self, key: Any, time: float) -> bool:
        """A row belongs to the open window unless a whole silence lies between the two."""
        pane = self.current(key, now := self.time())
        return later(time, self.size) <= (pane.start if pane else now)

    def ring(self, pane: Pane) -> None:
        self.node.pass_on(self.stage, pane.key, self.close(pane, self.context.now))

    def outlasts(self, time: float) -> float:
        return later(time, self.size) if self.is_loud() else time


def close_batches(instance: Monitor) -> None:
    """Close those of its batches that are unfinished, as no more input will come."""
    context = instance._engine_context
    roots = [listener.root for listener in instance._engine_listeners or () if listener.root]
    flows = [node for root in roots for node in root.walk() if isinstance(node, Flow)]
    for window in [each for flow in flows for each in flow.windows if type(each) is Batches]:
        for pane in list(window.panes.values()):
            if pane.since and not pane.done:
                context.has_closed_batch = True
                window.node.pass_on(window.stage, pane.key, window.finish(pane, context.now))
                window.node.flush()
                context.settle()
