"""A run's live sources. They outlast each attempt, so a context's death loses nothing read."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...adapters.files.input import FileInput, Types
from ...adapters.live.file_inlet import FileInlet
from ...adapters.live.followed_file import FollowedFile
from ...adapters.live.handover import take_over
from ...adapters.live.hold import Hold
from ...adapters.live.inlet import Inlet, Moment
from ...adapters.live.receiver import Receiver
from ...adapters.live.source_clock import CURRENT, Reach
from ...adapters.live.transport import Transport, make_transport
from ...adapters.live.turns import Turn
from ...adapters.ordering.clocks import steady, wall_clock
from ...adapters.settings import SourceSettings, kind_of, source_name, source_of
from ...runtime.errors import CorrelatorError
from ...runtime.events import Event, EventTypes
from .. import logs
from ..app.catalog import Catalog
from ..coordinating.launch import Launch
from ..coordinating.links import Address
from .folders import Folder, open_folders
from .live_state import LiveState
from .receipts import Receipts

if TYPE_CHECKING:
    from ..cluster.readers import Readers
    from .live_rereading import Rereading

_MOST_LOSSES = 5
"""Of readers, one after another, with nothing read between."""
_BACKLOG_BYTES = 64 << 10
_BACKLOG_SECONDS = 0.002
_HELD_ROWS = 20_000
"""With more rows than this waiting, only the source and partition that they wait for are read."""


class LiveInput:
    """Checks that the sources fit `state`, which is as of the end of the log, and reads nothing."""

    def __init__(self, launch: Launch, state: LiveState, receipts: Receipts) -> None:
        app, self._launch = launch.app, launch
        self._places = dict(state.places)
        in_folders = open_folders(app, {n: self._positions(n).get("") for n in self._places})
        sources = {name: each for name, each in app.sources.items() if name not in in_folders}
        transports = {name: each for name, each in in_folders.items() if each} | {
            name: make_transport(source)
            for name, source in sources.items()
            if kind_of(source) != "finite file" or (name in state.places and _is_followable(source))
        }
        order = {source_of(name): number for number, name in enumerate(app.sources)}
        self._transports = dict(sorted(transports.items(), key=lambda e: order[source_of(e[0])]))
        self._folders = [each for each in transports.values() if isinstance(each, Folder)]
        self._down = set(state.down)
        for name, transport in self._transports.items():
            if name not in self._places and (place := take_over(name, transport, state.files)):
                self._places[name] = {"": place}
            transport.is_logged = launch.snapshots is not None
            transport.receipts = receipts.of(name)
            transport.check(self._positions(name))
        self._finite = {n: s for n, s in sources.items() if n not in self._transports}
        durable, saved = launch.snapshots is not None, state.files
        if launch.has_read_files:
            self._finite, saved = {}, None
        files = FileInput(
            self._finite,
            saved,
            launch.scratch,
            app.engine.batch_bytes,
            fingerprint=durable,
            may_retype=bool(launch.desk),
        )
        self._files = launch.lasting.enter_context(closing(files))
        self._live: list[Inlet] = []
        self._inlets: list[Inlet | FileInlet] = []
        self._readers: dict[str, Readers] = {}
        self._delegated: object = None
        self._losses = 0
        self._resumed_at = -math.inf
        self._lead: float | None = None
        self.is_prepared = self.is_started = False

    def has_more(self) -> bool:
        """Whether there is, or may be, input that has not been taken."""
        if self.is_started:
            return not self.is_done()
        return self._files.unread_bytes > 0 or not all(
            isinstance(transport, FollowedFile) and transport.is_spent(self._positions(name))
            for name, transport in self._transports.items()
        )

    def weaknesses(self) -> list[str]:
        return [
            f"{source_name(each.source)} cannot be read again: a crash loses what is not yet in"
            " the input log, and all that it gives after a restart is taken as new"
            for each in self._transports.values()
            if not each.can_resend
        ]

    def prepare(
        self,
        types: EventTypes,
        inputs: dict[str, list[type[Event]]],
        declared: dict[str, type[Event]],
    ) -> list[str]:
        """Returns the paths of the files that have no times, and were not said to have none."""
        self.types, self._known = types, (types, inputs, declared)
        for name, transport in self._transports.items():
            self._add_inlet(name, transport)
        files = self._files
        if files.unread_bytes:
            others = self._reached if self._launch.desk else None  # since its classes may change
            known = types, inputs, declared
            self._inlets.insert(
                0, FileInlet(files, known, self._finite, self._launch.speed, others)
            )
        self.is_prepared = True
        return [self._finite[name].path for name in files.untimed]

    def retyping(self, types: Types) -> Callable[[], None]:
        """Gets ready for a change of the app, and gives the call that makes it."""
        files = [each.retyping(types) for each in self._inlets if isinstance(each, FileInlet)]

        def adopt() -> None:
            self.types = types[0]
            for call in files:
                call()
            self._known = types
            for inlet in self._live:
                inlet.retype(*self._types_of(inlet.name))

        return adopt

    def delegate(
        self, catalog: Catalog, inputs: dict[str, list[type[Event]]], blamed: Address
    ) -> None:
        """Have Kafka read by actors: new ones in each attempt, and for other code or classes."""
        launch = self._launch
        listened = {name: list(map(catalog.names.name, kinds)) for name, kinds in inputs.items()}
        if (
            wanted := (launch.attempts, listened, dict(catalog.amendments.code))
        ) == self._delegated:
            return
        assert launch.cluster is not None
        self._delegated = wanted
        for inlet in self._live:
            name, transport = inlet.name, inlet.receiver.transport
            if (old := self._readers.get(name)) is not None:
                inlet.receiver.stop()
                old.close()
                transport = self._transports[name] = make_transport(transport.source)
            receiver = inlet.receiver if old is None else self._receiver(name, transport)
            brief = name, listened, catalog.amendments
            if readers := launch.cluster.readers(transport, *brief, blamed, launch.bell):
                self._readers[name] = readers
                launch.lasting.callback(readers.close)
                launch.lasting.callback(receiver.stop)
            if old is not None and self.is_started:
                inlet.restart(receiver)
            inlet.receiver = receiver

    def check_readers(self) -> None:
        """Raises if one is lost, for the rows that it kept may be lost too."""
        for readers in self._readers.values():
            if readers.loss is not None:
                self._losses = 1 if readers.have_worked else self._losses + 1
                if self._losses == _MOST_LOSSES:
                    raise CorrelatorError(f"the run {readers.loss.how}, again and again")
                raise readers.loss

    @cached_property
    def rereading(self) -> Rereading:
        from .live_rereading import Rereading

        return Rereading(self._live, lambda: self._launch.stopping)

    def end_rereading(self) -> None:
        if "rereading" in vars(self):
            self.rereading.close()

    def standing(self, source: str) -> tuple[bool, int, float]:
        """Whether it has ended, the bytes that wait, and how far it lets the clock go."""
        for inlet in self._live:
            if inlet.name == source:
                return inlet.is_done(), inlet.receiver.backlog, inlet.reach().bound
        files = next((each for each in self._inlets if isinstance(each, FileInlet)), None)
        return (files.is_done(), 0, files.reach().bound) if files else (True, 0, math.inf)

    def start(self, clock: float | None, recovering: bool) -> None:
        self._resumed_at = -math.inf if clock is None else clock
        places = [place for own in self._places.values() for place in own.values()]
        has_servers_alone = all(each.url for each in self._launch.app.sources.values())
        if clock is not None and has_servers_alone and all(p.latest == -math.inf for p in places):
            self._lead = 0.0  # no row's time has counted, so the clock has been the wall's
        for inlet in self._live:
            own, was_down = self._places.get(inlet.name, {}), inlet.name in self._down
            inlet.start(own, recovering, was_down, self._lead)
        self.is_started = True

    def stop(self) -> None:
        """Read no more. What has been read, and cannot be again, is left to be taken."""
        for inlet in self._live:
            inlet.receiver.transport.closing.set()
        for inlet in self._live:
            inlet.stop()

    def has_waiting(self) -> bool:
        return any(inlet.receiver.waiting for inlet in self._live)

    def is_behind(self) -> bool:
        """Whether a source says so itself, though all that was read of it may have been taken."""
        return any(inlet.receiver.transport.is_behind for inlet in self._live)

    def has_backlog(self) -> bool:
        long_ago = steady() - _BACKLOG_SECONDS
        return self.is_behind() or any(
            each.backlog > _BACKLOG_BYTES or (each.waiting and each.waiting[0].at < long_ago)
            for each in (inlet.receiver for inlet in self._live)
        )

    def is_done(self) -> bool:
        for inlet in self._live:
            if inlet.receiver.error is not None and not inlet.receiver.waiting:
                raise inlet.receiver.error
        return all(inlet.is_done() for inlet in self._inlets)

    @property
    def has_wall_clock(self) -> bool:
        return any(inlet.on_wall_clock for inlet in self._inlets)

    @property
    def is_current(self) -> bool:
        """Whether the time of its input is the present."""
        return self.has_wall_clock or any(each.reach().is_current for each in self._live)

    @property
    def is_silent(self) -> bool:
        """Whether it has only servers, and none has shown yet which clock it is on."""
        is_plain = len(self._inlets) == len(self._launch.app.sources) == len(self._live)
        return is_plain and all(each.is_silent for each in self._live)

    def go_on_from(self, clock: float) -> None:
        """Something other than a source has started the clock."""
        if self._lead in (None, -math.inf):
            self._resumed_at, self._lead = clock, None

    def stamped_channels(self) -> list[str]:
        return [e.receiver.transport.source.channel for e in self._live if e.on_wall_clock]

    def horizon(self, ceiling: float, hold: Hold) -> float:
        """How far the clock may go. Infinite once all input has been taken."""
        if self.is_done():
            return math.inf
        reaches = [inlet.reach(ceiling) for inlet in self._inlets]
        horizon = min(*_bounds(reaches, hold), self._drift(reaches))
        sorted_to = min(each.sorted_to for each in reaches)
        return horizon if horizon <= sorted_to else min(horizon, max(sorted_to, hold.overflow()))

    def holder(self, ceiling: float, hold: Hold) -> tuple[str, str] | None:
        """The live source that keeps the clock furthest back, if one does, and why."""
        reaches = [inlet.reach(ceiling) for inlet in self._inlets]
        limits = list(map(min, _bounds(reaches, hold), [each.sorted_to for each in reaches]))
        live = limits[len(limits) - len(self._live) :]
        if min(live, default=math.inf) == math.inf:
            return None
        inlet = self._live[live.index(min(live))]
        return inlet.name, inlet.hindrance()

    def is_unheard(self, source: str | None) -> bool:
        """Whether its silence does not count just now."""
        receivers = (each.receiver for each in self._live if each.name == source)
        return any(each.is_down or each.is_resending for each in receivers)

    def take(self, turn: Turn, clock: float | None, ceiling: float, hold: Hold) -> None:
        self._add_new_files()
        inlets: Sequence[Inlet | FileInlet] = [e for e in self._inlets if _gives_rows(e)]
        plain_from = max(hold.last_in_order, -math.inf if clock is None else clock)
        size, is_crowded = self._launch.app.engine.batch_bytes, hold.count > _HELD_ROWS
        plain_from = plain_from if len(inlets) == 1 else math.inf
        moment = Moment(clock, ceiling, plain_from, not hold.count, size, is_crowded)
        if self._launch.stopping:
            inlets = self._live
        elif is_crowded and inlets:
            reaches = [inlet.reach(ceiling) for inlet in inlets]
            bounds = _bounds(reaches, hold)
            inlets = [
                inlet
                for inlet, reach, bound in zip(inlets, reaches, bounds, strict=True)
                if bound == min(bounds) or (reach.sorted_to < min(bounds) and not hold.is_full)
            ]
        for inlet in inlets:
            if inlet.has_work():
                inlet.take(turn, moment)

    def acknowledgements(self) -> list[Callable[[], object]]:
        """Those for all that has been taken, each given once."""
        due = [each for inlet in self._live for each in inlet.acknowledgements]
        for inlet in self._live:
            inlet.acknowledgements.clear()
        return due

    def answered(self) -> None:
        for inlet in self._live:
            inlet.clock.answer()

    @property
    def unreachable(self) -> list[str]:
        return [inlet.name for inlet in self._live if inlet.receiver.is_down]

    def _drift(self, reaches: list[Reach]) -> float:
        """Until a live row has had a time, time goes on from where it was when the rest ended."""
        drifts, files = [each.drift for each in reaches], len(reaches) - len(self._live)
        if max(drifts[files:], default=0.0) > -math.inf or (
            files and not self._inlets[0].is_done()
        ):
            return max(drifts)
        if self._lead is None and self.is_started:
            self._lead = max(*drifts, self._resumed_at) - steady()
        reached = -math.inf if self._lead is None else steady() + self._lead
        return max(*drifts, min(reached, wall_clock.now()))

    def _add_inlet(self, name: str, transport: Transport) -> Inlet:
        receiver = self._receiver(name, transport)
        warn = lru_cache(maxsize=1)(transport.log.warning)  # not twice running
        self._live.append(inlet := Inlet(name, receiver, *self._types_of(name), warn))
        self._inlets.append(inlet)
        return inlet

    def _types_of(self, name: str) -> tuple[EventTypes, list[type[Event]], type[Event] | None]:
        """All the files of a folder have the same."""
        types, inputs, declared = self._known
        name = (
            name if name in inputs else next(n for n in inputs if source_of(n) == source_of(name))
        )
        return types, inputs[name], declared.get(name)

    def _add_new_files(self) -> None:
        for folder in self._folders:
            while folder.found and not folder.closing.is_set():
                name, transport = folder.found[0]
                if (inlet := next((e for e in self._live if e.name == name), None)) is None:
                    places = self._places.get(name, {})
                    (inlet := self._add_inlet(name, transport)).start(places, False, False)
                    inlet.clock.note_new()
                elif inlet.is_done():
                    inlet.restart(self._receiver(name, transport))
                else:
                    break
                folder.found.popleft()

    def _receiver(self, name: str, transport: Transport) -> Receiver:
        receiver = Receiver(name, transport, self._launch.bell.ring)
        self._launch.lasting.callback(receiver.stop)
        transport.log = logs.logger(source=name)
        return receiver

    def _reached(self) -> float:
        return min(_bounds([each.reach() for each in self._live]), default=math.inf)

    def _positions(self, source: str) -> dict[str, object]:
        return {name: place.position for name, place in self._places.get(source, {}).items()}


def _bounds(reaches: list[Reach], hold: Hold | None = None) -> list[float]:
    has_past = hold is not None and -math.inf < hold.first < wall_clock.now() - CURRENT
    if any(each.is_current for each in reaches) and not has_past:
        return [each.bound for each in reaches]
    return [min(each.bound, each.bound_in_past) for each in reaches]


def _gives_rows(inlet: Inlet | FileInlet) -> bool:
    is_folder = isinstance(inlet, Inlet) and isinstance(inlet.receiver.transport, Folder)
    return not (is_folder or inlet.is_done())


def _is_followable(source: SourceSettings) -> bool:
    """A file that was followed goes on from there, even in a run that does not follow it."""
    return kind_of(replace(source, follow=True)) == "followed file"
