"""Aggregates made of sums. The sums are exact, so a value that has left leaves no trace."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any, ClassVar

from .aggregate import Aggregate, Inline

_BITS = 128
_UNIT = 1 << _BITS
_SCALE = float(_UNIT)
"""Times this, any float between about 1e-23 and 1e269 is a whole number."""

_INTS = Inline(
    "type({v}) is int",
    "{a}.count += 1; {a}.whole += {v}",
    "{a}.count -= 1; {a}.whole -= {v}",
    "{a}.value() if {a}.others else {a}.whole",
)


class Count(Aggregate):
    __slots__ = ("count",)
    replayed = _small = True
    _inline = Inline("{v} is True", "{a}.count += 1", "{a}.count -= 1", "{a}.count")

    def __init__(self) -> None:
        self.count = 0

    def add(self, value: Any = None) -> None:
        self.count += 1

    def remove(self, value: Any = None) -> None:
        self.count -= 1

    def value(self) -> int:
        return self.count


class Total(Aggregate):
    __slots__ = ("count", "floats", "others", "rare", "scaled", "whole")
    replayed = _small = _numeric = True
    _inline: ClassVar[Inline | None] = _INTS

    def __init__(self) -> None:
        self.count = 0
        self.whole = 0  # the sum of the ints
        self.scaled: Any = 0  # that of the other finite values, times _UNIT
        self.others = 0  # how many are not ints
        self.floats = 0
        self.rare: dict[Any, int] | None = None  # how many are Decimals, and each infinity

    def add(self, value: Any, sign: int = 1) -> Any:
        """Returns the value times _UNIT, exactly; zero for an infinity."""
        if type(value) is float and (product := value * _SCALE).is_integer():
            scaled = int(product)
            self.floats += sign
        elif isinstance(value, int):
            self.whole += sign * value
            self.count += sign
            return value << _BITS
        else:
            scaled = self._unusual(value, sign)
        self.scaled += scaled if sign > 0 else -scaled
        self.others += sign
        self.count += sign
        return scaled

    def remove(self, value: Any) -> None:
        self.add(value, -1)
        if not self.others:
            self.scaled = 0  # it may have become a Fraction, which is slow

    def value(self) -> Any:
        return self.over(1) if self.others else self.whole

    def over(self, divisor: int) -> Any:
        """The sum divided by `divisor`, rounded once."""
        if self.rare and (infinities := [each for each in self.rare if each != "decimal"]):
            return sum(infinities)
        top, bottom = (self.whole << _BITS) + self.scaled, divisor << _BITS
        if self.floats or not self.others:
            return _quotient(top, bottom)
        exact = Fraction(top, bottom)
        return Decimal(exact.numerator) / exact.denominator if self.rare else exact

    def is_finite(self) -> bool:
        return not self.rare or self.rare.keys() == {"decimal"}

    def _unusual(self, value: Any, sign: int) -> Any:
        if not isinstance(value, float | Decimal | Fraction):
            raise TypeError(f"{value!r} is not a number, so it cannot be summed")
        infinite = value in (math.inf, -math.inf)
        if infinite or isinstance(value, Decimal):
            self.rare = self.rare or {}
            tally(self.rare, float(value) if infinite else "decimal", sign)
        self.floats += sign * isinstance(value, float)
        scaled = Fraction(0 if infinite else value) * _UNIT
        return scaled.numerator if scaled.denominator == 1 else scaled


class Mean(Total):
    __slots__ = ()
    _inline = _INTS._replace(
        value="{a}.value() if {a}.others or not {a}.count else {a}.whole / {a}.count"
    )

    def value(self) -> Any:
        return self.over(self.count) if self.count else None


class Deviation(Total):
    __slots__ = ("lost", "squares")
    _inline = None

    def __init__(self, population: bool) -> None:
        super().__init__()
        self.lost = 0 if population else 1  # degrees of freedom
        self.squares: Any = 0

    def add(self, value: Any, sign: int = 1) -> None:
        scaled = Total.add(self, value, sign)
        self.squares += sign * scaled * scaled

    def value(self) -> float | None:
        count = self.count
        if count <= self.lost:
            return None
        if not self.is_finite():
            return math.nan
        total = (self.whole << _BITS) + self.scaled
        spread = count * self.squares - total * total
        return math.sqrt(_quotient(spread, count * (count - self.lost) << 2 * _BITS))


class WeightedMean(Aggregate):
    __slots__ = ("products", "weights")
    replayed = _small = _numeric = True

    def __init__(self) -> None:
        self.products, self.weights = Total(), Total()

    def add(self, value: Any, weight: Any) -> None:
        if weight:  # zero times infinity is not a number
            self.products.add(value * weight)
            self.weights.add(weight)

    def remove(self, value: Any, weight: Any) -> None:
        if weight:
            self.products.remove(value * weight)
            self.weights.remove(weight)

    def value(self) -> Any:
        weight = self.weights.value()
        return self.products.value() / weight if weight else None

    def __getstate__(self) -> Any:
        return self.products.__getstate__(), self.weights.__getstate__()

    def __setstate__(self, state: Any) -> None:
        for part, (_, slots) in zip((self.products, self.weights), state, strict=True):
            for name, value in slots.items():
                setattr(part, name, value)


def tally(counts: dict[Any, int], value: Any, change: int) -> int:
    """Count `value` in or out, and return its count. None is kept at zero."""
    if count := counts.get(value, 0) + change:
        counts[value] = count
    else:
        del counts[value]
    return count


def _quotient(top: Any, bottom: int) -> float:
    try:
        return float(top / bottom)
    except OverflowError:
        return math.inf if top > 0 else -math.inf
