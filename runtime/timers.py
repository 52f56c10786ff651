"""A context's timers, in order of due time and then of creation."""

import math
from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import chain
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
        """The clock has been put forward by `start`, with no time passing."""

    def expire(self) -> None: ...


_Entry = tuple[float, int, Timer]


class Timers:
    """Timers of one length come in order, and wait in a line. The others wait in a heap."""

    __slots__ = ("_cancelled", "_heap", "_line", "next_due")

    def __init__(self) -> None:
        self._line: deque[_Entry] = deque()
        self._heap: list[_Entry] = []
        self._cancelled = 0
        self.next_due = math.inf
        """No timer is due before this."""

    def __iter__(self) -> Iterator[Timer]:
        return (timer for _, _, timer in chain(self._line, self._heap) if not timer.done)

    def add(self, timer: Timer) -> None:
        due, line = timer.due, self._line
        entry = due, timer.serial, timer
        if not line or line[-1] < entry:
            line.append(entry)
        else:
            heappush(self._heap, entry)
        if due < self.next_due:
            self.next_due = due

    def cancelled(self) -> None:
        """Note that a timer in the queue has been marked done."""
        self._cancelled += 1
        if self._cancelled > 64 and self._cancelled * 2 > len(self._line) + len(self._heap):
            self._keep([entry for entry in chain(self._line, self._heap) if not entry[2].done])

    def rebuild(self) -> None:
        """After timers have been given other times."""
        self._keep([(timer.due, timer.serial, timer) for timer in self])

    def _keep(self, entries: list[_Entry]) -> None:
        entries.sort()
        self._line, self._heap, self._cancelled = deque(entries), [], 0
        self.next_due = entries[0][0] if entries else math.inf

    def pop_due(self, time: float) -> Timer | None:
        line, heap = self._line, self._heap
        while line or heap:
            in_heap = heap and (not line or heap[0] < line[0])
            due, serial, timer = heap[0] if in_heap else line[0]
            if due > time and not timer.done:
                self.next_due = due
                return None
            if in_heap:
                heappop(heap)
            else:
                line.popleft()
            if timer.done:
                self._cancelled -= 1
            elif timer.serial != serial:
                self.add(timer)
            else:
                return timer
        self.next_due = math.inf
        return None
