"""Writes what has changed in a context since its last snapshot."""

from typing import Any

import msgspec

from .codec import SCALARS, Writer
from .context import Context
from .errors import StateError
from .groups import Group, state_of
from .journal import Journal
from .monitors import Monitor
from .nodes import Node
from .plans import Plan
from .records import Changes, Head, ListenerPart, MonitorHead, Row, fingerprint, stable_text
from .row_keys import digest, instance_row, node_row, session_row
from .sequencer import Listener
from .streams.panes import Pane


class Saver:
    def __init__(self, context: Context, partition: int = 0) -> None:
        self.context, self.partition = context, partition
        self.age = 0
        self.forms: dict[Plan, tuple[bytes, bytes]] = {}
        self._names, self._pack = context.codec.names, context.codec.pack
        self._heads: dict[Group, MonitorHead] = {}

    def start_journal(self) -> Journal:
        journal = self.context.journal = Journal()
        self.context.dispatchers.clear()
        return journal

    def changes(self) -> Changes:
        """Raises StateError for state that cannot be saved."""
        context = self.context
        journal = context.journal or self._everything()
        for pane in [thing for thing in journal.changed if type(thing) is Pane]:
            pane.divide()
        instances: dict[Monitor, None] = {}
        nodes: list[Node] = []
        for thing in journal.changed:
            if isinstance(thing, Node):
                if thing.listener.owner.persistent:
                    nodes.append(thing)
            elif thing.persistent:
                instances[thing] = None
                if not thing._engine_row:
                    self._place(thing)
        put = [self._node(node, instances) for node in nodes]
        put += map(self._instance, instances)
        delete, journal.gone = journal.gone, []
        journal.changed.clear()
        groups = [group for group in context.groups.values() if group.cls.persistent]
        head = Head(
            context.now,
            context.started,
            context.position,
            next(context.serials),
            self.age,
            {group.name: self.monitor_head(group) for group in groups},
            dict(self.forms.values()),
        )
        return Changes(msgspec.msgpack.encode(head), delete, put)

    def monitor_head(self, group: Group) -> MonitorHead:
        if group not in self._heads:
            self._heads[group] = MonitorHead(
                group.ranks,
                {declared.name: fingerprint(declared) for declared, _ in group.started_with},
                {name: stable_text(value) for name, value in group.spec.params.items()},
                stable_text(group.declarations.correlate_by),
            )
        return self._heads[group]

    def form_id(self, plan: Plan) -> bytes:
        if plan not in self.forms:
            packed = self._pack(Writer(self._names).tree(plan.form))
            self.forms[plan] = digest(packed)[:8], packed
        return self.forms[plan][0]

    def mark(self, instance: Monitor) -> None:
        """Have the next snapshot write all of it."""
        assert self.context.journal is not None
        changed = self.context.journal.changed
        changed[instance] = None
        for listener in instance._engine_listeners or ():
            assert listener.root is not None
            changed.update(dict.fromkeys(listener.root.walk()))

    def _everything(self) -> Journal:
        journal = self.start_journal()
        for group in self.context.groups.values():
            for instance in group:
                self.mark(instance)
        return journal

    def _place(self, instance: Any) -> None:
        """New instances are met in the order of their birth, which their age then keeps."""
        name = instance._engine_group.name
        if instance._engine_id is None:
            instance._engine_row = session_row(name, self._pack(self._key(instance)))
        else:
            instance._engine_row = instance_row(name, self.partition, instance._engine_id)
        self.age += 1
        instance._engine_age = self.age

    def _key(self, instance: Any) -> Any:
        key = instance.key if instance._engine_keyed else None
        if type(key) in SCALARS:
            return key
        return self._tree(Writer(self._names), key, instance, "its key")

    def _instance(self, instance: Any) -> Row:
        state = state_of(instance)
        if instance._engine_keyed:
            del state["key"]
        for name, value in instance._engine_group.parameters.items():
            if type(state.get(name)) is type(value) and state.get(name) == value:
                state.pop(name, None)  # so that an edit of the default takes effect
        values, shared = list(state.values()), []
        if not SCALARS.issuperset(map(type, values)) or instance._engine_sharing:
            writer = Writer(self._names, instance)
            values = [
                self._tree(writer, value, instance, f"the attribute {name!r}")
                for name, value in state.items()
            ]
            if instance._engine_sharing:
                alive = instance._engine_sharing = {
                    s: None for s in instance._engine_sharing if s.root
                }
                shared = [(listener.serial, writer.tree(listener.args)) for listener in alive]
        idle = instance._engine_idle
        timeout = idle and (idle.due, idle.serial, idle.position)
        row = (self._key(instance), instance._engine_age, list(state), values, shared, timeout)
        return instance._engine_row, self._pack(row)

    def _node(self, node: Node, instances: dict[Monitor, None]) -> Row:
        listener = node.listener
        owner = listener.owner
        try:
            writer = Writer(self._names)
            has_matched = node.has_matched()
            needs_bound = has_matched and node.step.operator in ("match", "wait", "at", "every")
            row = (
                node.step.number,
                node.parent.serial if node.parent else listener.serial,
                node.fired,
                has_matched,
                writer.many(node.bound) if needs_bound else None,
                writer.tree(node.state()),
                None if node.parent else listener.name or self._listener(listener, instances),
            )
        except (TypeError, RecursionError) as error:
            action = getattr(listener.function, "__name__", listener.function)
            raise self._refusal(owner, f"a listener for {action}", error) from None
        node.saved = True
        return node_row(owner._engine_row, node.serial), self._pack(row)

    def _listener(self, listener: Listener, instances: dict[Monitor, None]) -> ListenerPart:
        owner, function = listener.owner, listener.function
        writer = Writer(self._names, owner)
        args = writer.many(listener.args)
        if writer.mutable:
            instances[owner] = None
            listener.share_args()
            args = []
        return ListenerPart(
            self.form_id(listener.plan),
            Writer(self._names).many(listener.constants),
            self._names.action(function, type(owner) if listener.is_method else None),
            listener.is_method,
            args,
        )

    def _tree(self, writer: Writer, value: Any, instance: Monitor, what: str) -> Any:
        try:
            return writer.tree(value)
        except (TypeError, RecursionError) as error:
            raise self._refusal(instance, what, error) from None

    def _refusal(self, instance: Monitor, what: str, error: Exception) -> StateError:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        return StateError(
            f"cannot save {what} of monitor {instance._engine_group.name} in context"
            f" {self.context.name}: {cause}. Keep plain data, dataclasses, enums or events in"
            " a monitor's state, or set persistent = False"
        )
