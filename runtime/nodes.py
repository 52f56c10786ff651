"""Running copies of a plan's steps. A listener is a tree of these: its partial matches.

An event or timer reaches a leaf through `take`; the nodes above learn of it through `hear`. Both
return the node's firings, and leave it `done` if it can never fire again. A firing is a `Bound`:
the events matched so far, one slot per template. A Bound is never changed once it is made.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import msgspec

from .plans import Step
from .schedule import next_time
from .storing.row_keys import node_row
from .timers import Timer

if TYPE_CHECKING:
    from .sequencer import Listener

Bound = list[Any]
Firings = Sequence[Bound]
Reports = list[tuple["Node", Firings]]

NO_ARGUMENT = object()


class Node(msgspec.Struct, eq=False):
    step: Step
    listener: "Listener"
    parent: "Branch | None"
    serial: int
    bound: Bound
    done: bool = False
    fired: bool = False  # kept only for the children of every()
    saved: bool = False

    def begin(self) -> None:
        raise NotImplementedError

    def take(self, event: Any) -> Firings:
        raise NotImplementedError

    def stop(self) -> None:
        self.done = True
        journal = self.listener.context.journal
        if journal is not None:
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

    def walk(self) -> Iterator["Node"]:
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
        """Used in place of `begin`. The children are attached afterwards."""


def start(step: Step, listener: "Listener", parent: "Branch | None", bound: Bound) -> Node:
    context = listener.context
    node: Node = step.node(step, listener, parent, next(context.serials), bound)
    try:
        node.begin()
    except Exception as error:
        context.fail(listener.owner, listener.cause(bound), error)
        if not step.recurring:
            node = Lost(step, listener, parent, node.serial, bound)
            node.begin()
        elif isinstance(node, Wait):  # it stays, idle: to fail would only start it again
            node.arm(math.inf)
    if context.journal is not None:
        context.journal.changed[node] = None
    if parent is not None:
        parent.children[node] = None
    return node


class Now(Node):
    """True as it starts. Like a routed event, that waits for the running action to return."""

    def begin(self) -> None:
        self.listener.context.sequencer.queue(self)

    def take(self, event: Any) -> Firings:
        self.stop()
        return [self.bound]


class Lost(Now):
    """Stands in for a node whose values could not be worked out, and fails at once."""

    def take(self, event: Any) -> Firings:
        self.stop()
        return ()


class Waiter(Node):
    """A template in the matcher."""

    rank: int = 0
    # Set where the listener is just every(template), so that a match needs no other object.
    function: Callable[..., object] | None = None
    owner: Any = None
    argument: Any = None
    meter: Any = None  # its listener's, which would cost a cache miss to reach

    keys: Any = ()
    bounds: tuple[Any, ...] = ()
    values: tuple[Any, ...] = ()
    taken: list[Any] | None = None

    def begin(self) -> None:
        step, listener = self.step, self.listener
        self.rank = listener.rank
        self.keys, self.bounds, self.values = step.template.evaluate(
            self.bound, listener.constants, listener.owner
        )
        for key in self.keys:
            step.table.add(key, self)

    def take(self, event: Any) -> Firings:
        step = self.step
        if count := step.template.count:
            if self.taken is None:
                self.taken = []
            self.taken.append(event)
            if len(self.taken) < count:
                self.touch()
                return ()
            event = self.taken
        bound = self.bound.copy()
        bound[step.slots.start] = event
        if not step.repeats:
            self.stop()
        return [bound]

    def leave(self) -> None:
        for key in self.keys:
            self.step.table.remove(key, self)
        self.keys = ()

    def follow_parameters(self) -> None:
        if self.step.template.conditions:
            self.leave()
            self.touch()
            self.begin()

    def call_source(self, name: Callable[[Any], str]) -> list[str]:
        """Lines that give `event` to its `function`."""
        given = [self.owner] if self.argument is NO_ARGUMENT else [self.owner, self.argument]
        return [f"{name(self.function)}({', '.join(map(name, given))}, event)"]

    def stop(self) -> None:
        self.leave()
        self.function = None
        Node.stop(self)

    def has_matched(self) -> bool:
        return bool(self.taken) or Node.has_matched(self)

    def state(self) -> Any:
        return None if self.keys and self.taken is None else (self.taken, bool(self.keys))

    def resume(self, state: Any) -> None:
        self.taken, indexed = state or (None, True)
        self.rank = self.listener.rank
        if indexed:
            self.begin()


class Branch(Node):
    children: dict[Node, None] = {}

    def begin(self) -> None:
        for step in self.step.children:
            start(step, self.listener, self, self.bound)

    def hear(self, reports: Reports) -> Firings:
        """Take in what one event did to these children, in the order of the pattern."""
        raise NotImplementedError

    def has_room(self, held: int, bound: Bound) -> bool:
        """Whether it may hold one more partial match. If not, the error table says so."""
        listener = self.listener
        if held < listener.context.limits.partial_matches:
            return True
        what = f"partial matches in {listener.describe()}"
        error = OverflowError(listener.context.limits.exceeded(what, "partial_matches"))
        listener.context.report(listener.owner, listener.cause(bound), error)
        return False

    def thwart(self, cause: str, child: Node, firings: Firings) -> None:
        """Stop, because `child` fired, or else because it no longer can."""
        if firings and (tracer := self.listener.context.tracer):
            tracer.ending(self, cause, firings[0][child.step.slots])
        self.stop()

    def stop(self) -> None:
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
        return not self.step.recurring

    def timer(self) -> Timer | None:
        return self if self.queued else None

    def begin(self) -> None:
        listener = self.listener
        now = listener.context.now
        due = now + self.step.duration(self.bound, listener.constants, listener.owner)
        if due == now and self.step.recurring and not self.step.zero:
            raise ValueError("a duration inside every() is zero, so it would repeat without end")
        self.arm(due)

    def arm(self, due: float) -> None:
        context = self.listener.context
        self.due, self.position, self.queued = due, context.position, True
        context.timers.add(self)

    def begin_at(self, start: float) -> None:
        self.due += start
        self.touch()

    def expire(self) -> None:
        self.queued = False
        self.listener.context.sequencer.advance([self], None)

    def take(self, event: Any) -> Firings:
        self.stop()
        return [self.bound]

    def stop(self) -> None:
        Branch.stop(self)
        if self.queued:
            self.listener.context.timers.cancelled()

    def state(self) -> Any:
        return self.due, self.position

    def resume(self, state: Any) -> None:
        self.arm(state[0])
        self.position = state[1]


class At(Wait):
    def begin(self) -> None:
        self.arm(next_time(*self.step.cron, self.listener.context.now))

    def begin_at(self, start: float) -> None:
        self.due = next_time(*self.step.cron, start)
        self.touch()


class Within(Wait):
    def begin(self) -> None:
        Wait.begin(self)
        if self.due > self.listener.context.now:
            start(self.step.children[0], self.listener, self, self.bound)
        else:
            self.listener.context.sequencer.queue(self)

    def take(self, event: Any) -> Firings:
        if tracer := self.listener.context.tracer:
            tracer.timed_out(self)
        self.stop()
        return ()

    def hear(self, reports: Reports) -> Firings:
        child, firings = reports[0]
        if child.done:
            self.stop()
        return firings


class Then(Branch):
    def begin(self) -> None:
        start(self.step.children[0], self.listener, self, self.bound)

    def hear(self, reports: Reports) -> Firings:
        stages = self.step.children
        found: list[Bound] = []
        for child, firings in reports:
            if child.done:
                del self.children[child]
            following = child.step.index + 1
            if following == len(stages):
                found += firings
            else:
                for bound in firings:
                    if self.has_room(len(self.children), bound):
                        start(stages[following], self.listener, self, bound)
        if not self.children:
            Node.stop(self)
        return found


class Every(Branch):
    def hear(self, reports: Reports) -> Firings:
        found: list[Bound] = []
        for child, firings in reports:
            found += firings
            failed = child.done and not firings and not child.fired
            if child.done:
                del self.children[child]
            elif firings and not child.fired:
                child.fired = True
                child.touch()
            for bound in [*firings, self.bound] if failed else firings:
                if self.has_room(len(self.children), bound):
                    start(child.step, self.listener, self, self.bound)
        return found


class Or(Branch):
    """Hears at most one side fire: the sides to its right are not shown that event."""

    def hear(self, reports: Reports) -> Firings:
        for child, _ in reports:
            if child.done:
                del self.children[child]
        child, firings = reports[-1]
        if not self.children or (firings and child.done):
            self.stop()
        return firings


class Xor(Branch):
    side: int | None = None  # the one that has been true

    def hear(self, reports: Reports) -> Firings:
        found: Firings = ()
        over = False
        for child, firings in reports:
            if firings and self.side is None:
                self.side = child.step.index
                self.touch()
            if child.step.index == self.side:
                found, over = firings, child.done
            elif firings:
                self.thwart("both sides of ^ were true:", child, firings)
                return ()
            if child.done:
                del self.children[child]
        if over or not self.children:
            self.stop()
        return found

    def state(self) -> Any:
        return self.side

    def resume(self, state: Any) -> None:
        self.side = state


class And(Branch):
    results: dict[int, list[Bound]] = {}  # each operand's firings so far

    def hear(self, reports: Reports) -> Firings:
        results = self.results
        for child, firings in reports:
            step = child.step
            if firings if step.negated else child.done and not (firings or step.index in results):
                self.thwart("a ~ ended it:", child, firings)
                return ()
            if child.done:
                del self.children[child]
        running = [child.step.index for child in self.children if not child.step.negated]
        found: list[Bound] = []
        for child, firings in reports:
            if firings:
                found += self._combinations(child.step, firings)
                kept = results.setdefault(child.step.index, [])
                kept += [each for each in firings if self.has_room(len(kept), each)]
                self.touch()
        if not running:
            self.stop()
        elif len(running) == 1 and running[0] in results:
            results[running[0]].clear()  # no other operand can fire and ask for them
        return found

    def _combinations(self, operand: Step, firings: Firings) -> Iterator[Bound]:
        others = [step for step in self.step.children if step is not operand and not step.negated]
        for first, *rest in product(firings, *(self.results.get(s.index, ()) for s in others)):
            bound = first.copy()
            for step, firing in zip(others, rest, strict=True):
                bound[step.slots] = firing[step.slots]
            yield bound

    def has_matched(self) -> bool:
        return bool(self.results) or Node.has_matched(self)

    def state(self) -> Any:
        return self.results

    def resume(self, state: Any) -> None:
        self.results = state


NODES: dict[str, type[Node]] = {
    "match": Waiter,
    "now": Now,
    "wait": Wait,
    "at": At,
    "within": Within,
    "then": Then,
    "every": Every,
    "or": Or,
    "xor": Xor,
    "and": And,
}
