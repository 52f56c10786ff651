"""A step of a stream that keeps state, and the source that keeps its aggregates up to date."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..plans import Step
from ..source import as_tuple, define, indent
from .aggregate import Aggregate, Removal
from .fragments import Fragment

STAMP, NUMBER, POSITION, UNIQUE, ROW, VALUES = range(6)
"""The parts of an item: when it came, its serial, its input's position, and what was read of it."""

Item = tuple[Any, ...]
Row = tuple[Any, ...]
Keys = dict[Step, tuple[str | None, ...]]
"""For each template that rows come from, the field of its events that each part of a key is."""


class Part(NamedTuple):
    """One aggregate of a window."""

    cls: type[Aggregate]
    options: str  # source
    inputs: list[str]  # source
    replayed: bool = False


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
    evict: Callable[..., None]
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
            self.parts[number] = part._replace(cls=cls, replayed=replayed)

    def is_trail(self) -> bool:
        """Whether all keys can share one queue, which is faster and needs no pane for each."""
        simple = self.kinds == ["within"] and self.triggers == {"on_arrival"}
        return simple and all(part.replayed and not part.cls._numbered for part in self.parts)

    def write_functions(self) -> None:
        classes = {f"class{n}": part.cls for n, part in enumerate(self.parts)}
        made = as_tuple(f"class{n}(**{part.options})" for n, part in enumerate(self.parts))
        self.make = define("constants", [f"return {made}"], classes)
        parts, values = f"{self._names('a')} = parts", self._names("v")
        add = [parts, f"{values} = values", *self._add("row[0]"), f"return {values}"]
        self.add = Fragment("parts, number, row, values", add).function
        unpack = [parts, f"{values} = values"]
        self.remove = Fragment("parts, number, values", [*unpack, *self._remove("a", "v")]).function
        replay = [
            f"if v{n} is not None: a{n}.add({_arguments(part, f'v{n}')})"
            for n, part in enumerate(self.parts)
            if part.replayed
        ]
        self.replay = define("parts, number, values", [*unpack, *replay], {})
        results = [parts, *self._results(0, "None"), f"return {self._names('c')}"]
        self.results = Fragment("parts", results).function
        if self.is_trail():
            evict = self._evict(f"$items{self.index} and ")
            self.evict = Fragment("now, span", evict).function

    def arrival_source(self, width: int) -> list[str]:
        """Lines that take the row `c0, c1, ...`. For a trail they append its results to the row."""
        values = [
            as_tuple(part.inputs) if len(part.inputs) > 1 else "".join(part.inputs) or "True"
            for part in self.parts
        ]
        window, items = f"$window{self.index}", f"$items{self.index}"
        if not self.is_trail():
            row = as_tuple(f"c{n}" for n in range(width))
            return [f"{window}.arrive(key, {row}, {self.unique}, {as_tuple(values)})"]
        return [
            *[f"v{n} = {value}" for n, value in enumerate(values)],
            f"tally = $tallies{self.index}.get(key)",
            f"if tally is None: tally = {window}.open_tally(key)",
            "tally.size += 1",
            f"{self._names('a')} = tally.parts",
            *self._add("c0"),
            f"now, span = $context.now, {window}.span",
            f"{items}.append({as_tuple(['now', 'tally', *[f'v{n}' for n in range(len(values))]])})",
            *self._evict(""),
            f"if $context.journal is not None: $context.journal.changed[{window}.pane] = None",
            *self._results(width, "c0"),
        ]

    def _names(self, letter: str) -> str:
        return as_tuple(f"{letter}{n}" for n in range(len(self.parts)))

    def _add(self, cause: str) -> list[str]:
        """A value that is missing, or that its aggregate refuses, becomes None."""
        lines = []
        for n, part in enumerate(self.parts):
            each = [f"v{n}[{i}]" for i in range(len(part.inputs))]
            each = each if len(each) > 1 else [f"v{n}"]
            missing = " or ".join(f"{value} is None or {value} != {value}" for value in each)
            call = f"a{n}.add({_arguments(part, f'v{n}')})"
            if part.cls._sparse and self.removal == "never":
                call = f"v{n} = v{n} if {call} else None"
            general = [
                "try:",
                f"    if {missing}: v{n} = None",
                f"    else: {call}",
                "except Exception as error:",
                f"    v{n} = None",
                f"    $node.fail_later({cause}, error)",
            ]
            lines += _unless_usual(part, "add", f"a{n}", f"v{n}", general)
        return lines

    def _remove(self, aggregate: str, value: str) -> list[str]:
        lines = []
        for n, part in enumerate(self.parts):
            a, v = f"{aggregate}{n}", f"{value}{n}"
            general = [
                "try:",
                f"    if {v} is not None: {a}.remove({_arguments(part, v)})",
                "except Exception as error:",
                "    $node.fail_later(None, error)",
            ]
            lines += _unless_usual(part, "remove", a, v, general)
        return lines

    def _results(self, start: int, cause: str) -> list[str]:
        lines = []
        for n, part in enumerate(self.parts):
            result = part.cls._inline.value if part.cls._inline else "{a}.value()"
            lines += [
                f"try: c{start + n} = {result.format(a=f'a{n}')}",
                "except Exception as error:",
                f"    c{start + n} = None",
                f"    $node.fail_later({cause}, error)",
            ]
        return lines

    def _evict(self, guard: str) -> list[str]:
        values = "".join(f", w{n}" for n in range(len(self.parts)))
        return [
            f"while {guard}$items{self.index}[0][0] + span <= now:",
            f"    _, old{values} = $items{self.index}.popleft()",
            "    old.size = size = old.size - 1",
            "    if size:",
            *indent(indent([f"{self._names('b')} = old.parts", *self._remove("b", "w")])),
            "    else:",
            f"        del $tallies{self.index}[old.key]",
        ]


def _arguments(part: Part, value: str) -> str:
    given = [f"*{value}" if len(part.inputs) > 1 else value] if part.inputs else []
    return ", ".join(given + ["number"] * part.cls._numbered)


def _unless_usual(part: Part, method: str, a: str, v: str, general: list[str]) -> list[str]:
    if (inline := part.cls._inline) is None:
        return general
    usual = f"if {inline.usual}: {getattr(inline, method)}".format(a=a, v=v)
    return [usual, "else:", *indent(general)]
