"""Runs an app in the calling process on a clock that the caller moves: the Harness."""

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from operator import attrgetter
from typing import Any, Self

from msgspec.structs import replace

from ..adapters.ordering.batches import Batch
from ..adapters.schema.blocks import Block, Decoded
from ..adapters.schema.frames import batches_of
from ..adapters.settings import SinkSettings
from ..adapters.sinks import encoder_for
from ..persistence.snapshots import MemorySnapshots
from ..runtime.durations import Duration, seconds
from ..runtime.errors import ConfigError, DefinitionError, suggest
from ..runtime.events import UNTIMED, Event, Failure
from ..runtime.explaining.explanations import Explanation
from ..runtime.explaining.tracer import Tracer
from ..runtime.monitors import Monitor
from ..runtime.storing.names import Names
from .app.catalog import Catalog
from .app.config import DEFAULT_CHANNEL, App, ContextSettings, MonitorSettings
from .app.config_file import Misfit, read_app
from .app.plugins import configured_plugins, implicit_channels
from .app.sink_filters import unfit_filters
from .app.validation import describe_channel, validate
from .coordinating.conductor import Conductor, Finished
from .coordinating.links import InlineLinks
from .coordinating.merging import failures_of, interleaved, outputs_by_sink
from .coordinating.shared_parts import SharedParts
from .hosting.host import Host
from .messages import Done, Start
from .snapshots.cut import cut
from .snapshots.ledger import Ledger, read_ledger

_CONTEXT = "main"
_time = attrgetter("time")


class Harness:
    """Runs monitors with no process and no real time, on the engine that `correlator run` uses."""

    emitted: list[Any]
    """The events given to the sinks so far."""
    sent: dict[str, list[Any]]
    """The events sent so far, by channel or context."""
    errors: list[Failure]
    """The error table. An exception in an action is put here, and not raised."""

    def __init__(
        self,
        *monitors: type[Monitor],
        params: dict[str, Any] | None = None,
        outputs: Sequence[str] = (),
        plugins: dict[str, dict[str, Any]] | None = None,
        start: float | None = None,
        explain: bool = False,
        format: str | None = "jsonl",
    ) -> None:
        """The clock starts at `start`, or else at the first event.

        An emitted event must be fit to be written in `format`, unless that is None.
        """
        self._tracer = Tracer() if explain else None
        self._names = Names()
        self._names.allow_local = True
        self._monitors, self._params = monitors, params or {}
        settings = ContextSettings(self._entries(), outputs=list(outputs))
        self._begin(App({_CONTEXT: settings}, plugins=plugins or {}), start, format)

    @classmethod
    def from_app(
        cls, path: str | os.PathLike[str], *, start: float | None = None, explain: bool = False
    ) -> Self:
        """All the contexts of an app. Its sources, sinks and state directory are left alone."""
        harness = cls.__new__(cls)
        app = read_app(os.fspath(path))
        try:
            validate(app)
            harness._begin_app(app, start, Tracer() if explain else None)
        except Misfit as misfit:
            raise misfit.located(app.file) from None
        return harness

    @property
    def now(self) -> float:
        return self._conductor.ledger.clock or 0.0

    @property
    def open_timers(self) -> int:
        return sum(host.status().timers for host in self._links.hosts.values())

    @property
    def open_sessions(self) -> int:
        return sum(host.status().sessions for host in self._links.hosts.values())

    @property
    def store(self) -> Any:
        """The MemoryStore, as a monitor sees it."""
        return self.plugin("memstore")

    def plugin(self, name: str) -> Any:
        return next(iter(self._links.hosts.values())).services.plugins[name]

    def send(
        self, *events: Any, event: type[Event] | None = None, channel: str | None = None
    ) -> None:
        """Give events as input, in this order. One with no time happens now.

        Each may also be a dict, an iterable or a DataFrame, with `event` as the class of its rows.
        The default `channel` is the one that the app's sources feed.
        """
        channel = self._channel(channel)
        parts = [events] if all(issubclass(k, Event) for k in set(map(type, events))) else events
        given = list(chain.from_iterable(b for part in parts for b in batches_of(part, event)))
        if given:
            times = list(map(_time, given))
            if UNTIMED in times:
                given = list(_timed(given, self._conductor.ledger.clock))
                times = list(map(_time, given))
            self._input, ordered = given, sorted(times)
            block = Block(channel, b"", len(given), self._conductor.ledger.taken)
            batch = Batch([block], len(given), times[0], ordered[-1], [])
            self._conductor.open(batch, in_order=ordered == times)
            self._settle()

    def advance(self, duration: Duration) -> None:
        """Let time pass. Timers run on the way, each at its own due time."""
        for time in (self.now, self.now + seconds(duration)):
            self._conductor.open(until=time)
            self._settle()

    def end(self) -> None:
        """Call `on_end`, as the end of a file does."""
        while self._conductor.end_step():
            pass
        self._conductor.settle()

    def unload(self) -> None:
        """Call `on_unload`, as the end of a run with no persistence does."""
        for host in self._links.hosts.values():
            host.context.durable = False
        self._conductor.open(hook="unload")
        self._conductor.settle()

    def explain(self) -> list[Explanation]:
        """Each match and miss so far, and then what is open. Print one to have it in words."""
        if self._tracer is None:
            raise TypeError("explain() needs a harness that was made with explain=True")
        return self._tracer.explanations(host.context for host in self._links.hosts.values())

    def snapshot(self) -> None:
        """Save the state. Raises StateError for an attribute that cannot be saved."""
        self._snapshots.commit(cut(self._conductor, self._shared) | self._conductor.ledger.update())

    def restart(self, *monitors: type[Monitor], params: dict[str, Any] | None = None) -> None:
        """Take a snapshot and recover from it; with `monitors` or `params`, into edited code."""
        self.snapshot()
        self.close()
        if monitors or params is not None:
            if not self._monitors:
                raise TypeError("restart() takes new monitors or params only if Harness() did")
            self._monitors = monitors or self._monitors
            self._params = self._params if params is None else params
            self._app.contexts[_CONTEXT].monitors = self._entries()
        self._launch()

    def close(self) -> None:
        """Stop the plug-ins. It also happens when the harness is collected."""
        self._closing()

    def _settle(self) -> None:
        """A run with persistence would end at state that cannot be saved."""
        self._conductor.settle()
        if self._app.persistence is not None and self._tracer is None:
            self.snapshot()

    def _entries(self) -> list[str | MonitorSettings]:
        return monitor_entries(self._monitors, self._params, self._names)

    def _begin_app(self, app: App, start: float | None, tracer: Tracer | None) -> None:
        self._names, self._monitors, self._tracer = Names(), (), tracer
        self._begin(app, start)

    def _begin(self, app: App, start: float | None, format: str | None = "jsonl") -> None:
        self.emitted, self.sent, self.errors = [], {}, []
        self._app, self._snapshots = app, MemorySnapshots()
        self._input = []
        for misfit in unfit_filters(Catalog(app, self._names)) if app.sinks else ():
            raise misfit.located(app.file)
        whole = [s for s in app.sinks.values() if s.url is None and s.events is s.channels is None]
        usual = [SinkSettings(path="-", format=format)] if format else []
        self._encoders = list(map(encoder_for, whole or usual))
        app.sinks = {"all": SinkSettings(path="-")}
        self._launch()
        if start is not None:
            self._conductor.open(until=start)
            self._conductor.settle()

    def _launch(self) -> None:
        self._catalog = Catalog(self._app, self._names)
        plugins = configured_plugins(self._catalog)
        ledger = read_ledger(self._snapshots) or Ledger()
        self._shared = SharedParts(plugins, self._app.folder, None, ledger, self._snapshots)
        self._links = InlineLinks(self._host)
        self._closing = _Closing(self._links, self._shared)
        implicit = implicit_channels(plugins)
        self._conductor = Conductor(self._app, ledger, self._links, implicit, self._deliver)
        self._conductor.start(self._shared.handles)
        self._conductor.wait()
        self._conductor.begin(recovering=bool(ledger.heads))
        self._conductor.finish_aside()

    def _host(self, start: Start) -> Host:
        """Events come in and go out as the objects that they are."""
        host = Host(self._catalog, start, self._snapshots, tracer=self._tracer)
        # Listeners are held to the rules of persistence only if the app has it.
        host.context.durable = self._app.persistence is not None
        host.intake.decode = lambda block: Decoded(
            self._input, range(block.first_position, block.first_position + block.rows), [], {}
        )
        host.departures.encoders["all"] = partial(_if_fit, self._encoders)
        host.departures.packs_unread = True
        collect = host.departures.collect

        def note_and_collect(done: Done) -> None:
            for to, sent in host.context.outbox.sent.items():
                self.sent.setdefault(to, []).extend(each[3] for each in sent)
            collect(done)

        host.departures.collect = note_and_collect  # type: ignore[method-assign]
        return host

    def _deliver(self, finished: Finished) -> None:
        for outputs in outputs_by_sink(finished).values():
            self.emitted += outputs[0].data if len(outputs) == 1 else interleaved(outputs, list)
        self.errors += failures_of(finished)
        self._shared.advance(finished.closing)

    def _channel(self, channel: str | None) -> str:
        if channel is None:
            fed = [name for name, _ in groupby(s.channel for s in self._app.sources.values())]
            channel = fed[0] if len(fed) == 1 else DEFAULT_CHANNEL
        if not self._conductor.graph.readers(channel):
            read = {c for each in self._conductor.graph.contexts.values() for c in each.channels}
            raise ConfigError(
                f"no context reads {describe_channel(channel)}; give send() a channel"
                + suggest(channel, read)
            )
        return channel


def _if_fit(encoders: list[Callable[[list[Event]], bytes]], events: list[Event]) -> list[Event]:
    """Raises for what a run could not write."""
    for encode in encoders:
        encode(events)
    return list(events)


def _timed(events: list[Event], clock: float | None) -> Iterator[Event]:
    for each in events:
        each = replace(each, time=clock or 0.0) if each.time == UNTIMED else each
        clock = each.time if clock is None else max(clock, each.time)
        yield each


def monitor_entries(
    monitors: Sequence[type[Monitor]], params: dict[str, Any], names: Names
) -> list[str | MonitorSettings]:
    """Each value in `params` goes to every monitor that declares it."""
    for cls in monitors:
        if not (isinstance(cls, type) and issubclass(cls, Monitor)):
            raise TypeError(f"the monitors must be subclasses of Monitor or Session, not {cls!r}")
    declared = {cls: cls._engine_declarations.parameters for cls in monitors}
    known = {name for parameters in declared.values() for name in parameters}
    for name in params.keys() - known:
        raise DefinitionError(f"no monitor has the parameter {name!r}{suggest(name, known)}")
    return [
        MonitorSettings(
            names.name(cls),
            params={key: value for key, value in params.items() if key in declared[cls]},
        )
        for cls in monitors
    ]


class _Closing:
    """Closes once: when called, when it is collected, or as Python exits."""

    def __init__(self, links: InlineLinks, shared: SharedParts) -> None:
        self._links = links
        self._close_shared = weakref.finalize(self, shared.close)

    def __call__(self) -> None:
        self._links.close()
        self._close_shared()
