"""Writes the lines that take an event of one class to its listeners."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from .counts import count_source
from .declarations import Declared
from .events import Event
from .matcher import Table, key_source
from .nodes import NO_ARGUMENT
from .sessions import SessionGroup
from .source import Globals, define, indent
from .templates import HELPERS

if TYPE_CHECKING:
    from .context import Context
    from .groups import Group

NOTHING_RAN = "else: pass"
_MOST_WRITTEN_OUT = 6
_REWRITES = 8
"""Listeners that come and go more often than this are looked up, not written into the source."""


def call_attributes(context: Context) -> list[str]:
    """Those of a waiter that are needed to call its function."""
    return ["function", "owner", "argument", *(["meter"] if context.counts else [])]


class Names(Globals):
    def __init__(self, context: Context) -> None:
        super().__init__({**HELPERS, "context": context, "partial": partial, "stale": False})
        self._deliver = ""

    def deliver(self, lines: Callable[[str], list[str]]) -> str:
        self._deliver = self._deliver or self.name(
            define("hits, event", lines("hits"), self.values)
        )
        return self._deliver


class Delivery:
    """What the trees of `foreseen` hold for an event is in variables that start with `hits`."""

    def __init__(
        self,
        context: Context,
        kind: type[Event],
        names: Names,
        foreseen: Table | None = None,
        hits: str = "",
    ) -> None:
        self.context, self.kind, self.names, self.name = context, kind, names, names.name
        self.foreseen, self.hits = foreseen, hits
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
        if self.foreseen is not None:
            lines += self._take_foreseen(self.foreseen, not (standing or self.tables["unmatched"]))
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
        elif lines and not (in_sessions or self.foreseen or self.tables["unmatched"]):
            tested = any(table.shape.tested for table in self.tables["ordinary"])
            lines += [] if tested else [NOTHING_RAN]
        return lines if in_sessions else self._unrolled(lines)

    def lines_for(self, group: Group, action: str | None) -> list[str]:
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
        if not 0 < len(waiting) <= _MOST_WRITTEN_OUT or not all(each.function for each in waiting):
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
            "    function = waiter.function",
            "    if function is None:",
            f"        if len({hits}) == 1:",
            "            waiter.step.advance(waiter, event)",
            "            break",
            "        gathered = [waiter]",
            "        continue",
            *(f"    {each} = waiter.{each}" for each in call_attributes(self.context)[1:]),
            *indent(self._call()),
            f"if gathered is not None: {advance}(gathered, event)",
        ]

    def _call(self) -> list[str]:
        """Lines that call a waiter's function, with its `call_attributes` in variables."""
        # A stream's source has no meter, as it counts what comes out.
        counted = [f"if meter is not None: {count_source('meter')}"] if self.context.counts else []
        return [
            *counted,
            *self._touch("owner"),
            "try:",
            f"    if argument is {self.name(NO_ARGUMENT)}: function(owner, event)",
            "    else: function(owner, argument, event)",
            "except Exception as error:",
            "    context.fail(owner, event, error)",
        ]

    def _take_foreseen(self, table: Table, may_call: bool) -> list[str]:
        """The last of the look-ups. Its hits are in order, so with no others they run at once."""
        table.is_written_out, hits = True, self.hits
        take = [f"ordinary.append({hits}_waiters[at])"]
        if may_call:
            take = ["if ordinary or function is None or stale:", *indent(take), "else:"]
            take += indent(self._call())
        again = define("event, hits", table.lookup_source(self.name, "hits"), self.names.values)
        lines = [
            *table.loose_source(self.name, "ordinary"),
            f"left = next({hits}_counts)",
            "while left > 0:",
            "    left -= 1",
            f"    at, {', '.join(call_attributes(self.context))} = next({hits}_rows)",
            *indent(take),
        ]
        return [f"if stale: {self.name(again)}(event, ordinary)", "else:", *indent(lines)]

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
            if table not in tested and table is not self.foreseen:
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
