"""A table's trees copied into arrays, to walk them for a whole batch of events at once.

The walk only narrows down the candidates. The trees' own comparisons then decide.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from math import inf
from operator import attrgetter, is_
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .events import Event
from .fields import field_classes
from .matcher import Forest, Table
from .source import as_tuple, define
from .sweeps import EXACT, Space, Sweep

_MOST_CANDIDATES = 1 << 19
"""For one batch at one level of the trees, which bounds the memory."""
_FORMATS: dict[type, str] = {int: "q", float: "d"}

Indexes = NDArray[np.integer[Any]]
Numbers = NDArray[np.float64]


class Hits(NamedTuple):
    counts: Iterator[int]
    """How many each event has."""
    rows: Iterator[tuple[Any, ...]]
    """By event, then by rank: the hit's place in `waiters`, and the attributes asked for."""
    waiters: list[Any]


class _Run(NamedTuple):
    """The items of a sweep, in rising order of `keys`. High ends alone are negated to be so."""

    axis: int
    keys: Any
    reach: Any
    bounds: list[Any]
    items: Sequence[Any]


class FlatTrees:
    """The items of all sweeps are numbered through, those of leaves first."""

    def __init__(self, table: Table, attributes: Sequence[str]) -> None:
        space = table.space
        sweeps: list[Any] = list(table.roots.values())
        for sweep in sweeps:  # which grows
            sweeps += _children(sweep)
        sweeps.sort(key=lambda sweep: bool(_children(sweep)))
        numbers = {sweep: number for number, sweep in enumerate(sweeps)}
        runs = [_run(space, sweep) for sweep in sweeps]
        # One more, with no item, stands for the tree of any other key.
        lengths = np.array([*(len(run.items) for run in runs), 0])
        self._ends = lengths.cumsum()
        self._starts = self._ends - lengths
        self._steps = [1 << n for n in reversed(range(int(lengths.max()).bit_length()))]
        self._axes = np.array([*(run.axis for run in runs), 0])
        self._signs = np.array([[1.0 if axis.low else -1.0] for axis in space.axes])
        self._keys = np.concatenate([run.keys for run in runs], dtype=float)
        self._firsts = self._first_in_reach(runs, lengths)
        self._waiters = list(chain.from_iterable(run.items for run in runs))
        leaves = len(self._waiters) - sum(len(_children(sweep)) for sweep in sweeps)
        self._children = np.array([numbers[child] for child in self._waiters[leaves:]], int)
        del self._waiters[leaves:]
        # In one pass, since each waiter is a cache miss.
        read = list(chain.from_iterable(map(attrgetter("rank", *attributes), self._waiters)))
        step = len(attributes) + 1
        self._attributes = [_column(read[n::step]) for n in range(1, step)]
        self._rows = np.zeros((len(self._keys), space.width + 1))
        """An item's bounds, and then its place in the order of ranks."""
        self._rows[np.argsort(read[::step]), -1] = np.arange(leaves)
        for column in range(space.width):
            np.concatenate([run.bounds[column] for run in runs], out=self._rows[:, column])
        roots = {key: numbers[root] for key, root in table.roots.items()}
        self._no_tree = len(runs)
        self._read = _reader(table, roots, self._no_tree)
        tests = " & ".join(f"({space.test(n, f'rows[:, {n}]')})" for n in range(space.width))
        self._fits = define(f"rows, {space.values}", [f"return {tests}"], {})

    def look_up(self, events: Sequence[Event], fewest: int) -> Hits | None:
        """None if fewer than `fewest` have a tree to walk, or if arrays will not do for them."""
        try:
            roots, *columns = map(_exactly, self._read(events))
        except (AttributeError, ArithmeticError, LookupError, TypeError, struct.error):
            return None  # and what is wrong with an event is reported when its turn comes
        values = np.array(columns, float)
        if np.count_nonzero(roots != self._no_tree) < fewest or (abs(values) >= EXACT).any():
            return None
        if (found := self._walk(roots, values)) is None:
            return None
        owners, items, ranks = found
        items = items[(owners * len(self._waiters) + ranks).argsort(kind="stable")]
        counts = np.bincount(owners, minlength=len(events)).tolist()
        rows = zip(items.tolist(), *(take(items) for take in self._attributes), strict=False)
        return Hits(iter(counts), rows, self._waiters)

    def _walk(self, sweeps: Indexes, values: Numbers) -> list[Any] | None:
        """Three columns: an event, an item of a leaf that fits it, and that one's rank."""
        events: Any = np.arange(len(sweeps))
        signed, leaves, found = values * self._signs, len(self._waiters), []
        while len(events):
            starts = self._starts[sweeps]
            value = signed[self._axes[sweeps], events]
            last = self._last(np.less_equal, self._keys, value, starts, self._ends[sweeps])
            counts = np.where(last < starts, 0, last + 1 - self._firsts[last])
            ends = counts.cumsum()
            if ends[-1] > _MOST_CANDIDATES:
                return None
            events = events.repeat(counts)
            items = np.arange(ends[-1]) + (last + 1 - ends).repeat(counts)
            rows = self._rows.take(items, 0)
            fits = self._fits(rows, *values.take(events, 1))
            hits, inner = np.flatnonzero(fits & (items < leaves)), fits & (items >= leaves)
            found.append((events[hits], items[hits], rows[hits, -1]))
            events, sweeps = events[inner], self._children[items[inner] - leaves]
        return [np.concatenate(column) for column in zip(*found, strict=True)]

    def _last(
        self, compare: np.ufunc, rising: Numbers, values: Numbers, starts: Indexes, ends: Indexes
    ) -> Indexes:
        """Many bisections: the last place in each span that passes, or the one before the span."""
        at, last = starts - 1, ends - 1
        for step in self._steps:
            tried = np.minimum(at + step, last)
            at = np.where(compare(rising.take(tried), values), tried, at)
        return at

    def _first_in_reach(self, runs: list[_Run], lengths: Indexes) -> Indexes:
        """For each item, the first of its sweep that can hold a value at or past its key."""
        reach = np.concatenate([run.reach for run in runs], dtype=float)
        starts, ends = self._starts.repeat(lengths), self._ends.repeat(lengths)
        return self._last(np.less, reach, self._keys, starts, ends) + 1


def _children(sweep: Sweep | Forest) -> list[Sweep]:
    if isinstance(sweep, Forest):
        return [tree.root for tree in sweep.trees]
    return sweep.items if sweep.inner else []


def _run(space: Space, sweep: Sweep | Forest) -> _Run:
    if isinstance(sweep, Forest):  # as a sweep of trees that each cover everything
        trees = _children(sweep)
        everywhere = [[-inf if end == "low" else inf] * len(trees) for _, end in space.ends]
        return _Run(0, [-inf] * len(trees), [inf] * len(trees), everywhere, trees)
    bounds, reach = space.unpack(sweep)
    axis, end = space.ends[sweep.column]
    reach = reach or np.full(len(sweep.items), inf)
    if end == "low":
        return _Run(axis, sweep.keys, reach, bounds, sweep.items)
    keys = -np.array(sweep.keys[::-1], float)
    return _Run(axis, keys, reach, [column[::-1] for column in bounds], sweep.items[::-1])


def _column(values: list[Any]) -> Callable[[Indexes], Iterable[Any]]:
    """A function that picks from `values`. A whole number is made anew: to fetch it costs more."""
    if all(map(is_, values, repeat(first := values[0]))):
        return lambda _: repeat(first)
    is_packed = all(type(value) is int and abs(value) < EXACT for value in values)
    column = np.fromiter(values, np.int64 if is_packed else object, len(values))
    return lambda items: column[items].tolist()


def _reader(table: Table, roots: dict[Any, int], no_tree: int) -> Any:
    """A function of events. It lists the number of each one's tree, and its value on each axis."""
    classes, sources = field_classes(table.shape.kind), [f"roots.get({table.key_source}, no_tree)"]
    for axis in table.space.axes:
        value = f"event.{axis.field}"
        sources.append(
            f"nan if {value} is None else {value}" if NoneType in classes[axis.field] else value
        )
    columns = as_tuple(f"[{source} for event in events]" for source in sources)
    names = {"roots": roots, "no_tree": no_tree, "nan": np.nan}
    return define("events", [f"return {columns}"], names)


def _exactly(values: list[Any]) -> Any:
    """Raises unless all are ints or floats, which the class of their sum shows quickly."""
    code = _FORMATS[type(sum(values))]
    return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code)
