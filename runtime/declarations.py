"""`@on`, and what a monitor class declares: listeners, parameters, defaults, session settings."""

import annotationlib
import sys
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from .actions import action_problems
from .conditions import Condition
from .durations import seconds
from .errors import DefinitionError, caller, place
from .events import Event, type_name
from .expressions import Form, Parameter
from .fields import ATOMS, NUMBERS, assigned
from .keys import key_fields
from .mistakes import attribute_mistakes, scope_mistakes, stale_values
from .patterns import Pattern, Template, every, flattened
from .plans import Plan

_SETTINGS = ("correlate_by", "timeout", "broadcast", "isolation", "persistent", "renamed_from")


def on[Action: Callable[..., object]](
    *triggers: Any, **conditions: Any
) -> Callable[[Action], Action]:
    """Make a method the action of a pattern, or of every event of the given classes."""
    frame = sys._getframe(1)
    where = place(frame.f_code.co_filename, frame.f_lineno)
    kinds = [each for each in triggers if isinstance(each, type) and issubclass(each, Event)]
    body = frame.f_locals if "__qualname__" in frame.f_locals else {}  # of the class
    others = triggers[len(kinds) :]
    if len(triggers) == 1 and isinstance(triggers[0], Pattern) and not conditions:
        patterns = [triggers[0]]
    elif kinds and all(callable(each) and not isinstance(each, type) for each in others):
        # A class is covered by its base class, and the action runs once for an event.
        widest = [k for k in kinds if not any(k is not o and issubclass(k, o) for o in kinds)]
        patterns = [
            every(Template(kind, others, conditions, frame.f_code, frame.f_lineno))
            for kind in dict.fromkeys(widest)
        ]
    else:
        raise DefinitionError(
            f"{where}: @on takes one pattern, or event classes and conditions, as in"
            " @on(every(match(News)) >> ...) or @on(Tick, price=above(5))"
        )

    def decorate(action: Action) -> Action:
        if not isinstance(action, FunctionType):
            raise DefinitionError(f"{where}: @on belongs on a plain method, not on {action!r}")
        former = body.get(action.__name__)
        if former is not action and hasattr(former, "_engine_triggers"):
            raise DefinitionError(
                f"{where}: a second method named {action.__name__} would replace the first, and"
                " its listener; give each a name of its own"
            )
        earlier = action.__dict__.get("_engine_triggers", [])
        action.__dict__["_engine_triggers"] = [(each, where) for each in patterns] + earlier
        return action

    return decorate


class Declared(NamedTuple):
    """A listener that every instance starts with."""

    name: str
    function: Callable[..., object]
    form: Form
    constants: Sequence[Any]
    place: str
    plan: Plan  # for reading only: each context makes its own
    standing: bool
    """Whether it is just every(template) in a session. Those need no copy for each key."""
    templates: Sequence[Template]


class Declarations:
    """Raises DefinitionError with all that is wrong with the class."""

    def __init__(self, cls: type, keyed: bool) -> None:
        self.cls = cls
        self.keyed = keyed
        self.parameters: dict[str, Any] = {}
        self.defaults: dict[str, Callable[[], Any]] = {}  # those that each instance must own
        self.shapes: dict[str, str] = {}  # the kind of value that each default is
        self.attributes: set[str] = set()  # those that it declares, or that its methods assign
        self.version = 1
        self.listeners: list[Declared] = []
        self.correlate_by: Any = getattr(cls, "correlate_by", None) if keyed else None
        self.broadcast: tuple[type[Event], ...] = ()
        self.timeout: float | None = None
        admitted = getattr(cls, "_engine_admitted", None)
        self.admits = None if admitted is None else _admitting(admitted)
        """The test for the monitor's triggers, if its config names any."""
        self._problems: list[str] = []
        self._hears_only_sources = False
        triggers = self._read_attributes()
        if keyed:
            self._read_session_settings()
        elif unused := [name for name in ("correlate_by", "on_timeout") if vars(cls).get(name)]:
            self._problems.append(
                f"{caller()}: {unused[0]} has no effect in a Monitor; make the class a Session"
            )
        for name, patterns in triggers.items():
            for number, (pattern, where) in enumerate(patterns, 1):
                label = name if number == 1 else f"{name}#{number}"
                self._add_listener(label, getattr(cls, name), pattern, where)
        hearing = [each.plan for each in self.listeners if any(each.plan.templates())]
        self._hears_only_sources = bool(hearing) and all(each.times_outage for each in hearing)
        if self._problems:
            lines = "".join(f"\n  {problem}" for problem in dict.fromkeys(self._problems))
            raise DefinitionError(f"monitor {cls.__name__} cannot be defined:{lines}")

    def plan(self, form: Form) -> Plan:
        plan = Plan(form, self.parameters, self.key_fields, self.admits)
        plan.times_outage |= self._hears_only_sources and not any(plan.templates())
        return plan

    def key_fields(self, kind: type[Event]) -> tuple[str, ...]:
        """Nothing for a class that is not tied to a key. Raises ValueError if it should be."""
        if self.correlate_by is None or issubclass(kind, self.broadcast):
            return ()
        return key_fields(self.correlate_by, kind, "correlate_by")

    def _read_attributes(self) -> dict[str, list[tuple[Pattern, str]]]:
        triggers = {}
        state, declared = set(), set(_SETTINGS)
        for base in reversed(self.cls.__mro__):
            for name, annotation in _own_annotations(base).items():
                declared.add(name)
                if "ClassVar" not in str(annotation) and name not in _SETTINGS:
                    state.add(name)
            for name, value in vars(base).items():
                if isinstance(value, Parameter):
                    self.parameters[name] = value._default
                elif name in self.parameters:  # a subclass gives a parameter a new default
                    self.parameters[name] = value
                elif isinstance(value, FunctionType) and "_engine_triggers" in vars(value):
                    triggers[name] = vars(value)["_engine_triggers"]
        self.attributes = state.union(self.parameters, assigned(self.cls))
        for name, default in self.parameters.items():
            parameter = Parameter(default)
            parameter.__set_name__(self.cls, name)
            setattr(self.cls, name, parameter)
        self._problems += [f"{caller()}: {each}" for each in attribute_mistakes(self.cls, declared)]
        for name in sorted(state - set(self.parameters)):
            value = getattr(self.cls, name, None)
            if value is not None and not callable(value):
                self.shapes[name] = "number" if isinstance(value, NUMBERS) else type(value).__name__
            if not (callable(value) or isinstance(value, (*ATOMS, Pattern, Condition))):
                empty = type(value) in (list, dict, set) and not value
                self.defaults[name] = type(value) if empty else partial(deepcopy, value)
        version = getattr(self.cls, "version", None)
        if type(version) is int and "version" not in state:  # annotated, it is the user's state
            self.version = version
        return triggers

    def _read_session_settings(self) -> None:
        broadcast, timeout = (getattr(self.cls, name) for name in ("broadcast", "timeout"))
        if isinstance(broadcast, list | tuple | set) and all(
            isinstance(kind, type) and issubclass(kind, Event) for kind in broadcast
        ):
            self.broadcast = tuple(broadcast)
        else:
            self._problems.append(f"{caller()}: broadcast is a list of event classes")
        if isinstance(timeout, Parameter):
            self._problems.append(
                f"{caller()}: timeout cannot be a param(), but the config can set it:"
                ' { class = "...", timeout = "5m" }'
            )
            return
        try:
            self.timeout = None if timeout is None else seconds(timeout)
        except ValueError as error:
            self._problems.append(f"{caller()}: timeout: {error}")

    def _add_listener(self, name: str, function: Any, pattern: Pattern, where: str) -> None:
        if not callable(function):  # a subclass has set the method to None
            return
        form, flat = flattened(pattern)
        plan = self.plan(form)
        self._problems += plan.problems(flat.templates, where)
        self._problems += [f"{where}: {each}" for each in action_problems(function, 1, plan)]
        self._problems += [f"{where}: {each}" for each in scope_mistakes(self.cls, flat.constants)]
        standing = self.keyed and plan.root.repeats and plan.root.template.phase == "ordinary"
        stale = stale_values(self.cls, flat, plan, is_standing=standing)
        self._problems += [f"{where}: {each}" for each in stale]
        constants, templates = flat.constants, list(flat.templates)
        self.listeners.append(
            Declared(name, function, form, constants, where, plan, standing, templates)
        )


def _own_annotations(cls: type) -> dict[str, Any]:
    names = annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return {name: value for name, value in names.items() if not name.startswith("_engine_")}


def _admitting(names: frozenset[str]) -> Callable[[Event], bool]:
    return lambda event: type_name(event) in names
