"""What the steps of a stream are given: ways to read a row, durations and counts."""

from collections.abc import Callable
from typing import Any

import msgspec

from ..conditions import Condition
from ..durations import seconds
from ..errors import DefinitionError, caller
from ..expressions import Expression, Flattening, Form
from ..fields import signature_of
from ..scalars import native

Getter = str | Callable[..., Any]
"""The name or path of a field of a row's first value, or a function of all the row's values."""

CALENDAR = ("day", "week", "month", "quarter", "year")

_SHORTEST = 1e-6  # any less is lost when it is added to a time
_ANY_NUMBER = 1000


class Operand(msgspec.Struct, frozen=True, eq=False):
    def _form(self, flat: Flattening) -> Form:
        raise NotImplementedError


class Name(Operand, frozen=True):
    field: str

    def _form(self, flat: Flattening) -> Form:
        return ("name", self.field)


class Call(Operand, frozen=True):
    function: Callable[..., Any]
    extra: tuple[Any, ...]
    least: int
    most: int
    makes: type[msgspec.Struct] | None
    is_test: bool = False  # whether a false result stands for a missing value

    def _form(self, flat: Flattening) -> Form:
        flat.constants.append(self.function)
        extra = tuple(map(flat.value, self.extra))
        return ("call", extra, self.least, self.most, self.makes, self.is_test)


class Setting(Operand, frozen=True):
    name: str
    check: str  # one of CHECKS
    value: Any

    def _form(self, flat: Flattening) -> Form:
        return (self.name, self.check, flat.value(self.value))


def getter(step: str, given: Getter, extra: tuple[Any, ...] = ()) -> Name | Call:
    if isinstance(given, str) and given and not extra:
        return Name(given)
    if not callable(given):
        wrong = repr(given)
        if isinstance(given, Condition):
            wrong = "a condition; those go in the source, as in stream(Tick, price=above(5))"
        elif isinstance(given, Expression):
            wrong = "a parameter or a field of a template"
        raise DefinitionError(
            f"{caller()}: {step}() takes the name of a field, or a function, not {wrong}"
        )
    try:
        signature = signature_of(given)
    except ValueError:  # some built-ins have none
        return Call(given, extra, 0, _ANY_NUMBER, None)
    parameters = signature.parameters.values()
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    least = sum(each.default is each.empty for each in positional)
    open_ended = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    makes = given if isinstance(given, type) else signature.return_annotation
    is_struct = isinstance(makes, type) and issubclass(makes, msgspec.Struct)
    most = _ANY_NUMBER if open_ended else len(positional)
    return Call(given, extra, least, most, makes if is_struct else None)


def setting(name: str, check: str, value: Any) -> Setting:
    """A parameter or a field of an earlier match is checked once it has a value."""
    try:
        return Setting(
            name, check, value if isinstance(value, Expression) else CHECKS[check](value)
        )
    except ValueError as error:
        raise DefinitionError(f"{caller()}: {error}") from None


def _duration(value: Any) -> float:
    if (length := seconds(value)) < _SHORTEST:
        raise ValueError(f"a duration in a stream is a microsecond or more, not {value!r}")
    return length


def _period(value: Any) -> float | str:
    return value if value in CALENDAR else _duration(value)


def _count(value: Any) -> int:
    if type(value := native(value)) is not int or value < 1:
        raise ValueError(f"a count in a stream is a whole number of 1 or more, not {value!r}")
    return value


CHECKS: dict[str, Callable[[Any], Any]] = {
    "duration": _duration,
    "period": _period,
    "count": _count,
}
