"""Sessions that are read uncommitted: the partitions take turns with the events of one key.

The context runs a stand-in for such a class: an ordinary session with no state, whose actions
visit the row in the store. The partition that the key hashes to, its home, sees all of the key's
events too and keeps the stand-in, for the sake of its timeout.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from ...runtime.context import Context
from ...runtime.errors import DefinitionError, StateError, suggest
from ...runtime.events import Event, Internal
from ...runtime.expressions import param
from ...runtime.groups import MonitorSpec
from ...runtime.monitors import Session, end
from ...runtime.storing.shelf import StoredRows
from ..app.plugins import how_to_opt_in
from .redelivery import Resubmitted
from .services import Services
from .stored_sessions import Visit, stored_class

SERIALIZED, READ_UNCOMMITTED = LEVELS = ("serialized", "read uncommitted")

_NEVER_CALLED = ("on_migrate", "on_begin_recovery", "on_conclude_recovery")


class Expired(Internal, tag="correlator.Expired"):
    """Sent by a key's home to its own context. As feedback, it comes only once every partition
    has finished with the events before the deadline."""

    monitor: str
    key: Any


class _TakingTurns(Context):
    """An event that fails at its home does so in the partition that has its turn too."""

    __slots__ = ("has_turn",)
    has_turn: Callable[[int], bool]

    def report(
        self,
        source: Any,
        event: Event | None,
        error: Exception,
        time: float | None = None,
        action: str | None = None,
    ) -> None:
        is_input = event is not None and type(event) is not Expired and time is None
        if not is_input or self.has_turn(self.position):
            super().report(source, event, error, time, action)


def is_uncommitted(spec: MonitorSpec) -> bool:
    level = cast(type[Session], spec.cls).isolation if spec.cls._engine_keyed else SERIALIZED
    if level not in LEVELS:
        raise DefinitionError(
            f'the isolation of {spec.name} is "{SERIALIZED}" or "{READ_UNCOMMITTED}",'
            f" not {level!r}{suggest(str(level), LEVELS)}"
        )
    return level == READ_UNCOMMITTED


class Uncommitted:
    """Those of one host. `monitors` are what its context is to run."""

    def __init__(self, services: Services, specs: Sequence[MonitorSpec], has_store: bool) -> None:
        self._services, self._count = services, services.settings.partitions
        self.classes: dict[str, type[Session]] = {}
        self.monitors = [self._stand_in(spec) if is_uncommitted(spec) else spec for spec in specs]
        self._times_out = any(spec.cls._engine_declarations.timeout is not None for spec in specs)
        for name in self.classes:
            if not has_store:
                raise _refusal(name, how_to_opt_in("memstore"))
            for other in (spec.name for spec in specs if spec.name not in self.classes):
                if self._count > 1:
                    raise _refusal(
                        name, f"{other} is not; move one of them out of context {services.name}"
                    )

    def new_context(self, *arguments: Any) -> Context:
        if not self.classes:
            return Context(*arguments)
        context = _TakingTurns(*arguments)
        context.has_turn = self._has_turn
        return context

    @property
    def _context(self) -> Context:
        return self._services.context

    def needs(self, is_home: Callable[[Event], bool], position: int, event: Event) -> bool:
        """Whether this partition is to take the event."""
        if self._has_turn(position) or type(event) in (Expired, Resubmitted):
            return True
        return self._times_out and is_home(event)

    def receive_expired(self, expired: Expired) -> None:
        name, key = expired.monitor, expired.key
        if name not in self.classes or not self._is_home(name, key):
            return
        group, visit = self._context.groups[name], self._visit(name, key)
        renewed = key in group.sessions or (group.shelved and group.fetch and group.fetch(key))
        if not renewed and visit.find():
            visit.call(None, visit.session.on_timeout)
            visit.end()

    def call_hook(self, hook: str, done: list[str]) -> None:
        """On the sessions whose home this is. `done` notes the classes that have had it."""
        for name, cls in self.classes.items():
            if name not in done and getattr(cls, hook) is not getattr(Session, hook):
                done.append(name)
                for key in [row["key"] for row in self._table(name).values()]:
                    if self._is_home(name, key) and (visit := self._visit(name, key)).find():
                        visit.call(None, getattr(visit.session, hook))
                        self._context.settle()

    def uncounted(self) -> int:
        """What to add to the number of sessions that the context knows of."""
        groups = [self._context.groups[name] for name in self.classes]
        rows = 0 if self._services.partition else sum(map(self._open, self.classes))
        return rows - sum(len(group.sessions) + group.shelved for group in groups)

    def check_saved(self, before: list[str], stored: StoredRows) -> None:
        """`before` names the classes that were read uncommitted in the snapshot."""
        for name in sorted(self.classes.keys() ^ set(before)):
            prefix = name.encode() + b"\0"
            row, _ = next(iter(stored.rows(prefix)), (b"", b""))
            if row.startswith(prefix) or self._open(name):
                raise StateError(
                    f"the saved state has open sessions of {name} in context {self._services.name}"
                    f' with isolation "{LEVELS[name in before]}"; keep that until they have ended,'
                    " or use a new state directory to start again"
                )

    def _stand_in(self, spec: MonitorSpec) -> MonitorSpec:
        cls, name = cast(type[Session], spec.cls), spec.name
        declarations = cls._engine_declarations
        for declared in declarations.listeners:
            if not declared.standing:
                raise _refusal(
                    name,
                    f"the listener {declared.name} at {declared.place} has a pattern or a window,"
                    " which needs a key's events in order; listen for single events",
                )
        for hook in _NEVER_CALLED:
            if getattr(cls, hook) is not getattr(Session, hook):
                raise _refusal(name, f"it has {hook}, which is not called for rows of the store")
        if declarations.broadcast:
            raise _refusal(name, "it has broadcast types; share such data through a table")
        self.classes[name] = stored_class(cls)
        members: dict[str, Any] = {
            "__module__": cls.__module__,
            "correlate_by": declarations.correlate_by,
            "timeout": declarations.timeout,
            "_engine_admitted": getattr(cls, "_engine_admitted", None),
            "on_timeout": lambda me: me.send(Expired(name, me.key), self._services.name),
            **{each: param(default) for each, default in declarations.parameters.items()},
        }
        for action in dict.fromkeys(d.name.partition("#")[0] for d in declarations.listeners):
            members[action] = self._action(name, action, cls)
        return MonitorSpec(type(cls.__name__, (Session,), members), name, spec.params)

    def _action(self, name: str, action: str, cls: type[Session]) -> Callable[..., None]:
        def act(stand_in: Session, event: Any) -> None:
            context = self._context
            if stand_in.timeout is None or not self._is_home(name, stand_in.key):
                context.routed.append(partial(end, stand_in))
            if self._has_turn(context.position):
                visit = self._visit(name, stand_in.key)
                visit.open(event)
                visit.call(event, getattr(visit.session, action), event)

        defined = (vars(base).get(action) for base in cls.__mro__)
        vars(act).update(next(vars(f) for f in defined if hasattr(f, "_engine_triggers")))
        # `explain` and the resubmission of errors know an action by its code's name and place.
        real = getattr(cls, action)
        act.__name__, code = real.__name__, real.__code__
        act.__code__ = act.__code__.replace(
            co_name=code.co_name, co_filename=code.co_filename, co_firstlineno=code.co_firstlineno
        )
        return act

    def _has_turn(self, position: int) -> bool:
        return position % self._count == self._services.partition

    def _is_home(self, name: str, key: Any) -> bool:
        rules = self._context.partition_rules
        return rules is None or rules.owns_session(self._context.groups[name], key)

    def _visit(self, name: str, key: Any) -> Visit:
        return Visit(self.classes[name], self._context.groups[name], self._table_name(name), key)

    def _table_name(self, name: str) -> str:
        return f"sessions/{self._services.name}/{name}"

    def _open(self, name: str) -> int:
        """The number of rows; none in a dry run, which has no real store."""
        has_store = hasattr(self._context.plugins.get("memstore"), "table")
        return len(self._table(name)) if has_store else 0

    def _table(self, name: str) -> Any:
        return self._context.plugins["memstore"].table(self._table_name(name))


def _refusal(name: str, problem: str) -> DefinitionError:
    return DefinitionError(f"session {name} is read uncommitted, but {problem}")
