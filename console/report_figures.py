"""What a process log shows: its cases, and the time that its activities and transitions take."""

import math
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple
from unicodedata import normalize

import msgspec

from ..runtime.errors import ConfigError, suggest
from .report_log import Step

MAX_ACTIVITIES = 10_000
MINUTE, HOUR, DAY = 60, 3600, 86400

_UNDER_WAY = {"schedule", "assign", "reassign", "start", "suspend", "resume"}  # as XES names them
_ROUND_TIMES = [
    *(0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30),
    *(MINUTE * n for n in (1, 2, 5, 10, 30)),
    *(HOUR * n for n in (1, 2, 4, 12)),
    *(DAY * n for n in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)),
]
_MOST_BINS = 16


class Activity:
    def __init__(self, name: str, number: int) -> None:
        self.name, self.bit = name, 1 << number
        self.count = self.cases = 0
        self.elapsed = array("d")  # from the case's previous completion to this one
        self.working = array("d")  # from its own start, where the log has that
        self.after: dict[Activity, array[float]] = {}  # the waits since each that came before it


class Case(msgspec.Struct, gc=False):
    name: str
    first: float
    last: float
    events: int = 0
    done: int = 0  # the bits of its activities
    latest: Activity | None = None
    completed: float = 0.0  # when `latest` was
    longest: Activity | None = None
    longest_seconds: float = 0.0

    @property
    def seconds(self) -> float:
        return self.last - self.first


class Spread(NamedTuple):
    """Of some durations."""

    size: int
    total: float
    median: float
    high: float  # the 90th percentile

    @property
    def mean(self) -> float:
        return self.total / self.size


class Bin(NamedTuple):
    start: float
    end: float
    cases: int


class Findings(NamedTuple):
    ends: list[str]
    inferred: bool
    finished: list[Case]  # the quickest first
    open: list[Case]  # the oldest first


class Process:
    def __init__(self) -> None:
        self.cases: dict[str, Case] = {}
        self.activities: dict[str, Activity] = {}  # by `_likeness`
        self.events = 0
        self._starts: dict[tuple[str, str], list[float]] = {}  # that await their completion

    def take(self, steps: Sequence[Step]) -> None:
        """They come in time order."""
        self.events += len(steps)
        for step in steps:
            time, name = step.time, step.case.strip()
            case = self.cases.get(name)
            if case is None:
                case = self.cases[name] = Case(name, time, time)
            case.events += 1
            case.last = time
            lifecycle = _likeness(step.lifecycle)
            if lifecycle not in _UNDER_WAY:
                self._complete(case, step)
            elif lifecycle == "start":
                self._starts.setdefault((name, _likeness(step.activity)), []).append(time)

    def findings(self, ends: list[str]) -> Findings:
        """With no `ends`, they are the activities that come last in half their cases or more."""
        for name in ends:
            if _likeness(name) not in self.activities:
                hint = suggest(name, [each.name for each in self.activities.values()])
                raise ConfigError(f"--end: the log has no activity {name!r}{hint}")
        lasts = Counter(case.latest for case in self.cases.values())
        found = [each for each, n in lasts.most_common() if each and 2 * n >= each.cases]
        chosen = dict.fromkeys([self.activities[_likeness(name)] for name in ends] or found)
        bits = sum(each.bit for each in chosen)
        finished, unfinished = list[Case](), list[Case]()
        for case in self.cases.values():
            (finished if case.done & bits or not bits else unfinished).append(case)
        finished.sort(key=lambda case: case.seconds)
        unfinished.sort(key=lambda case: case.first)
        return Findings([each.name for each in chosen], not ends, finished, unfinished)

    def _complete(self, case: Case, step: Step) -> None:
        activity = self.activities.get(_likeness(step.activity)) or self._new_activity(
            step.activity
        )
        activity.count += 1
        if not case.done & activity.bit:
            case.done |= activity.bit
            activity.cases += 1
        time, start = step.time, self._start_of(case, step) if self._starts else step.start
        if start is not None:
            activity.working.append(time - start)
            case.first = min(case.first, start)
        if case.latest is not None:
            if case.latest not in activity.after:
                activity.after[case.latest] = array("d")
            wait = time - case.completed if start is None else max(start - case.completed, 0)
            activity.after[case.latest].append(wait)
        if case.latest is not None or case.first < time:
            elapsed = time - (case.first if case.latest is None else case.completed)
            activity.elapsed.append(elapsed)
            if elapsed > case.longest_seconds:
                case.longest, case.longest_seconds = activity, elapsed
        case.latest, case.completed = activity, time

    def _start_of(self, case: Case, step: Step) -> float | None:
        key, start = (case.name, _likeness(step.activity)), None
        if waiting := self._starts.get(key):
            start = waiting.pop(0)
            if not waiting:
                del self._starts[key]
        return start if step.start is None else step.start

    def _new_activity(self, name: str) -> Activity:
        if len(self.activities) == MAX_ACTIVITIES:
            raise ConfigError(
                f"the log has over {MAX_ACTIVITIES:,} different activities, such as {name!r};"
                " give --activity the column that names them"
            )
        activity = self.activities[_likeness(name)] = Activity(name.strip(), len(self.activities))
        return activity


@lru_cache(maxsize=MAX_ACTIVITIES)
def _likeness(name: str) -> str:
    """The same for the ways in which people type one name."""
    return " ".join(normalize("NFKC", name).casefold().split()).removesuffix(".")


def spread(seconds: Iterable[float]) -> Spread | None:
    ordered = sorted(seconds)
    if not ordered:
        return None
    return Spread(len(ordered), math.fsum(ordered), _rank(ordered, 0.5), _rank(ordered, 0.9))


def histogram(ordered: Sequence[float]) -> list[Bin]:
    """Bins of one round width; or of growing widths, where most cases would share the first."""
    top = _rank(ordered, 0.99)
    narrowest = max((top - ordered[0]) / (_MOST_BINS - 1), top / 100) or 1
    width = next((time for time in _ROUND_TIMES if time >= narrowest), _ROUND_TIMES[-1])
    first = int(ordered[0] // width)
    edges = [n * width for n in range(first, min(int(top // width) + 2, first + _MOST_BINS + 1))]
    if first == 0 and len(edges) > 2 and _rank(ordered, 0.5) < width:
        least = _round_below(min(_rank(ordered, 0.1), width / 100))
        rungs = [time for time in _ROUND_TIMES if max(least, min(1, width)) <= time <= top]
        edges = [0, *rungs[:: -math.ceil(len(rungs) / _MOST_BINS)][::-1]]
    if ordered[-1] >= edges[-1]:
        edges.append(math.inf)
    places = [0, *[bisect_left(ordered, edge) for edge in edges[1:]]]
    return [Bin(edges[n], edges[n + 1], b - a) for n, (a, b) in enumerate(pairwise(places))]


def _round_below(seconds: float) -> float:
    return max((time for time in _ROUND_TIMES if time <= seconds), default=0)


def _rank(ordered: Sequence[float], share: float) -> float:
    """Linear between the two nearest values."""
    place = (len(ordered) - 1) * share
    low, high = ordered[math.floor(place)], ordered[math.ceil(place)]
    return low + (high - low) * (place % 1)
