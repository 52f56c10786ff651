"""Writes, for each event class, the source that takes an event to its listeners.

It becomes a function for that class, and a branch of the loop that takes a whole batch.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter, call, length_hint
from typing import TYPE_CHECKING, Any

from .counts import count_source, counting_locally
from .declarations import Declared
from .events import Event
from .matcher import key_source
from .nodes import NO_ARGUMENT
from .sessions import SessionGroup
from .source import Globals, define, indent

if TYPE_CHECKING:
    from .context import Context
    from .groups import Group

_BRANCHES = 6
"""Past this many, a look-up and a call are faster than a chain of tests."""
_NOTHING_RAN = "else: pass"
_REWRITES = 8
"""Listeners that come and go more often than this are looked up, not written into the source."""


class Dispatchers(dict[type, Callable[[Any], None]]):
    """Made on first use. Clear it when anything changes that the source depends on."""

    __slots__ = ("_branches", "_context", "_loops", "_names", "special")

    def __init__(self, context: "Context") -> None:
        self._context = context
        # Besides events, the queue of routed events holds calls that wait their turn.
        self.special: dict[type, Callable[[Any], None]] = {partial: call}
        self._names = _Names(context)
        self._branches: dict[type, list[str]] = {}
        self._loops: dict[bool, Callable[[Iterator[Any]], bool]] = {}

    def __missing__(self, kind: type) -> Callable[[Any], None]:
        self[kind] = self.special.get(kind) or define(
            "event", ["ordinary = []", *self._lines(kind)], self._names.values
        )
        return self[kind]

    def clear(self) -> None:
        super().clear()
        self._branches.clear()
        self._names.values["stale"] = True
        self._names, self._loops = _Names(self._context), {}

    def run(self, events: Iterator[Any], numbered: bool) -> None:
        """Take events that are in time order; if `numbered`, each paired with its position."""
        if self._context.counts is not None and not (numbered or length_hint(events)):
            events = iter(list(events))
        while True:  # the loop returns early once it is out of date
            if numbered not in self._loops:
                self._loops[numbered] = self._write_loop(numbered)
            if self._loops[numbered](events):
                return

    def give_only(self, event: Event, group: "Group", action: str | None) -> bool:
        """To the one listener that would call `action` on it alone; if None, to all of `group`."""
        names = _Names(self._context)
        lines = _Writer(self._context, type(event), names).lines_for(group, action)
        return bool(define("event", lines, names.values)(event))

    def _lines(self, kind: type[Event]) -> list[str]:
        lines, tracer = _Writer(self._context, kind, self._names).lines(), self._context.tracer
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

    def _write_loop(self, numbered: bool) -> Callable[[Iterator[Any]], bool]:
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
                *indent([line.replace(_NOTHING_RAN, "else: continue") for line in lines]),
                "except Exception as error:",
                "    ordinary = []",
                "    context.report(None, event, error)",
            ]

        step = ["kind = type(event)", "if False: pass"]
        for kind, lines in self._branches.items():
            step += [f"elif kind is {name(kind)}:", *indent(take(lines or ["pass"]))]
        full = len(self._branches) == _BRANCHES
        other = "context.dispatchers[kind]" if full else name(self._take_other)
        step += ["else:", *indent(take([f"{stray}{other}(event)"]))]
        step += ["if routed: context.settle()", "if stale: return False"]
        start = ["timers, routed, ordinary, position = context.timers, context.routed, [], 0"]
        each = "event, position" if numbered else "event"
        body = [*start, f"for {each} in events:", *indent(step), "return True"]
        if stray:
            kinds = [] if numbered else [lines[0] for lines in self._branches.values()]
            body = counting_locally(body, kinds)
        # Locals are read faster than globals.
        local = dict.fromkeys(
            re.findall(r"\b(?:g\d+|context|type|len|int|float)\b", " ".join(body))
        )
        arguments = ", ".join(["events", *(f"{each}={each}" for each in local)])
        return define(arguments, body, self._names.values)


class _Names(Globals):
    def __init__(self, context: "Context") -> None:
        super().__init__({"context": context, "partial": partial, "stale": False})
        self._deliver = ""

    def deliver(self, lines: Callable[[str], list[str]]) -> str:
        self._deliver = self._deliver or self.name(
            define("hits, event", lines("hits"), self.values)
        )
        return self._deliver


class _Writer:
    def __init__(self, context: "Context", kind: type[Event], names: _Names) -> None:
        self.context, self.kind, self.names, self.name = context, kind, names, names.name
        self.tables = {
            phase: list(context.matcher.tables_for(kind, phase))
            for phase in ("ordinary", "unmatched", "completed")
        }

    def lines(self) -> list[str]:
        """All look-ups come before any action, so a listener made by one misses the event.

        The list `ordinary` is empty before these lines, and after them.
        """
        lines: list[str] = []
        standing: list[tuple[int, list[str]]] = []
        for group in self.context.groups.values():
            if isinstance(group, SessionGroup) and group.listens_for(self.kind):
                lines += self._find_sessions(group, standing)
        in_sessions = bool(lines)
        for phase in self.tables:
            lines += self._look_up(phase)
        if self.tables["unmatched"]:
            lines.append(f"taken = {'bool(ordinary)' if self.tables['ordinary'] else False}")
        deliver = partial(self.names.deliver, self._deliver)
        for rank, action in sorted(standing):
            if self.tables["ordinary"]:
                lines += [
                    "if len(ordinary) > 1:",
                    f"    {deliver()}([each for each in ordinary if each.rank < {rank}], event)",
                    f"    ordinary = [each for each in ordinary if each.rank >= {rank}]",
                    f"elif ordinary and ordinary[0].rank < {rank}:",
                    f"    {deliver()}(ordinary, event)",
                    "    ordinary = []",
                ]
            lines += action
        if self.tables["ordinary"]:
            lines += ["if ordinary:", *indent([*self._deliver("ordinary"), "ordinary = []"])]
        if self.tables["unmatched"]:
            lines.append(f"if unmatched and not taken: {deliver()}(unmatched, event)")
        if self.tables["completed"]:
            later = f"partial({deliver()}, completed, event)"
            lines.append(f"if completed: context.routed.append({later})")
        elif lines and not (in_sessions or self.tables["unmatched"]):
            tested = any(table.shape.tested for table in self.tables["ordinary"])
            lines += [] if tested else [_NOTHING_RAN]
        return lines if in_sessions else self._unrolled(lines)

    def lines_for(self, group: "Group", action: str | None) -> list[str]:
        """The body of `give_only`."""

        def is_it(function: Any) -> bool:
            return action is None or (function is not None and function.__code__.co_name == action)

        def is_wanted(waiter: Any) -> bool:
            return waiter.listener.owner._engine_group is group and is_it(waiter.function)

        lines: list[str] = ["ordinary = []"]
        standing: list[tuple[int, list[str]]] = []
        keyed = isinstance(group, SessionGroup) and group.listens_for(self.kind)
        if isinstance(group, SessionGroup) and keyed and group.declarations.key_fields(self.kind):
            lines += self._find_sessions(group, standing)
        declared = group.declarations.listeners
        ranks = {group.ranks.get(each.name) for each in declared if is_it(each.function)}
        actions = [own for rank, own in sorted(standing) if rank in ranks]
        lines += self._look_up("ordinary")
        lines.append(f"ordinary = list(filter({self.name(is_wanted)}, ordinary))")
        if action is not None:
            lines.append(f"if len(ordinary) + {len(actions)} != 1: return False")
        lines += [line for own in actions for line in own]
        return [*lines, *self._deliver("ordinary"), "return True"]

    def _unrolled(self, general: list[str]) -> list[str]:
        """If a few listeners take every such event, run them with no look-up while they last."""
        tables = [table for phase in self.tables.values() for table in phase]
        if len(tables) != 1 or not tables[0].shape.takes_all or tables[0].rewrites > _REWRITES:
            return general
        waiting: Any = tables[0].loose.get((), ())
        if not 0 < len(waiting) <= _BRANCHES or not all(each.function for each in waiting):
            return general
        tables[0].is_written_out = True
        lines: list[str] = []
        for waiter in sorted(waiting, key=attrgetter("rank")):
            owner = self.name(waiter.owner)
            call = [
                *(
                    self._count(waiter.listener)
                    if waiter.function is waiter.listener.function
                    else ()
                ),
                *self._touch(owner),
                "try:",
                *indent(waiter.call_source(self.name)),
                "except Exception as error:",
                f"    context.fail({owner}, event, error)",
            ]
            lines += [f"if not {self.name(waiter)}.done:", *indent(call)] if lines else call
        return lines

    def _deliver(self, hits: str) -> list[str]:
        """Lines that run the listeners of the waiters in `hits`, in order.

        Waiters of one rank are gathered, as one event reaches them together.
        """
        advance = self.name(self.context.sequencer.advance_each)
        # A stream's source has a function of its own, and counts what comes out.
        counts, counted = self.context.counts, count_source("waiter.meter")
        return [
            f"if len({hits}) > 1:",
            f"    if len({hits}) > 2: {hits}.sort(key={self.name(attrgetter('rank'))})",
            f"    elif {hits}[0].rank > {hits}[1].rank: {hits}.reverse()",
            "gathered = None",
            f"for waiter in {hits}:",
            "    if gathered is not None:",
            "        if waiter.rank == gathered[0].rank:",
            "            gathered.append(waiter)",
            "            continue",
            f"        {advance}(gathered, event)",
            "        gathered = None",
            "    action = waiter.function",
            "    if action is None:",
            f"        if len({hits}) == 1:",
            "            waiter.step.advance(waiter, event)",
            "            break",
            "        gathered = [waiter]",
            "        continue",
            "    owner, argument = waiter.owner, waiter.argument",
            *([f"    if waiter.meter is not None: {counted}"] if counts else []),
            *indent(self._touch("owner")),
            "    try:",
            f"        if argument is {self.name(NO_ARGUMENT)}: action(owner, event)",
            "        else: action(owner, argument, event)",
            "    except Exception as error:",
            "        context.fail(owner, event, error)",
            f"if gathered is not None: {advance}(gathered, event)",
        ]

    def _look_up(self, phase: str) -> list[str]:
        """Lines that put the phase's hits in a list of that name."""
        tables = self.tables[phase]
        lines = [f"{phase} = []"] if tables and phase != "ordinary" else []
        tested = [table for table in tables if table.shape.tested]
        for table in tested:
            lines += table.lookup_source(self.name, phase)
        if tested:
            passing = self.name(self.context.sequencer.passing)
            lines.append(f"if {phase}: {phase} = {passing}({phase}, event)")
        for table in tables:
            if table not in tested:
                lines += table.lookup_source(self.name, phase)
        return lines

    def _find_sessions(
        self, group: SessionGroup, standing: list[tuple[int, list[str]]]
    ) -> list[str]:
        """Lines that find or make the event's sessions. Adds their actions to `standing`."""
        sessions = self.name(group.sessions)
        own = f"own_{sessions}"
        declared = [
            each
            for each in group.declarations.listeners
            if each.standing and issubclass(self.kind, each.plan.root.template.kind)
        ]
        fields = group.declarations.key_fields(self.kind)
        if not fields:
            for each in declared:
                loop = f"for session in {self.name(group)}.each_session():"
                action = [loop, *indent(self._act(group, each, "session"))]
                standing.append((group.ranks[each.name], action))
            return ["pass"] if declared else []
        for each in declared:
            action = [f"if {own} is not None:", *indent(self._act(group, each, own))]
            standing.append((group.ranks[each.name], action))
        lines = [f"key = {key_source(fields)}", f"{own} = {sessions}.get(key)"]
        if group.fetch is not None:
            fetch = f"{own} = {self.name(group.fetch)}(key)"
            lines.append(f"if {own} is None and {self.name(group)}.shelved: {fetch}")
        if group.timeout is not None:
            tests = [f"{own} is not None"]
            if admits := group.declarations.admits:
                tests.append(f"{self.name(admits)}(event)")
            if not group.declares(self.kind):  # what other keys listen for must not count
                tests.append(f"{self.name(group.awaits)}({own}, {self.name(self.kind)})")
            lines += [
                f"if {' and '.join(tests)}:",
                f"    idle = {own}._engine_idle",
                f"    idle.due = context.now + {group.timeout!r}",
                "    idle.serial = next(context.serials)",
                "    idle.position = context.position",
                *indent(self._touch(own)),
            ]
        if opening := group.open_source(self.kind, own, self.name):
            lines += [f"if {own} is None:", *indent(opening)]
        return lines

    def _act(self, group: SessionGroup, declared: Declared, session: str) -> list[str]:
        test = f"{session}._engine_alive"
        if fits := declared.plan.root.template.fits:
            test += f" and {self.name(fits)}(event, {self.name(declared.constants)}, {session})"
        function = self.name(declared.function)
        calls = [f"{function}({session}, event)"]
        if (counts := self.context.counts) is not None:
            meter = counts.of_action(group, declared.function, declared.plan)
            calls.insert(0, count_source(self.name(meter)))
        if tracer := self.context.tracer:
            calls.insert(0, f"{self.name(tracer.acting)}({session}, {function}, [event])")
        return [
            "try:",
            f"    if {test}:",
            *indent(indent(["taken = True"] if self.tables["unmatched"] else [])),
            *indent(indent(self._touch(session))),
            *indent(indent(calls)),
            "except Exception as error:",
            f"    context.fail({session}, event, error)",
        ]

    def _count(self, listener: Any) -> list[str]:
        return [] if self.context.counts is None else [count_source(self.name(listener.meter))]

    def _touch(self, instance: str) -> list[str]:
        journal = self.context.journal
        if journal is None:
            return []
        return [f"if {instance}._engine_row: {self.name(journal.changed)}[{instance}] = None"]
