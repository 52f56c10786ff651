"""The index of waiting templates: a hash on their equalities, then a tree on their ranges."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import msgspec

from .attributes import classes_at
from .events import Event
from .source import Globals, define, grouped, indent
from .sweeps import SHORT, Axis, Bounds, Entry, Space, Sweep

if TYPE_CHECKING:
    from .flat_trees import FlatTrees


class Indexed(Protocol):
    bounds: Bounds


class Shape(NamedTuple):
    """What the templates of one table have in common: all but their values."""

    kind: type[Event]
    phase: str
    equal: tuple[tuple[str, ...], ...]  # the parts of the hash key; a session's may be several
    axes: tuple[Axis, ...]
    tested: bool  # whether a hit must still pass conditions that the index does not cover

    @property
    def takes_all(self) -> bool:
        return self[1:] == ("ordinary", (), (), False)


class _Tree(msgspec.Struct, eq=False):
    root: Sweep
    built: int
    size: int


class Loose(dict[Any, Bounds]):
    """The newest templates with one hash key, which a look-up tries one by one."""

    __slots__ = ("reach",)
    reach: Any
    """No item's first bound is wider than this, so most events need try none."""


class Forest:
    """The older templates with one hash key.

    A tree loses items but never gains any. Loose ones are packed once a look-up finds too many, and
    trees of like size are then merged, so there are O(log n) trees and an insert is O(log n).
    """

    __slots__ = ("_homes", "trees")

    def __init__(self) -> None:
        self.trees: list[_Tree] = []
        self._homes: dict[Any, tuple[_Tree, Sweep]] = {}  # empty until an item is to be removed

    def items(self) -> list[Any]:
        return [item for tree in self.trees for leaf in tree.root.leaves() for item in leaf.items]

    def plant(self, entries: list[Entry], space: Space) -> None:
        while self.trees and self.trees[-1].size <= 2 * len(entries):
            entries += self.trees.pop().root.dismantle()
        self.trees.append(_Tree(space.build(entries), len(entries), len(entries)))
        if self._homes:
            self._note_homes(self.trees[-1:])

    def remove(self, item: Indexed) -> list[Entry] | None:
        """If that fells a tree, whose bounding boxes have grown stale, returns what was in it."""
        if not self._homes:
            self._note_homes(self.trees)
        tree, leaf = self._homes.pop(item)
        leaf.remove(item)
        tree.size -= 1
        if tree.size * 4 > tree.built:
            return None
        self.trees.remove(tree)
        survivors = tree.root.dismantle()
        for _, survivor in survivors:
            del self._homes[survivor]
        return survivors

    def _note_homes(self, trees: list[_Tree]) -> None:
        for tree in trees:
            for leaf in tree.root.leaves():
                self._homes.update(dict.fromkeys(leaf.items, (tree, leaf)))

    @staticmethod
    def scan(forest: Forest, hits: list[Any], *values: Any) -> None:
        for tree in forest.trees:
            tree.root.scan(tree.root, hits, *values)


class Table:
    """The waiting templates of one shape."""

    def __init__(self, shape: Shape, outdate: Callable[[], None]) -> None:
        self.shape, self._outdate = shape, outdate
        self.is_written_out = False
        """Whether some source counts on the items that it has. A change then calls `outdate`."""
        self.rewrites = 0
        self.key_source = grouped([key_source(fields) for fields in shape.equal])
        self.packed = 0
        """How many items its trees have."""
        self.calm = 0
        """Grows with the events that find its trees unchanged."""
        self.flat: FlatTrees | None = None
        self.space = Space(shape.axes)
        self.loose: dict[Any, dict[Any, Bounds]] = {}
        self.roots: dict[Any, Sweep | Forest] = {}  # a lone tree stands for its forest
        self._forests: dict[Any, Forest] = {}
        names = Globals({})
        add = ["bounds = item.bounds", *self.add_source(names.name, "item")]
        self.add = define("key, item", add, names.values)
        self.remove = define("key, item", self.remove_source(names.name, "item"), names.values)

    def add_source(self, name: Callable[[Any], str], item: str) -> list[str]:
        """Lines that put `item` under `key`, with its `bounds`."""
        loose = name(self.loose)
        if not self.shape.axes:
            return [
                *self._change_source(name),
                f"if key in {loose}: {loose}[key][{item}] = ()",
                f"else: {loose}[key] = {{{item}: ()}}",
            ]
        wider = "<" if self.shape.axes[0].low else ">"
        return [
            f"loose = {loose}.get(key)",
            "if loose is None:",
            f"    loose = {loose}[key] = {name(Loose)}()",
            "    loose.reach = bounds[0]",
            f"elif bounds[0] {wider} loose.reach: loose.reach = bounds[0]",
            f"loose[{item}] = bounds",
        ]

    def remove_source(self, name: Callable[[Any], str], item: str) -> list[str]:
        """Lines that take `item` from under `key`."""
        loose = name(self.loose)
        find = [*self._change_source(name), f"loose = {loose}[key]", "if len(loose) > 1:"]
        if self.shape.axes:
            unpack = f"if {item} not in loose: {name(self._unpack)}(key, {item})"
            find = [f"loose = {loose}.get(key, ())", unpack, "elif len(loose) > 1:"]
        return [*find, f"    del loose[{item}]", f"else: del {loose}[key]"]

    def _change_source(self, name: Callable[[Any], str]) -> list[str]:
        if not self.shape.takes_all:
            return []
        return [f"if {name(self)}.is_written_out: {name(self._changed)}()"]

    def _changed(self) -> None:
        self.is_written_out = False
        self.rewrites += 1
        self._outdate()

    def _unpack(self, key: Any, item: Indexed) -> None:
        survivors = self._forests[key].remove(item)
        self._trees_changed(-1 - len(survivors or ()))
        if survivors is not None:
            self._note_root(key)
            for _, survivor in survivors:
                self.add(key, survivor)

    def _trees_changed(self, growth: int) -> None:
        self.packed += growth
        self.calm, self.flat = 0, None
        if self.is_written_out:
            self._changed()

    def key_of(self, event: Event) -> Any:
        parts = tuple(attrgetter(*fields)(event) for fields in self.shape.equal)
        return parts[0] if len(parts) == 1 else parts

    def hash_keys(self) -> list[Any]:
        return list({**self.loose, **self._forests})

    def waiting(self, key: Any) -> list[Any]:
        """All the items with that hash key, whatever their ranges."""
        forest = self._forests.get(key)
        return [*(forest.items() if forest else ()), *self.loose.get(key, ())]

    def pack(self, key: Any) -> None:
        entries = [(bounds, item) for item, bounds in self.loose.pop(key).items()]
        self._trees_changed(len(entries))
        self._forests.setdefault(key, Forest()).plant(entries, self.space)
        self._note_root(key)

    def _note_root(self, key: Any) -> None:
        forest = self._forests[key]
        if forest.trees:
            self.roots[key] = forest.trees[0].root if len(forest.trees) == 1 else forest
        else:
            del self.roots[key], self._forests[key]

    def lookup_source(self, name: Callable[[Any], str], hits: str) -> list[str]:
        """Lines that add to the list `hits` whatever here fits `event`."""
        key, space = self.key_source, self.space
        if not space.axes:
            loose = name(self.loose)
            return [f"if {key} in {loose}: {hits} += {loose}[{key}]"]
        roots = name(self.roots)
        return [
            f"if {roots} and (sweep := {roots}.get({key})) is not None:",
            *self._given_values(space.scan_source(name, hits)),
            *self.loose_source(name, hits),
        ]

    def loose_source(self, name: Callable[[Any], str], hits: str) -> list[str]:
        """Those of them for what is in no tree. They may put it in one, so they come last."""
        key, space, loose = self.key_source, self.space, name(self.loose)
        bounds = [f"b{column}" for column in range(space.width)]
        fits = " and ".join(space.test(column, bound) for column, bound in enumerate(bounds))
        lines = [
            f"if {space.test(0, 'loose.reach')}:",
            f"    for item, ({', '.join(bounds)},) in loose.items():",
            f"        if {fits}: {hits}.append(item)",
            f"    if len(loose) > {SHORT // 2}: {name(self.pack)}({key})",
        ]
        found = f"if {loose} and (loose := {loose}.get({key})) is not None:"
        return [found, *self._given_values(lines)]

    def _given_values(self, lines: list[str]) -> list[str]:
        kind, axes = self.shape.kind, list(enumerate(self.space.axes))
        # None fits no range, nor does NaN, which raises if it is a Decimal.
        doubtful = [
            f"v{n} is not None and v{n} == v{n}"
            for n, axis in axes
            if not {int, float, str}.issuperset(classes_at(kind, axis.field))
        ]
        guarded = [f"if {' and '.join(doubtful)}:", *indent(lines)] if doubtful else lines
        return indent([*(f"v{n} = event.{axis.field}" for n, axis in axes), *guarded])


class Matcher:
    """A context's tables. `outdate` is called when source that looks them up no longer holds."""

    def __init__(self, outdate: Callable[[], None]) -> None:
        self.tables: dict[Shape, Table] = {}
        self._outdate = outdate

    def table(self, shape: Shape) -> Table:
        if shape not in self.tables:
            self.tables[shape] = Table(shape, self._outdate)
            self._outdate()
        return self.tables[shape]

    def tables_for(self, kind: type[Event], phase: str) -> Iterator[Table]:
        for shape, table in self.tables.items():
            if shape.phase == phase and issubclass(kind, shape.kind):
                yield table


def key_source(fields: tuple[str, ...]) -> str:
    return grouped([f"event.{field}" for field in fields])
