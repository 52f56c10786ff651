"""A context's timers, in order of due time and then of creation."""

import math
from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import Protocol


class Timer(Protocol):
    """To move one later, give it a new `due` and `serial`; the queue notices in time."""

    due: float
    serial: int
    position: int  # of the input that led to it
    done: bool

    @property
    def one_shot(self) -> bool: ...

    def begin_at(self, start: float) -> None:
        """Count from `start`, having been made while the clock still read zero."""

    def expire(self) -> None: ...


class Timers:
    __slots__ = ("_cancelled", "_heap", "next_due")

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._cancelled = 0
        self.next_due = math.inf
        """No timer is due before this."""

    def __iter__(self) -> Iterator[Timer]:
        return (timer for _, _, timer in self._heap if not timer.done)

    def add(self, timer: Timer) -> None:
        due = timer.due
        heappush(self._heap, (due, timer.serial, timer))
        if due < self.next_due:
            self.next_due = due

    def cancelled(self) -> None:
        """Note that a timer in the queue has been marked done."""
        self._cancelled += 1
        if self._cancelled > 64 and self._cancelled * 2 > len(self._heap):
            self.rebuild()

    def rebuild(self) -> None:
        self._heap = [(timer.due, timer.serial, timer) for timer in self]
        heapify(self._heap)
        self._cancelled = 0
        self.next_due = self._heap[0][0] if self._heap else math.inf

    def pop_due(self, time: float) -> Timer | None:
        heap = self._heap
        while heap and heap[0][0] <= time:
            _, serial, timer = heappop(heap)
            if timer.done:
                self._cancelled -= 1
            elif timer.serial != serial:
                heappush(heap, (timer.due, timer.serial, timer))
            else:
                return timer
        self.next_due = heap[0][0] if heap else math.inf
        return None
