"""Gives a partition its share of the instances that are not sessions, when the partitions change.

Whatever has a key follows it. What every partition has a copy of is copied again. The rest has no
one right place among several partitions, and is refused.
"""

from collections import Counter
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, NamedTuple

from ..errors import DefinitionError
from ..events import Event, wire_name
from ..groups import ORIGINAL
from ..plans import Plan
from ..sessions import SessionGroup
from ..streams.regrouping import Regrouper
from .codec import Reader
from .rebuilding import Rebuilder, Tree, misfit
from .records import Head, InstanceRow, ListenerPart, Loaded
from .row_keys import digest, parse_row
from .shelf import Stored


class _Former(NamedTuple):
    saved: InstanceRow
    trees: list[Tree]
    loaded: Loaded


class _Keyless(ValueError):
    """A listener or a spawned instance has no place among the new partitions."""


class Mover:
    def __init__(self, rebuilder: Rebuilder, name: str, heads: list[Head]) -> None:
        """`name` is the monitor's in the snapshot."""
        self._rebuilder, self._name, self._heads = rebuilder, name, heads
        self._group, self._context = rebuilder.group, rebuilder.context
        self._rules, self._codec = self._context.partition_rules, self._context.codec

    def move(self, rows: list[Stored]) -> None:
        """Raises StateError, or any of MISFITS."""
        rebuilder = self._rebuilder
        originals, spawned = [], []
        for row, value, nodes in rows:
            _, partition, number = parse_row(row)
            assert partition is not None and number is not None
            loaded = self._heads[partition].groups[self._name].loaded
            former = _Former(rebuilder.read(value), rebuilder.trees(nodes), loaded)
            if number == ORIGINAL:
                originals.append(former)
            else:
                spawned.append((number, former))
        if originals:
            self._move_original(originals)
        for number, former in sorted(spawned, key=lambda pair: pair[0]):
            try:
                if self._owns_spawned(former):
                    rebuilder.build(b"", number, former.saved, former.trees)
            except _Keyless as cause:
                rebuilder.drop(_action(former.trees[0]), cause)

    def _move_original(self, formers: list[_Former]) -> None:
        if len(formers) != len(self._heads):
            cause = "it has ended in some of its partitions, and not in others"
            raise misfit(self._name, self._context.name, cause, "end it in all")
        if not self._group.overrides("on_repartition"):
            self._check_attributes(formers)
        copies: dict[tuple[bytes, int], list[tuple[_Former, Tree]]] = {}
        for former in formers:
            seen: Counter[bytes] = Counter()
            for tree in former.trees:
                likeness = self._codec.pack(tree[0][1].listener)
                seen[likeness] += 1
                copies.setdefault((likeness, seen[likeness]), []).append((former, tree))
        trees: list[Tree] = []
        for alike in copies.values():
            try:
                trees += self._share(alike)
            except _Keyless as cause:
                self._rebuilder.drop(_action(alike[0][1]), cause)
        trees.sort(key=lambda tree: tree[0][1].parent)
        rows = [former.saved for former in formers]
        self._rebuilder.build(b"", ORIGINAL, rows[0], trees, rows)

    def _check_attributes(self, formers: list[_Former]) -> None:
        first = formers[0].saved.parts()
        for former in formers:
            parts = former.saved.parts()
            for name in dict.fromkeys([*former.saved.names, *formers[0].saved.names]):
                if name in self._group.parameters:
                    can_be_copied = parts.get(name) == first.get(name)
                else:
                    can_be_copied = name in parts and self._is_as_loaded(former, name, parts[name])
                if not can_be_copied:
                    raise misfit(
                        self._name,
                        self._context.name,
                        f"its attribute {name!r} has no key, so it cannot be shared out among other"
                        f" partitions than the {len(self._heads)} that it was saved with",
                        "give the class an on_repartition that does so",
                    )

    def _is_as_loaded(self, former: _Former, name: str, tree: Any) -> bool:
        return former.loaded.digests.get(name) == digest(self._codec.pack(tree))

    def _share(self, alike: list[tuple[_Former, Tree]]) -> list[Tree]:
        """What this partition keeps of listeners that are alike, one from each of some others."""
        former, tree = alike[0]
        trees, action = [each for _, each in alike], _action(tree)
        plan = self._rebuilder.plan_of(tree)
        if plan is None:  # to be refused or dropped as it is rebuilt
            return trees
        declared = isinstance(tree[0][1].listener, str)
        keys = None if declared else self._keys(former, tree, plan)
        if keys:
            return trees if self._owns(keys, f"its listener {action}") else []
        was_keyed = self._was_keyed(plan)
        is_keyed = was_keyed if self._rules is None else self._is_keyed(plan)
        from_load = declared or tree[0][1].parent < former.loaded.serial
        timed = any(step.operator in ("wait", "at", "within") for step in plan.steps)
        is_copied = (
            keys is None
            and len(alike) == len(self._heads)
            and (is_keyed or from_load or (len(alike) > 1 and not timed))
        )
        if not is_copied:
            if self._rules is None:
                return trees
            raise _Keyless(f"its listener {action} has no key to take it to a new partition")
        if not all(self._has_fixed_args(*each) for each in alike):
            raise _Keyless(f"its listener {action} has an argument that changes, and has no key")
        if not was_keyed:
            trees = trees[:1]  # they all had the same events
        if len(trees) == 1 and not is_keyed:
            return trees
        return [Regrouper(self._context, action, plan).merge(trees)]

    def _has_fixed_args(self, former: _Former, tree: Tree) -> bool:
        serial = tree[0][1].parent
        shared = (args for number, args in former.saved.shared_args if number == serial)
        return all(self._is_as_loaded(former, str(serial), args) for args in shared)

    def _owns_spawned(self, former: _Former) -> bool:
        rules, group = self._rules, self._group
        if rules is None:
            return True
        if isinstance(group, SessionGroup):
            return rules.owns_session(group, self._rebuilder.key_of(former.saved))
        keys: list[Any] = []
        for tree in former.trees:
            if (plan := self._rebuilder.plan_of(tree)) is not None:
                found = self._keys(former, tree, plan)
                if not found and self._is_keyed(plan):
                    raise _Keyless(f"a spawned instance waits for every key, in {_action(tree)}")
                keys += found or ()
        return self._owns(keys, f"an instance that was spawned, with {_action(former.trees[0])},")

    def _owns(self, keys: list[Any], what: str) -> bool:
        assert self._rules is not None
        answers = set(map(self._rules.owns_key, keys))
        if len(answers) != 1:
            problem = "has keys of several partitions" if keys else "has no key"
            raise _Keyless(f"{what} {problem}, so it cannot go to one of the new partitions")
        return answers.pop()

    def _keys(self, former: _Former, tree: Tree, plan: Plan) -> list[Any] | None:
        """Those that a run-time listener's templates name, or else those of the events that it
        passes to its action. None if it suits every partition."""
        if self._rules is None:
            return None
        part = ListenerPart(*tree[0][1].listener or ())
        names, saved = self._codec.names, former.saved
        values = dict(self._group.parameters)
        for name in plan.parameters.intersection(saved.names):
            values[name] = Reader(names).value(saved.values[saved.names.index(name)])
        constants, owner = Reader(names).many(part.constants), SimpleNamespace(**values)
        try:
            keys = self._rules.keys_of(self._group, plan, constants, owner)
        except DefinitionError:
            raise _Keyless(f"its listener {part.function} is not tied to the key") from None
        if not self._is_keyed(plan):
            records = [each for each in part.args if type(each) is list and each[0] == "record"]
            for event in Reader(names, lenient=True).many(records):
                if isinstance(event, Event) and (fields := self._fields(type(event))):
                    keys = [*(keys or ()), attrgetter(*fields)(event)]
        return keys

    def _fields(self, kind: type[Event]) -> tuple[str, ...]:
        try:
            return () if self._rules is None else self._rules.fields(kind)
        except ValueError:
            return ()

    def _is_keyed(self, plan: Plan) -> bool:
        return any(self._fields(step.template.kind) for step in plan.templates())

    def _was_keyed(self, plan: Plan) -> bool:
        broadcast = {name for head in self._heads for name in head.broadcast}
        return any(wire_name(step.template.kind) not in broadcast for step in plan.templates())


def _action(tree: Tree) -> str:
    listener = tree[0][1].listener
    return listener if isinstance(listener, str) else ListenerPart(*listener or ()).function
