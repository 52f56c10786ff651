"""The index of waiting templates: a hash on their equalities, then a tree on their ranges."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import msgspec

from .events import Event
from .source import grouped, indent
from .sweeps import SHORT, Axis, Bounds, Entry, Space, Sweep


class Indexed(Protocol):
    bounds: Bounds


class Shape(NamedTuple):
    """What the templates of one table have in common: all but their values."""

    kind: type[Event]
    phase: str
    equal: tuple[tuple[str, ...], ...]  # the parts of the hash key; a session's may be several
    axes: tuple[Axis, ...]
    tested: bool  # whether a hit must still pass conditions that the index does not cover


class _Tree(msgspec.Struct, eq=False):
    root: Sweep
    built: int
    size: int

    def entries(self) -> list[Entry]:
        return [(item.bounds, item) for leaf in self.root.leaves() for item in leaf.items]


class Bucket(dict[Any, Bounds]):
    """The templates with one hash key: the newest in the dict itself, the rest in trees.

    A tree loses items but never gains any. New ones are packed once a look-up finds too many, and
    trees of like size are then merged, so there are O(log n) trees and an insert is O(log n).
    """

    __slots__ = ("homes", "roots", "trees")
    roots: tuple[Sweep, ...]
    trees: list[_Tree]
    homes: dict[Any, tuple[_Tree, Sweep]]

    def pack(self, space: Space) -> None:
        if not self.roots:
            self.trees, self.homes = [], {}
        entries = [(bounds, item) for item, bounds in self.items()]
        self.clear()
        while self.trees and self.trees[-1].size <= 2 * len(entries):
            entries += self.trees.pop().entries()
        tree = _Tree(space.build(entries), len(entries), len(entries))
        for leaf in tree.root.leaves():
            self.homes.update(dict.fromkeys(leaf.items, (tree, leaf)))
        self.trees.append(tree)
        self.roots = tuple(tree.root for tree in self.trees)

    def remove_packed(self, item: Indexed) -> None:
        tree, leaf = self.homes.pop(item)
        leaf.remove(item)
        tree.size -= 1
        if tree.size * 4 <= tree.built:  # its bounding boxes have grown stale
            for bounds, survivor in tree.entries():
                self[survivor] = bounds
                del self.homes[survivor]
            self.trees.remove(tree)
            self.roots = tuple(tree.root for tree in self.trees)


class Table:
    """The waiting templates of one shape."""

    __slots__ = ("buckets", "shape", "space")

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.space = Space(shape.axes)
        self.buckets: dict[Any, Bucket] = {}

    def add(self, key: Any, item: Indexed) -> None:
        bucket = self.buckets.get(key)
        if bucket is None:
            bucket = self.buckets[key] = Bucket()
            bucket.roots = ()
        bucket[item] = item.bounds

    def remove(self, key: Any, item: Indexed) -> None:
        bucket = self.buckets[key]
        if bucket.pop(item, None) is None:
            bucket.remove_packed(item)
        if not bucket and not bucket.roots:
            del self.buckets[key]

    def lookup_source(self, name: Callable[[Any], str], hits: str) -> list[str]:
        """Lines that add to the list `hits` whatever here fits `event`."""
        space = self.space
        key = grouped([key_source(fields) for fields in self.shape.equal])
        start = [f"bucket = {name(self.buckets)}.get({key})", "if bucket is not None:"]
        if not space.axes:
            return [*start, f"    {hits} += bucket"]
        bounds = [f"b{column}" for column in range(space.width)]
        fits = " and ".join(space.test(column, bound) for column, bound in enumerate(bounds))
        search = [
            "if bucket:",
            f"    if len(bucket) > {SHORT // 2}: bucket.pack({name(space)})",
            f"    for item, ({', '.join(bounds)},) in bucket.items():",
            f"        if {fits}: {hits}.append(item)",
            f"for root in bucket.roots: root.scan(root, {hits}, {space.values})",
        ]
        numbers = range(len(space.axes))
        values = [f"v{n} = event.{space.axes[n].field}" for n in numbers]
        present = " and ".join(f"v{n} is not None" for n in numbers)
        return [*start, *indent([*values, f"if {present}:", *indent(search)])]


class Matcher:
    """A context's tables. `on_new_table` is called when a shape is first used."""

    def __init__(self, on_new_table: Callable[[], None]) -> None:
        self.tables: dict[Shape, Table] = {}
        self._on_new_table = on_new_table

    def table(self, shape: Shape) -> Table:
        if shape not in self.tables:
            self.tables[shape] = Table(shape)
            self._on_new_table()
        return self.tables[shape]

    def tables_for(self, kind: type[Event], phase: str) -> Iterator[Table]:
        for shape, table in self.tables.items():
            if shape.phase == phase and issubclass(kind, shape.kind):
                yield table


def key_source(fields: tuple[str, ...]) -> str:
    return grouped([f"event.{field}" for field in fields])
