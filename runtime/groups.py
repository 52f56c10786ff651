"""The instances of one monitor class in a context: their birth, listeners and end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property, partial
from itertools import chain
from types import MethodType
from typing import TYPE_CHECKING, Any

import msgspec

from .actions import action_problems
from .compiling.functions import equip
from .declarations import Declared
from .errors import DefinitionError, caller, user_traceback
from .expressions import Form
from .fields import ATOMS
from .monitors import Monitor, Session, end
from .parameters import configured
from .patterns import Pattern, flattened
from .plans import Plan
from .sequencer import Listener
from .storing.records import Code
from .storing.row_keys import wake_row

if TYPE_CHECKING:
    from .context import Context

ORIGINAL = 0
"""The id of the instance that is made at load. A spawned one has a serial number."""


class MonitorSpec(msgspec.Struct, frozen=True):
    """A monitor class as an app uses it."""

    cls: type[Monitor]
    name: str
    params: dict[str, Any] = {}


class Group:
    def __init__(self, context: Context, spec: MonitorSpec) -> None:
        self.context, self.spec = context, spec
        self.cls, self.name = spec.cls, spec.name
        self.declarations = spec.cls._engine_declarations
        self.parameters = configured(spec.name, self.declarations.parameters, spec.params)
        self.instances: dict[int, Monitor] = {}
        self.sessions: dict[Any, Any] = {}
        self.keyed = spec.cls._engine_keyed
        self.code: Code | None = None  # see records.code_of
        self.shelved = 0
        """How many more sessions there are, in the snapshot alone. `fetch` brings one back."""
        self.fetched = 0  # since the last snapshot
        self.fetch: Callable[[Any], Any] | None = None
        self.each_session: Callable[[], Iterable[Any]] = lambda: list(self.sessions.values())
        self.saved_timers = 0  # in all its sessions, as of the last snapshot
        self.ranks: dict[str, int] = {}  # of the declared listeners
        self.original: Monitor | None = None
        self.is_timed = self.declarations.timeout is not None
        """Whether it has a timeout, or has had a listener with a timer or a window of time."""
        self.has_batches = False
        self._plans: dict[Form, Plan] = {}
        self._checked_actions: set[tuple[Any, int, Plan]] = set()
        self.is_plain = not (
            self.parameters or self.declarations.defaults or self.overrides("__init__")
        )
        self._mourns = self.overrides("on_die")
        self.needs_release = self._mourns or self.declarations.timeout is not None
        slotted = any(vars(base).get("__slots__") for base in self.cls.__mro__)
        if slotted or self.cls.__hash__ is not object.__hash__:
            raise DefinitionError(
                f"monitor {self.name} must not define __slots__, __eq__ or __hash__, nor be a"
                " dataclass; annotated class attributes already give defaults"
            )
        self.started_with = [
            (declared, self.plan(declared.form))
            for declared in self.declarations.listeners
            if not declared.standing
        ]

    @cached_property
    def log(self) -> Any:
        return self.context.surroundings.logger(self.name)

    def overrides(self, method: str) -> bool:
        return getattr(self.cls, method) is not getattr(Session, method)

    def kinds(self) -> set[type]:
        """The event classes that a listener, declared or made since, has a template for."""
        plans = [*(each.plan for each in self.declarations.listeners), *self._plans.values()]
        return {step.template.kind for plan in plans for step in plan.templates()}

    def awaited_kinds(self) -> set[type]:
        """Those of them that the listeners of single instances have templates for."""
        return {step.template.kind for plan in self._plans.values() for step in plan.templates()}

    def __iter__(self) -> Iterator[Monitor]:
        """The instances that are alive now, and still are when their turn comes."""
        instances = chain(self.each_session(), list(self.instances.values()))
        return (instance for instance in instances if instance._engine_alive)

    def load(self) -> None:
        """Raises DefinitionError if the monitor cannot start."""
        self.rank_listeners()
        try:
            instance = self.original = self.new()
            self.admit(instance, ORIGINAL)
            self.start_declared(instance)
            instance.on_load()
        except DefinitionError:
            raise
        except Exception as error:
            problem = f"monitor {self.name} failed to load:\n{user_traceback(error)}"
            raise DefinitionError(problem) from None

    def unload(self) -> None:
        if self.original is not None:
            self.context.call(self.original, None, self.original.on_unload)

    def rank_listeners(self) -> None:
        for declared in self.declarations.listeners:
            if declared.name not in self.ranks:
                self.ranks[declared.name] = next(self.context.serials)

    def new(self, key: Any = None) -> Any:
        instance = self.blank()
        if key is not None:
            instance.key = key
        if not self.is_plain:
            for name, default in self.declarations.defaults.items():
                setattr(instance, name, default())
            for name, value in self.parameters.items():
                vars(instance)[name] = value if isinstance(value, ATOMS) else deepcopy(value)
            instance.__init__()
        return instance

    def blank(self) -> Any:
        instance = object.__new__(self.cls)
        instance._engine_context = self.context
        instance._engine_group = self
        instance._engine_alive = True
        return instance

    def admit(self, instance: Monitor, number: int) -> None:
        instance._engine_id = number
        self.instances[number] = instance

    def release(self, instance: Any) -> None:
        """The rest of `Monitor.die`, for a group whose instances may have more to let go of."""
        context = self.context
        if instance._engine_idle is not None:
            instance._engine_idle.cancel()
        if instance._engine_listeners:
            for listener in list(instance._engine_listeners):
                listener.quit()
        if instance._engine_wake is not None and context.journal is not None:
            due, timers = instance._engine_wake
            self.saved_timers -= timers
            context.journal.gone.add(wake_row(context.partition, due, instance._engine_row))
        if self._mourns:
            context.call(instance, None, instance.on_die)

    def spawn(
        self, parent: Monitor, action: Callable[..., object], args: tuple[Any, ...], to: str | None
    ) -> None:
        if not (type(action) is MethodType and action.__self__ is parent):
            raise TypeError(f"spawn() takes a method of this monitor, not {action!r}")
        if to is not None:
            self.context.surroundings.spawn(parent, action.__func__, args, to)
            return
        child = self.blank()
        state, args = deepcopy((state_of(parent), args), {id(parent): child})
        vars(child).update(state)
        self.context.enqueue(partial(self.begin_spawned, child, action.__func__, args))

    def begin_spawned(
        self, child: Monitor, function: Callable[..., object], args: Sequence[Any]
    ) -> None:
        self.admit(child, next(self.context.serials))
        self.context.call(child, None, function, child, *args)
        self._end_if_idle(child)

    def _end_if_idle(self, instance: Monitor) -> None:
        if not instance._engine_listeners:
            end(instance)

    def plan(self, form: Form, templates: Any = ()) -> Plan:
        """The plan of `form`, tied to this context's matcher. Raises DefinitionError."""
        plan = self._plans.get(form)
        if plan is None:
            plan = self.declarations.plan(form)
            if problems := plan.problems(templates, caller()):
                raise DefinitionError("\n".join(problems))
            equip(plan, plan.root, self.context)
            for step in plan.templates():
                self.context.types.add(step.template.kind)
                step.table = self.context.matcher.table(step.template.shape)
            self._plans[form] = plan
            for step in plan.steps:
                self.is_timed |= step.operator in ("wait", "at", "within", "window")
                self.has_batches |= "batch" in getattr(step, "kinds", ())
        return plan

    def start_declared(self, instance: Monitor, only: set[str] | None = None) -> None:
        serials = self.context.serials
        for declared, plan in self.started_with:
            if only is None or declared.name in only:
                listener = self.declared_listener(instance, declared, plan, next(serials))
                listener.attach(plan.root.start(listener, None, plan.unbound))

    def declared_listener(
        self, owner: Monitor, declared: Declared, plan: Plan, serial: int
    ) -> Listener:
        listener = self.listener(owner, plan, declared.constants, declared.function, True, serial)
        listener.name, listener.rank = declared.name, self.ranks[declared.name]
        return listener

    def listen(
        self, owner: Monitor, pattern: Pattern, action: Any, args: tuple[Any, ...]
    ) -> Listener:
        form, flat = flattened(pattern)
        plan = self.plan(form, flat.templates)
        is_method = type(action) is MethodType and action.__self__ is owner
        function = action.__func__ if is_method else action
        signature = (getattr(function, "__code__", None), is_method + len(args), plan)
        if signature[0] is None or signature not in self._checked_actions:
            self._check_action(function, signature[1], plan)
            self._checked_actions.add(signature)
        context = self.context
        if context.durable and self.cls.persistent:
            context.codec.check_listener(flat.constants, function, self.cls if is_method else None)
        if len(owner._engine_listeners or ()) >= context.limits.partial_matches:
            raise OverflowError(
                context.limits.exceeded("listeners in one instance", "partial_matches")
            )
        if context.partition_rules is not None:
            context.partition_rules.check_listener(self, plan, flat.constants, owner)
        if not owner._engine_alive:
            return Listener.ended()
        serial = next(context.serials)
        listener = self.listener(owner, plan, tuple(flat.constants), function, is_method, serial)
        listener.args = args
        if context.tracer:
            context.tracer.listening(listener, flat.templates)
        listener.attach(plan.root.start(listener, None, plan.unbound))
        return listener

    def _check_action(self, function: Any, leading: int, plan: Plan) -> None:
        if not callable(function):
            raise DefinitionError(
                f"{caller()}: listen() takes the action itself, as in self.listen(p, self.alert),"
                f" not {function!r}"
            )
        if problems := action_problems(function, leading, plan):
            raise DefinitionError("\n".join(f"{caller()}: {problem}" for problem in problems))

    def listener(
        self,
        owner: Monitor,
        plan: Plan,
        constants: Sequence[Any],
        function: Callable[..., object],
        is_method: bool,
        serial: int,
    ) -> Listener:
        listener = Listener()
        listener.context, listener.owner, listener.plan = self.context, owner, plan
        listener.constants, listener.function, listener.is_method = constants, function, is_method
        listener.args, listener.name, listener.root = (), None, None
        listener.rank = listener.serial = serial
        if self.context.counts is not None:
            listener.meter = self.context.counts.of_action(self, function, plan)
        if owner._engine_listeners is None:
            owner._engine_listeners, self.needs_release = {}, True
        owner._engine_listeners[listener] = None
        return listener

    def forget(self, listener: Listener) -> None:
        owner: Any = listener.owner
        del owner._engine_listeners[listener]
        if owner._engine_id and owner._engine_alive and not owner._engine_listeners:
            # Later, since the action that is running may yet make another.
            self.context.routed.append(partial(self._end_if_idle, owner))

    def set_parameter(self, instance: Monitor, name: str, value: Any) -> None:
        vars(instance)[name] = value
        for listener in instance._engine_listeners or ():
            if name in listener.plan.parameters:
                listener.follow_parameters()


def state_of(instance: Monitor) -> dict[str, Any]:
    return {name: value for name, value in vars(instance).items() if name[:8] != "_engine_"}
