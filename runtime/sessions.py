"""The instances of a Session class: one for each key, with its timeout."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import msgspec

from .errors import DefinitionError
from .events import Event
from .groups import Group, MonitorSpec
from .monitors import Session
from .nodes import Wait

if TYPE_CHECKING:
    from .context import Context


class Idle(msgspec.Struct, eq=False):
    """The timer of a session's timeout."""

    session: Any
    due: float
    serial: int
    position: int
    done: bool = False
    queued: bool = False
    one_shot: bool = True

    def arm(self) -> None:
        self.queued = True
        self.session._engine_idle = self
        self.session._engine_context.timers.add(self)

    def begin_at(self, start: float) -> None:
        self.due += start
        self.session._engine_context.touch(self.session)

    def cancel(self) -> None:
        session, self.session, self.done = self.session, None, True
        if self.queued:
            session._engine_context.timers.cancelled()

    def expire(self) -> None:
        session: Session = self.session
        context = session._engine_context
        self.queued = False
        pending = [
            node.due
            for listener in session._engine_listeners or ()
            for node in (listener.root.walk() if listener.root else ())
            if isinstance(node, Wait) and node.one_shot
        ]
        if pending:  # look again just after the first of them
            self.due, self.serial = min(pending), next(context.serials)
            self.arm()
            context.touch(session)
        else:
            context.call(session, None, session.on_timeout)
            session._engine_group.end(session)


class SessionGroup(Group):
    def __init__(self, context: "Context", spec: MonitorSpec) -> None:
        if spec.cls._engine_declarations.correlate_by is None:
            raise DefinitionError(
                f'session {spec.name} needs a key: set correlate_by = "field" in the class'
            )
        super().__init__(context, spec)
        self.timeout = self.declarations.timeout
        self._busy = bool(self.started_with) or self.overrides("on_load")
        for declared in self.declarations.listeners:
            for step in declared.plan.templates():
                context.types.add(step.template.kind)

    def load(self) -> None:
        self.rank_listeners()

    def unload(self) -> None:
        for session in self if self.overrides("on_unload") else ():
            self.context.call(session, None, session.on_unload)

    def open(self, key: Any, event: Event) -> Any:
        """The new session of `key`, or None if it cannot be made."""
        try:
            if key is None or key != key:
                raise ValueError(f"the event's key is {key}, so no session can take it")
            session = self.sessions[key] = self.new(key)
        except Exception as error:
            self.context.report(self, event, error)
            return None
        context = self.context
        if context.journal is not None:
            context.journal.changed[session] = None
        if self.timeout is not None:
            due = context.now + self.timeout
            Idle(session, due, next(context.serials), context.position).arm()
        if self._busy:
            self.start_declared(session)
            context.call(session, event, session.on_load)
        return session

    def opener(self, kind: type[Event]) -> Callable[[Any, Event], Any] | None:
        """Like `open`, but only for an event that fits a template of the class's listeners."""
        tests = [
            (step.template.fits, declared.constants)
            for declared in self.declarations.listeners
            for step in declared.plan.templates()
            if issubclass(kind, step.template.kind)
        ]
        if not tests or any(fits is None for fits, _ in tests):
            return self.open if tests else None
        newborn = SimpleNamespace(**self.parameters)

        def open_if_wanted(key: Any, event: Event) -> Any:
            try:
                wanted = any(fits and fits(event, constants, newborn) for fits, constants in tests)
            except Exception as error:
                self.context.report(self, event, error)
                return None
            return self.open(key, event) if wanted else None

        return open_if_wanted

    def listens_for(self, kind: type[Event]) -> bool:
        """Whether a listener, declared or made since, has a template for `kind`."""
        plans = [*(each.plan for each in self.declarations.listeners), *self._plans.values()]
        return any(issubclass(kind, s.template.kind) for plan in plans for s in plan.templates())
