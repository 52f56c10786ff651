"""Patterns as the user writes them: immutable data, which flattens to a form and constants."""

import sys
from collections.abc import Callable
from types import CodeType
from typing import Any, NoReturn

import msgspec

from .conditions import Condition
from .durations import Duration, seconds
from .errors import DefinitionError, caller
from .events import Event
from .expressions import MAX_DEPTH, Expression, FieldReference, Flattening, Form
from .scalars import native
from .schedule import next_time


class Pattern(msgspec.Struct, frozen=True, eq=False):
    """Attribute names here start with an underscore, as the others name a template's fields."""

    def _form(self, flat: Flattening) -> Form:
        raise NotImplementedError

    def __rshift__(self, other: Pattern) -> Pattern:
        return _chain("then", self, other)

    def __and__(self, other: Pattern) -> Pattern:
        return _chain("and", self, other)

    def __or__(self, other: Pattern) -> Pattern:
        return _chain("or", self, other)

    def __xor__(self, other: Pattern) -> Pattern:
        return _chain("xor", self, other)

    def __invert__(self) -> Pattern:
        return Combination("not", (self,))

    def __rrshift__(self, other: object) -> NoReturn:
        raise _not_a_pattern(other)

    __rand__ = __ror__ = __rxor__ = __rrshift__

    def __bool__(self) -> NoReturn:
        raise DefinitionError(
            f"{caller()}: a pattern is not true or false yet. Write p & q for 'and',"
            " p | q for 'or', ~p for 'not' and p >> q for 'then'"
        )


class Template(Pattern, frozen=True):
    _kind: type[Event]
    _predicates: tuple[Callable[[Any], object], ...]
    _conditions: dict[str, Any]
    _code: CodeType
    _line: int

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return FieldReference(self, name)

    def _form(self, flat: Flattening, phase: str = "ordinary", count: int = 0) -> Form:
        number, predicates = flat.number(self), self._predicates
        conditions: Form = ()
        for name, wanted in self._conditions.items():
            if type(wanted) is Condition:
                condition: Form = (name, wanted.operator)
                for operand in wanted.operands:
                    condition += (flat.value(operand),)
            else:
                condition = (name, "equal", flat.value(wanted))
            conditions += (condition,)
        flat.constants += predicates
        return ("match", self._kind, number, conditions, len(predicates), phase, count)


class Qualified(Pattern, frozen=True):
    """A template inside `unmatched`, `completed` or `repeat`."""

    _template: Template
    _phase: str
    _count: int

    def _form(self, flat: Flattening) -> Form:
        return self._template._form(flat, self._phase, self._count)


class Combination(Pattern, frozen=True):
    _operator: str
    _operands: tuple[Pattern, ...]

    def _form(self, flat: Flattening) -> Form:
        form: Form = (self._operator,)
        for operand in self._operands:
            form += (operand._form(flat),)
        return form


class Timed(Pattern, frozen=True):
    _operator: str
    _duration: Any
    _operands: tuple[Pattern, ...]

    def _form(self, flat: Flattening) -> Form:
        is_known = type(self._duration) is float
        # None marks a fraction of a second, so that only those plans pay for rounding.
        zero = None if is_known and self._duration % 1 else is_known and not self._duration
        duration = flat.value(self._duration)
        return (self._operator, duration, zero, *[each._form(flat) for each in self._operands])


class Scheduled(Pattern, frozen=True):
    _cron: str
    _zone: str

    def _form(self, flat: Flattening) -> Form:
        return ("at", self._cron, self._zone)


def match(
    kind: type[Event], /, *predicates: Callable[[Any], object], **conditions: Any
) -> Template:
    """A template: an event of class `kind` that meets the conditions, then the predicates."""
    if not (isinstance(kind, type) and issubclass(kind, Event)):
        raise DefinitionError(f"{caller()}: match() takes an Event class first, not {kind!r}")
    if predicates and not all(map(callable, predicates)):
        raise DefinitionError(
            f"{caller()}: after the class, match() takes functions of the event, and conditions"
            f" by field name, as in match({kind.__name__}, price=above(5))"
        )
    frame = sys._getframe(1)
    return Template(kind, predicates, conditions, frame.f_code, frame.f_lineno)


def every(pattern: Pattern) -> Pattern:
    """True each time `pattern` is; it starts afresh when it fires or fails."""
    return Combination("every", (checked(pattern),))


def within(duration: Duration, pattern: Pattern) -> Pattern:
    """True if `pattern` is, strictly less than `duration` after it started."""
    return Timed("within", _duration(duration), (checked(pattern),))


def wait(duration: Duration) -> Pattern:
    """True `duration` after it started."""
    return Timed("wait", _duration(duration), ())


def at(cron: str, tz: str = "UTC") -> Pattern:
    """True at the next time that fits the cron expression, in the zone `tz`."""
    try:
        next_time(cron, tz, 0.0)
    except ValueError as error:
        raise DefinitionError(f"{caller()}: at({cron!r}, tz={tz!r}): {error}") from None
    return Scheduled(cron, tz)


def repeat(count: int, template: Template) -> Pattern:
    """True once the template has matched `count` times. The action gets a list."""
    if type(count := native(count)) is not int or count < 1:
        raise DefinitionError(f"{caller()}: repeat() takes a count of 1 or more, not {count!r}")
    return _qualify("repeat", template, "ordinary", count)


def unmatched(template: Template) -> Pattern:
    """An event that fits the template, and that no ordinary template in the context took."""
    return _qualify("unmatched", template, "unmatched", 0)


def completed(template: Template) -> Pattern:
    """An event that fits the template, once it and all that it routed are done."""
    return _qualify("completed", template, "completed", 0)


def _qualify(name: str, template: Template, phase: str, count: int) -> Pattern:
    if not isinstance(checked(template), Template):
        raise DefinitionError(f"{caller()}: {name}() takes one template, made by match()")
    return Qualified(template, phase, count)


def _chain(operator: str, left: Pattern, right: Pattern) -> Pattern:
    operands: list[Pattern] = []
    for side in (left, checked(right)):
        if isinstance(side, Combination) and side._operator == operator:
            operands += side._operands
        else:
            operands.append(side)
    return Combination(operator, tuple(operands))


def _duration(duration: Duration) -> Any:
    if isinstance(duration, Pattern):
        raise DefinitionError(f'{caller()}: the duration comes first, as in within("5m", pattern)')
    try:
        return duration if isinstance(duration, Expression) else seconds(duration)
    except ValueError as error:
        raise DefinitionError(f"{caller()}: {error}") from None


def flattened(pattern: Pattern) -> tuple[Form, Flattening]:
    flat = Flattening()
    try:
        return checked(pattern)._form(flat), flat
    except RecursionError:
        raise DefinitionError(f"{caller()}: patterns nest at most {MAX_DEPTH} deep") from None


def checked(pattern: Pattern) -> Pattern:
    if not isinstance(pattern, Pattern):
        raise _not_a_pattern(pattern)
    return pattern


def _not_a_pattern(thing: object) -> DefinitionError:
    if isinstance(thing, type) and issubclass(thing, Event):
        name = thing.__name__
        return DefinitionError(f"{caller()}: {name} is not a pattern; write match({name})")
    return DefinitionError(f"{caller()}: {thing!r} is not a pattern")
