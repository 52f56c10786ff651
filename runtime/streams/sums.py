"""Aggregates made of sums. The sums are exact, so a value that has left leaves no trace."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from ..scalars import native
from .aggregate import Aggregate, Inline

_BITS = 128
_UNIT = 1 << _BITS
_SCALE = float(_UNIT)
"""Times this, any float between about 1e-23 and 1e269 is a whole number."""
_INFINITIES = (math.inf, -math.inf)

COUNTING = Inline("{v} is True", "{a}.count += 1", "{a}.count -= 1", "{a}.count")
_INTS = Inline(
    "{v}.__class__ is int",
    "{a}.count += 1; {a}.whole += {v}",
    "{a}.count -= 1; {a}.whole -= {v}",
    "{a}.value() if {a}.others else {a}.whole",
)
_FLOATS = Inline(
    f"{{v}}.__class__ is float and (scaled := {{v}} * {_SCALE!r}).is_integer()",
    "{a}.count += 1; {a}.others += 1; {a}.scaled += (scaled := scaled.__trunc__())",
    "{a}.count -= 1; {a}.others -= 1; {a}.scaled -= (scaled := scaled.__trunc__())",
    f"{{a}}.value() if {{a}}.whole or {{a}}.rare or not {{a}}.others else {{a}}.scaled / {_UNIT}",
)


class Count(Aggregate):
    __slots__ = ("count",)
    replayed = _small = True
    _order = "none"
    _inlines = COUNTING, COUNTING

    def __init__(self) -> None:
        self.count = 0

    def add(self, value: Any = None) -> None:
        self.count += 1

    def remove(self, value: Any = None) -> None:
        self.count -= 1

    def value(self) -> int:
        return self.count


class Total(Aggregate):
    __slots__ = ("count", "others", "rare", "scaled", "whole")
    replayed = _small = _numeric = True
    _order = "none"
    _inlines = _INTS, _FLOATS

    def __init__(self) -> None:
        self.count = 0
        self.whole = 0  # the sum of the ints
        self.scaled: Any = 0  # that of the other finite values, times _UNIT
        self.others = 0  # how many are not ints
        self.rare: dict[Any, int] | None = None  # how many there are of each kind in `_unusual`

    def add(self, value: Any, sign: int = 1) -> Any:
        """Returns the value times _UNIT, exactly; zero for an infinity."""
        if type(value) is float and (product := value * _SCALE).is_integer():
            scaled = product.__trunc__()
            self.scaled += scaled if sign > 0 else -scaled
        elif isinstance(value, int):
            self.whole += sign * value
            self.count += sign
            return value << _BITS
        elif (plain := native(value)) is not value:
            return Total.add(self, plain, sign)
        else:
            scaled = self._unusual(value, sign)
            self.scaled = _plain(self.scaled + sign * scaled)
        self.others += sign
        self.count += sign
        return scaled

    def remove(self, value: Any) -> None:
        self.add(value, -1)

    def value(self) -> Any:
        return self.over(1) if self.others else self.whole

    def over(self, divisor: int) -> Any:
        """The sum divided by `divisor`, rounded once."""
        rare = self.rare
        if rare and not self.is_finite():
            return sum(each for each in rare if each in _INFINITIES)
        top, bottom = (self.whole << _BITS) + self.scaled, divisor << _BITS
        if not rare or self.others > rare.get("decimal", 0) + rare.get("fraction", 0):
            return _quotient(top, bottom)
        exact = Fraction(top, bottom)
        if "decimal" not in rare:
            return exact
        zero = Decimal(0).scaleb(min((each for each in rare if type(each) is int), default=0))
        return Decimal(exact.numerator) / exact.denominator + zero  # 1.25 + 1.25 is 2.50

    def is_finite(self) -> bool:
        return not self.rare or self.rare.keys().isdisjoint(_INFINITIES)

    def _unusual(self, value: Any, sign: int) -> Any:
        if not isinstance(value, float | Decimal | Fraction):
            raise TypeError(f"{value!r} is not a number, so it cannot be summed")
        self.rare = self.rare or {}
        if value in _INFINITIES:
            tally(self.rare, float(value), sign)
            return 0
        kind = "decimal" if isinstance(value, Decimal) else "fraction"
        tally(self.rare, "float" if isinstance(value, float) else kind, sign)
        if isinstance(value, Decimal):
            tally(self.rare, value.as_tuple().exponent, sign)
        return _plain(Fraction(value) * _UNIT)


class Mean(Total):
    __slots__ = ()
    _inlines = (
        _INTS._replace(
            value="{a}.whole / {a}.count if {a}.others == 0 and {a}.count != 0 else {a}.value()"
        ),
        _FLOATS._replace(
            value="{a}.value() if {a}.whole or {a}.rare or not {a}.count"
            f" else {{a}}.scaled / ({{a}}.count << {_BITS})"
        ),
    )

    def value(self) -> Any:
        return self.over(self.count) if self.count else None


class Deviation(Total):
    __slots__ = ("lost", "squares")
    _inlines = (
        Inline(
            _INTS.usual,
            f"{_INTS.add}; {{a}}.squares += {{v}} * {{v}} << {2 * _BITS}",
            f"{_INTS.remove}; {{a}}.squares -= {{v}} * {{v}} << {2 * _BITS}",
            "{a}.value()",
        ),
        Inline(
            _FLOATS.usual,
            _FLOATS.add + "; {a}.squares += scaled * scaled",
            _FLOATS.remove + "; {a}.squares -= scaled * scaled",
            "{a}.value()",
        ),
    )

    def __init__(self, population: bool) -> None:
        super().__init__()
        self.lost = 0 if population else 1  # degrees of freedom
        self.squares: Any = 0

    def add(self, value: Any, sign: int = 1) -> None:
        scaled = Total.add(self, value, sign)
        self.squares = _plain(self.squares + sign * scaled * scaled)

    def value(self) -> float | None:
        count = self.count
        if count <= self.lost:
            return None
        if self.rare and not self.is_finite():
            return math.nan
        total = (self.whole << _BITS) + self.scaled
        spread = count * self.squares - total * total
        return math.sqrt(_quotient(spread, count * (count - self.lost) << 2 * _BITS))


class WeightedMean(Aggregate):
    __slots__ = ("products", "weights")
    replayed = _small = _numeric = True
    _order = "none"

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


def _plain(exact: int | Fraction) -> int | Fraction:
    """A Fraction is slow, so none is kept once the values that needed it have left."""
    return exact.numerator if exact.denominator == 1 else exact


def _quotient(top: Any, bottom: int) -> float:
    try:
        return float(top / bottom)
    except OverflowError:
        return math.inf if top > 0 else -math.inf
