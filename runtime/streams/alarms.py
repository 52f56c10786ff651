"""The timers of windows."""

from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from .panes import Pane
    from .windows import Keeper


class Alarm(msgspec.Struct, eq=False):
    """For one pane; or, with none, for the sweep that frees what has expired unseen."""

    window: Keeper
    pane: Pane | None
    due: float
    serial: int
    position: int
    one_shot: bool
    """Whether it can give rows. If not, it is no concern of the user's."""
    waits: int = 0
    """How often it goes behind the other timers of its instant, for windows that close into it."""
    done: bool = False

    def __lt__(self, other: object) -> bool:
        """One that was cancelled and set again may tie with itself in the queue."""
        return False

    def begin_at(self, start: float) -> None:
        self.window.begin_at(self, start)

    def cancel(self) -> None:
        self.done, self.pane = True, None
        self.window.context.timers.cancelled()

    def expire(self) -> None:
        window, pane = self.window, self.pane
        if pane is None:
            window.sweep()
        elif self.waits:
            self.waits -= 1
            self.serial = next(window.context.serials)
            window.context.timers.add(self)
        else:
            pane.alarm = None
            window.ring(pane)
            window.node.flush()

    def last_due(self) -> float:
        """When all that its pane holds will have come out of the stream."""
        assert self.pane is not None
        return self.window.node.last_due(self.window, self.window.last_due(self.pane, self.due))
