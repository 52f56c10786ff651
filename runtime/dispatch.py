"""Makes a function for each event class, and a loop with a branch for each that takes a batch."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any

from .counts import count_source, counting_locally
from .delivery import NOTHING_RAN, Delivery, Names, call_attributes
from .events import Event
from .foresight import foresee
from .matcher import Table
from .source import as_tuple, define, globals_read, indent

if TYPE_CHECKING:
    from .context import Context
    from .groups import Group

_BRANCHES = 6
"""Past this many, a look-up and a call are faster than a chain of tests."""

Foreseen = tuple[tuple[type[Event], Table], ...]
"""The classes whose hits in a table's trees are given to the loop."""


class Dispatchers(dict[type, Callable[[Any], None]]):
    """Made on first use. Clear it when anything changes that the source depends on."""

    __slots__ = ("_branches", "_context", "_loops", "_names", "special")

    def __init__(self, context: Context) -> None:
        self._context = context
        # Besides events, the queue of routed events holds calls that wait their turn.
        self.special: dict[type, Callable[[Any], None]] = {partial: call}
        self._names = Names(context)
        self._branches: dict[type[Event], list[str]] = {}
        self._loops: dict[tuple[bool, Foreseen], Callable[..., bool]] = {}

    def __missing__(self, kind: type) -> Callable[[Any], None]:
        self[kind] = self.special.get(kind) or define(
            "event", ["ordinary = []", *self._lines(kind)], self._names.values
        )
        return self[kind]

    def clear(self) -> None:
        super().clear()
        self._branches.clear()
        self._names.values["stale"] = True
        self._names, self._loops = Names(self._context), {}

    def run(self, events: Sequence[Event], positions: Iterator[int] | None) -> None:
        """Take events that are in time order."""
        context, numbered = self._context, positions is not None
        hits = foresee(context.matcher, self._branches, events, call_attributes(context))
        each = iter(events) if positions is None else zip(events, positions, strict=False)
        while True:  # the loop returns early once it is out of date
            if (variant := (numbered, tuple(hits))) not in self._loops:
                self._loops[variant] = self._write_loop(*variant)
            if self._loops[variant](each, hits.values()):
                return
            hits = {}

    def give_only(self, event: Event, group: Group, action: str | None) -> bool:
        """To the one listener that would call `action` on it alone; if None, to all of `group`."""
        names = Names(self._context)
        lines = Delivery(self._context, type(event), names).lines_for(group, action)
        return bool(define("event", lines, names.values)(event))

    def _lines(self, kind: type[Event], foreseen: Table | None = None, hits: str = "") -> list[str]:
        lines = Delivery(self._context, kind, self._names, foreseen, hits).lines()
        tracer = self._context.tracer
        if (counts := self._context.counts) is not None:
            lines.insert(0, count_source(self._names.name(counts.of_kind(kind))))
        return [f"{self._names.name(tracer.arriving)}(context, event)", *lines] if tracer else lines

    def _take_other(self, event: Event) -> None:
        kind = type(event)
        if len(self._branches) < _BRANCHES and kind not in self._branches:
            branches = {**self._branches, kind: []}
            self.clear()
            self._branches = {each: self._lines(each) for each in branches}
        self[kind](event)

    def _write_loop(self, numbered: bool, foreseen: Foreseen) -> Callable[..., bool]:
        name = self._names.name
        stray = "" if self._context.counts is None else "strays += 1; "

        def take(lines: list[str]) -> list[str]:
            """Each class has these lines of its own, as Python tunes a line to one class."""
            return [
                "time = event.time",
                "if time >= timers.next_due:",
                "    context.advance(time)",
                "    if stale:",
                f"        {stray}context.process_stamped([(time, position, None, event)])",
                "        return False",
                "context.now = time",
                *(["context.position = position"] if numbered else []),
                "try:",
                *indent([line.replace(NOTHING_RAN, "else: continue") for line in lines]),
                "except Exception as error:",
                "    ordinary = []",
                "    context.report(None, event, error)",
                # Its hits may still be there, to be mistaken for the next event's.
                *(["    context.dispatchers.clear()"] if foreseen else []),
            ]

        branches, given = dict(self._branches), []
        for number, (kind, table) in enumerate(foreseen):
            branches[kind] = self._lines(kind, table, hits := f"hits{number}")
            given.append(f"({hits}_counts, {hits}_rows, {hits}_waiters)")
        step = ["kind = type(event)", "if False: pass"]
        for kind, lines in branches.items():
            step += [f"elif kind is {name(kind)}:", *indent(take(lines or ["pass"]))]
        full = len(self._branches) == _BRANCHES
        other = "context.dispatchers[kind]" if full else name(self._take_other)
        step += ["else:", *indent(take([f"{stray}{other}(event)"]))]
        step += ["if routed: context.settle()", "if stale: return False"]
        start = ["timers, routed, ordinary, position = context.timers, context.routed, [], 0"]
        start.append(f"{as_tuple(given)} = given")
        each = "event, position" if numbered else "event"
        body = [*start, f"for {each} in events:", *indent(step), "return True"]
        if stray:
            kinds = [] if numbered else [lines[0] for lines in branches.values()]
            body = counting_locally(body, kinds)
        # Locals are read faster than globals, of which only `stale` changes.
        local = sorted(globals_read("events, given", body) - {"stale"})
        arguments = ", ".join(["events", "given", *(f"{each}={each}" for each in local)])
        return define(arguments, body, self._names.values)
