"""Checks the form of a stream, and writes its steps as functions.

The steps from one window to the next become one function, in which the row is `c0, c1, ...`.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

from ..attributes import Field, classes_at, field_at
from ..expressions import Form
from ..fields import NUMBERS, Classes, but_none, comparable, describe, hashable, signature_of
from ..keys import missing_source
from ..plans import Step
from ..source import as_tuple, define, grouped, literal
from ..templates import HELPERS
from ..untyped import as_given, as_number_if_any
from ..values import Scope, Values, unchecked_source
from .aggregate import Aggregate
from .arriving import arrival_source
from .builder import Window
from .closing import Batches, Gaps, Periods
from .flow import Flow, Source, StreamStep
from .fragments import COUNT_SOURCE, MAY_BE_LATE, Fragment
from .operands import CHECKS
from .panes import Chunk, Pane
from .parts import Part
from .picks import Index
from .ranks import Extreme
from .stages import Keys, Stage
from .sums import Count
from .trails import Trail, write_trail
from .windows import Empty, Sliding, Throttle

_CLOSING = {"tumbling": Periods, "hopping": Periods, "batch": Batches, "gap": Gaps}
_WINDOWS = ("within", "last", "unique", "unbounded", *_CLOSING)
_TRIGGERS = ("on_arrival", "on_leave", "on_close")
_TIMED = {"within", "tumbling", "hopping", "gap", "once_per"}
_NO_WINDOW = "no window or join can take the row"


class _KeyPart(NamedTuple):
    source: str
    classes: Classes
    name: str  # for messages
    attribute: str | None


def plan_stream(
    form: Form, steps: list[Step], values: Values, scope: Scope, template: Callable[[Form], Step]
) -> StreamStep:
    """Adds the stream's steps to `steps`, and last of all the slots of its row to `values`."""
    # Only the steps that enclose this one have no slots yet.
    if any(each.operator == "every" and not hasattr(each, "slots") for each in steps):
        problem = (
            "a stream repeats by itself, and inside every() each row would start one more copy of"
            " it; write stream(...) >> ..., or every(...) >> stream(...)"
        )
        values.problems.append((form[1], problem))
    step = StreamStep(form[1], len(steps))
    step.node = Flow
    steps.append(step)
    first_slot = len(values.slots)
    writer = _Writer(step, steps, values, scope, template)
    writer.read(form)
    writer.end_window()
    if writer.idle_by is not None:
        problem = "by() has no effect here: it goes before the window, once_per() or join()"
        values.problems.append((writer.idle_by, problem))
    writer.end_function([COUNT_SOURCE, f"$action({', '.join(writer.row())})"])
    step.columns = range(len(values.slots), len(values.slots) + len(writer.columns))
    step.origin, step.closed = writer.origin, writer.closed
    values.slots += [(kind, False) for kind in writer.columns]
    values.widths[step.label] = len(writer.columns)
    step.slots = slice(first_slot, len(values.slots))
    return step


class _Writer:
    """Follows one stream from its template on. The other side of a join has its own."""

    def __init__(
        self,
        step: StreamStep,
        steps: list[Step],
        values: Values,
        scope: Scope,
        template: Callable[[Form], Step],
    ) -> None:
        self.step, self.steps, self.values, self.scope = step, steps, values, scope
        self.template = template
        self.columns: list[Any] = []  # the class of each value of the row
        self.key: list[Classes] = []
        self.unchecked: list[str] = []  # lines that the next window needs, for a missing key
        self.keys: Keys = {}
        self.origin: Step | None = None  # the template whose event is the row's first value
        self.closed: Keys = {}
        self.lines: list[str] = []
        self.depth = 0  # of the next line
        self.arguments = ""
        self.upstream: list[Stage] = []  # whose rows the function in hand takes, if any's
        self.before: list[Stage] = []  # the last stages so far
        self.window: Stage | None = None  # one that later steps may still add to
        self.idle_by: int | None = None  # the number of a by() that no window has followed
        self.lag = 0
        self.on_arrival = True  # whether each row comes as its event does
        self.number = self.window_number = 0  # of the step in hand, for its line

    def read(self, form: Form) -> None:
        _, _, template, *steps = form
        source = self.source = self.origin = self.template(("every", template))
        source.node, source.index = Source, len(self.step.children)
        self.step.children.append(source)
        self.columns, self.keys = [source.template.kind], {source: ()}
        self.arguments, self.lines = "c0", [] if steps and steps[0][0] == "by" else ["key = None"]
        self._write(f"if {MAY_BE_LATE}: $node.event = c0")
        for operator, self.number, *operands in steps:
            if operator in _WINDOWS:
                self._window(operator, operands)
            elif operator in _TRIGGERS:
                self._open_window().triggers.add(operator)
            elif operator in ("aggregate", "join"):
                getattr(self, f"_{operator}")(*operands)
            else:
                self.end_window()
                getattr(self, f"_{operator}")(*operands)

    def row(self) -> list[str]:
        return [f"c{n}" for n in range(len(self.columns))]

    def end_function(self, last: list[str]) -> None:
        self._write(*last)
        fragment = Fragment(self.arguments, self.lines, owned=True)
        for stage in self.upstream:
            stage.onward = fragment.function
        if not self.upstream:
            self.step.feeds[self.source] = fragment

    def end_window(self) -> None:
        stage, self.window = self.window, None
        if stage is None:
            return
        closes = bool(_CLOSING.keys() & stage.kinds)
        if not (stage.parts or stage.triggers):
            self._window_problem(
                "nothing uses this window: follow it at once with aggregate(), on_arrival(),"
                " on_leave(), on_close() or join(); by() and where() go before it"
            )
        stage.triggers = stage.triggers or {"on_close" if closes else "on_arrival"}
        if "on_close" in stage.triggers and not closes:
            self._window_problem("on_close() needs tumbling(), hopping(), batch() or gap()")
        elif "on_close" in stage.triggers and len(stage.triggers) > 1:
            self._window_problem("on_close() gives other rows than on_arrival() and on_leave() do")
        elif "on_leave" in stage.triggers and stage.kinds in ([], ["unbounded"]):
            self._window_problem("on_leave() needs a window that items leave")
        results = [object] * len(stage.parts)
        self._enter(stage)
        self.on_arrival &= stage.triggers == {"on_arrival"}
        if "on_close" in stage.triggers:
            self.columns, self.origin, self.closed = [Window], None, self.keys
        aligned = "on_close" in stage.triggers and stage.keeper is Periods
        self.lag += aligned
        if "on_leave" in stage.triggers or stage.keeper is Gaps:
            self.lag = 0
        self.columns += results
        if stage.keeper is not Trail:
            self._start_function([stage])

    def _write(self, *lines: str) -> None:
        self.lines += ["    " * self.depth + line for line in lines]

    def _problem(self, problem: str) -> None:
        self.values.problems.append((self.number, problem))

    def _window_problem(self, problem: str) -> None:
        self.values.problems.append((self.window_number, problem))

    def _start_function(self, upstream: list[Stage]) -> None:
        self.upstream, self.lines, self.depth = upstream, [], 0
        self.arguments = ", ".join(["key", *self.row()])

    def _enter(self, stage: Stage, keeper: type | None = None) -> None:
        """Write the lines that give the row to a stage that is now complete."""
        self._write(*self.unchecked)
        self.unchecked = []
        stage.settle()
        for part in stage.parts:
            if stage.removal != "never" and part.cls.remove is Aggregate.remove:
                self._window_problem(f"{part.cls.__name__} needs a remove() for this window")
        closing = next((_CLOSING[kind] for kind in stage.kinds if kind in _CLOSING), None)
        stage.keeper = keeper or closing or (Trail if stage.is_trail() else Sliding)
        stage.operator = "window" if _TIMED.intersection(stage.kinds) else "pane"
        stage.lag = self.lag
        stage.takes_late = self.on_arrival and (stage.operator == "window" or keeper is Empty)
        settings = ", ".join(f"{name!r}: {source}" for name, source in stage.sources.items())
        names = {**HELPERS, "checks": CHECKS}
        stage.settings = define("bound, constants, owner", [f"return {{{settings}}}"], names)
        for earlier in self.before:
            earlier.following = stage
        self.before = [stage]
        if stage.keeper is Trail:
            if stage.takes_late:
                self._write(f"if not ({MAY_BE_LATE} and $window{stage.index}.leaves_out(key)):")
                self.depth += 1
            self._write(*write_trail(stage, len(self.columns)))
        else:
            self.end_function(arrival_source(stage, self.row()))
        stage.write_functions()

    def _open_window(self) -> Stage:
        if self.window is None:
            stage = self.window = Stage(len(self.steps), len(self.step.stages), self.keys)
            stage.node, stage.chunks = Pane, Step("chunk", len(self.steps) + 1)
            stage.chunks.node = Chunk
            self.steps += [stage, stage.chunks]
            self.step.stages.append(stage)
            self.window_number, self.idle_by = self.number, None
        return self.window

    def _window(self, kind: str, operands: list[Any]) -> Stage:
        if self.window is not None and (self.window.parts or self.window.triggers):
            self.end_window()
        stage = self._open_window()
        for other in stage.kinds:
            pair = {kind, other}
            if kind == other or pair & {"batch", "unbounded"} or pair <= _TIMED:
                self._problem(
                    f"{kind}() cannot share a window with {other}(); to feed one window into"
                    " the next, put aggregate() between them"
                )
        stage.kinds.append(kind)
        if kind == "unique":
            stage.unique = grouped(self._read_keys("u", list(map(self._key_part, operands))))
            return stage
        zone, *settings = operands
        stage.zone = zone or stage.zone
        for name, check, value in settings:
            stage.sources[name] = f"checks[{check!r}]({self._value(value)})"
        return stage

    def _where(self, predicate: Form) -> None:
        self._write(f"if {self._getter(predicate)[0]}:")
        self.depth += 1

    def _select(self, value: Form) -> None:
        source, _ = self._getter(value)
        self._write(f"c0 = {source}")
        makes = value[4] if value[0] == "call" else None
        self.columns, self.origin, self.closed = [makes or object], None, {}

    def _by(self, *parts: Form) -> None:
        found = [self._key_part(each) for each in parts]
        self._write(f"key = {grouped([each.source for each in found]) if found else None}")
        places = [f"key[{n}]" for n in range(len(found))] if len(found) != 1 else ["key"]
        self.unchecked = list(map(_check_source, places, found))
        self.key, self.idle_by = [each.classes for each in found], self.number
        fields = tuple(each.attribute for each in found)
        self.keys = {self.origin: fields} if self.origin else {}
        if fields == ("key",) and self.closed:
            self.keys = self.closed

    def _once_per(self, *operands: Any) -> None:
        stage = self._window("once_per", list(operands))
        self.window, stage.removal = None, "oldest"
        self._enter(stage, Throttle)
        self._start_function([stage])

    def _aggregate(self, *aggregations: Form) -> None:
        stage = self._open_window()
        for cls, *inputs in aggregations:
            options = self.values.constant()
            compares = cls._numeric or issubclass(cls, Extreme)
            found = [self._getter(each, compares) for each in inputs]
            for each, (_, classes) in zip(inputs, found, strict=True):
                if cls._numeric and not comparable(classes, NUMBERS):
                    self._problem(f"{each[1]} is {describe(classes)}, but this needs a number")
                elif cls is Count and classes == (bool,):
                    self._problem(
                        f"count({each[1]!r}) would count every row, as False is a value too;"
                        f" for those that are true write total({each[1]!r})"
                    )
            if problem := _misfit(cls, len(inputs)):
                self._problem(problem)
            has_ints = not found or int in found[0][1]
            inline = cls._inlines and cls._inlines[not has_ints]
            stage.parts.append(Part(cls, options, [source for source, _ in found], inline))

    def _join(self, other: Form, on: Form, other_on: Form) -> None:
        right = _Writer(self.step, self.steps, self.values, self.scope, self.template)
        right.read(other)
        right.number = self.number
        (first, ours), (second, theirs) = self._join_side(on), right._join_side(other_on)
        first.partner, second.partner, first.is_left = second, first, True
        if not (first.kinds or second.kinds):
            self._problem("join() needs a window on one side at least, such as within() or last()")
        for what, left, others in ("by()", self.key, right.key), ("on", ours, theirs):
            if len(left) != len(others):
                self._problem(
                    f"the two sides of join() need as many fields as each other in {what}"
                )
            for a, b in zip(map(but_none, left), map(but_none, others), strict=False):
                if not comparable(a, b) or _is_inexact(a, b) or _is_inexact(b, a):
                    self._problem(f"join() cannot pair {describe(a)} with {describe(b)} in {what}")
        self.columns += right.columns
        self.on_arrival &= right.on_arrival
        self.keys, self.lag, self.before = self.keys | right.keys, 0, [first, second]
        self._start_function([first, second])

    def _join_side(self, on: Form) -> tuple[Stage, list[Classes]]:
        if self.window is not None and (self.window.parts or self.window.triggers):
            self.end_window()
        stage, self.window = self._open_window(), None
        found = [self._key_part(each) for each in on]
        # The constant makes the inputs a tuple even where there is nothing to compare.
        inputs = ["True", *self._read_keys("j", found), as_tuple(self.row())]
        stage.parts.append(Part(Index, "{}", inputs))
        self._enter(stage, None if stage.kinds else Empty)
        return stage, [each.classes for each in found]

    def _value(self, form: Any, mark: str = "") -> str:
        return self.values.source(form, self.scope, self.number, mark)[0]

    def _key_part(self, form: Form) -> _KeyPart:
        if form[0] != "name":
            return _KeyPart(*self._getter(form), "that the function gives", None)
        if (field := self._field(form)) is None:
            return _KeyPart(unchecked_source("c0", form[1]), (object,), form[1], form[1])
        if object not in field.classes and not hashable(field.classes):
            self._problem(f"{form[1]} can change, so it cannot be a key")
        # A Record's key is text, which a join can pair with no number.
        classes = classes_at(field.kind, field.key) if field.is_in_record else field.classes
        return _KeyPart(f"c0.{field.key}", classes, field.path, field.key)

    def _read_keys(self, letter: str, parts: list[_KeyPart]) -> list[str]:
        """Puts each in a variable, and returns their names."""
        names = [f"{letter}{n}" for n in range(len(parts))]
        for name, part in zip(names, parts, strict=True):
            self._write(f"{name} = {part.source}", _check_source(name, part))
        return names

    def _field(self, form: Form) -> Field | None:
        """None for a function, and where the class of the row's first value is unknown."""
        if form[0] == "name" and self.columns[0] is not object:
            try:
                return field_at(self.columns[0], form[1], computed=True)
            except LookupError as error:
                self._problem(str(error))
        return None

    def _getter(self, form: Form, compares: bool = False) -> tuple[str, Classes]:
        """The source that reads a value from the row, and the classes that it may have."""
        if field := self._field(form):
            reading = as_given if field.is_in_record else None
            reading = as_number_if_any if compares and field.is_untyped else reading
            return f"c0.{field.attribute(reading)}", field.classes
        if form[0] == "name":
            return unchecked_source("c0", form[1]), (object,)
        _, extra, least, most, _, is_test = form
        function = f"${self.values.constant()}"
        arguments = [*self.row(), *[self._value(each, "$") for each in extra]]
        if not least <= len(arguments) <= most:
            row = ", ".join("a value" if k is object else k.__name__ for k in self.columns)
            self._problem(
                f"the function cannot take {len(arguments)} argument(s): the row here is ({row})"
                + (f", and {len(extra)} more follow it" if extra else "")
            )
        call = f"{function}({', '.join(arguments)})"
        return f"(True if {call} else None)" if is_test else call, (object,)


def _check_source(value: str, part: _KeyPart) -> str:
    missing = missing_source(value, part.classes)
    return f"if {missing}: no_key({literal(part.name)}, {value}, {_NO_WINDOW!r})"


def _is_inexact(left: Classes, right: Classes) -> bool:
    """Few floats equal the Decimal that is written alike."""
    return float in left and Decimal in right and not (Decimal in left or float in right)


def _misfit(cls: type[Aggregate], inputs: int) -> str | None:
    """What is wrong with an aggregate of the user's."""
    if cls.__module__.startswith(f"{__package__}."):
        return None
    for name in ("add", "value", "remove"):
        method = getattr(cls, name)
        if method is getattr(Aggregate, name) and name != "remove":
            return f"the aggregate {cls.__name__} needs a method {name}()"
        given = 0 if name == "value" else inputs
        try:
            signature_of(method).bind(None, *[None] * given)
        except TypeError:
            return f"{cls.__name__}.{name}() cannot take {given} value(s)"
    return None
