"""A pattern's form, checked and turned into the tree of steps that its listeners share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from .durations import seconds
from .errors import place
from .events import Event
from .expressions import MAX_DEPTH, Form
from .matcher import Table
from .mistakes import template_mistakes
from .patterns import Template
from .source import define
from .source_events import SourceDown, SourceUp
from .templates import HELPERS, Admits, TemplatePlan
from .values import Scope, Values

KeyFields = Callable[[type[Event]], tuple[str, ...]]
"""The fields that hold a session's key in an event class. Raises ValueError if it has none."""


class Step:
    """One operator or template. "now" is a `~` outside `&`, which is true as it starts."""

    __slots__ = (
        "advance",
        "children",
        "cron",
        "duration",
        "duration_source",
        "index",
        "leads",
        "lost",
        "negated",
        "node",
        "number",
        "operator",
        "parent",
        "recurring",
        "repeats",
        "slots",
        "start",
        "stop",
        "table",
        "take",
        "tell",
        "template",
        "whole",
        "zero",
    )
    slots: slice  # where the events of the templates in it go
    template: TemplatePlan
    table: Table
    node: Any  # the class of its running copies
    duration: Callable[..., float]
    duration_source: str
    zero: bool
    whole: bool  # whether the duration is sure to be whole seconds
    cron: tuple[str, str]

    # `compiling` writes these for the context that the plan is tied to.
    start: Callable[..., Any]
    """Of `listener, parent, bound`. Returns the new node."""
    stop: Callable[[Any], None]
    take: Callable[[Any, Event | None], Sequence[Any]]
    """An event or its time reaches a leaf. Returns the firings."""
    tell: Callable[[Any, Sequence[Any], Event | None], Sequence[Any]]
    """Gives a node's firings to its parent, and returns the parent's; or else to the action."""
    advance: Callable[[Any, Event | None], object]
    """`take`, then `tell` up to the action, for an event that reaches one leaf of the listener."""
    lost: Callable[[], Step]
    """A leaf that stands in for it if its values cannot be worked out, and fails at once."""

    def __init__(self, operator: str, number: int) -> None:
        self.operator = operator
        self.number = number
        self.children: list[Step] = []
        self.parent: Step | None = None
        self.index = 0  # among its siblings
        self.negated = False  # whether it stands after ~ in a conjunction
        self.repeats = False  # a template that stays, which is all that every(template) needs
        self.recurring = False  # whether it can start again and again with no event
        self.leads = False  # whether an every() above it may start it at once


class Plan:
    def __init__(
        self, form: Form, parameters: dict[str, Any], key_fields: KeyFields, admits: Admits
    ) -> None:
        self.form = form
        self.steps: list[Step] = []
        self.arguments: list[int] = []  # the slots that the action gets
        self.warnings: list[str] = []
        self._key_fields, self._admits = key_fields, admits
        self._values = Values(parameters)
        self.root, _ = self._step(form, {}, passed=True, depth=0)
        _mark_recurring(self.root, False)
        _mark_leading(self.root, False)
        self.slots = self._values.slots
        kinds = {step.template.kind for step in self.templates()}
        self.times_outage = bool(kinds) and kinds <= {SourceDown, SourceUp}
        """Whether it listens only for word of sources, so that no input can cancel its timers."""
        self.unbound = [None] * len(self.slots)
        self.parameters = self._values.parameters_used
        # Each action gets its own copy of a list, which other partial matches may share.
        copy = "bound[{0}] and bound[{0}].copy()"
        self.event_sources = [
            (copy if self.slots[n][1] else "bound[{0}]").format(n) for n in self.arguments
        ]

    def templates(self) -> Iterator[Step]:
        return (step for step in self.steps if step.operator == "match")

    def problems(self, templates: Iterable[Any], default: str) -> list[str]:
        """Each problem with its template's place, or with `default` if it belongs to none."""
        places, problems = list[str](), list(self._values.problems)
        for each in templates:
            if isinstance(each, Template):
                problems += [(len(places), problem) for problem in template_mistakes(each)]
            places.append(place(each._code.co_filename, each._line))
        return [
            f"{default if number is None or number >= len(places) else places[number]}: {problem}"
            for number, problem in problems
        ]

    def _step(self, form: Form, scope: Scope, passed: bool, depth: int) -> tuple[Step, Scope]:
        """The step, and the scope once it is true."""
        operator, *operands = form
        if depth > MAX_DEPTH:
            self._values.problems.append((None, f"patterns nest at most {MAX_DEPTH} deep"))
            operator, operands = "or", []
        if operator == "stream":
            return self._stream(form, scope, passed, depth)
        if operator == "every" and operands[0][0] == "stream":  # it repeats already
            return self._stream(operands[0], scope, passed, depth)
        if operator == "every" and operands[0][0] == "match" and not operands[0][-1]:
            step, scope = self._step(operands[0], scope, passed, depth)
            step.repeats = True
            return step, scope
        step = Step(operator, len(self.steps))
        self.steps.append(step)
        first_slot = len(self._values.slots)
        if operator == "match":
            scope = self._template(step, form, scope, passed)
        elif operator == "at":
            step.cron = (operands[0], operands[1])
        else:
            if operator in ("wait", "within"):
                duration, zero, *operands = operands
                step.zero, step.whole = bool(zero), duration is float and zero is not None
                source = self._values.source(duration, scope, None)[0]
                source = source if duration is float else f"seconds({source})"
                step.duration_source = source
                names = {**HELPERS, "seconds": seconds}
                step.duration = define("bound, constants, owner", [f"return {source}"], names)
            scope = self._operands(step, operands, scope, passed, depth + 1)
        step.slots = slice(first_slot, len(self._values.slots))
        if operator == "every" and any(_outcomes(step.children[0], timers=False)):
            problem = "every() would start without end at one instant; let it wait for an event"
            self._values.problems.append((None, f"{problem} or for some time"))
        return step, scope

    def _stream(self, form: Form, scope: Scope, passed: bool, depth: int) -> tuple[Step, Scope]:
        from .streams.planning import plan_stream  # which builds on this module

        step = plan_stream(
            form, self.steps, self._values, scope, lambda t: self._step(t, scope, False, depth)[0]
        )
        if passed:
            self.arguments += step.columns
        return step, {**scope, step.label: (step.columns.start,)}

    def _template(self, step: Step, form: Form, scope: Scope, passed: bool) -> Scope:
        _, kind, number, *_, count = form
        try:
            key = self._key_fields(kind)
        except ValueError as error:
            self._values.problems.append((number, str(error)))
            key = ()
        step.template = TemplatePlan(form, self._values, scope, key, self._admits)
        slot = len(self._values.slots)
        self._values.slots.append((kind, bool(count)))
        if passed:
            self.arguments.append(slot)
        return {**scope, number: (slot,)}

    def _operands(
        self, step: Step, operands: list[Form], scope: Scope, passed: bool, depth: int
    ) -> Scope:
        operator, after = step.operator, []
        for index, operand in enumerate(operands):
            negated = operator == "and" and operand[0] == "not"
            inside = passed and not negated and operator != "not"
            child, reached = self._step(operand[1] if negated else operand, scope, inside, depth)
            child.index, child.negated = index, negated
            step.children.append(child)
            if operator == "then":
                scope = reached
            elif not negated:
                after.append(reached)
        if operator == "not" or (operator == "and" and not after):
            step.operator = "now"
            self.warnings.append(
                "~ outside & is true at once and waits for nothing;"
                ' for an absence write a >> (wait("1h") & ~b)'
            )
            return scope
        if operator == "and":
            changed = [item for side in after for item in side.items() if item not in scope.items()]
            return {**scope, **dict(changed)}
        if not after:
            return scope
        common = set.intersection(*map(set, after))
        return {
            number: tuple(sorted({slot for side in after for slot in side[number]}, reverse=True))
            for number in common
        }


def repeats(step: Step) -> bool:
    """Whether the step can be true more than once."""
    if step.operator in ("every", "stream") or step.repeats:
        return True
    return step.operator != "now" and any(repeats(c) for c in step.children if not c.negated)


def _outcomes(step: Step, timers: bool) -> tuple[bool, bool]:
    """Whether the step can fire, and fail, with no event; and with no time, unless `timers`."""
    operator = step.operator
    if operator in ("match", "now", "stream"):
        return operator == "now", False
    if operator in ("wait", "at"):
        return timers or (operator == "wait" and step.zero), False
    found = [_outcomes(child, timers) for child in step.children]
    fires, fails = [fire for fire, _ in found], [fail for _, fail in found]
    if operator == "within":
        return fires[0] and not step.zero, fails[0] or timers or step.zero
    if operator == "every":
        return fires[0], False
    if operator == "then":
        return all(fires), any(fail and all(fires[:n]) for n, fail in enumerate(fails))
    if operator == "and":
        sides = list(zip(step.children, fires, fails, strict=True))
        return (
            all(fire for child, fire, _ in sides if not child.negated),
            any(fire if child.negated else fail for child, fire, fail in sides),
        )
    return any(fires), all(fails)


def _ticks(step: Step) -> bool:
    """Whether the step can go on firing for ever with no event."""
    children = [child for child in step.children if not child.negated]
    if step.operator in ("now", "within"):
        return False
    if step.operator == "every" and _outcomes(step, timers=True)[0]:
        return True
    return any(
        _ticks(child)
        and (step.operator != "then" or all(_outcomes(c, True)[0] for c in children[n + 1 :]))
        for n, child in enumerate(children)
    )


def _mark_recurring(step: Step, again: bool) -> None:
    step.recurring = again
    for child in step.children:
        if step.operator == "every":
            again = again or any(_outcomes(child, timers=True))
        _mark_recurring(child, again)
        if step.operator == "then":
            again = (again and _outcomes(child, timers=True)[0]) or _ticks(child)


def _mark_leading(step: Step, leads: bool) -> None:
    step.leads = leads
    for child in step.children:
        _mark_leading(child, leads or step.operator == "every")
        if step.operator == "then":
            leads = leads and _outcomes(child, timers=False)[0]
