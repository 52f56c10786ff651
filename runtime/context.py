"""One context: its monitors, its clock, and the total order in which things happen in it."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from .dispatch import Dispatchers
from .errors import DefinitionError, entry_point, user_traceback
from .events import Event, EventTypes, Failure, as_written
from .foresight import LONGEST
from .groups import Group, MonitorSpec
from .matcher import Matcher
from .monitors import Monitor
from .nodes import Wait
from .outbox import Outbox
from .sequencer import Sequencer
from .sessions import Idle, SessionGroup
from .storing.codec import Codec
from .storing.journal import Journal
from .storing.records import serials_after
from .streams.alarms import Alarm
from .surroundings import PartitionRules, Surroundings
from .timers import Timer, Timers

if TYPE_CHECKING:
    from .counts import Counts
    from .explaining.tracer import Tracer


class Limits(msgspec.Struct, frozen=True):
    partial_matches: int = 5_000_000
    routed: int = 1_000_000

    def exceeded(self, what: str, limit: str) -> str:
        return (
            f"there are {getattr(self, limit):,} {what}, which is the limit; if that is meant,"
            f" raise max_{limit} under [engine]"
        )


class Pending(msgspec.Struct):
    """What is still open."""

    timers: int
    sessions: int


class Context:
    __slots__ = (
        "before_timer",
        "codec",
        "counts",
        "dispatchers",
        "draining",
        "durable",
        "groups",
        "has_closed_batch",
        "has_seen_late",
        "journal",
        "late",
        "limits",
        "matcher",
        "name",
        "now",
        "outage_timers",
        "outbox",
        "partition",
        "partition_rules",
        "plugins",
        "position",
        "routed",
        "routed_count",
        "sequencer",
        "serials",
        "started",
        "surroundings",
        "timers",
        "tracer",
        "types",
        "wall",
        "wants_snapshot",
    )

    def __init__(
        self,
        name: str,
        monitors: Sequence[MonitorSpec],
        surroundings: Surroundings,
        durable: bool = False,
        partition: int = 0,
        tracer: Tracer | None = None,
    ) -> None:
        """`durable` says that snapshots will be taken, so listeners must be fit to be saved."""
        self.name, self.partition = name, partition
        self.tracer = tracer
        self.counts: Counts | None = None  # set before any listener is made
        self.limits = Limits()
        self.routed_count = 0  # for the input or timer that is running
        self.wants_snapshot = False
        self.draining = False  # whether the clock is being moved on with no more input to come
        self.has_closed_batch = False  # an unfinished one, since the host last asked
        self.before_timer: Callable[[Timer], bool] | None = None
        """Called with a timer that is due. True if it has dealt with that, or put it back."""
        self.durable = durable
        self.surroundings, self.plugins = surroundings, surroundings.plugins
        self.partition_rules: PartitionRules | None = None
        self.now = 0.0
        self.started = False
        self.position = 0
        self.late: float | None = None
        """While a late input is being taken, its time. An event that has that time is late."""
        self.has_seen_late = False  # until then, generated source does not ask
        self.serials = serials_after(0, partition)
        self.routed: list[Any] = []
        self.journal: Journal | None = None  # kept from the first snapshot on
        self.codec = Codec()
        self.types = EventTypes()
        self.timers = Timers()
        self.outage_timers = Timers()
        self.wall: float | None = None  # told to it on live input
        self.outbox = Outbox(surroundings.check_address)
        self.sequencer = Sequencer(self)
        self.dispatchers = Dispatchers(self)
        self.matcher = Matcher(self.dispatchers.clear)
        self.groups: dict[str, Group] = {}
        for spec in monitors:
            self.add(spec)

    def add(self, spec: MonitorSpec, guest: bool = False) -> Group:
        """A guest has only the instances that another context spawns here."""
        if spec.name in self.groups:
            raise DefinitionError(
                f"context {self.name} has two monitors named {spec.name};"
                ' give each a name of its own: { class = "...", name = "..." }'
            )
        kind = SessionGroup if spec.cls._engine_keyed and not guest else Group
        self.groups[spec.name] = kind(self, spec)
        return self.groups[spec.name]

    def load(self, groups: Iterable[Group]) -> None:
        """What one monitor routes as it loads waits until all can hear it."""
        for group in groups:
            group.load()
        self.dispatchers.clear()
        self.settle()

    def start_clock(self, time: float) -> None:
        """Timers made until now count from `time`."""
        shift, self.started, self.now = time - self.now, True, time
        for timer in self.timers:
            timer.begin_at(shift)
        self.timers.rebuild()

    def process(self, events: Sequence[Event], positions: Iterable[int] | None = None) -> None:
        """Take events that are in time order and not late, with positions if those matter."""
        numbers = None if positions is None else iter(positions)
        if len(events) <= LONGEST:
            self.dispatchers.run(events, numbers)
        else:
            for start in range(0, len(events), LONGEST):
                self.dispatchers.run(events[start : start + LONGEST], numbers)

    def process_stamped(self, arrivals: Iterable[tuple[float, int, Any, Event]]) -> None:
        """Take events with the clock reading and position that each has. The clock never falls."""
        dispatchers, timers, routed = self.dispatchers, self.timers, self.routed
        for time, position, _, event in arrivals:
            if time > self.now:
                if time >= timers.next_due:
                    self.advance(time)
                self.now = time
            elif self.now >= timers.next_due and self.started:
                self.advance(self.now)
            self.position = position
            try:
                dispatchers[type(event)](event)
            except Exception as error:
                self.report(None, event, error)
            if routed:
                self.settle()

    def set_late(self, time: float | None) -> None:
        self.late = time
        if time is not None and not self.has_seen_late:
            self.has_seen_late = True
            self.dispatchers.clear()

    def advance(self, time: float) -> None:
        """Move the clock to `time`, running each timer at its own due time on the way."""
        pop_due = self.timers.pop_due
        if time < self.now:
            time = self.now
        while (timer := pop_due(time)) is not None:
            if self.before_timer is not None and self.before_timer(timer):
                continue
            self.now, self.position = timer.due, timer.position
            timer.expire()
            if self.routed:
                self.settle()
        self.now = time

    def advance_wall(self, wall: float) -> None:
        """Run the timers of outages. The clock may be held by the very outage, and stays put."""
        clock = self.now
        while (timer := self.outage_timers.pop_due(wall)) is not None:
            self.wall, self.now, self.position = timer.due, max(clock, timer.due), timer.position
            timer.expire()
            self.now = clock
            for sent in self.outbox.sent.values():  # or they would move their receivers' clocks
                sent[:] = [(min(each[0], clock), *each[1:]) for each in sent]
            self.settle()
        self.wall = wall

    def enqueue(self, item: Any) -> None:
        """Route an event or a call for the user. The limit ends a loop that never would."""
        if self.routed_count >= self.limits.routed:
            raise OverflowError(self.limits.exceeded("routes and spawns from one input", "routed"))
        self.routed_count += 1
        self.routed.append(item)

    def settle(self) -> None:
        """Run what was routed, depth first."""
        routed = self.routed
        stack: list[Any] = []
        while routed or stack:
            stack += reversed(routed)
            routed.clear()
            item = stack.pop()
            try:
                self.dispatchers[type(item)](item)
            except Exception as error:
                self.report(None, item if isinstance(item, Event) else None, error)
        self.routed_count = 0

    def call_hook(self, hook: str, groups: Iterable[Group]) -> None:
        for group in list(groups):
            for instance in group if group.overrides(hook) else ():
                self.call(instance, None, getattr(instance, hook))
                self.settle()

    def unload(self, groups: Iterable[Group]) -> None:
        for group in list(groups):
            group.unload()
            self.settle()

    def call(
        self, owner: Monitor, event: Event | None, function: Callable[..., object], *args: Any
    ) -> None:
        """Run the user's code on behalf of `owner`."""
        if self.journal is not None and owner._engine_row and owner._engine_alive:
            self.journal.changed[owner] = None
        try:
            function(*args)
        except Exception as error:
            self.fail(owner, event, error)

    def touch(self, instance: Monitor) -> None:
        if self.journal is not None and instance._engine_row and instance._engine_alive:
            self.journal.changed[instance] = None

    def fail(self, owner: Monitor, event: Event | None, error: Exception) -> None:
        self.touch(owner)
        try:
            if owner.on_error(event, error):
                return
        except Exception as second:
            if second is not error:
                self.report(owner, event, second)
        self.report(owner, event, error)

    def report(
        self,
        source: Monitor | Group | None,
        event: Event | None,
        error: Exception,
        time: float | None = None,
        action: str | None = None,
    ) -> None:
        """Add an entry to the error table."""
        group = source._engine_group if isinstance(source, Monitor) else source
        failure = Failure(
            f"{type(error).__name__}: {error}",
            context=self.name,
            monitor=group.name if group else None,
            action=entry_point(error) if isinstance(source, Monitor) else action,
            event=None if event is None else plain(event),
            traceback=user_traceback(error),
            time=self.now if time is None else time,
        )
        self.outbox.failures.append(failure)
        if self.counts is not None and group is not None:
            self.counts.note_error(group, error)

    def pending(self) -> Pending:
        shown = [
            t for t in self.timers if isinstance(t, Wait) or (t.one_shot and type(t) is not Idle)
        ]
        shown += self.outage_timers
        groups = self.groups.values()
        away = sum(
            group.saved_timers
            - sum(s._engine_wake[1] for s in group.sessions.values() if s._engine_wake)
            for group in groups
            if group.shelved and group.saved_timers
        )
        return Pending(len(shown) + away, sum(len(g.sessions) + g.shelved for g in groups))

    def last_deadline(self) -> float | None:
        """Of the timers that do not recur, and of the sessions that are in memory."""
        timers = [timer for timer in self.timers if timer.one_shot]
        return max((t.last_due() if isinstance(t, Alarm) else t.due for t in timers), default=None)


def plain(event: Event) -> Any:
    """The event as JSON would hold it, or failing that as text."""
    try:
        return msgspec.json.decode(msgspec.json.encode(as_written(event)))
    except TypeError, ValueError, RecursionError, msgspec.MsgspecError:
        return repr(event).encode(errors="backslashreplace").decode()
