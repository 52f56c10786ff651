"""A step of a stream that keeps state, with the functions that update its aggregates."""

from collections.abc import Callable
from typing import Any

from ..plans import Step
from ..source import as_tuple, define
from .aggregate import Removal
from .fragments import Fragment
from .parts import Part, names

STAMP, NUMBER, POSITION, UNIQUE, ROW, VALUES = range(6)
"""The parts of an item: its time, its serial, its input's position, and what was read of it."""

Item = tuple[Any, ...]
Row = tuple[Any, ...]
Keys = dict[Step, tuple[str | None, ...]]
"""For each template that rows come from, the field of its events that each part of a key is."""


class Stage(Step):
    """The step of the panes, which each hold one key's window. Its operator is "window" if it
    reads the clock, and otherwise "pane"."""

    settings: Callable[..., dict[str, Any]]  # of `bound, constants, owner`
    onward: Callable[..., None]  # the steps after it, of `owner, node, key, *row`
    make: Callable[..., tuple[Any, ...]]
    add: Callable[..., tuple[Any, ...]]
    remove: Callable[..., None]
    replay: Callable[..., None]
    results: Callable[..., Row]
    evict: Callable[..., None]  # of a trail
    lead: int  # the aggregate that stands for a key in a trail
    chunks: Step
    keeper: Any  # the class that runs it

    def __init__(self, number: int, index: int, keys: Keys) -> None:
        super().__init__("pane", number)
        self.index, self.keys = index, keys
        self.kinds: list[str] = []  # the steps that made the window, as written
        self.sources: dict[str, str] = {}  # of the settings
        self.zone: str | None = None
        self.unique = "None"  # source
        self.parts: list[Part] = []
        self.triggers: set[str] = set()
        self.removal: Removal = "never"
        self.following: Stage | None = None
        self.partner: Stage | None = None  # the other side of a join
        self.is_left = False
        self.takes_late = False  # whether it reads the clock, and rows come as their events do
        self.lag = 0  # how many aligned windows close into it, one through another

    def settle(self) -> None:
        """Choose the aggregates' classes, now that it is known how items leave."""
        slides = {"within", "last", "hopping"}.intersection(self.kinds) or "every" in self.sources
        if "unique" in self.kinds:
            self.removal = "any"
        elif slides or "on_leave" in self.triggers:
            self.removal = "oldest"
        for number, part in enumerate(self.parts):
            cls = part.cls._variant(self.removal)
            replayed = cls.replayed and not (cls._small and self.removal == "never")
            sparse = cls._sparse and self.removal == "never"
            self.parts[number] = part._replace(cls=cls, replayed=replayed, sparse=sparse)

    def is_trail(self) -> bool:
        """Whether all keys can share one queue, which is faster and needs no pane for each."""
        simple = self.kinds == ["within"] and self.triggers == {"on_arrival"}
        return simple and all(part.replayed and not part.cls._numbered for part in self.parts)

    def write_functions(self) -> None:
        parts = self.parts
        classes = {f"class{n}": part.cls for n, part in enumerate(parts)}
        made = as_tuple(f"class{n}(**{part.options})" for n, part in enumerate(parts))
        self.make = define("constants", [f"return {made}"], classes)
        every, values = as_tuple(names("a", parts)), as_tuple(names("v", parts))
        unpack = [f"{every} = parts", f"{values} = values"]
        add, remove, replay, results = [*unpack], [*unpack], [*unpack], unpack[:1]
        for n, part in enumerate(parts):
            add += part.add_source(f"a{n}", f"v{n}", "row[0]")
            remove += part.remove_source(f"a{n}", f"v{n}")
            results += part.result_source(f"a{n}", f"v{n}", "None")
            if part.replayed:
                replay.append(f"if v{n} is not None: a{n}.add({part.arguments(f'v{n}')})")
        self.add = Fragment("parts, number, row, values", [*add, f"return {values}"]).function
        self.remove = Fragment("parts, number, values", remove).function
        self.results = Fragment("parts", [*results, f"return {values}"]).function
        self.replay = define("parts, number, values", replay, {})
