"""Running windows: what all kinds share, and those that slide."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain, takewhile
from typing import TYPE_CHECKING, Any

from ..durations import later
from .alarms import Alarm
from .panes import Pane, PaneState
from .parts import Call
from .stages import NUMBER, POSITION, ROW, STAMP, UNIQUE, VALUES, Item, Row, Stage

if TYPE_CHECKING:
    from .flow import Flow

_SPARE = 64
"""How many replaced items a unique window may hold, beyond one for each that is not."""


class Keeper:
    """One stage of one running stream: its settings, and a pane for each key that has items."""

    __slots__ = (
        "context",
        "every",
        "limit",
        "node",
        "panes",
        "settings",
        "size",
        "span",
        "stage",
        "sweeper",
    )

    def __init__(self, node: Flow, stage: Stage, settings: dict[str, Any]) -> None:
        self.node, self.stage, self.context = node, stage, node.context
        self.panes: dict[Any, Pane] = {}
        self.sweeper: Alarm | None = None
        self.configure(settings)

    def configure(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.span: float = settings.get("span", math.inf)
        if self.span % 1 > 0:  # times are inexact, and an item whose age is the span must leave
            self.span -= 2**-21
        self.limit: float = settings.get("limit", math.inf)
        self.size: Any = settings.get("size")
        self.every: Any = settings.get("every", self.size)

    def arrive(self, key: Any, row: Row, unique: Any, values: Row) -> None:
        stage, time = self.stage, self.time()
        if unique is not None:
            check_key(unique)
        pane = self.current(key, time)
        if self.node.done:
            return
        late = None if self.context.late is None else self.late_time()
        if late is not None and self.leaves_out(key):
            return
        rows: list[Row] = []
        if (pane := pane or self.open(key, time)) is not None:
            time = time if late is None else late
            left = self.admit(pane, time, row, unique, values, late is not None)
            rows = self.rows(pane, left, row if "on_arrival" in stage.triggers else None)
            rows += self.entered(pane, time)
        if stage.partner is not None:
            other = self.node.windows[stage.partner.index]
            equal = other.rows_equal_to(key, values[0][:-1], None if pane else late)
            rows = [row + each if stage.is_left else each + row for each in equal]
        if rows:
            self.node.pass_on(stage, key, rows)

    def time(self) -> float:
        """The time that a row counts as arriving at."""
        return self.context.now

    def late_time(self) -> float | None:
        return self.node.late_time() if self.stage.takes_late else None

    def leaves_out(self, key: Any) -> bool:
        """Whether the row in hand is too late to enter, which it then reports."""
        time = self.late_time()
        if is_too_late := time is not None and self.has_closed(key, time):
            self.node.leave_out()
        return is_too_late

    def has_closed(self, key: Any, time: float) -> bool:
        """Whether a row of that time would have left by now."""
        return time + self.span <= self.context.now

    def current(self, key: Any, time: float) -> Pane | None:
        """The key's pane, once all that is due by `time` has happened to it."""
        while (pane := self.panes.get(key)) and pane.alarm is not None and pane.alarm.due <= time:
            pane.silence()
            self.ring(pane)
        return pane

    def rows_equal_to(self, key: Any, wanted: Row, until: float | None) -> list[Row]:
        """A window of time gives only the rows that it had by `until`, if that is given."""
        pane = self.current(key, self.time())
        rows = pane.parts[0].rows.get(wanted, {}) if pane else {}
        if pane is None or until is None or self.stage.operator != "window":
            return list(rows.values())
        later = {item[NUMBER] for item in _later_than(until, pane.items)}
        return [row for number, row in rows.items() if number not in later]

    def open(self, key: Any, time: float) -> Pane | None:
        check_key(key)
        stage, parts = self.stage, self.stage.make(self.node.constants)
        pane = self.new_pane(key)
        pane.parts, pane.start = parts, time
        if stage.removal != "never" or any(part.replayed for part in stage.parts):
            pane.items = deque()
        if stage.removal == "any":
            pane.latest = {}
        return pane

    def new_pane(self, key: Any) -> Pane:
        node = self.node
        pane = Pane(self.stage, node.listener, node, next(self.context.serials), node.bound)
        pane.window, pane.key = self, key
        self.panes[key] = pane
        node.children[pane] = None
        return pane

    def free(self, pane: Pane) -> None:
        del self.panes[pane.key], self.node.children[pane]
        pane.stop()

    def admit(
        self, pane: Pane, time: float, row: Row, unique: Any, values: Row, is_late: bool = False
    ) -> list[Item]:
        """Put a row in the pane. Returns the items that leave to make room."""
        stage, context, items = self.stage, self.context, pane.items
        if is_late and pane.latest and unique in pane.latest and pane.latest[unique][STAMP] > time:
            return []  # it has been replaced already
        number = next(context.serials)
        values = stage.add(self.node, pane.parts, number, row, values)
        pane.touch()
        kept = row if "on_leave" in stage.triggers else None
        item = (time, number, context.position, unique, kept, *values)
        if stage.removal == "never":
            pairs = zip(stage.parts, values, strict=True)
            if items is not None and any(p.replayed and v is not None for p, v in pairs):
                items.append(item)
                if is_late and stage.partner is not None:
                    self.move_back(pane)
            return []
        items.append(item)
        left, counted = [], items
        if (latest := pane.latest) is not None:
            replaced, latest[unique] = latest.get(unique), item
            if replaced is not None:
                stage.remove(self.node, pane.parts, replaced[NUMBER], replaced[VALUES:])
                left.append(replaced)
                _drop_replaced(pane)
            # In last(3).unique(...), a replaced item still takes up one of the three places.
            if "last" not in stage.kinds[: stage.kinds.index("unique")]:
                counted = latest
                if len(items) > 2 * len(latest) + _SPARE:
                    pane.rewrite([each for each in items if latest[each[UNIQUE]] is each])
        if is_late:
            self.move_back(pane)
        while len(counted) > self.limit:
            left.append(self.take_oldest(pane))
        return left

    def move_back(self, pane: Pane) -> None:
        """Give the last item, which is late, its place in the order of time."""
        items, latest = pane.items, pane.latest
        item = items.pop()
        later = _later_than(item[STAMP], items)
        items.insert(len(items) - len(later), item)
        pane.unchunk_after(item[STAMP])

        def calls(some: Iterable[Item]) -> list[Call]:
            live = (each for each in some if latest is None or latest[each[UNIQUE]] is each)
            return [(each[NUMBER], each[VALUES:]) for each in live]

        if latest is not None:
            _drop_replaced(pane)
        self.reorder(pane.parts, calls([item, *later]), lambda: calls(items))

    def reorder(self, parts: Row, newest: list[Call], every: Callable[[], list[Call]]) -> None:
        """The first of `newest` was added last. Have the aggregates take it as it now stands."""
        for number, (part, aggregate) in enumerate(zip(self.stage.parts, parts, strict=True)):
            if len(newest) > 1 and aggregate._order != "none":
                moved = newest if aggregate._order == "newest" else every()
                at = len(moved) - len(newest)
                added = [*moved[:at], *newest[1:], newest[0]]
                try:
                    aggregate._take_back(part.calls(added, number))
                    for arguments in part.calls(moved, number):
                        aggregate.add(*arguments)
                except Exception as error:
                    self.node.listener.fail_later(self.node.event, error)

    def take_oldest(self, pane: Pane) -> Item:
        item: Item = pane.items.popleft()
        self.stage.remove(self.node, pane.parts, item[NUMBER], item[VALUES:])
        if pane.latest is not None:
            del pane.latest[item[UNIQUE]]
            _drop_replaced(pane)
        return item

    def rows(self, pane: Pane, left: list[Item], arrived: Row | None = None) -> list[Row]:
        rows = [item[ROW] for item in left] if "on_leave" in self.stage.triggers else []
        if arrived is not None:
            rows.append(arrived)
        results = self.stage.results(self.node, pane.parts) if rows else ()
        return [row + results for row in rows]

    def entered(self, pane: Pane, time: float) -> list[Row]:
        """Called once an item is in. Returns the rows of a window that this closes."""
        return []

    def ring(self, pane: Pane) -> None:
        """The pane's alarm is due."""
        raise NotImplementedError

    def sweep(self) -> None:
        raise NotImplementedError

    def set_alarm(self, pane: Pane, due: float, serial: int, position: int, waits: int = 0) -> None:
        alarm = pane.alarm
        if alarm is not None and due >= alarm.due:
            alarm.due, alarm.serial, alarm.position = due, serial, position
            return
        pane.silence()
        pane.alarm = Alarm(self, pane, due, serial, position, self.is_loud(), waits)
        self.context.timers.add(pane.alarm)

    def is_loud(self) -> bool:
        """Whether time alone makes it give rows."""
        return self.stage.operator == "window" and bool(self.stage.triggers - {"on_arrival"})

    def outlasts(self, time: float) -> float:
        """When it last gives a row because of an item that arrives at `time`."""
        return time

    def last_due(self, pane: Pane, due: float) -> float:
        return max(due, self.outlasts(pane.items[-1][STAMP])) if pane.items else due

    def begin_at(self, alarm: Alarm, start: float) -> None:
        """What arrived while the clock still read zero counts as arriving at `start`."""
        alarm.due += start
        for pane in [alarm.pane] if alarm.pane else self.panes.values():
            pane.start += start
            pane.touch()
            if pane.items:
                pane.rewrite([(item[STAMP] + start, *item[1:]) for item in pane.items])
            if pane.latest:
                pane.latest.update((item[UNIQUE], item) for item in pane.items)

    def adjust(self, pane: Pane, former: dict[str, Any]) -> None:
        """Called for each pane when the settings have changed."""

    def stop(self) -> None:
        self.panes.clear()
        self.stop_sweeping()

    def stop_sweeping(self) -> None:
        if self.sweeper is not None:
            self.sweeper.cancel()
            self.sweeper = None

    def unchunked(self, pane: Pane, last: Item) -> list[Item]:
        """The pane's items after `last`, which is the newest in its chunks and may have left."""
        return list(takewhile(lambda item: item is not last, reversed(pane.items)))[::-1]

    def note_unchunked(self, count: int) -> None:
        """Called once all of a pane's items but `count` are in chunks."""

    def flatten(self, items: list[Item]) -> list[Any]:
        return list(chain.from_iterable(items))

    def unflatten(self, flat: list[Any]) -> list[Item]:
        return list(zip(*[iter(flat)] * (VALUES + len(self.stage.parts)), strict=True))

    def saved_parts(self, pane: Pane) -> list[Any]:
        pairs = zip(self.stage.parts, pane.parts, strict=False)
        return [aggregate.__getstate__() for part, aggregate in pairs if not part.replayed]

    def load(self, pane: Pane, saved: PaneState) -> None:
        """Take on a pane that has been restored with its items."""
        self.panes[pane.key] = pane
        self.rebuild(pane, saved.parts)
        if saved.alarm is not None:
            self.set_alarm(pane, *saved.alarm)
        self.adjust(pane, self.node.former[self.stage.index])

    def rebuild(self, pane: Pane, states: list[Any]) -> None:
        stage = self.stage
        pane.parts = stage.make(self.node.constants)
        pairs = zip(stage.parts, pane.parts, strict=True)
        for aggregate, state in zip([a for p, a in pairs if not p.replayed], states, strict=True):
            _set_state(aggregate, state)
        if stage.removal == "any":
            pane.latest = {item[UNIQUE]: item for item in pane.items}
        for item in pane.items:
            if pane.latest is None or pane.latest[item[UNIQUE]] is item:
                stage.replay(pane.parts, item[NUMBER], item[VALUES:])


class Sliding(Keeper):
    """By time, by count, by unique key, or not at all.

    Unless their leaving gives rows, old items stay until their key is next used or a sweep comes.
    """

    __slots__ = ()

    def current(self, key: Any, time: float) -> Pane | None:
        pane = self.panes.get(key)
        if pane is None or pane.alarm is not None:
            return pane and super().current(key, time)
        if self.span != math.inf:
            self.expire(pane, self.span)
        return None if pane.done else pane

    def expire(self, pane: Pane, span: float) -> list[Item]:
        items, now, left = pane.items, self.context.now, []
        while items and items[0][STAMP] + span <= now:
            left.append(self.take_oldest(pane))
        if not items:
            self.free(pane)
        elif left:
            pane.touch()
        return left

    def entered(self, pane: Pane, time: float) -> list[Row]:
        self.watch(pane)
        return []

    def watch(self, pane: Pane) -> None:
        """See to it that the pane's items leave, even if nothing more arrives."""
        context = self.context
        if self.sweeper is not None or self.span == math.inf or pane.done:
            return
        if "on_leave" in self.stage.triggers:
            oldest = pane.items[0]
            due = max(self._leaves_at(oldest[STAMP]), context.now)
            self.set_alarm(pane, due, oldest[NUMBER], oldest[POSITION])
        else:
            due = context.now + self.span
            self.sweeper = Alarm(self, None, due, next(context.serials), context.position, False)
            context.timers.add(self.sweeper)

    def ring(self, pane: Pane) -> None:
        rows = self.rows(pane, self.expire(pane, self.span))
        self.watch(pane)
        self.node.pass_on(self.stage, pane.key, rows)

    def sweep(self) -> None:
        self.sweeper = None
        for pane in list(self.panes.values()):
            self.expire(pane, self.span)
            self.watch(pane)

    def outlasts(self, time: float) -> float:
        return self._leaves_at(time) if self.is_loud() else time

    def _leaves_at(self, stamp: float) -> float:
        return max(later(stamp, self.settings.get("span", math.inf)), stamp + self.span)

    def adjust(self, pane: Pane, former: dict[str, Any]) -> None:
        if former.get("span") != self.settings.get("span"):
            pane.silence()
            if "on_leave" not in self.stage.triggers:
                self.expire(pane, former["span"])  # a longer span brings nothing back
        self.watch(pane)


class Throttle(Sliding):
    """`once_per`: a window that takes a row only when it is empty."""

    __slots__ = ()

    def arrive(self, key: Any, row: Row, unique: Any, values: Row) -> None:
        now = self.context.now
        if self.current(key, now) is None and (pane := self.open(key, now)):
            self.admit(pane, now, row, None, ())
            self.watch(pane)
            self.node.pass_on(self.stage, key, [row])


class Empty(Keeper):
    """The side of a join that has no window: its rows only look at the other side."""

    __slots__ = ()

    def open(self, key: Any, time: float) -> None:
        return None

    def has_closed(self, key: Any, time: float) -> bool:
        assert self.stage.partner is not None
        return self.node.windows[self.stage.partner.index].has_closed(key, time)


def check_key(key: Any) -> None:
    hash(key)
    if any(part != part for part in key) if type(key) is tuple else key != key:
        raise ValueError(f"the key is {key!r}, and NaN cannot be a key of a window")


def _later_than(time: float, items: deque[Item]) -> list[Item]:
    return list(takewhile(lambda item: item[STAMP] > time, reversed(items)))[::-1]


def _drop_replaced(pane: Pane) -> None:
    """So that the oldest item is always one that counts."""
    items, latest = pane.items, pane.latest
    while items and latest[items[0][UNIQUE]] is not items[0]:
        items.popleft()


def _set_state(aggregate: Any, state: Any) -> None:
    """The reverse of `__getstate__`, as `copy` does it."""
    if hasattr(aggregate, "__setstate__"):
        aggregate.__setstate__(state)
        return
    for attributes in state if isinstance(state, tuple) else [state]:
        for name, value in (attributes or {}).items():
            setattr(aggregate, name, value)
