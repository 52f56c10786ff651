"""A table's trees copied into arrays, to walk them for a whole batch of events at once.

The walk only narrows down the candidates. The trees' own comparisons then decide.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from math import inf
from operator import attrgetter, is_
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .attributes import classes_at
from .events import Event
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
    waiters: NDArray[Any]


class FlatTrees:
    """The items of all sweeps are numbered through, those of leaves first.

    Within a sweep their keys rise. High ends that have no low end are negated to make that so.
    """

    def __init__(self, table: Table, attributes: Sequence[str]) -> None:
        space = table.space
        sweeps: list[Sweep | Forest] = list(table.roots.values())
        for sweep in sweeps:  # which grows
            sweeps += _children(sweep)
        sweeps.sort(key=lambda sweep: bool(_children(sweep)))
        numbers = {sweep: number for number, sweep in enumerate(sweeps)}
        # One more, with no item, stands for the tree of any other key.
        lengths = np.array([*(len(_items(sweep)) for sweep in sweeps), 0])
        self._no_tree, self._ends = len(sweeps), lengths.cumsum()
        self._starts, total = self._ends - lengths, self._ends[-1]
        self._steps = [1 << n for n in reversed(range(int(lengths.max()).bit_length()))]
        self._signs = np.array([[1.0 if axis.low else -1.0] for axis in space.axes])
        self._axes = np.zeros(len(lengths), int)
        self._keys = np.full(total, -inf)
        self._firsts = np.zeros(total, np.int16)
        """The place in its sweep of the first item that can hold a value at or past its key."""
        self._rows = np.zeros((total, space.width + 1))
        """An item's bounds, and then its place among the waiters, which are by rank."""
        items: list[Any] = []
        for number, sweep in enumerate(sweeps):
            items += self._copy(space, sweep, number)
        self._children = np.array([numbers[child] for child in items[table.packed :]], int)
        leaves = np.fromiter(items, object, table.packed)
        del items
        order = np.fromiter(map(attrgetter("rank"), leaves), np.int64, len(leaves)).argsort()
        self._rows[order, -1] = np.arange(len(order))
        self._waiters = leaves = leaves[order]
        del order
        self._attributes = [_column(leaves, attrgetter(name)) for name in attributes]
        roots = {key: numbers[root] for key, root in table.roots.items()}
        self._read = _reader(table, roots, self._no_tree)
        tests = " & ".join(f"({space.test(n, f'rows[:, {n}]')})" for n in range(space.width))
        self._fits = define(f"rows, {space.values}", [f"return {tests}"], {})

    def _copy(self, space: Space, sweep: Sweep | Forest, number: int) -> list[Any]:
        """Returns its items, in the order in which they were copied."""
        own = slice(self._starts[number], self._ends[number])
        if isinstance(sweep, Forest):  # as a sweep of trees that each cover everything
            self._rows[own, :-1] = [-inf if end == "low" else inf for _, end in space.ends]
            return _items(sweep)
        (axis, end), (bounds, reach) = space.ends[sweep.column], space.unpack(sweep)
        step = 1 if end == "low" else -1
        self._axes[number] = axis
        self._rows[own, :-1] = np.array(bounds, float).T[::step]
        self._keys[own] = step * self._rows[own, sweep.column]
        if reach is not None:
            self._firsts[own] = np.searchsorted(reach, self._keys[own])
        return sweep.items[::step]

    def look_up(self, events: Sequence[Event], fewest: int) -> Hits | None:
        """None if fewer than `fewest` have a tree to walk, or if arrays will not do for them."""
        try:
            roots, *columns = map(_exactly, self._read(events))
        except AttributeError, ArithmeticError, LookupError, TypeError, struct.error:
            return None  # and what is wrong with an event is reported when its turn comes
        values = np.array(columns, float)
        if np.count_nonzero(roots != self._no_tree) < fewest or (abs(values) >= EXACT).any():
            return None
        if (found := self._walk(roots, values)) is None:
            return None
        owners, hits = np.divmod(np.sort(found, kind="stable"), len(self._waiters))
        counts = np.bincount(owners, minlength=len(events)).tolist()
        rows = zip(hits.tolist(), *(take(hits) for take in self._attributes), strict=False)
        return Hits(iter(counts), rows, self._waiters)

    def _walk(self, sweeps: Indexes, values: Numbers) -> Indexes | None:
        """For each hit, a number whose two digits are the places of its event and its waiter."""
        events: Any = np.arange(len(sweeps))
        signed, leaves, found = values * self._signs, len(self._waiters), []
        while len(events):
            starts = self._starts[sweeps]
            value = signed[self._axes[sweeps], events]
            last = self._bisect(value, starts, self._ends[sweeps])
            counts = np.where(last < starts, 0, last + 1 - starts - self._firsts[last])
            ends = counts.cumsum()
            if ends[-1] > _MOST_CANDIDATES:
                return None
            events = events.repeat(counts)
            items = np.arange(ends[-1]) + (last + 1 - ends).repeat(counts)
            rows = self._rows.take(items, 0)
            fits = self._fits(rows, *values.take(events, 1))
            hits, inner = np.flatnonzero(fits & (items < leaves)), fits & (items >= leaves)
            found.append(events[hits] * leaves + rows[hits, -1].astype(int))
            events, sweeps = events[inner], self._children[items[inner] - leaves]
        return np.concatenate(found)

    def _bisect(self, values: Numbers, starts: Indexes, ends: Indexes) -> Indexes:
        """In each span, the last key that is no greater than the value; or the place before it."""
        at, last = starts - 1, ends - 1
        for step in self._steps:
            tried = np.minimum(at + step, last)
            at = np.where(self._keys.take(tried) <= values, tried, at)
        return at


def _items(sweep: Sweep | Forest) -> list[Any]:
    return [tree.root for tree in sweep.trees] if isinstance(sweep, Forest) else sweep.items


def _children(sweep: Sweep | Forest) -> list[Sweep]:
    return _items(sweep) if isinstance(sweep, Forest) or sweep.inner else []


def _column(waiters: Any, read: Callable[[Any], Any]) -> Callable[[Indexes], Iterable[Any]]:
    """A function that picks by place. A whole number is made anew: to fetch it costs more."""
    if all(map(is_, map(read, waiters), repeat(first := read(waiters[0])))):
        return lambda _: repeat(first)
    is_packed = all(type(value) is int and abs(value) < EXACT for value in map(read, waiters))
    column = np.fromiter(map(read, waiters), np.int64 if is_packed else object, len(waiters))
    return lambda places: column[places].tolist()


def _reader(table: Table, roots: dict[Any, int], no_tree: int) -> Any:
    """A function of events. It lists the number of each one's tree, and its value on each axis."""
    kind, sources = table.shape.kind, [f"roots.get({table.key_source}, no_tree)"]
    for axis in table.space.axes:
        value = f"event.{axis.field}"
        if NoneType in classes_at(kind, axis.field):
            value = f"nan if (value := {value}) is None else value"
        sources.append(value)
    columns = as_tuple(f"[{source} for event in events]" for source in sources)
    names = {"roots": roots, "no_tree": no_tree, "nan": np.nan}
    return define("events", [f"return {columns}"], names)


def _exactly(values: list[Any]) -> Any:
    """Raises unless all are ints or floats, which the class of their sum shows quickly."""
    code = _FORMATS[type(sum(values))]
    return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code)
