"""Conditions on one field of an event."""

import re
from collections.abc import Iterable
from typing import Any, NoReturn

import msgspec

from .errors import DefinitionError, caller
from .expressions import Expression


class Condition(msgspec.Struct, frozen=True, eq=False):
    operator: str
    operands: tuple[Any, ...]

    def __bool__(self, *_: object) -> NoReturn:
        raise DefinitionError(
            f"{caller()}: conditions cannot be joined with and, or, not, & or |. Write"
            " between(lo, hi), one_of(...), other_than(...) or a predicate:"
            " match(Tick, lambda tick: ...)"
        )

    __and__ = __or__ = __invert__ = __bool__


def above(limit: Any) -> Condition:
    """The field is greater than `limit`."""
    return Condition("above", (limit,))


def at_least(limit: Any) -> Condition:
    """The field is `limit` or greater."""
    return Condition("at_least", (limit,))


def below(limit: Any) -> Condition:
    """The field is less than `limit`."""
    return Condition("below", (limit,))


def at_most(limit: Any) -> Condition:
    """The field is `limit` or less."""
    return Condition("at_most", (limit,))


def between(lo: Any, hi: Any, *, include_lo: bool = True, include_hi: bool = True) -> Condition:
    """The field lies between two ends. Ends in the wrong order are swapped."""
    if include_lo:
        return Condition("[]" if include_hi else "[)", (lo, hi))
    return Condition("(]" if include_hi else "()", (lo, hi))


def one_of(*values: Any) -> Condition:
    """The field equals one of the values, given one by one or as a list, set or generator."""
    return Condition("one_of", _spread(values))


def other_than(*values: Any) -> Condition:
    """The field equals none of the values, given as for `one_of`."""
    return Condition("other_than", _spread(values))


def starts_with(prefix: Any) -> Condition:
    """The field is text that starts with `prefix`."""
    return Condition("starts_with", (prefix,))


def regex(expression: Any) -> Condition:
    """The regular expression is found somewhere in the field, as by `re.search`."""
    if not isinstance(expression, Expression):
        try:
            expression = re.compile(expression)
        except (re.error, TypeError) as error:
            raise DefinitionError(f"{caller()}: regex({expression!r}): {error}") from None
    return Condition("regex", (expression,))


def _spread(values: tuple[Any, ...]) -> tuple[Any, ...]:
    """One operand that is a collection, or one operand for each value if any is an expression."""
    if len(values) == 1 and isinstance(values[0], Iterable):
        if isinstance(values[0], Expression):
            return values
        if not isinstance(values[0], str | bytes):
            values = tuple(values[0])
    if any(isinstance(value, Expression) for value in values):
        return values
    try:
        return (frozenset(values),)
    except TypeError:
        return (list(values),)
