"""What a tracer needs to know of the listeners and templates that are waiting."""

from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

from ..errors import place
from ..expressions import Form
from ..groups import Group
from ..matcher import Table
from ..nodes import And, Branch, Node, Wait, Waiter, Within
from ..patterns import Template
from ..plans import Step
from ..sequencer import Listener
from .explanations import Explanation, Seen


class Subject(NamedTuple):
    """A listener as its author knows it."""

    group: Group
    action: str
    function: Any
    key: Any = None
    args: tuple[Any, ...] = ()

    @classmethod
    def of(cls, listener: Listener) -> Self:
        return cls(listener.owner._engine_group, *listener.owner._engine_explained(listener))

    @property
    def names(self) -> tuple[str, str, str]:
        return self.group.context.name, self.group.name, self.action

    def explanation(self, outcome: Any) -> Explanation:
        code = getattr(self.function, "__code__", None)
        where = place(code.co_filename, code.co_firstlineno) if code else ""
        shown = [str(Seen(each)) for each in self.args]
        return Explanation(outcome, *self.names, where, self.group.context.now, self.key, shown)


class Trial(NamedTuple):
    """A template that waits: a node, or a listener that all of a class's sessions share."""

    who: Any
    subject: Subject
    form: Form
    step: Step
    given: tuple[Any, ...]
    templates: Sequence[Template]
    """As the user wrote them, if the listener was declared."""

    @classmethod
    def of(cls, waiter: Waiter) -> Self:
        listener, subject = waiter.listener, Subject.of(waiter.listener)
        declared = subject.group.declarations.listeners
        written = next((each.templates for each in declared if each.name == listener.name), ())
        return cls(waiter, subject, listener.plan.form, waiter.step, given_to(waiter), written)

    @classmethod
    def standing_in(cls, group: Group) -> Iterator[Self]:
        for each in group.declarations.listeners:
            if each.standing:
                who, subject = (
                    (group, each.name),
                    Subject(group, each.function.__name__, each.function),
                )
                given = (), each.constants, SimpleNamespace(**group.parameters)
                yield cls(who, subject, each.form, each.plan.root, given, each.templates)


def given_to(node: Node) -> tuple[Any, ...]:
    """What the functions of its step take."""
    return node.bound, node.listener.constants, node.listener.owner


def one_of_each_other_template(table: Table, tried: list[Waiter]) -> Iterable[Waiter]:
    """They wait for other keys, and show which equality an event fails."""
    steps = {waiter.step for waiter in tried}
    others = (waiter for key in table.hash_keys() for waiter in table.waiting(key))
    return {
        waiter.step: waiter
        for waiter in others
        if waiter.step not in steps and not waiter.listener.owner._engine_keyed
    }.values()


def waiting_leaves(node: Node) -> Iterator[Node]:
    """The templates and timers that would bring it nearer to a match."""
    if node.done or node.step.negated:
        return
    if isinstance(node, Waiter) or (isinstance(node, Wait) and not isinstance(node, Within)):
        yield node
    elif isinstance(node, Branch):
        for child in node.children:
            yield from waiting_leaves(child)


def events_so_far(leaf: Node) -> list[Any]:
    events = [*leaf.bound, *(leaf.taken or () if isinstance(leaf, Waiter) else ())]
    above = leaf.parent
    while above is not None:
        for kept in above.results.values() if isinstance(above, And) else ():
            events += kept[-1] if kept else ()
        above = above.parent
    return events
