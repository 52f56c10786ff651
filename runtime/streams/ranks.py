"""Aggregates that pick values from a window by their size.

What leaves a heap stays in it until it comes to the top or half the heap has left. That is O(1) on
average, where a sorted list would search a window too large for the processor's cache.
"""

from collections import deque
from decimal import Decimal
from heapq import heapify, heappop, heappush
from typing import Any

from .aggregate import Aggregate, Removal
from .sums import tally

_SLACK = 16  # so that a small heap is not rebuilt all the time


class Extreme(Aggregate):
    """Holds the values that no later one beats, so the best is first. Of equals, the oldest."""

    __slots__ = ("greatest", "values")
    replayed = True
    _order = "newest"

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

    def _take_back(self, added: list[tuple[Any, ...]]) -> None:
        """The older values that these beat are gone, as they will be again."""
        survivors = Extreme(self.greatest)
        for arguments in added:
            survivors.add(*arguments)
        for _ in survivors.values:
            self.values.pop()

    def value(self) -> Any:
        return self.values[0] if self.values else None

    @classmethod
    def _variant(cls, removal: Removal) -> type[Aggregate]:
        return _Record if removal == "never" else _HeapedExtreme if removal == "any" else cls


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


class _Descending(tuple[Any, int]):
    __slots__ = ()
    __lt__ = tuple.__gt__


class _HeapedExtreme(Aggregate):
    __slots__ = ("greatest", "heap", "present")
    replayed = _numbered = True
    _order = "none"

    def __init__(self, greatest: bool) -> None:
        self.greatest = greatest
        self.heap: list[tuple[Any, int]] = []
        self.present: dict[int, tuple[Any, int]] = {}

    def add(self, value: Any, number: int) -> None:
        if self.heap:
            min(value, self.heap[0][0])  # raises while a value of another class is not yet in
        pair = _Descending((value, -number)) if self.greatest else (value, number)
        self.present[number] = pair
        heappush(self.heap, pair)

    def remove(self, value: Any, number: int) -> None:
        heap, present = self.heap, self.present
        del present[number]
        if len(heap) > 2 * len(present) + _SLACK:
            heap[:] = present.values()
            heapify(heap)
        while heap and abs(heap[0][1]) not in present:
            heappop(heap)

    def value(self) -> Any:
        return self.heap[0][0] if self.heap else None


class _Half:
    """Numbers, of which the least is `heap[0]`."""

    __slots__ = ("heap", "left", "size")

    def __init__(self) -> None:
        self.heap: list[Any] = []
        self.left: dict[Any, int] = {}  # how often each number is in the heap though it has left
        self.size = 0

    def add(self, number: Any) -> None:
        heappush(self.heap, number)
        self.size += 1

    def remove(self, number: Any) -> None:
        heap, left = self.heap, self.left
        self.size -= 1
        if number == heap[0]:
            heappop(heap)
            while heap and heap[0] in left:
                tally(left, heappop(heap), -1)
            return
        left[number] = left.get(number, 0) + 1
        if len(heap) > 2 * self.size + _SLACK:
            self.heap = []
            for each in heap:
                if each in left:
                    tally(left, each, -1)
                else:
                    heappush(self.heap, each)

    def give(self, other: _Half) -> None:
        other.add(-self.heap[0])
        self.remove(self.heap[0])


class Percentile(Aggregate):
    """The values up to the wanted rank are in `low`, negated, and the others in `high`."""

    __slots__ = ("decimals", "high", "low", "percent")
    replayed = _numeric = True
    _order = "none"

    def __init__(self, percent: float) -> None:
        self.percent, self.low, self.high, self.decimals = percent, _Half(), _Half(), 0

    def add(self, value: Any) -> None:
        negated = -value  # refuses text
        self.decimals += type(value) is Decimal
        if self.low.size and negated >= self.low.heap[0]:
            self.low.add(negated)
        else:
            self.high.add(-negated)

    def remove(self, value: Any) -> None:
        negated = -value
        self.decimals -= type(value) is Decimal
        if self.low.size and negated >= self.low.heap[0]:
            self.low.remove(negated)
        else:
            self.high.remove(-negated)

    def value(self) -> Any:
        """The same whichever of two equal values, such as 0.0 and -0.0, is at the top."""
        low, high = self.low, self.high
        size = low.size + high.size
        if not size:
            return None
        index, rest = divmod((size - 1) * self.percent, 100)
        while low.size <= index:
            high.give(low)
        while low.size > index + 1:
            low.give(high)
        lower = -low.heap[0]
        upper = high.heap[0] if rest else lower
        if self.decimals == size:
            lower, upper = Decimal(lower), Decimal(upper)
            share = (upper - lower) * Decimal(rest) / 100 if upper != lower else 0
            return (lower + share).normalize() + 0
        lower, upper = float(lower) + 0, float(upper)
        if lower == upper or lower == -float("inf"):
            return lower
        return lower + (upper - lower) * rest / 100
