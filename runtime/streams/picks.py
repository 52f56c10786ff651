"""Aggregates that pick values from a window, by their size or by their order of arrival."""

from collections import deque
from decimal import Decimal
from typing import Any

from .aggregate import Aggregate, Removal
from .sums import tally


def _sorted_list() -> Any:
    from sortedcontainers import SortedList

    return SortedList()


class Extreme(Aggregate):
    """Holds the values that no later one beats, so the best is first. Of equals, the oldest."""

    __slots__ = ("greatest", "values")
    replayed = True

    def __init__(self, greatest: bool) -> None:
        self.greatest = greatest
        self.values: deque[Any] = deque()

    def add(self, value: Any) -> None:
        values, greatest = self.values, self.greatest
        while values and (values[-1] < value if greatest else value < values[-1]):
            values.pop()
        values.append(value)

    def remove(self, value: Any) -> None:
        if self.values[0] == value:
            self.values.popleft()

    def value(self) -> Any:
        return self.values[0] if self.values else None

    @classmethod
    def _variant(cls, removal: Removal) -> type[Aggregate]:
        return _Record if removal == "never" else _SortedExtreme if removal == "any" else cls


class _Record(Aggregate):
    __slots__ = ("best", "greatest")

    def __init__(self, greatest: bool) -> None:
        self.greatest = greatest
        self.best: Any = None

    def add(self, value: Any) -> None:
        best = self.best
        if best is None or (best < value if self.greatest else value < best):
            self.best = value

    def value(self) -> Any:
        return self.best


class _SortedExtreme(Aggregate):
    __slots__ = ("greatest", "pairs")
    replayed = _numbered = True

    def __init__(self, greatest: bool) -> None:
        self.greatest, self.pairs = greatest, _sorted_list()

    def add(self, value: Any, number: int) -> None:
        self.pairs.add((value, -number if self.greatest else number))

    def remove(self, value: Any, number: int) -> None:
        self.pairs.remove((value, -number if self.greatest else number))

    def value(self) -> Any:
        return self.pairs[-1 if self.greatest else 0][0] if self.pairs else None


class Percentile(Aggregate):
    """Equal values lie in order of arrival, so the one that `remove` finds is the oldest."""

    __slots__ = ("percent", "values")
    replayed = _numeric = True

    def __init__(self, percent: float) -> None:
        self.percent, self.values = percent, _sorted_list()

    def add(self, value: Any) -> None:
        self.values.add(value + 0)  # refuses text, and makes one value of the two zeros

    def remove(self, value: Any) -> None:
        self.values.remove(value)

    def value(self) -> Any:
        size = len(self.values)
        if not size:
            return None
        index, rest = divmod((size - 1) * self.percent, 100)
        low = self.values[int(index)]
        high = self.values[int(index) + 1] if rest else low
        if isinstance(low, Decimal) and isinstance(high, Decimal):
            return low + (high - low) * Decimal(rest) / 100
        low, high = float(low), float(high)
        if low == high or low == -float("inf"):
            return low
        return low + (high - low) * rest / 100


class Distinct(Aggregate):
    __slots__ = ("counts",)
    replayed = _sparse = True

    def __init__(self) -> None:
        self.counts: dict[Any, int] = {}

    def add(self, value: Any) -> bool:
        return tally(self.counts, value, 1) == 1

    def remove(self, value: Any) -> None:
        tally(self.counts, value, -1)

    def value(self) -> int:
        return len(self.counts)


class Nth(Aggregate):
    """A dict by order of arrival, since a deque is slow to reach in the middle."""

    __slots__ = ("index", "oldest", "values")
    replayed = True

    def __init__(self, index: int) -> None:
        self.index, self.oldest = index, 0
        self.values: dict[int, Any] = {}

    def add(self, value: Any) -> None:
        self.values[self.oldest + len(self.values)] = value

    def remove(self, value: Any) -> None:
        del self.values[self.oldest]
        self.oldest += 1

    def value(self) -> Any:
        return self.values.get(self.oldest + self.index + (self.index < 0) * len(self.values))

    @classmethod
    def _variant(cls, removal: Removal) -> type[Aggregate]:
        return _GrowingNth if removal == "never" else _SortedNth if removal == "any" else cls


class _GrowingNth(Aggregate):
    """Holds no more than can still be asked for."""

    __slots__ = ("index", "seen", "values")

    def __init__(self, index: int) -> None:
        self.index, self.seen = index, 0
        self.values: deque[Any] = deque(maxlen=max(1, -index))

    def add(self, value: Any) -> None:
        if self.index < 0 or self.index == self.seen:
            self.values.append(value)
        self.seen += 1

    def value(self) -> Any:
        return self.values[0] if len(self.values) == self.values.maxlen else None


class _SortedNth(Aggregate):
    __slots__ = ("index", "pairs")
    replayed = _numbered = True

    def __init__(self, index: int) -> None:
        self.index, self.pairs = index, _sorted_list()

    def add(self, value: Any, number: int) -> None:
        self.pairs.add((number, value))

    def remove(self, value: Any, number: int) -> None:
        self.pairs.remove((number, value))

    def value(self) -> Any:
        size = len(self.pairs)
        return self.pairs[self.index][1] if -size <= self.index < size else None


class Collect(Aggregate):
    __slots__ = ("values",)
    replayed = _numbered = True

    def __init__(self) -> None:
        self.values: dict[int, Any] = {}

    def add(self, value: Any, number: int) -> None:
        self.values[number] = value

    def remove(self, value: Any, number: int) -> None:
        del self.values[number]

    def value(self) -> list[Any]:
        return list(self.values.values())


class Index(Aggregate):
    """One side of a join: its rows, by the values that the other side must equal."""

    __slots__ = ("rows",)
    replayed = _numbered = True

    def __init__(self) -> None:
        self.rows: dict[tuple[Any, ...], dict[int, tuple[Any, ...]]] = {}

    def add(self, *values: Any) -> None:
        self.rows.setdefault(values[:-2], {})[values[-1]] = values[-2]

    def remove(self, *values: Any) -> None:
        equal = self.rows[values[:-2]]
        del equal[values[-1]]
        if not equal:
            del self.rows[values[:-2]]

    def value(self) -> None:
        return None
