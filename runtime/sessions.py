"""The instances of a Session class: one for each key, with its timeout."""

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import msgspec

from .errors import DefinitionError
from .events import Event
from .groups import Group, MonitorSpec
from .keys import missing_source, refuse_key
from .monitors import Session, end
from .plans import Plan
from .source import indent
from .streams.closing import close_batches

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

    def __lt__(self, other: object) -> bool:
        """When a session comes back into memory, this may tie with its former self in the queue."""
        return False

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
        if context.draining and session._engine_group.has_batches:
            close_batches(session)
            if self.done:
                return
        pending = [
            timer.due
            for listener in session._engine_listeners or ()
            for node in (listener.root.walk() if listener.root else ())
            if (timer := node.timer()) is not None and timer.one_shot
        ]
        if pending:  # look again just after the first of them
            self.due, self.serial = min(pending), next(context.serials)
            self.arm()
            context.touch(session)
        else:
            context.call(session, None, session.on_timeout)
            end(session)


class SessionGroup(Group):
    def __init__(self, context: Context, spec: MonitorSpec) -> None:
        if spec.cls._engine_declarations.correlate_by is None:
            raise DefinitionError(
                f'session {spec.name} needs a key: set correlate_by = "field" in the class'
            )
        super().__init__(context, spec)
        self.timeout = self.declarations.timeout
        self._loads = self.overrides("on_load")
        for declared in self.declarations.listeners:
            for step in declared.plan.templates():
                context.types.add(step.template.kind)

    def load(self) -> None:
        self.rank_listeners()

    def unload(self) -> None:
        for session in self if self.overrides("on_unload") else ():
            self.context.call(session, None, session.on_unload)

    def open_source(self, kind: type[Event], own: str, name: Callable[[Any], str]) -> list[str]:
        """Lines that make the session of `key` and put it in `own`, if `event` may open one."""
        tests = [
            (step.template.fits, declared.constants)
            for declared in self.declarations.listeners
            for step in declared.plan.templates()
            if issubclass(kind, step.template.kind)
        ]
        if not tests:
            return []
        group = name(self)
        make = [f"{own} = {group}.new(key)"]
        if self.is_plain:  # what `new` would do, less three calls
            make = [
                f"{own} = {name(self.cls)}()",
                f"{own}._engine_context = context",
                f"{own}._engine_group = {group}",
                f"{own}._engine_alive = True",
                f"{own}._engine_id = None",  # read faster from the instance than from its class
                f"{own}.key = key",
            ]
        fields = self.declarations.key_fields(kind)
        parts = [f"key[{n}]" for n in range(len(fields))] if len(fields) > 1 else ["key"]
        doubt = " or ".join(missing_source(part, (object,)) for part in parts)
        make = [
            f"if {doubt}: {name(refuse_key)}(event, {fields!r})",
            *make,
            f"{name(self.sessions)}[key] = {own}",
        ]
        if self.timeout is not None or self.started_with or self._loads:
            make.append(f"{name(self._begin)}({own}, event)")
        if all(fits for fits, _ in tests):
            newborn = name(SimpleNamespace(**self.parameters))
            wanted = [f"{name(fits)}(event, {name(values)}, {newborn})" for fits, values in tests]
            make = [f"if {' or '.join(wanted)}:", *indent(make)]
        failed = [f"context.report({group}, event, error)"]
        return ["try:", *indent(make), "except Exception as error:", *indent(failed)]

    def _begin(self, session: Session, event: Event) -> None:
        context = self.context
        if self.timeout is not None:
            due = context.now + self.timeout
            Idle(session, due, next(context.serials), context.position).arm()
        if self.started_with:
            self.start_declared(session)
        if self._loads:
            context.call(session, event, session.on_load)

    def listens_for(self, kind: type[Event]) -> bool:
        """Whether a listener, declared or made since, has a template for `kind`."""
        return self.declares(kind) or _takes(self._plans.values(), kind)

    def declares(self, kind: type[Event]) -> bool:
        return _takes((each.plan for each in self.declarations.listeners), kind)

    @staticmethod
    def awaits(session: Session, kind: type[Event]) -> bool:
        return _takes((each.plan for each in session._engine_listeners or ()), kind)


def _takes(plans: Iterable[Plan], kind: type[Event]) -> bool:
    return any(issubclass(kind, step.template.kind) for plan in plans for step in plan.templates())
