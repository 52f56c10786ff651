"""A naive interpreter of patterns: the oracle for the engine, with which it shares no code.

A running pattern is a tree. Each occurrence (an event, a timer, or a turn in the queue) is handed
to the root and walks the whole tree, and each node returns the times that it became true. A node
steps its running parts before it starts new ones, so nothing sees the occurrence that started it.
"""

import operator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple


class Ref(NamedTuple):
    """The field `n` of the event that a template matched, plus a constant."""

    template: int
    plus: int


class Template(NamedTuple):
    number: int
    kind: type
    conditions: tuple[tuple[Any, ...], ...]  # each is the field, the test, then its operands


@dataclass(frozen=True)
class Tree:
    """`value` is a template for "match", seconds for "wait" and "within", a period for "at"."""

    operator: str
    parts: tuple[Tree, ...] = ()
    value: Any = None
    count: int = 0  # more than 0 for repeat()
    slot: int | None = None  # tells apart the places in which one template is used

    def leaves(self, negated=True):
        if self.operator == "match":
            yield self
        elif negated or self.operator != "not":
            for part in self.parts:
                yield from part.leaves(negated)


class TooMuchWork(Exception):
    """`every` inside `every` can double its copies with each event."""


_ORDERS = {"above": operator.gt, "at_least": operator.ge, "below": operator.lt}
_ORDERS["at_most"] = operator.le


def holds(value, test, operands):
    if test in ("equal", "one_of"):
        return any(value == operand for operand in operands)
    if test == "other_than":
        return all(value != operand for operand in operands)
    if value is None or value != value:
        return False
    if test in _ORDERS:
        return _ORDERS[test](value, operands[0])
    low, high = sorted(operands)
    over = value >= low if test[0] == "[" else value > low
    under = value <= high if test[1] == "]" else value < high
    return over and under


def fits(template, event, known):
    """With `known` as None, only the conditions that refer to no earlier match are tried."""
    if not isinstance(event, template.kind):
        return False
    for field, test, *operands in template.conditions:
        if known is None and any(isinstance(each, Ref) for each in operands):
            continue
        values = [known[o.template].n + o.plus if isinstance(o, Ref) else o for o in operands]
        if not holds(getattr(event, field), test, values):
            return False
    return True


def latest(known, firing):
    """A firing is a tuple of (leaf, its events). Adds each template's last event to `known`."""
    return known | {leaf.value.number: events[-1] for leaf, events in firing}


class Node:
    done = False

    def __init__(self, tree, known, run):
        self.tree, self.known, self.run = tree, known, run
        self.start()

    def begin(self, tree, known=None):
        return self.run.begin(tree, self.known if known is None else known)

    def see(self, occurrence):
        self.run.world.spend()
        return [] if self.done else self.step(occurrence)


class Match(Node):
    def start(self):
        self.events = []

    def step(self, occurrence):
        if fits(self.tree.value, occurrence, self.known):
            self.events.append(occurrence)
            self.done = len(self.events) >= self.tree.count
        return [((self.tree, self.events),)] if self.done else []


class Signalled(Node):
    """True once, at the occurrence `signal`."""

    def step(self, occurrence):
        self.done = occurrence is self.signal
        return [()] if self.done else []


class Wait(Signalled):
    def start(self):
        self.signal = self.run.timer(lambda now: now + self.tree.value)


class At(Signalled):
    def start(self):
        period = self.tree.value
        self.signal = self.run.timer(lambda now: (now // period + 1) * period)


class Not(Signalled):
    def start(self):
        self.signal = self.run.turn()


class Within(Node):
    def start(self):
        span = self.tree.value
        self.deadline = self.run.timer(lambda now: now + span) if span else self.run.turn()
        self.inner = self.begin(self.tree.parts[0]) if span else None

    def step(self, occurrence):
        self.done = occurrence is self.deadline
        if self.done or self.inner is None:
            return []
        firings = self.inner.see(occurrence)
        self.done = self.inner.done
        return firings


class Then(Node):
    def start(self):
        first, *rest = self.tree.parts
        self.rest = rest[0] if len(rest) == 1 else Tree("then", tuple(rest))
        self.first = self.begin(first)
        self.followers = []

    def step(self, occurrence):
        waiting = self.followers[:]
        for firing in self.first.see(occurrence):
            self.followers.append((firing, self.begin(self.rest, latest(self.known, firing))))
        firings = [before + after for before, node in waiting for after in node.see(occurrence)]
        self.followers = [pair for pair in self.followers if not pair[1].done]
        self.done = self.first.done and not self.followers
        return firings


class And(Node):
    def start(self):
        self.sides = []  # whether it is negated, its node, and its firings so far
        for part in self.tree.parts:
            negated = part.operator == "not"
            self.sides.append((negated, self.begin(part.parts[0] if negated else part), []))

    def step(self, occurrence):
        wanted = [(node, past) for negated, node, past in self.sides if not negated]
        old = [len(past) for _, past in wanted]
        for _, node, past in self.sides:
            past += node.see(occurrence)
        if any(past if negated else node.done and not past for negated, node, past in self.sides):
            self.done = True
            return []
        self.done = all(node.done for node, _ in wanted)
        firings = []
        if old != [len(past) for _, past in wanted]:
            for choice in product(*(enumerate(past) for _, past in wanted)):
                self.run.world.spend()
                if any(index >= seen for (index, _), seen in zip(choice, old, strict=True)):
                    firings.append(sum((firing for _, firing in choice), ()))
        return firings


class Or(Node):
    def start(self):
        self.sides = [self.begin(part) for part in self.tree.parts]

    def step(self, occurrence):
        firings = []
        for side in self.sides:
            fired = side.see(occurrence)
            firings += fired
            if fired and side.done:
                self.done = True
                return firings
            if fired and not isinstance(occurrence, Signal):
                break
        self.done = all(side.done for side in self.sides)
        return firings


class Xor(Node):
    def start(self):
        self.sides = [self.begin(part) for part in self.tree.parts]
        self.true = set()

    def step(self, occurrence):
        firings = []
        for side in self.sides:
            if fired := side.see(occurrence):
                self.true.add(side)
                firings += fired
        self.done = len(self.true) > 1 or all(side.done for side in self.true or self.sides)
        return [] if len(self.true) > 1 else firings


class Every(Node):
    def start(self):
        self.copies = {self.begin(self.tree.parts[0]): False}  # whether each has ever fired

    def step(self, occurrence):
        firings = []
        for copy in list(self.copies):
            fired = copy.see(occurrence)
            firings += fired
            self.copies[copy] |= bool(fired)
            failed = copy.done and not self.copies.pop(copy)
            for _ in range(len(fired) + failed):
                self.copies[self.begin(self.tree.parts[0])] = False
        return firings


_NODES = {cls.__name__.lower(): cls for cls in (Match, Wait, At, Not, Within, Then, And, Or, Xor)}
_NODES["every"] = Every


class Signal:
    """A timer or a turn in the queue, for one run."""

    def __init__(self, run, due_from=None):
        self.run, self.due_from = run, due_from
        self.due = due_from and due_from(run.world.now)


class Run:
    """One listener."""

    def __init__(self, world, key):
        self.world, self.key = world, key
        self.next_turn = None
        self.root = self.begin(world.tree, {})

    def begin(self, tree, known):
        self.world.spend()
        if tree.operator == "and" and all(part.operator == "not" for part in tree.parts):
            return Not(tree, known, self)
        return _NODES[tree.operator](tree, known, self)

    def timer(self, due_from):
        self.world.timers.append(Signal(self, due_from))
        return self.world.timers[-1]

    def turn(self):
        if self.next_turn is None:
            self.next_turn = Signal(self)
            self.world.queued.append(self.next_turn)
        return self.next_turn

    def see(self, occurrence):
        self.next_turn = None
        for firing in self.root.see(occurrence):
            found = {leaf.slot: events if leaf.count else events[0] for leaf, events in firing}
            arguments = [found.get(leaf.slot) for leaf in self.world.tree.leaves(negated=False)]
            self.world.firings.append((self.world.now, self.key, arguments))


class World:
    """One pattern, in a monitor or, if `keyed`, in a session for each `key` of the events.

    `firings` holds the time, the key and the action's arguments, for each time that it was true.
    """

    def __init__(self, tree, keyed, budget=20_000):
        self.tree, self.keyed, self.budget = tree, keyed, budget
        self.now, self.started = 0, False
        self.timers, self.queued, self.firings = [], [], []
        self.runs = {} if keyed else {None: Run(self, None)}
        self.settle()

    def spend(self):
        self.budget -= 1
        if self.budget < 0:
            raise TooMuchWork

    def settle(self):
        turns, self.queued = self.queued, []
        for turn in turns:
            turn.run.see(turn)
            self.settle()

    def advance_to(self, time):
        while due := [timer for timer in self.timers if timer.due <= time]:
            timer = min(due, key=lambda timer: timer.due)  # the oldest, of several
            self.timers.remove(timer)
            self.now = timer.due
            timer.run.see(timer)
            self.settle()
        self.now = time

    def send(self, event):
        if not self.started:
            self.started = True
            for timer in self.timers:
                timer.due = timer.due_from(event.time)
        self.advance_to(event.time)
        key = event.key if self.keyed else None
        wanted = any(fits(leaf.value, event, None) for leaf in self.tree.leaves())
        if wanted and key not in self.runs:
            self.runs[key] = Run(self, key)
        if key in self.runs:
            self.runs[key].see(event)
        self.settle()
