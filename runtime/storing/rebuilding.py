"""Makes one saved instance again, in code that may have been edited since."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ..errors import DefinitionError, StateError, user_traceback
from ..groups import ORIGINAL, Group
from ..monitors import Monitor
from ..nodes import Branch, Node
from ..plans import Plan
from ..sequencer import Listener
from ..sessions import Idle
from .codec import Reader
from .records import GroupHead, InstanceRow, ListenerPart, NodeRow, Row, code_of
from .saving import Saver

Tree = list[tuple[int, NodeRow]]
"""The nodes of one listener with their serials, the root first."""

MISFITS = (LookupError, TypeError, ValueError, AttributeError, DefinitionError)
"""What reading a row raises if the code no longer fits it."""

_JOINTS = ("then", "and", "or", "xor", "within")
_MATCHED = [True]
"""Once they have begun, those nodes need know only whether they are part of a partial match."""

_MIGRATE = "raise the class's version, which drops what does not fit and calls on_migrate"


class Rebuilder:
    """A higher `version` is the user's consent to drop the listeners that no longer fit."""

    def __init__(self, saver: Saver, group: Group, head: GroupHead) -> None:
        self.saver, self.group, self.context = saver, group, group.context
        self.before, self.now = head.code, code_of(group)
        # An attribute that is added or removed calls for no look at each instance.
        reshaped = any(self.now.shapes.get(n, s) != s for n, s in self.before.shapes.items())
        self.edited = (
            reshaped
            or replace(self.before, shapes=self.now.shapes, attributes=self.now.attributes)
            != self.now
        )
        self.migrating = self.now.version > self.before.version
        self.dropped: Counter[str] = Counter()
        """By action, the listeners that lost partial matches, or were made at run time."""
        self.saved_names: set[str] = set()
        """Of the attributes that instances have been given so far."""
        self._names, self._unpack = self.context.codec.names, self.context.codec.unpack
        self._plans: dict[bytes, Plan | Exception] = {}
        for name, packed in head.forms.items():
            try:
                plan = self._plans[name] = group.plan(
                    Reader(self._names).value(self._unpack(packed))
                )
                saver.forms[plan] = group, name, packed
            except MISFITS as error:  # which matters only if a listener still has that form
                self._plans[name] = error
                self.edited = True  # so that no such listener is left to be found later

    def read(self, value: bytes) -> InstanceRow:
        return InstanceRow(*self._unpack(value))

    def key_of(self, saved: InstanceRow) -> Any:
        return Reader(self._names).value(saved.key)

    def trees(self, nodes: list[Row]) -> list[Tree]:
        trees: list[Tree] = []
        tree_of: dict[int, Tree] = {}
        for key, value in nodes:
            serial, node = int.from_bytes(key[-8:]), NodeRow(*self._unpack(value))
            if node.listener is not None:
                trees.append([])
            tree_of[serial] = trees[-1] if node.listener is not None else tree_of[node.parent]
            tree_of[serial].append((serial, node))
        return trees

    def build(
        self,
        row: bytes,
        number: int | None,
        saved: InstanceRow,
        trees: list[Tree],
        former: Sequence[InstanceRow] = (),
    ) -> Monitor:
        """With no `row`, the next snapshot writes it afresh. Raises any of MISFITS.

        `former` has the instance of each former partition, if this one takes their place.
        """
        if self.edited:
            self._check_edit(saved)
        group = self.group
        instance = group.new(self.key_of(saved))
        instance._engine_row, instance._engine_age = row, saved.age
        if row and saved.wake is not None:
            instance._engine_wake = tuple(saved.wake)
        listeners = [(each, t) for t in trees if (each := self._listener(instance, t))]
        handles = {listener.serial: listener for listener, _ in listeners}
        if former:
            self._combine(instance, [self._state(instance, each, handles) for each in former])
        else:
            self._set_state(instance, self._state(instance, saved, handles))
        if number is None:
            if group.sessions.setdefault(instance.key, instance) is not instance:
                raise ValueError(f"two sessions have the key {instance.key!r}")
            self._timeout(instance, saved.idle)
        else:
            instance._engine_id = number
            group.instances[number] = instance
            group.original = instance if number == ORIGINAL else group.original
        for listener, tree in listeners:
            self._nodes(listener, tree, saved=bool(row))
        if self.edited and number in (None, ORIGINAL):
            marks = self.now.fingerprints.items()
            group.start_declared(
                instance, {n for n, m in marks if self.before.fingerprints.get(n) != m}
            )
        if not row:
            self.saver.mark(instance)
        return instance  # type: ignore[no-any-return]

    def plan_of(self, tree: Tree) -> Plan | None:
        """None if the code no longer has the listener's pattern."""
        listener = tree[0][1].listener
        if isinstance(listener, str):
            if self.now.fingerprints.get(listener) != self.before.fingerprints[listener]:
                return None
            return next(plan for each, plan in self.group.started_with if each.name == listener)
        found = self._plans[ListenerPart(*listener or ()).form]
        return None if isinstance(found, Exception) else found

    def unclaimed(self, has_seen_all: bool) -> list[str]:
        """The saved attributes that the class had, and no longer declares or assigns."""
        before, cls = self.before, self.group.cls
        names = self.saved_names if has_seen_all else {*(before.attributes or before.shapes)}
        if before.attributes is not None:
            names = names & {*before.attributes}
        return sorted(n for n in names - self.group.declarations.attributes if not hasattr(cls, n))

    def drop(self, action: str, cause: Exception) -> None:
        """Raises `cause` unless the user has consented."""
        if not self.migrating:
            raise cause
        self.dropped[action] += 1

    def refusal(self, cause: object) -> StateError:
        return misfit(self.group.name, self.context.name, cause)

    def _check_edit(self, saved: InstanceRow) -> None:
        before, now = self.before, self.now
        if before.version > now.version:
            raise ValueError(f"it has version {before.version}, and the class only {now.version}")
        if before.keyed != now.keyed:
            raise ValueError(f"it was a {'Session' if before.keyed else 'Monitor'}")
        if before.correlate_by != now.correlate_by and not self.migrating:
            raise ValueError(f"correlate_by was {before.correlate_by}")
        for name in () if self.migrating else saved.names:
            was, is_now = before.shapes.get(name), now.shapes.get(name)
            if was and is_now and was != is_now:
                raise ValueError(f"the attribute {name!r} was a {was}, and is now a {is_now}")

    def _state(
        self, instance: Monitor, saved: InstanceRow, handles: dict[int, Listener]
    ) -> dict[str, Any]:
        """Also gives the listeners their shared arguments."""
        reader = Reader(self._names, instance, handles, lenient=self.migrating)
        state = dict(zip(saved.names, reader.many(saved.values), strict=True))
        for serial, tree in saved.shared_args:
            args = reader.value(tree)
            if serial in handles and not handles[serial].args:
                handles[serial].args = args
                handles[serial].share_args()
        for name, value in self.now.params.items():
            if value != self.before.params.get(name):  # an edit of the config wins
                state.pop(name, None)
        if self.migrating:
            try:
                instance.on_migrate(state, self.before.version)
            except Exception as error:
                raise ValueError(f"on_migrate failed:\n{user_traceback(error)}\n") from None
        return state

    def _combine(self, instance: Monitor, states: list[dict[str, Any]]) -> None:
        group, rules = self.group, self.context.partition_rules
        if not group.overrides("on_repartition"):
            self._set_state(instance, states[0])
            return
        self._set_state(instance, {n: v for n, v in states[0].items() if n in group.parameters})
        try:
            instance.on_repartition(states, lambda key: rules is None or rules.owns_key(key))
        except Exception as error:
            raise ValueError(f"on_repartition failed:\n{user_traceback(error)}\n") from None

    def _set_state(self, instance: Monitor, state: dict[str, Any]) -> None:
        self.saved_names.update(state)
        for name, value in state.items():
            if name in self.group.parameters:
                vars(instance)[name] = value
            else:
                object.__setattr__(instance, name, value)

    def _timeout(self, session: Monitor, saved: Any) -> None:
        context, timeout = self.context, self.now.timeout
        if timeout is None:
            return
        if saved is None:  # the timeout is new
            saved = context.now + timeout, next(context.serials), context.position
        elif timeout != self.before.timeout:
            due = saved[0] + timeout - (self.before.timeout or 0.0)
            saved = max(due, context.now), *saved[1:]
        Idle(session, *saved).arm()

    def _listener(self, owner: Monitor, tree: Tree) -> Listener | None:
        group, root = self.group, tree[0][1]
        if isinstance(root.listener, str):
            name = root.listener
            if self.now.fingerprints.get(name) == self.before.fingerprints[name]:
                declared, plan = next(pair for pair in group.started_with if pair[0].name == name)
                return group.declared_listener(owner, declared, plan, root.parent)
            if any(node.has_matched for _, node in tree):
                self.drop(
                    name, ValueError(f"its listener {name} has partial matches, but was changed")
                )
            return None
        part = ListenerPart(*root.listener or ())
        try:
            found = self._plan(part.form)
            function = getattr(group.cls, part.function) if part.is_method else None
            function = function or self._names.find(part.function)
            constants = Reader(self._names).many(part.constants)
            args = tuple(Reader(self._names, owner).many(part.args))
        except MISFITS as error:
            self.drop(part.function, error)
            return None
        listener = group.listener(owner, found, constants, function, part.is_method, root.parent)
        listener.args = args
        return listener

    def _plan(self, form: bytes) -> Plan:
        if form not in self._plans:  # it was first saved in this run
            forms = self.saver.forms.items()
            self._plans |= {name: plan for plan, (group, name, _) in forms if group is self.group}
        if isinstance(found := self._plans[form], Exception):
            raise found
        return found

    def _nodes(self, listener: Listener, tree: Tree, saved: bool) -> None:
        plan = listener.plan
        made: dict[int, Any] = {}
        for serial, row in tree:
            reader, step = Reader(self._names), plan.steps[row.step]
            bound: list[Any] = reader.many(row.bound) if row.bound else plan.unbound
            if row.has_matched and step.operator in _JOINTS:
                bound = _MATCHED
            parent: Branch | None = made[row.parent] if made else None
            node: Node = step.node(step, listener, parent, serial, bound, False, row.fired, saved)
            made[serial] = node
            if parent is not None:
                parent.children[node] = None
            node.resume(reader.value(row.state))
        listener.attach(made[tree[0][0]])


def misfit(monitor: str, context: str, cause: object, remedy: str = _MIGRATE) -> StateError:
    return StateError(
        f"the saved state of monitor {monitor} in context {context} does not fit the app: {cause}."
        f" It was left untouched. Undo the edit; or {remedy}; or remove it with"
        f" `correlator state drop STATE {monitor}`"
    )
