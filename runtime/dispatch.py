"""Writes, for each event class, the function that takes an event to its listeners."""

from collections.abc import Callable
from functools import partial
from operator import call
from typing import TYPE_CHECKING, Any

from .declarations import Declared
from .events import Event
from .matcher import key_source
from .sessions import SessionGroup
from .source import define, indent

if TYPE_CHECKING:
    from .context import Context


class Dispatchers(dict[type, Callable[[Any], None]]):
    """Made on first use. Clear it when anything changes that the source depends on."""

    __slots__ = ("_context", "special")

    def __init__(self, context: "Context") -> None:
        self._context = context
        # Besides events, the queue of routed events holds calls that wait their turn.
        self.special: dict[type, Callable[[Any], None]] = {partial: call}

    def __missing__(self, kind: type) -> Callable[[Any], None]:
        self[kind] = self.special.get(kind) or _Writer(self._context, kind).function()
        return self[kind]


class _Writer:
    def __init__(self, context: "Context", kind: type[Event]) -> None:
        self.context, self.kind = context, kind
        self.names: dict[str, Any] = {"context": context, "partial": partial}
        self.tables = {
            phase: list(context.matcher.tables_for(kind, phase))
            for phase in ("ordinary", "unmatched", "completed")
        }

    def name(self, value: Any) -> str:
        name = f"g{len(self.names)}"
        self.names[name] = value
        return name

    def function(self) -> Callable[[Any], None]:
        """All look-ups come before any action, so a listener made by one misses the event."""
        sequencer = self.context.sequencer
        deliver = self.name(sequencer.deliver)
        lines: list[str] = []
        standing: list[tuple[int, list[str]]] = []
        for group in self.context.groups.values():
            if isinstance(group, SessionGroup) and group.listens_for(self.kind):
                lines += self._find_sessions(group, standing)
        for phase in self.tables:
            lines += self._look_up(phase)
        if self.tables["unmatched"]:
            lines.append(f"taken = {'bool(ordinary)' if self.tables['ordinary'] else False}")
        before = self.name(sequencer.deliver_before)
        for rank, action in sorted(standing):
            if self.tables["ordinary"]:
                lines.append(f"if ordinary: ordinary = {before}({rank}, ordinary, event)")
            lines += action
        if self.tables["ordinary"]:
            lines.append(f"if ordinary: {deliver}(ordinary, event)")
        if self.tables["unmatched"]:
            lines.append(f"if unmatched and not taken: {deliver}(unmatched, event)")
        if self.tables["completed"]:
            later = f"partial({deliver}, completed, event)"
            lines.append(f"if completed: context.routed.append({later})")
        return define("event", lines or ["pass"], self.names)

    def _look_up(self, phase: str) -> list[str]:
        """Lines that put the phase's hits in a list of that name."""
        tables = self.tables[phase]
        lines = [f"{phase} = []"] if tables else []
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
        actions = [
            (group.ranks[declared.name], self._act(declared))
            for declared in group.declarations.listeners
            if declared.standing and issubclass(self.kind, declared.plan.root.template.kind)
        ]
        fields = group.declarations.key_fields(self.kind)
        if not fields:
            standing += [(rank, [f"for session in {own}:", *indent(a)]) for rank, a in actions]
            return [f"{own} = list({sessions}.values())"] if actions else []
        for rank, action in actions:
            standing.append((rank, [f"if (session := {own}) is not None:", *indent(action)]))
        lines = [f"key = {key_source(fields)}", f"{own} = {sessions}.get(key)"]
        if group.timeout is not None:
            lines += [
                f"if {own} is not None:",
                f"    idle = {own}._engine_idle",
                f"    idle.due = context.now + {group.timeout!r}",
                "    idle.serial = next(context.serials)",
                "    idle.position = context.position",
                *indent(self._touch(own)),
            ]
        if opener := group.opener(self.kind):
            lines.append(f"if {own} is None: {own} = {self.name(opener)}(key, event)")
        return lines

    def _act(self, declared: Declared) -> list[str]:
        test = "session._engine_alive"
        if fits := declared.plan.root.template.fits:
            test += f" and {self.name(fits)}(event, {self.name(declared.constants)}, session)"
        return [
            "try:",
            f"    if {test}:",
            *indent(indent(["taken = True"] if self.tables["unmatched"] else [])),
            *indent(indent(self._touch("session"))),
            f"        {self.name(declared.function)}(session, event)",
            "except Exception as error:",
            "    context.fail(session, event, error)",
        ]

    def _touch(self, session: str) -> list[str]:
        journal = self.context.journal
        return [] if journal is None else [f"{self.name(journal.changed)}[{session}] = None"]
