"""Listeners, and how a match or a timer travels up their trees to an action."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any, cast

from .errors import place
from .events import Event
from .nodes import NO_ARGUMENT, Bound, Branch, Firings, Node, Or, Waiter
from .plans import Plan

if TYPE_CHECKING:
    from .context import Context
    from .counts import ActionMeter
    from .monitors import Monitor

_listener_serial = attrgetter("listener.serial")
_pattern_order = attrgetter("step.index", "serial")


class Listener:
    """A running pattern with its action: the handle that `Monitor.listen` returns."""

    __slots__ = (
        "_args",
        "constants",
        "context",
        "function",
        "is_method",
        "meter",
        "name",
        "owner",
        "plan",
        "rank",
        "root",
        "serial",
    )
    context: Context
    owner: Monitor
    plan: Plan
    constants: Sequence[Any]
    function: Callable[..., object]
    is_method: bool
    _args: tuple[Any, ...] | None  # None if its root holds the only one, which saves memory
    meter: ActionMeter  # set if the context counts
    name: str | None  # set if it was declared with @on
    rank: int  # listeners run in this order, then in that of their serials
    serial: int
    root: Node | None

    @classmethod
    def ended(cls) -> Listener:
        listener = cls()
        listener.root = None
        return listener

    @property
    def active(self) -> bool:
        """False once it was quit, or can never fire again."""
        return self.root is not None

    @property
    def args(self) -> tuple[Any, ...]:
        if self._args is None:
            return (self.root.argument,) if isinstance(self.root, Waiter) else ()
        return self._args

    @args.setter
    def args(self, args: tuple[Any, ...]) -> None:
        self._args = args

    def quit(self) -> None:
        """End it; its action does not run again. Harmless if it has ended."""
        root, self.root = self.root, None
        if root is not None:
            if not root.done:
                if tracer := self.context.tracer:
                    alive = self.owner._engine_alive
                    tracer.ending(root, "it was quit" if alive else "its instance ended")
                root.step.stop(root)
            self.owner._engine_group.forget(self)

    def __deepcopy__(self, memo: object) -> Listener:
        """A spawned instance has no listeners, so its handles have ended."""
        return Listener.ended()

    def attach(self, root: Node) -> None:
        self.root = root
        if not (root.step.repeats and type(root) is Waiter):
            return
        args = self.args
        if self.is_method and len(args) <= 1 and self.context.tracer is None:
            root.function, root.owner = self.function, self.owner
            if self.context.counts is not None:
                root.meter = self.meter
            root.argument, self._args = (args[0], None) if args else (NO_ARGUMENT, args)

    def describe(self) -> str:
        code = getattr(self.function, "__code__", None)
        where = f" at {place(code.co_filename, code.co_firstlineno)}" if code else ""
        return f"the listener {getattr(self.function, '__name__', self.function)}{where}"

    def share_args(self) -> None:
        """Have them saved with the owner's state, which may hold the same lists and dicts."""
        if self.owner._engine_sharing is None:
            self.owner._engine_sharing = {}
        self.owner._engine_sharing[self] = None

    def follow_parameters(self) -> None:
        """Give the waiting templates and the windows the parameters' new values."""
        for node in list(self.root.walk()) if self.root else ():
            if not node.done:
                try:
                    node.follow_parameters()
                except Exception as error:
                    self.context.report(self.owner, None, error)

    def fail_later(self, cause: Any, error: Exception) -> None:
        """`on_error` may quit the listener, so it waits until no change is half made."""
        event = cause if isinstance(cause, Event) else None
        self.context.routed.append(partial(self.context.fail, self.owner, event, error))

    @staticmethod
    def cause(bound: Bound) -> Event | None:
        """The last event of a partial match, to name in an error."""
        return next((each for each in reversed(bound) if isinstance(each, Event)), None)


class Sequencer:
    def __init__(self, context: Context) -> None:
        self.context = context

    def passing(self, hits: list[Waiter], event: Event) -> list[Waiter]:
        """The hits that also meet the conditions and predicates that the index leaves out."""
        passed = []
        for waiter in hits:
            test = cast(Callable[..., object], waiter.step.template.test)
            try:
                if test(event, waiter.values, waiter.listener.constants):
                    passed.append(waiter)
            except Exception as error:
                self.context.fail(waiter.listener.owner, event, error)
        return passed

    def advance_each(self, hits: list[Any], event: Event) -> None:
        if len(hits) == 1 or (len(hits) == 2 and hits[0].listener is hits[1].listener):
            self.advance(hits, event)
            return
        # The sessions of one class share a rank, and a broadcast reaches them all.
        for _, own in groupby(sorted(hits, key=_listener_serial), _listener_serial):
            self.advance(list(own), event)

    def queue(self, node: Node) -> None:
        """Let `node` take its turn like a routed event, with those that start along with it."""
        routed = self.context.routed
        last = routed[-1] if routed else None
        if type(last) is partial and last.func == self.advance:
            together = last.args[0]
            if together[0].listener is node.listener:
                together.append(node)
                return
        routed.append(partial(self.advance, [node], None))

    def advance(self, leaves: list[Node], event: Event | None) -> None:
        """One event, or one instant, reaches these nodes of one listener."""
        if len(leaves) == 1:
            leaves[0].step.advance(leaves[0], event)
        elif marked := _mark_paths(leaves):
            root = marked[None][0]
            root.step.tell(root, _descend(root, marked, event), event)


def _mark_paths(leaves: list[Node]) -> dict[Node | None, list[Node]]:
    """For each node above a leaf, its children that lead to one; for None, the root."""
    marked: dict[Node | None, list[Node]] = {}
    for leaf in leaves:
        node = None if leaf.done else leaf
        while node is not None:
            siblings = marked.setdefault(node.parent, [])
            siblings.append(node)
            node = node.parent if len(siblings) == 1 else None
    return marked


def _descend(node: Node, marked: dict[Node | None, list[Node]], event: Event | None) -> Firings:
    if node not in marked:
        return node.step.take(node, event)
    children = marked[node]
    if len(children) == 1:
        child = children[0]
        return child.step.tell(child, _descend(child, marked, event), event)
    reports = []
    for child in sorted(children, key=_pattern_order):
        firings = _descend(child, marked, event)
        reports.append((child, firings))
        if firings and type(node) is Or:
            break
    found: list[Bound] = []
    for child, firings in cast(Branch, node).in_turn(reports):
        if not node.done:
            found += child.step.tell(child, firings, event)
    return found
