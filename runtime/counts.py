"""What a context counts while someone may look. Without it, no counting code is generated."""

import re
from collections.abc import Callable
from traceback import walk_tb
from types import CodeType
from typing import TYPE_CHECKING, Any

from .errors import place
from .events import Event
from .source import indent

if TYPE_CHECKING:
    from .groups import Group
    from .plans import Plan

_COUNTING = re.compile(r"\b(g\d+)\.count \+= 1\.0$", re.MULTILINE)


class Meter:
    """The count is a float because Python adds to one of those fastest."""

    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0.0


class ActionMeter(Meter):
    """Counts the matches of all the listeners that share an action."""

    __slots__ = ("errors", "name", "place", "plans", "seconds")

    def __init__(self, function: Any) -> None:
        super().__init__()
        code = getattr(function, "__code__", None)
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.place = place(code.co_filename, code.co_firstlineno) if code else ""
        self.plans: set[Plan] = set()
        self.errors, self.seconds = 0, 0.0

    def kinds(self) -> set[type[Event]]:
        return {step.template.kind for plan in self.plans for step in plan.templates()}


class GroupMeters:
    def __init__(self, before: dict[type, float]) -> None:
        self.actions: dict[object, ActionMeter] = {}
        self.before = before
        """The context's events, by class, until this monitor came."""
        self.errors = 0


class Counts:
    def __init__(self) -> None:
        self.events: dict[type, Meter] = {}
        self.groups: dict[Group, GroupMeters] = {}

    def of_kind(self, kind: type) -> Meter:
        return self.events.setdefault(kind, Meter())

    def of_group(self, group: Group) -> GroupMeters:
        if group not in self.groups:
            before = {kind: meter.count for kind, meter in self.events.items()}
            self.groups[group] = GroupMeters(before)
            for declared in group.declarations.listeners:
                self.of_action(group, declared.function, declared.plan)
        return self.groups[group]

    def of_action(self, group: Group, function: Callable[..., object], plan: Plan) -> ActionMeter:
        """By its code, since a closure is a new function each time."""
        actions = (self.groups.get(group) or self.of_group(group)).actions
        code = getattr(function, "__code__", None) or type(function)
        if (meter := actions.get(code)) is None:
            meter = actions[code] = ActionMeter(function)
        meter.plans.add(plan)
        return meter

    def heard(self, group: Group, kinds: set[type[Event]]) -> int:
        """How many events of those classes the context has taken since the monitor came."""
        before, bases = self.of_group(group).before, tuple(kinds)
        meters = [(kind, meter) for kind, meter in self.events.items() if issubclass(kind, bases)]
        return int(sum(meter.count - before.get(kind, 0) for kind, meter in meters))

    def note_error(self, group: Group, error: Exception) -> None:
        meters = self.of_group(group)
        meters.errors += 1
        codes: list[CodeType] = [frame.f_code for frame, _ in walk_tb(error.__traceback__)]
        if meter := next(filter(None, map(meters.actions.get, codes)), None):
            meter.errors += 1


def count_source(meter: str) -> str:
    return f"{meter}.count += 1.0"


def counting_locally(lines: list[str], kinds: list[str]) -> list[str]:
    """The body of the batch loop's function, made to count in its own variables until it returns.

    `kinds` has the counting line of each branch, if `events` iterates over a list. The first then
    need not run, since it gets what the others leave of the list's length, and no `strays` do.
    """
    meters = dict.fromkeys(_COUNTING.findall("\n".join(lines)))
    start = [f"count_{each} = 0.0" for each in meters]
    end = [f"{each}.count += count_{each}" for each in meters]
    if kinds:
        first, *others = _COUNTING.findall("\n".join(kinds))
        lines = [line.replace(kinds[0], "pass") for line in lines]
        less = "".join(f" - count_{each}" for each in others)
        start.append("length = events.__length_hint__()")
        end.append(f"{first}.count += length - events.__length_hint__() - strays{less}")
    body = [_COUNTING.sub(r"count_\1 += 1.0", line) for line in lines]
    return [*start, "strays = 0", "try:", *indent(body), "finally:", *indent(end or ["pass"])]
