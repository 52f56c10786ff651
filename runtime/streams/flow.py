"""A running stream: the node that takes its templates' events and gives out its rows."""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import TYPE_CHECKING, Any, cast

from ..events import Event
from ..nodes import Branch, Firings, Node, Waiter
from ..plans import Step
from ..scalars import native
from .aggregate import Aggregate
from .fragments import Fragment
from .stages import Keys, Row, Stage

if TYPE_CHECKING:
    from ..context import Context
    from .windows import Keeper


class LateEvent(Exception):
    """Names the cause in the error table. It is never raised."""


class StreamStep(Step):
    """Its children are its templates."""

    columns: range  # the slots of the row that comes out
    origin: Step | None  # the template whose event is that row's first value
    closed: Keys  # if that value is a Window, what its key is made of

    def __init__(self, label: int, number: int) -> None:
        super().__init__("stream", number)
        self.label = label  # the number by which later templates refer to it
        self.stages: list[Stage] = []
        self.feeds: dict[Step, Fragment] = {}  # the steps that take each one's event, as `c0`


class Source(Waiter):
    """A stream's template. If the stream is the whole listener, an event goes straight in."""

    def begin(self) -> None:
        Waiter.begin(self)
        flow = cast(Flow, self.parent)
        # Both sides of a join may take one event, and only the tree keeps them in order.
        if flow.parent is None and len(flow.step.children) == 1 and not self._may_tie():
            self.function = cast(StreamStep, flow.step).feeds[self.step].function
            self.owner, self.argument = self.listener.owner, flow

    def _may_tie(self) -> bool:
        """Sessions share a rank, and a broadcast with conditions finds them in any order."""
        template, group = self.step.template, self.listener.owner._engine_group
        is_broadcast = group.keyed and not group.declarations.key_fields(template.kind)
        return is_broadcast and bool(template.conditions)

    def call_source(self, name: Callable[[Any], str]) -> list[str]:
        feed = cast(StreamStep, self.argument.step).feeds[self.step]
        return ["c0 = event", *feed.inline(self.argument, name)]


class Flow(Branch):
    """Its children are its sources, and the panes of all its windows."""

    context: Context = cast("Context", None)
    constants: Any = ()
    windows: list[Keeper] = []
    action: Any = None  # takes a row that comes out
    meter: Any = None  # counts those rows, if they are its listener's matches
    out: list[Row] = []  # rows on their way to the pattern that it is part of
    event: Any = None  # the one in hand, if it may be late
    former: list[dict[str, Any]] = []  # the settings that a snapshot was taken with

    def begin(self) -> None:
        self._prepare()
        for step in self.step.children:
            step.start(self.listener, self, self.bound)

    def hear(self, source: Node, firings: Firings) -> Firings:
        feeds, owner = cast(StreamStep, self.step).feeds, self.listener.owner
        if source.done and not self.done:  # its values could not be worked out
            self.stop()
        for bound in () if self.done else firings:
            event = bound[source.step.slots.start]
            self.context.touch(owner)
            try:
                feeds[source.step].function(owner, self, event)
            except Exception as error:
                self._fail(event, error)
        return self.take()

    def take(self) -> Firings:
        columns, firings = cast(StreamStep, self.step).columns, []
        for row in self.out:
            bound = self.bound.copy()
            bound[columns.start : columns.stop] = row
            firings.append(bound)
        self.out.clear()
        return firings

    def flush(self) -> None:
        """Called when a timer has moved a window."""
        if self.out:
            self.step.advance(self, None)

    def pass_on(self, stage: Stage, key: Any, rows: list[Row]) -> None:
        """Give the rows of a window to the steps after it. One that fails stops no other."""
        owner = self.listener.owner
        for row in rows:
            if self.done:
                return
            self.context.touch(owner)
            try:
                stage.onward(owner, self, key, *row)
            except Exception as error:
                self._fail(row[0], error)

    def late_time(self) -> float | None:
        """That of the event in hand, if it is late."""
        late = self.context.late
        return late if late is not None and late == self.event.time else None

    def leave_out(self) -> None:
        """Put the event in hand in the error table."""
        function, behind = self.listener.function, self.context.now - self.event.time
        problem = LateEvent(
            f"it came {behind:g} s late, after its window in"
            f" {getattr(function, '__name__', function)} had closed, and was left out of that;"
            " the source's lateness makes the run wait for such events"
        )
        self.context.report(self.listener.owner._engine_group, self.event, problem, action="")

    def add_unusual(self, aggregate: Aggregate, value: Any, cause: Any) -> Any:
        """Returns the value, or None if the aggregate has not taken it."""
        try:
            if (value := native(value)) is not None and value == value:
                aggregate.add(value)
                return value
        except Exception as error:
            self.listener.fail_later(cause, error)
        return None

    def remove_unusual(self, aggregate: Aggregate, value: Any) -> None:
        if value is not None:
            aggregate.remove(value)

    def last_due(self, window: Keeper, time: float) -> float:
        """When the windows after `window` are done with a row that it gives at `time`."""
        stage = window.stage
        while stage.following is not None:
            stage = stage.following
            time = self.windows[stage.index].outlasts(time)
        return time

    def follow_parameters(self) -> None:
        for window in self.windows:
            former, settings = window.settings, self._settings(window.stage)
            if settings != former:
                window.configure(settings)
                window.stop_sweeping()
                for pane in list(window.panes.values()):
                    window.adjust(pane, former)
                    if not pane.done:
                        pane.touch()
                self.touch()

    def stop(self) -> None:
        self.stop_all()
        for window in self.windows:
            window.stop()

    def state(self) -> Any:
        return self.bound, [window.settings for window in self.windows]

    def resume(self, state: Any) -> None:
        self.bound, self.former = state
        self._prepare()
        if self.former != [window.settings for window in self.windows]:
            self.touch()

    def _prepare(self) -> None:
        listener = self.listener
        self.context, self.constants = listener.context, listener.constants
        stages = cast(StreamStep, self.step).stages
        self.windows = [stage.keeper(self, stage, self._settings(stage)) for stage in stages]
        if self.parent is not None:
            self.action = self._collect
        else:
            function = listener.function
            action = MethodType(function, listener.owner) if listener.is_method else function
            self.action = partial(action, *listener.args) if listener.args else action
            self.meter = self.context.counts and listener.meter
            if tracer := self.context.tracer:
                self.action = tracer.watching(listener, self.action)

    def _settings(self, stage: Stage) -> dict[str, Any]:
        return stage.settings(self.bound, self.constants, self.listener.owner)

    def _collect(self, *row: Any) -> None:
        self.out.append(row)

    def _fail(self, cause: Any, error: Exception) -> None:
        if self.parent is None:
            self.context.fail(
                self.listener.owner, cause if isinstance(cause, Event) else None, error
            )
        else:
            self.listener.fail_later(cause, error)
