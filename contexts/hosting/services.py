"""What monitors and plug-ins can ask of the app around their context."""

from collections.abc import Callable, Sequence
from typing import Any

from ...runtime.context import Context
from ...runtime.errors import suggest, user_traceback
from ...runtime.events import Event, Failure, Internal
from ...runtime.groups import Group, MonitorSpec, state_of
from ...runtime.monitors import Monitor
from ...runtime.plugins import Plugin
from ...runtime.storing.codec import Codec, Reader, Writer
from .. import logs
from ..app.catalog import Catalog
from ..app.config import DEFAULT_CHANNEL, MAX_PROCESSES, ContextSettings
from ..app.graph import Graph, too_many
from ..app.plugins import how_to_opt_in
from ..app.validation import NAME_RULE, is_name
from ..messages import WINDOW
from .slow_work import SlowWork

Origin = tuple[str, str]
"""The context whose config names a monitor, and the monitor's name there."""


class Spawned(Internal, tag="correlator.Spawned"):
    """Carries a new instance to another context."""

    context: str
    monitor: str
    method: str
    packed: bytes


class _Plugins(dict[str, Plugin]):
    def __missing__(self, name: str) -> Plugin:
        raise LookupError(how_to_opt_in(name))


class Services:
    context: Context

    def __init__(self, name: str, partition: int, catalog: Catalog, graph: Graph) -> None:
        self.name, self.partition, self.folder = name, partition, catalog.app.folder
        self.graph = graph
        self.settings = graph.contexts[name]
        self.subscribed = set(self.settings.inputs)
        self.guests: dict[str, Origin] = {}
        self.plugins = _Plugins()
        self.created: dict[str, ContextSettings] = {}  # in this epoch
        self.known = [each for each in graph.contexts if each not in catalog.app.contexts]
        """The contexts made at run time that this one has heard of."""
        self.slow_work = SlowWork(self._describe)
        self.epoch: int | None = None
        self.late: dict[int, float] = {}
        """By position, the time of each late input of this epoch."""
        self._catalog = catalog

    @property
    def now(self) -> float:
        return self.context.now

    @property
    def started(self) -> bool:
        return self.context.started

    @property
    def codec(self) -> Codec:
        return self.context.codec

    def logger(self, source: str) -> Any:
        return logs.logger(context=self.name, monitor=source)

    def neighbours(self) -> list[MonitorSpec]:
        readers = {name for each in self.settings.channels for name in self.graph.readers(each)}
        others = (readers - {self.name}) & self._catalog.app.contexts.keys()
        return [spec for name in sorted(others) for spec in self._catalog.monitors(name)]

    def is_read(self, channel: str) -> bool:
        return bool(self.graph.readers(channel))

    def announce(self, event: Event, channel: str) -> None:
        self.context.outbox.send(event, channel, self.context.now, self.context.position)

    def submit(self, work: Callable[..., Event | None], *args: Any) -> None:
        self.slow_work.submit(None if self.epoch is None else self.epoch + WINDOW, work, *args)

    def learn_of(self, contexts: Sequence[str]) -> None:
        self.known += [name for name in contexts if name not in self.known]

    def check_address(self, to: str) -> None:
        if not (self.graph.is_channel(self.name, to) or self._is_context(to)):
            choices = [*self.settings.outputs, *self.graph.contexts]
            raise ValueError(
                f"context {self.name} cannot send to {to!r}: it is not a context, nor a channel"
                f" in its outputs{suggest(str(to), choices)}. Add it to outputs, in the config or"
                " the Harness"
            )

    def subscribe(self, channel: str, wanted: bool) -> None:
        if channel not in self.settings.subscriptions:
            raise ValueError(
                f"context {self.name} cannot start or stop reading {channel!r}; give it"
                f" subscriptions = [{channel!r}], so that the channel is delivered to it"
            )
        (self.subscribed.add if wanted else self.subscribed.discard)(channel)

    def create_context(
        self, name: str, public: bool, inputs: Sequence[str], subscriptions: Sequence[str]
    ) -> None:
        if not is_name(name):
            raise ValueError(f"{name!r} cannot name a context: {NAME_RULE}")
        for channels in (inputs, subscriptions):
            if isinstance(channels, str) or not all(isinstance(each, str) for each in channels):
                raise TypeError(f"channels are given as a list of names, not as {channels!r}")
        if self.graph.is_channel(self.name, name):
            raise ValueError(f"{name!r} is a channel, so it cannot also name a context")
        if self._is_context(name):
            return
        configured = sum(each.partitions for each in self._catalog.app.contexts.values())
        if configured + len(self.known) >= MAX_PROCESSES:
            raise ValueError(f"{too_many(name)}; for one instance per key use a Session")
        self.known.append(name)
        reads = [*inputs, *([DEFAULT_CHANNEL] if public else [])]
        self.created[name] = ContextSettings([], reads, self.settings.outputs, list(subscriptions))

    def spawn(
        self, parent: Monitor, function: Callable[..., object], args: Sequence[Any], to: str
    ) -> None:
        if not self._is_context(to) or self.graph.is_channel(self.name, to):
            hint = suggest(str(to), [*self.graph.contexts, *self.known])
            raise ValueError(
                f"cannot spawn to {to!r}: it must name a context, and no channel{hint}"
            )
        if to in self.graph.contexts and self.graph.contexts[to].partitions > 1:
            raise ValueError(f"cannot spawn to {to}, which is partitioned; send it an event")
        names, name = self.codec.names, parent._engine_group.name
        packed = self.codec.pack(Writer(names, parent).tree((state_of(parent), tuple(args))))
        origin = self.guests.get(name, (self.name, name))
        self.announce(Spawned(*origin, names.action(function, type(parent)), packed), to)

    def receive_spawned(self, spawned: Spawned) -> None:
        group = self.group_of((spawned.context, spawned.monitor))
        child = group.blank()
        state, args = Reader(self.codec.names, child).value(self.codec.unpack(spawned.packed))
        vars(child).update(state)
        group.begin_spawned(child, getattr(group.cls, spawned.method), args)

    def group_of(self, origin: Origin) -> Group:
        """Raises LookupError if the config no longer has that monitor."""
        context, monitor = origin
        name = monitor if context == self.name else f"{monitor}@{context}"
        if name not in self.context.groups:
            spec = {spec.name: spec for spec in self._catalog.monitors(context)}[monitor]
            self.context.add(MonitorSpec(spec.cls, name, spec.params), guest=True).rank_listeners()
            self.guests[name] = origin
        return self.context.groups[name]

    def _is_context(self, name: str) -> bool:
        return name in self.graph.contexts or name in self.known

    def _describe(self, error: BaseException) -> Failure:
        cause = f"{type(error).__name__}: {error}"
        return Failure(cause, context=self.name, traceback=user_traceback(error))
