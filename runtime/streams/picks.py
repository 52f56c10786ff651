"""Aggregates that keep a window's values, to count them or pick them by order of arrival."""

from collections import deque
from typing import Any

from .aggregate import Aggregate, Removal
from .sums import tally


def _sorted_list() -> Any:
    from sortedcontainers import SortedList

    return SortedList()


class Distinct(Aggregate):
    __slots__ = ("counts",)
    replayed = _sparse = True
    _order = "none"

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
    _order = "newest"

    def __init__(self, index: int) -> None:
        self.index, self.oldest = index, 0
        self.values: dict[int, Any] = {}

    def add(self, value: Any) -> None:
        self.values[self.oldest + len(self.values)] = value

    def remove(self, value: Any) -> None:
        del self.values[self.oldest]
        self.oldest += 1

    def _take_back(self, added: list[tuple[Any, ...]]) -> None:
        for _ in added:
            self.values.popitem()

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
    _order = "none"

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
    _order = "newest"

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
    _order = "newest"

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
