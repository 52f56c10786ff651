"""Writes what has changed in a context since its last snapshot."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from ..context import Context
from ..errors import StateError
from ..groups import Group
from ..monitors import Monitor
from ..nodes import Node
from ..plans import Plan
from ..sequencer import Listener
from ..source import as_tuple, define
from ..streams.alarms import Alarm
from ..streams.panes import Pane
from .codec import SCALARS, Writer
from .journal import Journal
from .records import Changes, EndMark, GroupHead, Head, InstanceRow, Loaded, Row, code_of
from .row_keys import digest, instance_row, node_row, session_row, wake_row

_Shortcut = Callable[[dict[str, Any]], tuple[Any, ...] | None]

_PLAIN = {f"_engine_{name}" for name in ("context", "group", "alive", "row", "age")}


class Saver:
    def __init__(self, context: Context, partition: int = 0) -> None:
        self.context, self.partition = context, partition
        self.end_mark: EndMark | None = None
        self.loaded: dict[Group, Loaded] = {}
        self.forms: dict[Plan, tuple[Group, bytes, bytes]] = {}
        """The id and stored form of each pattern that was listened for at run time."""
        self._names, self._pack = context.codec.names, context.codec.pack
        self._shortcuts: dict[tuple[str, ...], _Shortcut | None] = {}

    def start_journal(self) -> Journal:
        journal = self.context.journal = Journal()
        self.context.dispatchers.clear()
        return journal

    def changes(self) -> Changes:
        """Raises StateError for state that cannot be saved."""
        context = self.context
        journal = context.journal or self._everything()
        nodes, instances = self._sort(journal)
        put = [self._node(node, instances) for node in nodes]
        put += self._instances(instances, journal)
        delete = list(journal.gone)
        journal.changed.clear()
        journal.gone.clear()
        groups = [group for group in context.groups.values() if group.cls.persistent]
        heads = {group.name: self._group_head(group) for group in groups}
        head = Head(
            context.now,
            context.started,
            context.position,
            next(context.serials),
            heads,
            self._broadcast(),
            self.end_mark,
        )
        return Changes(msgspec.msgpack.encode(head), delete, put)

    def forget_rows(self) -> None:
        """For a context with no snapshot to add to: the next `changes` has all of it again."""
        self.context.journal = None
        self.context.dispatchers.clear()
        for group in self.context.groups.values():
            for instance in group:
                instance._engine_row = b""

    def check(self, instance: Monitor) -> None:
        """Raises StateError if its attributes could not be saved."""
        self._instance(instance, None)

    def mark(self, instance: Monitor) -> None:
        """Have the next snapshot write all the listeners of an instance that has no row."""
        assert self.context.journal is not None
        changed = self.context.journal.changed
        for listener in instance._engine_listeners or ():
            assert listener.root is not None
            for node in listener.root.walk():
                changed[node] = None

    def note_loaded(self, groups: Iterable[Group]) -> None:
        for group in groups:
            if group.original is not None and group.cls.persistent:
                with suppress(StateError, TypeError, RecursionError):  # a snapshot will say so
                    for listener in group.original._engine_listeners or ():
                        self._args(listener, {})
                    row = self.context.codec.unpack(self._instance(group.original, None)[1])
                    parts = InstanceRow(*row).parts().items()
                    digests = {name: digest(self._pack(tree)) for name, tree in parts}
                    self.loaded[group] = Loaded(next(self.context.serials), digests)

    def _broadcast(self) -> list[str]:
        rules, names = self.context.partition_rules, []
        for name, kind in self.context.types.heard.items():
            with suppress(ValueError):  # it has no key, and so its listener was refused
                if rules is not None and not rules.fields(kind):
                    names.append(name)
        return names

    def _group_head(self, group: Group) -> GroupHead:
        forms = {name: form for owner, name, form in self.forms.values() if owner is group}
        sessions = len(group.sessions) + group.shelved
        loaded = self.loaded.get(group) or Loaded()
        return GroupHead(code_of(group), group.ranks, forms, sessions, group.saved_timers, loaded)

    def _sort(self, journal: Journal) -> tuple[list[Node], dict[Monitor, None]]:
        """What has changed, and is persistent."""
        if Pane in set(map(type, journal.changed)):
            for pane in [thing for thing in journal.changed if type(thing) is Pane]:
                pane.divide()
        nodes: list[Node] = []
        instances: dict[Monitor, None] = {}
        for thing in journal.changed:
            if isinstance(thing, Monitor):
                instances[thing] = None
            elif thing.listener.owner.persistent:
                nodes.append(thing)
        for group in self.context.groups.values():
            if group.cls.persistent:
                instances |= dict.fromkeys(self._place_new(group))
        return nodes, instances

    def _place_new(self, group: Group) -> list[Monitor]:
        """Give a row to each instance that has none, and an age that keeps the order of birth."""
        serials, name = self.context.serials, group.name.encode()
        sessions = _newest(group.sessions, group.fetched)
        group.fetched = 0
        for session in sessions:
            session._engine_row = session_row(name, session.key)
            session._engine_age = session._engine_age or next(serials)
        others = _newest(group.instances, 0)
        for each in others:
            each._engine_row = instance_row(group.name, self.partition, each._engine_id)
        return sessions + others

    def _instances(self, instances: Iterable[Monitor], journal: Journal) -> list[Row]:
        put: list[Row] = []
        shortcuts, pack = self._shortcuts, self._pack
        for instance in instances:
            attributes, group = instance.__dict__, instance._engine_group
            try:
                shortcut = shortcuts[tuple(attributes)]
            except KeyError:
                shortcut = self._shortcut(attributes)
            if shortcut and not group.parameters and (row := shortcut(attributes)):
                put.append((instance._engine_row, pack(row)))
            elif instance._engine_id is None and group.needs_release:
                put.append(self._instance(instance, self._note_timers(instance, put, journal)))
            else:
                put.append(self._instance(instance, None))
        return put

    def _shortcut(self, attributes: dict[str, Any]) -> _Shortcut | None:
        """For a session with no timer or listener: gives its InstanceRow, if all is scalars."""
        shortcut = None
        if _PLAIN.issuperset(name for name in attributes if name[:8] == "_engine_"):
            names = _state_names(attributes, keyed=True)
            values = [f"v{number}" for number in range(len(names))]
            lines = [f"{each} = attributes[{n!r}]" for each, n in zip(values, names, strict=True)]
            scalars = " and ".join(f"type({each}) in SCALARS" for each in ["key", *values])
            row = f"key, attributes['_engine_age'], names, {as_tuple(values)}"
            lines += ["key = attributes['key']", f"if {scalars}: return {row}"]
            shortcut = define("attributes", lines, {"names": names, "SCALARS": SCALARS})
        if len(self._shortcuts) > 1000:  # a monitor may make up attribute names without end
            self._shortcuts.clear()
        self._shortcuts[tuple(attributes)] = shortcut
        return shortcut

    def _everything(self) -> Journal:
        journal = self.start_journal()
        for group in self.context.groups.values():
            for instance in group if group.needs_release else ():
                self.mark(instance)
        return journal

    def _note_timers(self, session: Monitor, put: list[Row], journal: Journal) -> float | None:
        """Returns the last deadline of its listeners.

        A wake-up row may be early, so it need not follow a timeout that keeps moving.
        """
        dues, deadlines, shown = [], [], 0
        for listener in session._engine_listeners or ():
            for node in listener.root.walk() if listener.root else ():
                if (timer := node.timer()) is not None:
                    dues.append(timer.due)
                    if timer.one_shot:
                        deadlines.append(timer.last_due() if type(timer) is Alarm else timer.due)
                    shown += timer.one_shot or id(timer) == id(node)
        if session._engine_idle is not None:
            dues.append(session._engine_idle.due)
        before, due = session._engine_wake, min(dues, default=None)
        if before is not None:
            session._engine_group.saved_timers -= before[1]
            if due is not None and self.context.now < before[0] <= due:
                due = before[0]
            else:
                journal.gone.add(wake_row(self.partition, before[0], session._engine_row))
                before = session._engine_wake = None
        if due is not None:
            session._engine_wake = due, shown
            session._engine_group.saved_timers += shown
            if before is None:
                put.append((wake_row(self.partition, due, session._engine_row), b""))
        return max(deadlines, default=None)

    def _instance(self, instance: Any, deadline: float | None) -> Row:
        attributes, group = vars(instance), instance._engine_group
        names, shared = _state_names(attributes, group.keyed), []
        values = [attributes[name] for name in names]
        if group.parameters:  # one that has its default is left out, so that an edit takes effect
            pairs = zip(names, values, strict=True)
            kept = {n: v for n, v in pairs if not _same(v, group.parameters.get(n, _same))}
            names, values = list(kept), list(kept.values())
        if not SCALARS.issuperset(map(type, values)) or instance._engine_sharing:
            writer = Writer(self._names, instance)
            values = [
                self._tree(writer, value, instance, f"the attribute {name!r}")
                for name, value in zip(names, values, strict=True)
            ]
            if instance._engine_sharing:
                alive = {each: None for each in instance._engine_sharing if each.root}
                instance._engine_sharing = alive
                shared = [(listener.serial, writer.tree(listener.args)) for listener in alive]
        key = instance.key if group.keyed else None
        if type(key) not in SCALARS:
            key = self._tree(Writer(self._names), key, instance, "its key")
        idle = instance._engine_idle
        row = (
            key,
            instance._engine_age,
            names,
            values,
            shared,
            idle and (idle.due, idle.serial, idle.position),
            instance._engine_wake,
            bool(instance._engine_listeners),
            deadline,
        )
        return instance._engine_row, self._pack(row)

    def _node(self, node: Node, instances: dict[Monitor, None]) -> Row:
        listener = node.listener
        owner = listener.owner
        if owner._engine_id is None:  # its timers may have changed
            instances[owner] = None
        try:
            has_matched, bound, state = node.has_matched(), None, node.state()
            if has_matched or state is not None:
                writer = Writer(self._names)
                if has_matched and node.step.operator in ("match", "wait", "at", "every"):
                    bound = writer.many(node.bound)
                state = writer.tree(state)
            row = (
                node.step.number,
                node.parent.serial if node.parent else listener.serial,
                node.fired,
                has_matched,
                bound,
                state,
                None if node.parent else listener.name or self._listener(listener, instances),
            )
        except (TypeError, RecursionError) as error:
            action = getattr(listener.function, "__name__", listener.function)
            raise self._refusal(owner, f"a listener for {action}", error) from None
        node.saved = True
        return node_row(owner._engine_row, node.serial), self._pack(row)

    def _listener(self, listener: Listener, instances: dict[Monitor, None]) -> tuple[Any, ...]:
        """The fields of a ListenerPart."""
        owner, plan = listener.owner, listener.plan
        args, constants = self._args(listener, instances), listener.constants
        if not SCALARS.issuperset(map(type, constants)):
            constants = Writer(self._names).many(constants)
        if plan not in self.forms:
            packed = self._pack(Writer(self._names).tree(plan.form))
            self.forms[plan] = owner._engine_group, digest(packed)[:8], packed
        action = self._names.action(listener.function, type(owner) if listener.is_method else None)
        return self.forms[plan][1], constants, action, listener.is_method, args

    def _args(self, listener: Listener, instances: dict[Monitor, None]) -> Sequence[Any]:
        """Nothing if they could change: then they are saved with the owner."""
        if SCALARS.issuperset(map(type, listener.args)):
            return listener.args
        writer = Writer(self._names, listener.owner)
        args = writer.many(listener.args)
        if not writer.mutable:
            return args
        instances[listener.owner] = None
        listener.share_args()
        return ()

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


def _newest(instances: dict[Any, Any], fetched: int) -> list[Any]:
    """Those with no row. They are the last, but for the `fetched` that came back among them."""
    found = []
    for instance in reversed(instances.values()):
        if not instance._engine_row:
            found.append(instance)
        elif (fetched := fetched - 1) < 0:
            break
    return found[::-1]


def _state_names(attributes: dict[str, Any], keyed: bool) -> list[str]:
    return [n for n in attributes if n[:8] != "_engine_" and not (keyed and n == "key")]


def _same(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default
