"""Random patterns and streams, and their runs in the engine and in the naive interpreter."""

import math
import operator
from collections import Counter
from functools import reduce
from itertools import count, groupby

import correlator
from correlator import Event, Monitor, Session, on
from correlator.testing import Harness
from support.layouts import FLAT, id_of
from support.naive import Ref, Template, Tree, World

TAIL = 7
"""The seconds that pass after the last event."""


class A(Event):
    id: int
    key: str
    n: int
    x: float | None


class B(Event):
    id: int
    key: str
    n: int
    x: float | None


class SubA(A):
    pass


class Fired(Event):
    key: str | None
    ids: tuple


_CHAINS = {"then": operator.rshift, "and": operator.and_, "or": operator.or_, "xor": operator.xor}
_TESTS = ["equal", "above", "at_least", "below", "at_most", "other_than", "one_of"]
_RANGES = ["[]", "[)", "(]", "()"]


class Maker:
    """Makes patterns and streams. `choose` picks an item of a list; the first is the simplest."""

    def __init__(self, choose):
        self.choose = choose
        self.templates = []
        self.slots = count()

    def pattern(self, size, sure=frozenset()):
        """A tree of up to `size` leaves. `sure` numbers the templates that it may refer to."""
        shapes = ["leaf", "leaf", "leaf"] if size == 1 else ["then", "then", "and", *_CHAINS]
        shape = self.choose([*shapes, "every", "within", "every", "not"])
        if shape in _CHAINS:
            return self.chain(shape, size, sure)
        if shape == "leaf":
            return self.leaf(sure)
        inner = self.leaf(sure) if size == 1 else self.pattern(size - self.choose([1, 0]), sure)
        if shape == "within":
            return Tree("within", (inner,), self.choose([2, 1, 3, 5, 2, 3, 0]))
        return self.every(inner) if shape == "every" else Tree("not", (inner,))

    def every(self, inner):
        if any(at_once(inner)):
            inner = chained("then", self.leaf(frozenset(), timers=False), inner)
        return Tree("every", (inner,))

    def chain(self, shape, size, sure):
        share = self.choose(range(1, size))
        left = self.pattern(share, sure)
        right = self.pattern(size - share, sure | matched(left) if shape == "then" else sure)
        if shape == "and":
            negate = self.choose(["", "right", "", "right", "left"])
            left = Tree("not", (left,)) if negate == "left" else left
            right = Tree("not", (right,)) if negate == "right" else right
        return chained(shape, left, right)

    def leaf(self, sure, timers=True):
        shape = self.choose(["new"] * 7 + ["again"] * 2 + (["wait"] * 2 + ["at"]) * timers)
        if shape == "wait":
            return Tree("wait", value=self.choose([1, 2, 3, 1, 2, 0]))
        if shape == "at":
            return Tree("at", value=self.choose([2, 3]))
        usable = [each for each in self.templates if references(each) <= sure]
        template = self.choose(usable) if usable and shape == "again" else self.template(sure)
        times = self.choose([0, 0, 0, 0, 0, 0, 2, 1, 3])
        return Tree("match", value=template, count=times, slot=next(self.slots))

    def template(self, sure):
        conditions = []
        for field in self.choose(["", "n", "", "n", "x", "nx"]):
            test = self.choose(_TESTS + _RANGES)
            arity = 2 if test in [*_RANGES, "one_of"] else 1
            conditions.append((field, test, *(self.operand(sure) for _ in range(arity))))
        kind = self.choose([A, B, A, B, SubA])
        self.templates.append(Template(len(self.templates), kind, tuple(conditions)))
        return self.templates[-1]

    def operand(self, sure):
        if sure and self.choose([False, True, True]):
            return Ref(self.choose(sorted(sure)), self.choose([0, 0, 1, -1]))
        return self.choose([0, 1, 2])

    def stream(self):
        events, time = [], 100
        for number in range(self.choose([1, 4, 8, 12, 12, 16])):
            time += self.choose([0, 1, 0, 1, 2, 3])
            kind, key = self.choose([A, B, B, SubA]), self.choose("ppq")
            x = self.choose([0.0, 1.0, 2.0, 0.5, None, math.nan])
            events.append(kind(number, key, self.choose([0, 1, 2]), x, time=float(time)))
        return events


def chained(shape, *sides):
    parts = [part for side in sides for part in (side.parts if side.operator == shape else [side])]
    return Tree(shape, tuple(parts))


def references(template):
    return {each.template for test in template.conditions for each in test if type(each) is Ref}


def matched(tree):
    """The numbers of the templates that have surely matched when `tree` is true."""
    if tree.operator == "match":
        return {tree.value.number}
    if tree.operator == "not" or not tree.parts:
        return set()
    join = set.intersection if tree.operator in ("or", "xor") else set.union
    return join(*map(matched, tree.parts))


def at_once(tree):
    """Whether `tree` may fire, and whether it may fail, with no event and no time passing."""
    shape = tree.operator
    if shape in ("match", "at", "wait", "not"):
        return shape == "not" or (shape == "wait" and not tree.value), False
    fires, fails = zip(*map(at_once, tree.parts), strict=True)
    if shape == "then":
        return all(fires), any(all(fires[:n]) and fails[n] for n in range(len(fails)))
    if shape == "and":
        negated = [part.parts[0] for part in tree.parts if part.operator == "not"]
        return all(fires), any(fails) or any(at_once(part)[0] for part in negated)
    if shape in ("or", "xor"):
        return any(fires), all(fails)
    return fires[0], fails[0] or (shape == "within" and not tree.value)


def source(tree):
    """The pattern as Python, for the report of a failure."""
    parts = [source(part) for part in tree.parts]
    if tree.operator in _CHAINS:
        symbol = {"then": " >> ", "and": " & ", "or": " | ", "xor": " ^ "}[tree.operator]
        return f"({symbol.join(parts)})"
    if tree.operator == "match":
        number, kind, conditions = tree.value
        text = f"t{number}:{kind.__name__}{list(conditions) or ''}"
        return f"repeat({tree.count}, {text})" if tree.count else text
    if tree.operator == "not":
        return f"~{parts[0]}"
    return f"{tree.operator}({', '.join([str(tree.value)] * (tree.value is not None) + parts)})"


def real_pattern(tree, made, layout=FLAT):
    """`made` holds the engine's templates by number."""
    if tree.operator == "match":
        number, kind, conditions = tree.value
        if number not in made:
            tests = {field: real_condition(made, layout, *rest) for field, *rest in conditions}
            made[number] = layout.match(kind, tests)
        return correlator.repeat(tree.count, made[number]) if tree.count else made[number]
    parts = [real_pattern(part, made, layout) for part in tree.parts]
    if tree.operator in _CHAINS:
        return reduce(_CHAINS[tree.operator], parts)
    if tree.operator == "not":
        return ~parts[0]
    if tree.operator == "at":
        return correlator.at(f"*/{tree.value} * * * * *")
    return getattr(correlator, tree.operator)(*[tree.value] * (tree.value is not None), *parts)


def real_condition(made, layout, test, *operands):
    values = [layout.n(made[o.template], o.plus) if type(o) is Ref else o for o in operands]
    if test in _RANGES:
        return correlator.between(*values, include_lo=test[0] == "[", include_hi=test[1] == "]")
    return values[0] if test == "equal" else getattr(correlator, test)(*values)


def ids(arguments):
    return tuple(ids(each) if type(each) is list else each and id_of(each) for each in arguments)


def by_instant(firings):
    """The order of firings at one instant is not compared."""
    groups = groupby(firings, key=lambda firing: firing[0])
    return [(time, Counter(firing[1:] for firing in group)) for time, group in groups]


def naive_firings(tree, events, keyed):
    world = World(tree, keyed)
    for event in events:
        world.send(event)
    world.advance_to(world.now + TAIL)
    return by_instant((time, key, ids(arguments)) for time, key, arguments in world.firings)


def engine_firings(
    tree, events, keyed, snapshot_at=None, restart_at=None, explain=False, layout=FLAT
):
    """The snapshot and the restart come before the event with that index, or after the last."""

    class Subject(Session if keyed else Monitor):
        correlate_by = layout.paths["key"] if keyed else None

        @on(real_pattern(tree, {}, layout))
        def fire(self, *arguments):
            self.emit(Fired(self.key if keyed else None, ids(arguments)))

    harness = Harness(Subject, explain=explain)
    for index in range(len(events) + 1):
        if index == snapshot_at:
            harness.snapshot()
        if index == restart_at:
            harness.restart()
        harness.send(*map(layout.event, events[index : index + 1]))
    harness.advance(TAIL)
    assert harness.errors == []
    if explain:
        matches = [each for each in harness.explain() if str(each).startswith("match")]
        assert [each.time for each in matches] == [fired.time for fired in harness.emitted]
    return by_instant((fired.time, fired.key, fired.ids) for fired in harness.emitted)
