"""The built-in aggregates. All skip an item whose value is None or NaN."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ..errors import DefinitionError, caller
from ..expressions import Expression
from .aggregate import Aggregate, Aggregation
from .operands import Call, Getter, getter
from .picks import Collect, Distinct, Nth
from .ranks import Extreme, Percentile
from .sums import Count, Deviation, Mean, Total, WeightedMean


def count(value: str | None = None, *, where: Callable[..., object] | None = None) -> Aggregation:
    """How many items there are; or how many have that field; or how many `where` is true of."""
    if callable(value) and not isinstance(value, Expression):  # False would count as a value
        raise DefinitionError(f"{caller()}: count() takes a function by name: count(where=...)")
    if where is None:
        return Count.of() if value is None else _of("count", Count, value)
    test = getter("count", where)
    if value is not None or not isinstance(test, Call):
        raise DefinitionError(f"{caller()}: count() takes a value, or where=function, or nothing")
    return Aggregation(Count, (replace(test, is_test=True),), {})


def total(value: Getter) -> Aggregation:
    """The exact sum, rounded once. Zero for no values."""
    return _of("total", Total, value)


def mean(value: Getter) -> Aggregation:
    """The exact mean, rounded once. None for no values."""
    return _of("mean", Mean, value)


def weighted_mean(value: Getter, weight: Getter) -> Aggregation:
    """The sum of value times weight, over the sum of the weights. None if that is zero."""
    return _of("weighted_mean", WeightedMean, value, weight)


def stddev(value: Getter, *, population: bool = False) -> Aggregation:
    """The standard deviation of a sample, which is None for fewer than two values."""
    return _of("stddev", Deviation, value, population=bool(population))


def minimum(value: Getter) -> Aggregation:
    """The least value, or None."""
    return _of("minimum", Extreme, value, greatest=False)


def maximum(value: Getter) -> Aggregation:
    """The greatest value, or None."""
    return _of("maximum", Extreme, value, greatest=True)


def first(value: Getter) -> Aggregation:
    """The oldest value, or None."""
    return _of("first", Nth, value, index=0)


def last(value: Getter) -> Aggregation:
    """The newest value, or None."""
    return _of("last", Nth, value, index=-1)


def nth(value: Getter, index: int) -> Aggregation:
    """Indexed like a list, oldest first: -2 is the one before the newest. None beyond the ends."""
    if type(index) is not int:
        raise DefinitionError(f"{caller()}: nth() takes a whole number as index, not {index!r}")
    return _of("nth", Nth, value, index=index)


def distinct_count(value: Getter) -> Aggregation:
    """How many different values there are."""
    return _of("distinct_count", Distinct, value)


def percentile(value: Getter, percent: float) -> Aggregation:
    """Exact, and linear between the two nearest values; 50 is the median. None for no values."""
    if type(percent) not in (int, float) or not 0 <= percent <= 100:
        raise DefinitionError(f"{caller()}: a percentile is from 0 to 100, not {percent!r}")
    return _of("percentile", Percentile, value, percent=percent)


def collect(value: Getter) -> Aggregation:
    """A new list of the values, oldest first. Unlike the others, its cost follows their number."""
    return _of("collect", Collect, value)


def _of(name: str, cls: type[Aggregate], *inputs: Getter, **options: Any) -> Aggregation:
    return Aggregation(cls, tuple(getter(name, each) for each in inputs), options)
