"""Rebuilds a context from a snapshot, and refuses by name what no longer fits the code."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from .codec import Reader
from .errors import DefinitionError, StateError
from .groups import ORIGINAL, Group
from .monitors import Monitor
from .nodes import Branch, Node
from .plans import Plan
from .records import Head, InstanceRow, ListenerPart, MonitorHead, NodeRow, Row, serials_after
from .row_keys import instance_row, node_row, parse_row
from .saving import Saver
from .sequencer import Listener
from .sessions import Idle, SessionGroup
from .streams.regrouping import can_regroup, regroup

_MISFITS = (LookupError, TypeError, ValueError, AttributeError, DefinitionError)

_Tree = list[tuple[int, NodeRow]]
"""The nodes of one listener with their serials, the root first."""


class Restorer:
    """`heads` has one for each former partition. `partitions` is their number now."""

    def __init__(self, saver: Saver, heads: list[bytes], partitions: int) -> None:
        self.saver, self.context = saver, saver.context
        self._partitions = partitions
        self._repartitioned = partitions != len(heads)
        self.heads = [msgspec.msgpack.decode(head, type=Head) for head in heads]
        self.head = self.heads[saver.partition % len(heads)]
        self.names, self.unpack = self.context.codec.names, self.context.codec.unpack
        self._forms = {key: form for head in self.heads for key, form in head.forms.items()}
        self._plans: dict[tuple[Group, bytes], Plan] = {}
        self._to_start: list[tuple[Monitor, set[str]]] = []

    def restore(self, rows: Iterable[Row]) -> list[Group]:
        """Returns the groups that were restored. The others have yet to be loaded."""
        context, head = self.context, self.head
        context.now, context.started, context.position = head.now, head.started, head.position
        context.serials = serials_after(max(h.serial for h in self.heads), self.saver.partition)
        self.saver.age = max(each.age for each in self.heads)
        journal = self._journal = self.saver.start_journal()
        groups = [
            g for g in context.groups.values() if g.name in head.monitors and g.cls.persistent
        ]
        for group in groups:
            declared = {each.name for each in group.declarations.listeners}
            group.ranks |= {
                n: r for n, r in head.monitors[group.name].ranks.items() if n in declared
            }
            group.rank_listeners()
        edited = {g for g in groups if self.saver.monitor_head(g) != head.monitors[g.name]}
        by_name = {group.name: group for group in groups}
        moving: dict[Group, list[tuple[bytes, bytes, list[Row]]]] = {}
        for row, value, nodes in _by_instance(rows):
            name, partition, number = parse_row(row)
            if name not in by_name:
                raise self._refusal(name, "the app no longer has it as a persistent monitor")
            group = by_name[name]
            if partition is not None and self._repartitioned:
                stateless = not InstanceRow(*self.unpack(value)).names
                if number == ORIGINAL and stateless and can_regroup(group):
                    moving.setdefault(group, []).append((row, value, nodes))
                    continue
                raise self._refusal(
                    name, f"it has no key, and was saved with {len(self.heads)} partition(s)"
                )
            try:
                if partition in (None, self.saver.partition):
                    saved = InstanceRow(*self.unpack(value))
                    instance = self._instance(group, row, number, saved, nodes)
                    if instance is not None and group in edited:
                        journal.changed[instance] = None
            except _MISFITS as error:
                raise self._refusal(name, error) from None
        for group, former in moving.items():
            try:
                self._regroup(group, former)
            except _MISFITS as error:
                raise self._refusal(group.name, error) from None
        for group in groups:
            by_age = sorted(group.sessions.items(), key=lambda item: item[1]._engine_age)
            group.sessions.clear()
            group.sessions.update(by_age)
        for instance, names in self._to_start:
            instance._engine_group.start_declared(instance, names)
        return groups

    def _regroup(self, group: Group, former: list[tuple[bytes, bytes, list[Row]]]) -> None:
        """Make this partition's instance from that of each former one, and write it afresh."""
        before, now = self.head.monitors[group.name], self.saver.monitor_head(group)
        if before.fingerprints != now.fingerprints or len(former) != len(self.heads):
            raise ValueError("it cannot move to other partitions once it is edited or has ended")
        own, pack = self.saver.partition, self.context.codec.pack
        row = instance_row(group.name, own, ORIGINAL)
        trees = regroup(group, [self._trees(nodes) for _, _, nodes in former])
        rows = [(node_row(row, serial), pack(node)) for tree in trees for serial, node in tree]
        instance = self._instance(
            group, row, ORIGINAL, InstanceRow(*self.unpack(former[0][1])), rows
        )
        assert instance is not None
        self.saver.mark(instance)
        # A partition deletes before it writes, so each clears its own former rows.
        for old, _, nodes in former[own :: self._partitions]:
            self._journal.gone += [old, *(key for key, _ in nodes)]

    def _instance(
        self, group: Group, row: bytes, number: int | None, saved: InstanceRow, nodes: list[Row]
    ) -> Monitor | None:
        before, now = self.head.monitors[group.name], self.saver.monitor_head(group)
        if before.correlate_by != now.correlate_by:
            raise ValueError(f"correlate_by was {before.correlate_by}")
        key = Reader(self.names).value(saved.key)
        rules = self.context.partition_rules
        if number is None and rules is not None and not rules.owns_session(group, key):
            return None
        instance: Monitor = group.new(key)
        instance._engine_row, instance._engine_age = row, saved.age
        if number is None:
            group.sessions[key] = instance
            self._timeout(group, instance, saved.idle)
        else:
            instance._engine_id = number
            group.instances[number] = instance
        trees = [
            (listener, tree)
            for tree in self._trees(nodes)
            if (listener := self._listener(group, instance, tree, before))
        ]
        handles = {listener.serial: listener for listener, _ in trees}
        reader = Reader(self.names, instance, handles)
        for name, value in zip(saved.names, reader.many(saved.values), strict=True):
            if name not in now.params or now.params[name] == before.params.get(name):
                setattr(instance, name, value)
        for serial, tree in saved.shared_args:
            args = reader.value(tree)
            if serial in handles:
                handles[serial].args = args
                handles[serial].share_args()
        for listener, tree in trees:
            self._nodes(listener, tree)
        if number in (None, ORIGINAL) and before.fingerprints != now.fingerprints:
            fresh = {
                n for n, mark in now.fingerprints.items() if before.fingerprints.get(n) != mark
            }
            self._to_start.append((instance, fresh))
        return instance

    def _timeout(self, group: Group, session: Monitor, saved: Any) -> None:
        assert isinstance(group, SessionGroup)
        if group.timeout is not None:
            context = self.context
            if saved is None:  # the timeout is new
                saved = context.now + group.timeout, next(context.serials), context.position
                context.touch(session)
            Idle(session, *saved).arm()

    def _trees(self, nodes: list[Row]) -> list[_Tree]:
        trees: list[_Tree] = []
        tree_of: dict[int, _Tree] = {}
        for key, value in nodes:
            serial, node = int.from_bytes(key[-8:]), NodeRow(*self.unpack(value))
            if node.listener is not None:
                trees.append([])
            tree_of[serial] = trees[-1] if node.listener is not None else tree_of[node.parent]
            tree_of[serial].append((serial, node))
        return trees

    def _listener(
        self, group: Group, owner: Monitor, tree: _Tree, before: MonitorHead
    ) -> Listener | None:
        root = tree[0][1]
        if isinstance(root.listener, str):
            name = root.listener
            if self.saver.monitor_head(group).fingerprints.get(name) == before.fingerprints[name]:
                declared, plan = next(pair for pair in group.started_with if pair[0].name == name)
                return group.declared_listener(owner, declared, plan, root.parent)
            if any(node.has_matched for _, node in tree):
                raise ValueError(f"its listener {name} has partial matches, but was changed")
            self._journal.gone += [node_row(owner._engine_row, serial) for serial, _ in tree]
            return None
        part = ListenerPart(*root.listener or ())
        if (group, part.form) not in self._plans:
            form = Reader(self.names).value(self.unpack(self._forms[part.form]))
            plan = self._plans[group, part.form] = group.plan(form)
            self.saver.forms[plan] = part.form, self._forms[part.form]
        plan = self._plans[group, part.form]
        function = getattr(group.cls, part.function) if part.is_method else None
        function = function or self.names.find(part.function)
        constants = Reader(self.names).many(part.constants)
        listener = group.listener(owner, plan, constants, function, part.is_method, root.parent)
        listener.args = tuple(Reader(self.names, owner).many(part.args))
        return listener

    def _nodes(self, listener: Listener, tree: _Tree) -> None:
        plan = listener.plan
        made: dict[int, Any] = {}
        for serial, saved in tree:
            reader, step = Reader(self.names), plan.steps[saved.step]
            bound = reader.many(saved.bound) if saved.bound else plan.unbound
            parent: Branch | None = made[saved.parent] if made else None
            node: Node = step.node(step, listener, parent, serial, bound, False, saved.fired, True)
            made[serial] = node
            if parent is not None:
                parent.children[node] = None
            node.resume(reader.value(saved.state))
        listener.attach(made[tree[0][0]])

    def _refusal(self, monitor: str, cause: object) -> StateError:
        return StateError(
            f"the saved state of monitor {monitor} in context {self.context.name} does not fit"
            f" the app: {cause}. Undo the edit, or start afresh with another state directory"
        )


def _by_instance(rows: Iterable[Row]) -> Iterator[tuple[bytes, bytes, list[Row]]]:
    """The row of each instance, with the rows of its nodes."""
    instance: tuple[bytes, bytes, list[Row]] | None = None
    for row in rows:
        if instance is not None and row[0][:-8] == instance[0]:
            instance[2].append(row)
        else:
            if instance is not None:
                yield instance
            instance = (*row, [])
    if instance is not None:
        yield instance
