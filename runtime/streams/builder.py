"""Streams as the user writes them: immutable data, like any other pattern."""

import sys
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NoReturn

import msgspec

from ..durations import Duration
from ..errors import DefinitionError, caller, suggest
from ..events import Event
from ..expressions import Expression, FieldReference, Flattening, Form
from ..patterns import Pattern, Template
from .aggregate import Aggregate, Aggregation
from .grids import grid
from .operands import Getter, Operand, Setting, getter, setting

Getters = Getter | Sequence[Getter]


class Window(msgspec.Struct, frozen=True):
    """A window that has closed, with the key that `by` gave it."""

    key: Any
    start: float
    end: float


class _Step(msgspec.Struct, frozen=True, eq=False):
    _operator: str
    _operands: tuple[Any, ...]
    _code: CodeType
    _line: int

    def _form(self, flat: Flattening) -> Form:
        return (self._operator, flat.number(self), *_flatten(self._operands, flat))


class _FieldOrSlip(FieldReference):
    """Any unknown name may be a field; one that is called was meant for a step."""

    __slots__ = ()

    def __call__(self, *args: object, **options: object) -> NoReturn:
        steps = [name for name in vars(Stream) if not name.startswith("_")]
        raise DefinitionError(
            f"{caller()}: a stream has no step {self._name!r}{suggest(self._name, steps)}"
        )


class Stream(Pattern, frozen=True):
    """Rows that flow through steps, in the order written. It is true for each row that comes out.

    A row starts as one event. A step's function takes the row's values as its arguments, as the
    action does; a field name reads the first value.
    """

    _source: Template
    _steps: tuple[_Step, ...]
    _code: CodeType
    _line: int

    __iter__ = None

    def __getattr__(self, name: str) -> Any:
        """A field of the row's first value, for a later template."""
        if name.startswith("_"):
            raise AttributeError(name)
        return _FieldOrSlip(self, name)

    def __getitem__(self, index: int) -> Any:
        """One of the row's values, for a later template."""
        if type(index) is not int or index < 0:
            raise DefinitionError(f"{caller()}: a row's values count from 0, not from {index!r}")
        return FieldReference(self, str(index))

    def where(self, predicate: Getter, *extra: Any) -> Stream:
        """Keep the rows for which `predicate(*row, *extra)` is true. `extra` may be parameters."""
        return self._then("where", getter("where", predicate, extra))

    def having(self, predicate: Getter, *extra: Any) -> Stream:
        """`where`, under the name that reads better after `aggregate`."""
        return self._then("where", getter("having", predicate, extra))

    def select(self, value: Getter, *extra: Any) -> Stream:
        """Replace the row with one value: a field, or `value(*row, *extra)`."""
        return self._then("select", getter("select", value, extra))

    def by(self, *key: Getter) -> Stream:
        """From here on, give each key its own windows and aggregates. With no key, end that."""
        return self._then("by", *[getter("by", each) for each in key])

    def within(self, span: Duration) -> Stream:
        """A sliding window: an item leaves when its age reaches `span`."""
        return self._then("within", None, setting("span", "duration", span))

    def last(self, count: int) -> Stream:
        """A sliding window of the newest `count` items."""
        return self._then("last", None, setting("limit", "count", count))

    def unique(self, key: Getter, *more: Getter) -> Stream:
        """A window in which an item replaces the one that has the same `key`."""
        return self._then("unique", *[getter("unique", each) for each in (key, *more)])

    def unbounded(self) -> Stream:
        """A window that nothing leaves."""
        return self._then("unbounded", None)

    def tumbling(self, size: Duration, *, tz: str | None = None) -> Stream:
        """Windows end to end, from the epoch or by the wall clock of the zone `tz`.

        `size` may also be "day", "week", "month", "quarter" or "year".
        """
        return self._then("tumbling", *_aligned(tz, setting("size", "period", size)))

    def hopping(self, size: Duration, every: Duration, *, tz: str | None = None) -> Stream:
        """Windows of `size`, one of which closes each `every`, aligned as in `tumbling`."""
        settings = setting("size", "duration", size), setting("every", "duration", every)
        return self._then("hopping", *_aligned(tz, *settings))

    def batch(self, count: int, *, every: int | None = None) -> Stream:
        """A window that closes after `count` items; or after each `every`, on the last `count`."""
        hop = [] if every is None else [setting("every", "count", every)]
        return self._then("batch", None, setting("size", "count", count), *hop)

    def gap(self, silence: Duration) -> Stream:
        """A window that closes once it has had no item for `silence`."""
        return self._then("gap", None, setting("size", "duration", silence))

    def aggregate(self, *aggregates: Aggregation) -> Stream:
        """Add these results of the window to the row."""
        given: Sequence[Any] = aggregates or [None]
        for each in given:
            if not isinstance(each, Aggregation):
                ours = isinstance(each, type) and issubclass(each, Aggregate)
                example = f'{each.__name__}.of("price")' if ours else 'mean("price"), count()'
                raise DefinitionError(
                    f"{caller()}: aggregate() takes aggregates, as in aggregate({example}),"
                    f" not {each!r}"
                )
        return self._then("aggregate", *aggregates)

    def on_arrival(self) -> Stream:
        """Give a row for each item that enters: the default, if the window never closes."""
        return self._then("on_arrival")

    def on_leave(self) -> Stream:
        """Give a row for each item that leaves, with the aggregates of what is left."""
        return self._then("on_leave")

    def on_close(self) -> Stream:
        """Give a row that starts with a `Window` as each closes: the default, if it does."""
        return self._then("on_close")

    def once_per(self, span: Duration) -> Stream:
        """After a row passes, drop those of its key until `span` has gone by."""
        return self._then("once_per", None, setting("span", "duration", span))

    def join(self, other: Stream, on: Getters = (), other_on: Getters | None = None) -> Stream:
        """Pair each row that arrives on one side with the rows in the other side's window.

        They pair if their `by` keys are equal, and `on` here equals `other_on` (or `on`) there.
        """
        if not isinstance(other, Stream):
            raise DefinitionError(f"{caller()}: join() takes a stream, not {other!r}")
        sides = _getters(on), _getters(on if other_on is None else other_on)
        return self._then("join", other, *sides)

    def _then(self, operator: str, *operands: Any) -> Stream:
        frame = sys._getframe(2)
        step = _Step(operator, operands, frame.f_code, frame.f_lineno)
        return Stream(self._source, (*self._steps, step), frame.f_code, frame.f_lineno)

    def _form(self, flat: Flattening) -> Form:
        return ("stream", flat.number(self), *_flatten((self._source, *self._steps), flat))


def stream(
    source: type[Event] | Template, /, *predicates: Callable[[Any], object], **conditions: Any
) -> Stream:
    """Every event that fits a template, given as for `match` or made by it."""
    frame = sys._getframe(1)
    are_tests = all(callable(each) and not isinstance(each, type) for each in predicates)
    if isinstance(source, type) and issubclass(source, Event) and are_tests:
        source = Template(source, predicates, conditions, frame.f_code, frame.f_lineno)
    elif not isinstance(source, Template) or predicates or conditions:
        raise DefinitionError(
            f"{caller()}: stream() takes an Event class with conditions, as in"
            " stream(Tick, price=above(5)), or one template made by match()"
        )
    return Stream(source, (), frame.f_code, frame.f_lineno)


def _getters(given: Any) -> tuple[Operand, ...]:
    return tuple(getter("join", x) for x in (given if isinstance(given, list | tuple) else [given]))


def _aligned(zone: str | None, *settings: Setting) -> tuple[Any, ...]:
    known = ["day" if isinstance(each.value, Expression) else each.value for each in settings]
    try:
        grid(known[0], known[-1], zone)
    except ValueError as error:
        raise DefinitionError(f"{caller()}: {error}") from None
    return zone, *settings


def _flatten(operand: Any, flat: Flattening) -> Any:
    if isinstance(operand, tuple):
        return tuple([_flatten(each, flat) for each in operand])
    return operand if operand is None or isinstance(operand, str) else operand._form(flat)
