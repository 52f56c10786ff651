"""A run's live sources. They outlast each attempt, so a context's death loses nothing read."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...adapters.files.input import FileInput, Types
from ...adapters.live.file_inlet import FileInlet
from ...adapters.live.followed_file import FollowedFile
from ...adapters.live.handover import take_over
from ...adapters.live.inlet import Inlet, Moment
from ...adapters.live.receiver import Receiver
from ...adapters.live.transport import Transport, make_transport
from ...adapters.live.turns import Turn
from ...adapters.settings import SourceSettings, kind_of, source_name
from ...runtime.errors import CorrelatorError
from ...runtime.events import Event, EventTypes
from .. import logs
from ..app.catalog import Catalog
from ..coordinating.launch import Launch
from ..coordinating.links import Address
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
        self._transports = {
            name: make_transport(source)
            for name, source in app.sources.items()
            if kind_of(source) != "finite file" or (name in state.places and _is_followable(source))
        }
        self._places = dict(state.places)
        for name, transport in self._transports.items():
            if name not in self._places and (place := take_over(name, transport, state.files)):
                self._places[name] = {"": place}
            transport.is_logged = launch.snapshots is not None
            transport.receipts = receipts.of(name)
            transport.check(self._positions(name))
        self._finite = {n: s for n, s in app.sources.items() if n not in self._transports}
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
        for name, transport in self._transports.items():
            receiver = self._receiver(name, transport)
            warn = lru_cache(maxsize=1)(transport.log.warning)  # not twice running
            self._live.append(Inlet(name, receiver, types, inputs[name], declared.get(name), warn))
        self._inlets += self._live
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
            for call in files:
                call()
            for inlet in self._live:
                inlet.retype(types[0], types[1][inlet.name], types[2].get(inlet.name))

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
                inlet.restart(receiver, time.time())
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

    def start(self, recovering: bool) -> None:
        for inlet in self._live:
            inlet.start(self._places.get(inlet.name, {}), recovering, time.time())
        self.is_started = True

    def stop(self) -> None:
        """Read no more. What has been read, and cannot be again, is left to be taken."""
        for inlet in self._live:
            inlet.receiver.transport.closing.set()
        for inlet in self._live:
            inlet.receiver.stop()
            if inlet.receiver.transport.can_resend:
                inlet.receiver.waiting.clear()

    def has_waiting(self) -> bool:
        return any(inlet.receiver.waiting for inlet in self._live)

    def is_behind(self) -> bool:
        """Whether a source says so itself, though all that was read of it may have been taken."""
        return any(inlet.receiver.transport.is_behind for inlet in self._live)

    def has_backlog(self) -> bool:
        long_ago = time.time() - _BACKLOG_SECONDS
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

    def stamped_channels(self) -> list[str]:
        sources = self._launch.app.sources
        return [sources[inlet.name].channel for inlet in self._live if inlet.on_wall_clock]

    def horizon(self, ceiling: float) -> float:
        """How far the clock may go. Infinite once all input has been taken.

        A source on the wall clock holds it back only from `ceiling` on, where a timer is due:
        what it has yet to give can be stamped as well before that.
        """
        if self.is_done():
            return math.inf
        reaches = [inlet.reach() for inlet in self._inlets]
        free = min(ceiling, time.time())
        bound = min(
            max(reach.bound, free) if inlet.on_wall_clock else reach.bound
            for inlet, reach in zip(self._inlets, reaches, strict=True)
        )
        return bound if bound < math.inf else max(each.drift for each in reaches)

    def take(self, turn: Turn, clock: float | None, ceiling: float, held: int) -> None:
        inlets: Sequence[Inlet | FileInlet] = [each for each in self._inlets if not each.is_done()]
        size = self._launch.app.engine.batch_bytes
        moment = Moment(clock, ceiling, len(inlets) == 1 and not held, size, held > _HELD_ROWS)
        if self._launch.stopping:
            inlets = self._live
        elif moment.is_crowded and inlets:
            inlets = [min(inlets, key=lambda inlet: inlet.reach().bound)]
        for inlet in inlets:
            if inlet.has_work():
                inlet.take(turn, moment)

    def acknowledgements(self) -> list[Callable[[], object]]:
        """Those for all that has been taken, each given once."""
        due = [each for inlet in self._live for each in inlet.acknowledgements]
        for inlet in self._live:
            inlet.acknowledgements.clear()
        return due

    def _receiver(self, name: str, transport: Transport) -> Receiver:
        receiver = Receiver(name, transport, self._launch.bell.ring)
        self._launch.lasting.callback(receiver.stop)
        transport.log = logs.logger(source=name)
        return receiver

    def _reached(self) -> float:
        bounds = (time.time() if each.on_wall_clock else each.reach().bound for each in self._live)
        return min(bounds, default=math.inf)

    def _positions(self, source: str) -> dict[str, object]:
        return {name: place.position for name, place in self._places.get(source, {}).items()}


def _is_followable(source: SourceSettings) -> bool:
    """A file that was followed goes on from there, even in a run that does not follow it."""
    return kind_of(replace(source, follow=True)) == "followed file"
