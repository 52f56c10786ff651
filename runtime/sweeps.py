"""A packed tree of boxes that finds those around a point, on any number of ordered fields.

A sweep holds items sorted by where they begin on one axis: a look-up bisects, then walks back for
as long as an earlier item can still reach the point. That walk is short only if few items overlap
on the axis. So `build` takes the axis with the least overlap, parts wide items from narrow ones,
and cuts what still overlaps into groups, which are swept on another axis. The groups' bounding
boxes are the items of the sweep above them.

Bounds are kept in arrays: with many templates, a look-up's time goes to cache misses.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, MutableSequence
from contextlib import suppress
from itertools import accumulate, chain
from operator import attrgetter, lt
from typing import Any, NamedTuple

import msgspec

from .source import define, indent

SHORT = 16
"""A walk of this many items costs about as much as another level of the tree."""
CAPACITY = 256
"""The most items in a sweep, which bounds the cost of removing one."""
FAN_OUT = 8
EXACT = 2**53
"""A float holds each whole number below this."""

Bounds = tuple[Any, ...]
"""For each axis in turn, its low end and its high end, where it has them."""
Entry = tuple[Bounds, Any]


class Axis(NamedTuple):
    field: str
    low: str | None  # "<" or "<=", as in `low < value`
    high: str | None  # likewise, as in `value < high`


class Sweep(msgspec.Struct, eq=False):
    scan: Callable[..., None]
    keys: MutableSequence[Any]
    rows: MutableSequence[Any]
    items: list[Any]
    inner: bool
    column: int  # of the bound that is the key
    parent: Sweep | None = None

    def leaves(self) -> Iterator[Sweep]:
        if self.inner:
            for child in self.items:
                yield from child.leaves()
        else:
            yield self

    def dismantle(self) -> list[Entry]:
        """Returns its entries. Left whole, it would hold them until the collector of cycles ran."""
        self.parent = None
        if self.inner:
            return [entry for child in self.items for entry in child.dismantle()]
        return [(item.bounds, item) for item in self.items]

    def remove(self, item: Any) -> None:
        """Bounds above it stay as they are: too wide at worst, never wrong."""
        first = 0 if self.inner else bisect_left(self.keys, item.bounds[self.column])
        at = self.items.index(item, first)
        stride = len(self.rows) // len(self.items)
        del self.items[at], self.keys[at], self.rows[at * stride : (at + 1) * stride]
        if not self.items and self.parent:
            self.parent.remove(self)


class Space:
    """The axes that a set of templates has in common."""

    def __init__(self, axes: tuple[Axis, ...]) -> None:
        self.axes = axes
        self.values = ", ".join(f"v{number}" for number in range(len(axes)))
        self.ends = [
            (number, end)
            for number, axis in enumerate(axes)
            for end in ("low", "high")
            if getattr(axis, end)
        ]
        self.width = len(self.ends)
        self.is_numeric = True
        """Whether all the bounds that were ever packed went into arrays."""
        self._scans: dict[tuple[int, bool, bool], Callable[..., None]] = {}

    def test(self, column: int, bound: str) -> str:
        """Source that compares a value with the bound in one column of `Bounds`."""
        number, end = self.ends[column]
        axis = self.axes[number]
        return f"{bound} {axis.low} v{number}" if end == "low" else f"v{number} {axis.high} {bound}"

    def scan_source(self, name: Callable[[Any], str], hits: str) -> list[str]:
        """Lines that scan `sweep`. A leaf on the first axis, as most are, needs no call."""
        lines = ["scan = sweep.scan"]
        for nested in (False, True) if len(self._columns(0)) == 2 else (False,):
            test = f"{'elif' if nested else 'if'} scan is {name(self._scan(0, nested, False))}:"
            lines += [test, *indent(self._walk(0, nested, False, hits, name))]
        return [*lines, f"else: scan(sweep, {hits}, {self.values})"]

    def unpack(self, sweep: Sweep) -> tuple[list[Any], Any]:
        """Each column of its items' bounds; and if its axis has two ends, their highest so far."""
        axis, stride = self.ends[sweep.column][0], len(sweep.rows) // len(sweep.items)
        rest, order = [sweep.rows[n::stride] for n in range(stride)], self._row_columns(axis)
        columns = dict(zip(order, rest[stride - len(order) :], strict=True))
        reach = rest[0] if len(self._columns(axis)) == 2 else None
        return [columns.get(column, sweep.keys) for column in range(self.width)], reach

    def build(
        self,
        entries: list[Entry],
        inner: bool = False,
        just_cut: int | None = None,
        parted: frozenset[int] = frozenset(),
    ) -> Sweep:
        if len(entries) <= SHORT:
            return self._sweep(self._sorted(entries, 0), 0, inner)
        axis, entries, overlaps = self._best_axis(entries, just_cut)
        if max(overlaps) <= SHORT:
            groups = _cut(entries, CAPACITY)
            children = [self._sweep(group, axis, inner) for group in groups]
            if len(children) == 1:
                return children[0]
        elif axis not in parted and len(groups := self._by_width(entries, overlaps, axis)) > 1:
            children = [self.build(group, inner, just_cut, parted | {axis}) for group in groups]
        else:
            typical = sum(overlaps) // len(overlaps)
            groups = _cut(entries, max(SHORT, min(typical, len(entries) // FAN_OUT + 1)))
            children = [self.build(group, inner, axis, parted) for group in groups]
        return self.build(list(zip(map(self._box, groups), children, strict=True)), inner=True)

    def _columns(self, axis: int) -> list[int]:
        return [column for column, (number, _) in enumerate(self.ends) if number == axis]

    def _sorted(self, entries: list[Entry], axis: int) -> list[Entry]:
        column = self._columns(axis)[0]
        return sorted(entries, key=lambda entry: entry[0][column])

    def _best_axis(
        self, entries: list[Entry], just_cut: int | None
    ) -> tuple[int, list[Entry], list[int]]:
        """An axis, the entries in its order, and how many entries each one overlaps there."""
        tried = []
        for axis in [n for n in range(len(self.axes)) if n != just_cut] or [0]:
            ordered, columns = self._sorted(entries, axis), self._columns(axis)
            if len(columns) == 2:
                lows, highs = ([bounds[c] for bounds, _ in ordered] for c in columns)
                if all(map(lt, highs, lows[SHORT:])):  # quick to see, and the usual case
                    return axis, ordered, [SHORT]
                ends = sorted(lows + highs)
                overlaps = [
                    (bisect_right(ends, high) - bisect_left(ends, low)) // 2
                    for low, high in zip(lows, highs, strict=True)
                ]
            else:  # all overlap, but on a lone axis every step of the walk is a match
                overlaps = [len(entries) // 2 if len(self.axes) > 1 else 0]
            if max(overlaps) <= SHORT:
                return axis, ordered, overlaps
            tried.append((axis, ordered, overlaps))
        return min(tried, key=lambda option: sum(option[2]) / len(option[2]))

    def _by_width(self, entries: list[Entry], overlaps: list[int], axis: int) -> list[list[Entry]]:
        if len(self._columns(axis)) == 1:
            return [entries]
        classes = defaultdict(list)
        for entry, overlap in zip(entries, overlaps, strict=True):
            classes[((overlap // SHORT).bit_length() + 2) // 3].append(entry)
        return list(classes.values())

    def _box(self, entries: list[Entry]) -> Bounds:
        columns = zip(*(bounds for bounds, _ in entries), strict=True)
        return tuple(
            min(column) if end == "low" else max(column)
            for column, (_, end) in zip(columns, self.ends, strict=True)
        )

    def _sweep(self, entries: list[Entry], axis: int, inner: bool) -> Sweep:
        boxes, items = zip(*entries, strict=True)
        columns = list(zip(*boxes, strict=True))
        own = self._columns(axis)
        rest = [columns[c] for c in self._row_columns(axis)]
        nested = False
        if len(own) == 2:
            reach = tuple(accumulate(columns[own[1]], max))
            if nested := reach != columns[own[1]]:
                rest.insert(0, reach)
        rows = _packed(list(chain.from_iterable(zip(*rest, strict=True))))
        keys = _packed(list(columns[own[0]]))
        self.is_numeric &= all(type(each) is array for each in (keys, rows) if each)
        sweep = Sweep(self._scan(axis, nested, inner), keys, rows, list(items), inner, own[0])
        if inner:
            for child in items:
                child.parent = sweep
        return sweep

    def _row_columns(self, axis: int) -> list[int]:
        """The columns that are not the key, with the axis's own high end first."""
        own = self._columns(axis)
        return own[1:] + [column for column in range(self.width) if column not in own]

    def _scan(self, axis: int, nested: bool, inner: bool) -> Callable[..., None]:
        if (variant := (axis, nested, inner)) not in self._scans:
            names = {each.__name__: each for each in (bisect_left, bisect_right)}
            lines = self._walk(*variant, "hits", attrgetter("__name__"))
            self._scans[variant] = define(f"sweep, hits, {self.values}", lines, names)
        return self._scans[variant]

    def _walk(
        self, number: int, nested: bool, inner: bool, hits: str, name: Callable[[Any], str]
    ) -> list[str]:
        axis, columns = self.axes[number], self._row_columns(number)
        if nested:
            columns.insert(0, columns[0])
        stride = len(columns)
        tests = [
            self.test(column, f"rows[at + {offset}]" if offset else "rows[at]")
            for offset, column in enumerate(columns)
        ]
        past_equals = axis.low == "<=" if axis.low else axis.high == "<"
        bisect = bisect_right if past_equals else bisect_left
        edge = f"{name(bisect)}(sweep.keys, v{number})"
        step = [f"if not {tests.pop(0)}: break"] if axis.low and axis.high else []
        item = f"sweep.items[at // {stride}]" if stride else "item"
        found = f"{hits}.append({item})"
        if inner:
            found = f"child = {item}; child.scan(child, {hits}, {self.values})"
        step.append(f"if {' and '.join(tests)}: {found}" if tests else found)
        if not stride:
            loop = [f"for item in sweep.items[{f':{edge}' if axis.low else f'{edge}:'}]:"]
        elif axis.low:
            loop = [f"rows, at = sweep.rows, {edge} * {stride}", "while at:", f"    at -= {stride}"]
        else:
            span = f"range({edge} * {stride}, len(rows), {stride})"
            loop = ["rows = sweep.rows", f"for at in {span}:"]
        walk = [*loop, *indent(step)]
        # NaN fits no range. With two ends, the test of the second one finds that.
        return walk if axis.low and axis.high else [f"if v{number} == v{number}:", *indent(walk)]


def _cut(entries: list[Entry], size: int) -> list[list[Entry]]:
    return [entries[start : start + size] for start in range(0, len(entries), size)]


def _packed(values: list[Any]) -> MutableSequence[Any]:
    """The smallest container that holds the values exactly."""
    classes = set(map(type, values))
    if values and classes <= {int, float}:
        if classes == {int}:
            with suppress(OverflowError):
                return array("i", values)
        if classes == {float} or max(map(abs, values)) < EXACT:
            return array("d", values)
    return values
