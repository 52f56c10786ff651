"""The states and transitions of a scenario class, gathered from its bases and checked."""

from collections.abc import Callable, Collection
from types import FunctionType
from typing import Any, NamedTuple

from ..actions import action_problems
from ..declarations import Declarations
from ..durations import seconds
from ..errors import DefinitionError, caller, place, suggest
from ..events import Event, wire_name
from ..expressions import Expression, Flattening, Form, Parameter
from ..parameters import configured
from ..patterns import Pattern, Qualified, Template, every, match, wait
from ..plans import Plan
from ..storing.records import stable_text
from ..storing.row_keys import digest
from .parts import Output, Part, State, Transition

Action = Callable[..., object]


class Trigger(NamedTuple):
    pattern: Pattern
    form: Form
    fingerprint: bytes
    words: str  # for a diagram


class Arrow(NamedTuple):
    """A transition as one class has it."""

    name: str
    target: str | None
    trigger: Trigger | None
    when: Action | None
    action: Action | None


class Stage(NamedTuple):
    """A state as one class has it."""

    final: bool
    action: Action | None
    arrows: dict[str, Arrow]


def own_outputs(cls: type) -> list[str]:
    return [name for name, value in vars(cls).items() if isinstance(value, Output)]


class Machine:
    """Raises DefinitionError with all that is wrong with the class."""

    def __init__(
        self, declarations: Declarations, outputs: Collection[str], reserved: Collection[str]
    ) -> None:
        self._declarations = declarations
        self._problems: list[str] = []
        self._durations: set[str] = set()  # the parameters that are timeouts
        values = [name for name in declarations.parameters if name != "instances"]
        self.outputs = [name for name in values if name in outputs]
        self.parameters = [name for name in values if name not in outputs]
        parts = self._gather(reserved)
        self.stages = {
            name: Stage(part.final, action, {})
            for name, (part, action) in parts.items()
            if isinstance(part, State)
        }
        for name, (part, action) in parts.items():
            if isinstance(part, Transition):
                self._add_arrow(name, part, action)
            else:
                self._check_call(part, action, declarations.plan(wait(1)._form(Flattening())))
        self._check_reach(parts)
        self._check_the_rest(reserved)
        if self._problems:
            lines = "".join(f"\n  {problem}" for problem in dict.fromkeys(self._problems))
            raise DefinitionError(f"scenario {declarations.cls.__name__} cannot be defined:{lines}")

    @property
    def initial(self) -> str:
        return next(iter(self.stages))

    def values(self, scenario: str, given: dict[str, Any]) -> dict[str, Any]:
        """The given parameters, in the classes of their defaults. Raises ValueError."""
        values: dict[str, Any] = {}
        for name in given:
            if name not in self.parameters:
                hint = suggest(str(name), self.parameters)
                hint = "; it is an output" if name in self.outputs else hint
                raise ValueError(f"scenario {scenario} has no parameter {name!r}{hint}")
            default = {name: self._declarations.parameters[name]}
            try:
                values |= configured(scenario, default, {name: given[name]})
                if name in self._durations:
                    seconds(values[name])
            except DefinitionError as error:
                raise ValueError(str(error)) from None
            except ValueError as error:
                raise ValueError(f"the parameter {name!r} of {scenario}: {error}") from None
        return values

    def _gather(self, reserved: Collection[str]) -> dict[str, tuple[Part, Action | None]]:
        """A subclass gives a part a new action with a plain method, and removes it with None."""
        parts: dict[str, tuple[Part, Action | None]] = {}
        for base in reversed(self._declarations.cls.__mro__):
            for name, value in vars(base).items():
                if isinstance(value, Part):
                    if name in reserved:
                        self._refuse(value, f"Scenario itself uses the name {name!r}")
                    elif value.name != name:
                        self._refuse(value, f"{name} and {value.name} are one object; make two")
                    else:
                        parts[name] = value, value.action
                elif name in parts and isinstance(value, FunctionType):
                    parts[name] = parts[name][0], value
                else:
                    parts.pop(name, None)
        return parts

    def _add_arrow(self, name: str, part: Transition, action: Action | None) -> None:
        target = None if part.target is None else self._state_name(part, part.target)
        if part.on is not None and part.after is not None:
            self._refuse(part, "give on or after, not both; write on=p | wait(t) for either")
        elif part.on is None and part.after is None and None in (part.when, part.target):
            self._refuse(part, "a transition needs on, after, or both when and a target")
        elif part.target is None and action is None:
            self._refuse(part, f"{name} has no target and no action, so it does nothing")
        if part.when is not None and not callable(part.when):
            self._refuse(part, "when is a function of self and the events")
        if not part.sources:
            self._refuse(part, "a transition needs a state to start from")
        try:
            trigger = self._trigger(part, action)
        except ValueError as error:
            self._refuse(part, str(error))
            trigger = None
        for source in filter(None, [self._state_name(part, each) for each in part.sources]):
            if self.stages[source].final:
                self._refuse(part, f"{source} is final, so no transition can start there")
            self.stages[source].arrows[name] = Arrow(name, target, trigger, part.when, action)

    def _trigger(self, part: Transition, action: Action | None) -> Trigger | None:
        pattern, flat = self._pattern(part), Flattening()
        form = pattern._form(flat)
        plan = self._declarations.plan(form)
        self._problems += plan.problems(flat.templates, part.place)
        for function in (action, part.when):
            self._check_call(part, function, plan)
        if getattr(self._declarations.cls, "persistent", True) and any(
            isinstance(each, FunctionType) and "<" in each.__qualname__ for each in flat.constants
        ):
            raise ValueError(
                "a snapshot cannot hold a lambda or a local function in a transition's pattern;"
                " move the test to when=, or to a function at the top level of a module"
            )
        if part.on is None and part.after is None:
            return None
        kinds = dict.fromkeys(wire_name(step.template.kind) for step in plan.templates())
        words = f"on {', '.join(kinds) or 'a timer'}"
        if part.on is None:
            words = f"after {_duration_words(part.after)}"
        mark = digest(stable_text((form, flat.constants)).encode(errors="replace"))
        return Trigger(pattern, form, mark, words)

    def _pattern(self, part: Transition) -> Pattern:
        """With no trigger, a pattern that passes no events. Raises ValueError."""
        on, after = part.on, part.after
        if on is None:
            if isinstance(after, Parameter):
                self._durations.add(after._name)
            if not isinstance(after, Expression):
                after = seconds(0 if after is None else after)
            return wait(after)
        if isinstance(on, type) and issubclass(on, Event):
            return every(match(on))
        if not isinstance(on, Pattern):
            raise ValueError(f"on is a pattern or an event class, not {on!r}")
        return every(on) if isinstance(on, Template | Qualified) else on

    def _check_call(self, part: Part, function: Action | None, plan: Plan) -> None:
        for problem in action_problems(function, 1, plan) if callable(function) else ():
            self._refuse(part, problem)

    def _state_name(self, part: Transition, state: object) -> str | None:
        name = state.name if isinstance(state, State) else state
        if isinstance(name, str) and name in self.stages:
            return name
        hint = suggest(str(name), self.stages) or "; declare one with name = State()"
        self._refuse(part, f"{name!r} is not a state of this scenario{hint}")
        return None

    def _check_reach(self, parts: dict[str, tuple[Part, Action | None]]) -> None:
        reached = list(self.stages)[:1]
        for name in reached:
            targets = {arrow.target for arrow in self.stages[name].arrows.values()}
            reached += [each for each in self.stages if each in targets and each not in reached]
        for name in self.stages:
            if name not in reached:
                problem = f"no transition leads to {name} from the first state, {self.initial}"
                self._refuse(parts[name][0], problem)

    def _check_the_rest(self, reserved: Collection[str]) -> None:
        cls = self._declarations.cls
        for declared in self._declarations.listeners:
            self._problems.append(
                f"{declared.place}: a scenario has transitions in place of @on;"
                " write @transition([states], on=...)"
            )
        if isinstance(hook := vars(cls).get("on_unload"), FunctionType):
            where = place(hook.__code__.co_filename, hook.__code__.co_firstlineno)
            self._problems.append(f"{where}: an instance has no on_unload; use on_end or on_die")
        for name in ("instance", "state", "scenario", *self.parameters, *self.outputs):
            if name in reserved and name in vars(cls) and not isinstance(vars(cls)[name], Part):
                self._problems.append(f"{caller()}: Scenario itself uses the name {name!r}")

    def _refuse(self, part: Part, problem: str) -> None:
        self._problems.append(f"{part.place}: {problem}")


def _duration_words(after: object) -> str:
    if isinstance(after, Expression):
        return after._name if isinstance(after, Parameter) else "a computed time"
    return after if isinstance(after, str) else f"{seconds(after):g}s"
