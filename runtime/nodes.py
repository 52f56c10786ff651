"""Running copies of a plan's steps. A listener is a tree of these: its partial matches.

Nodes hold the state. The functions that start, advance and stop them are their step's, and most
operators need no more. The others `hear` a child's firings, return their own, and are left `done`
if they can never fire again. A firing is a `Bound`: the events matched so far, one slot per
template. A Bound is never changed once it is made.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING, Any, ClassVar

import msgspec

from .keys import MissingKey
from .plans import Step
from .schedule import next_time
from .storing.journal import Journal
from .storing.row_keys import node_row
from .timers import Timer

if TYPE_CHECKING:
    from .sequencer import Listener

Bound = list[Any]
Firings = Sequence[Bound]
Reports = list[tuple["Node", Firings]]

NO_ARGUMENT = object()
NOWHERE = object()
NO_CHILDREN: dict[Node, None] = {}


class Node(msgspec.Struct, eq=False):
    step: Step
    listener: Listener
    parent: Branch | None
    serial: int
    bound: Bound
    done: bool = False
    fired: bool = False  # kept only for the children of every()
    saved: bool = False

    def stop(self) -> None:
        self.done = True
        if (journal := self.listener.context.journal) is not None:
            self.forget(journal)

    def forget(self, journal: Journal) -> None:
        journal.changed.pop(self, None)
        if self.saved:
            owner = self.listener.owner
            journal.gone.add(node_row(owner._engine_row, self.serial))
            if owner._engine_id is None and owner._engine_alive:  # its timers may have changed
                journal.changed[owner] = None

    def touch(self) -> None:
        journal = self.listener.context.journal
        if journal is not None:
            journal.changed[self] = None

    def walk(self) -> Iterator[Node]:
        yield self

    def has_matched(self) -> bool:
        """Whether it holds an event, and so is part of a partial match."""
        bound = self.bound
        return bound is not self.listener.plan.unbound and any(each is not None for each in bound)

    def timer(self) -> Timer | None:
        """The one that it has in the queue."""
        return None

    def follow_parameters(self) -> None:
        """Called when a parameter that its listener uses has a new value."""

    def state(self) -> Any:
        """What a snapshot must hold for `resume`."""
        return None

    def resume(self, state: Any) -> None:
        """Used in place of its step's `start`. The children are attached afterwards."""


class Now(Node):
    """True as it starts. Like a routed event, that waits for the running action to return."""

    def begin(self) -> None:
        self.listener.context.sequencer.queue(self)


class Waiter(Node):
    """A template in the matcher."""

    taken: ClassVar[Any] = None

    rank: int = 0
    key: Any = NOWHERE  # of its hash table; with one_of, a set of them
    bounds: tuple[Any, ...] = ()
    values: tuple[Any, ...] = ()

    # Set where the listener is just every(template), so that a match needs no other object.
    function: Callable[..., object] | None = None
    owner: Any = None
    argument: Any = None
    meter: Any = None  # its listener's, which would cost a cache miss to reach

    @property
    def keys(self) -> Iterable[Any]:
        if self.key is NOWHERE:
            return ()
        return self.key if self.step.template.has_choices else (self.key,)

    def begin(self) -> None:
        step, listener = self.step, self.listener
        self.rank = listener.rank
        self.key, self.bounds, self.values = step.template.evaluate(
            self.bound, listener.constants, listener.owner
        )
        for key in self.keys:
            step.table.add(key, self)

    def follow_parameters(self) -> None:
        if self.step.template.conditions:
            for key in self.keys:
                self.step.table.remove(key, self)
            self.key = NOWHERE
            self.touch()
            self.begin()

    def call_source(self, name: Callable[[Any], str]) -> list[str]:
        """Lines that give `event` to its `function`."""
        given = [self.owner] if self.argument is NO_ARGUMENT else [self.owner, self.argument]
        return [f"{name(self.function)}({', '.join(map(name, given))}, event)"]

    def stop(self) -> None:
        self.step.stop(self)

    def state(self) -> Any:
        indexed = self.key is not NOWHERE
        return None if indexed and self.taken is None else (self.taken, indexed)

    def resume(self, state: Any) -> None:
        self.rank = self.listener.rank
        if state is None or state[1]:
            with suppress(MissingKey):  # format 1 may hold one that waits for a key of None
                self.begin()


class Repeater(Waiter):
    """A template inside `repeat`."""

    taken: list[Any] | None = None  # type: ignore[misc]

    def completes(self, event: Any) -> bool:
        if self.taken is None:
            self.taken = []
        self.taken.append(event)
        self.touch()
        count: int = self.step.template.count
        return len(self.taken) == count

    def has_matched(self) -> bool:
        return bool(self.taken) or Node.has_matched(self)

    def resume(self, state: Any) -> None:
        self.taken = state and state[0]
        Waiter.resume(self, state)


class Branch(Node):
    children: dict[Node, None] = {}

    def in_turn(self, reports: Reports) -> Reports:
        """The order in which to hear what one event did to several children, from left to right."""
        return reports

    def has_room(self, held: int, bound: Bound) -> bool:
        """Whether it may hold one more partial match."""
        if held < self.listener.context.limits.partial_matches:
            return True
        self.refuse(bound)
        return False

    def refuse(self, bound: Bound) -> None:
        listener = self.listener
        what = f"partial matches in {listener.describe()}"
        error = OverflowError(listener.context.limits.exceeded(what, "partial_matches"))
        listener.context.report(listener.owner, listener.cause(bound), error)

    def explain_end(self, cause: str, child: Node, firings: Firings) -> None:
        if tracer := self.listener.context.tracer:
            tracer.ending(self, cause, firings[0][child.step.slots])

    def stop(self) -> None:
        self.step.stop(self)

    def stop_all(self) -> None:
        """For the parts of a stream, whose steps have no source for that."""
        for child in self.children:
            if not child.done:
                child.stop()
        self.children.clear()
        Node.stop(self)

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


class Wait(Branch):
    """`wait`, and the timer of `at` and `within`."""

    due: float = 0.0
    position: int = 0
    queued: bool = False

    def __lt__(self, other: object) -> bool:
        """When a session comes back into memory, this may tie with its former self in the queue."""
        return False

    @property
    def one_shot(self) -> bool:
        return not self.step.recurring and self.due != inf

    def timer(self) -> Timer | None:
        return self if self.queued else None

    def arm(self, due: float) -> None:
        context = self.listener.context
        self.due, self.position, self.queued = due, context.position, True
        context.timers.add(self)

    def begin_at(self, start: float) -> None:
        self.due += start
        self.touch()

    def expire(self) -> None:
        self.queued = False
        self.step.advance(self, None)

    def state(self) -> Any:
        return self.due, self.position

    def resume(self, state: Any) -> None:
        self.arm(state[0])
        self.position = state[1]


class At(Wait):
    def begin_at(self, start: float) -> None:
        self.due = next_time(*self.step.cron, self.listener.context.now)
        self.touch()


class Within(Wait):
    pass


class OutageWait(Wait):
    """In a pattern of SourceDown and SourceUp alone. On live input it follows the wall clock."""

    on_wall: bool = False

    def timer(self) -> Timer | None:
        return None if self.on_wall else Wait.timer(self)

    def arm(self, due: float) -> None:
        context = self.listener.context
        if context.wall is None:
            return Wait.arm(self, due)
        self.resume((context.wall + due - context.now, context.position, True))

    def state(self) -> Any:
        return (self.due, self.position, True) if self.on_wall else Wait.state(self)

    def resume(self, state: Any) -> None:
        self.due, self.position, self.queued = state[0], state[1], True
        self.on_wall = len(state) > 2
        context = self.listener.context
        (context.outage_timers if self.on_wall else context.timers).add(self)


class OutageWithin(OutageWait, Within):
    pass


class Every(Branch):
    def hear(self, child: Node, firings: Firings) -> Firings:
        failed = child.done and not firings and not child.fired
        if child.done:
            del self.children[child]
        elif firings and not child.fired:
            child.fired = True
            child.touch()
        for bound in [self.bound] if failed else firings:
            if self.has_room(len(self.children), bound):
                self.step.children[0].start(self.listener, self, self.bound)
        return firings


class Or(Branch):
    """Hears at most one side fire: the sides to its right are not shown that event."""


class Xor(Branch):
    side: int | None = None  # the one that has been true

    def in_turn(self, reports: Reports) -> Reports:
        """If both sides fire, it must not."""
        firing = [report for report in reports if report[1]]
        if self.side is None and firing:
            self.side = firing[0][0].step.index
            self.touch()
        return [report for report in firing if report[0].step.index != self.side] or reports

    def hear(self, child: Node, firings: Firings) -> Firings:
        if firings and self.side is None:
            self.side = child.step.index
            self.touch()
        is_true = child.step.index == self.side
        if firings and not is_true:
            self.explain_end("both sides of ^ were true:", child, firings)
            self.step.stop(self)
            return ()
        if child.done:
            del self.children[child]
            if is_true or not self.children:
                self.step.stop(self)
        return firings

    def state(self) -> Any:
        return self.side

    def resume(self, state: Any) -> None:
        self.side = state


class And(Branch):
    results: dict[int, list[Bound]] = {}  # each operand's firings so far

    def in_turn(self, reports: Reports) -> Reports:
        """What can end it comes before what can make it fire."""
        return sorted(reports, key=lambda report: (not report[0].step.negated, bool(report[1])))

    def hear(self, child: Node, firings: Firings) -> Firings:
        """Of an operand with no ~, where there are several."""
        results, operand = self.results, child.step
        if child.done:
            del self.children[child]
            if not (firings or operand.index in results):
                self.step.stop(self)
                return ()
        found = firings
        for step in self.step.children:
            if found and step is not operand and not step.negated:
                found = _combined(found, results.get(step.index, ()), step.slots)
        running = [each.step.index for each in self.children if not each.step.negated]
        if not running:
            self.step.stop(self)
            return found
        if firings:
            kept = results.setdefault(operand.index, [])
            if running != [operand.index]:
                kept += [each for each in firings if self.has_room(len(kept), each)]
            self.touch()
        if len(running) == 1 and results.get(running[0]):
            results[running[0]].clear()  # no other operand can fire and ask for them
        return found

    def has_matched(self) -> bool:
        return bool(self.results) or Node.has_matched(self)

    def state(self) -> Any:
        return self.results

    def resume(self, state: Any) -> None:
        self.results = state


def _combined(firings: Firings, others: Firings, slots: slice) -> Firings:
    found = []
    for firing in firings:
        for other in others:
            found.append(firing.copy())
            found[-1][slots] = other[slots]
    return found


NODES: dict[str, type[Node]] = {
    "match": Waiter,
    "now": Now,
    "lost": Now,
    "wait": Wait,
    "at": At,
    "within": Within,
    "then": Branch,
    "every": Every,
    "or": Or,
    "xor": Xor,
    "and": And,
}
OUTAGE_NODES = NODES | {"wait": OutageWait, "within": OutageWithin}
