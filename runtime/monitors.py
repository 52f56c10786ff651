"""The classes that users subclass. The engine's own attributes all start with `_engine_`."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec.structs import replace

from .declarations import Declarations
from .durations import Duration
from .events import UNTIMED, Event, Metric
from .paths import XPath
from .patterns import Pattern
from .sequencer import Listener

if TYPE_CHECKING:
    from .context import Context
    from .groups import Group
    from .sessions import Idle

METRICS = "metrics"


class _Log:
    """Like a property, but a monitor may use the name for an attribute of its own."""

    def __get__(self, instance: Monitor | None, owner: type) -> Any:
        return self if instance is None else instance._engine_group.log


class _Store:
    def __get__(self, instance: Monitor | None, owner: type) -> Any:
        return self if instance is None else instance._engine_context.plugins["memstore"]


class Monitor:
    """Watches for patterns and acts on them. Its instance attributes are its state."""

    persistent: ClassVar[bool] = True
    renamed_from: ClassVar[str | None] = None
    """The name under which a snapshot may hold its state."""

    log = _Log()
    """A structlog logger that names the monitor and its context."""

    store = _Store()
    """The MemoryStore, if the app's config opts in to it."""

    _engine_declarations: ClassVar[Declarations]
    _engine_keyed: ClassVar[bool] = False
    _engine_context: Context
    _engine_group: Group
    _engine_alive = True
    _engine_id: int | None = None  # None for the session of a key
    _engine_listeners: dict[Listener, None] | None = None
    _engine_sharing: dict[Listener, None] | None = None  # see Listener.share_args
    _engine_idle: Idle | None = None
    _engine_row = b""  # its key in the snapshot, once it is in one
    _engine_wake: tuple[float, int] | None = None  # see records.InstanceRow
    _engine_age = 0  # orders the sessions in a snapshot

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls._engine_declarations = Declarations(cls, cls._engine_keyed)

    def _engine_explained(self, listener: Listener) -> tuple[str, Any, Any, tuple[Any, ...]]:
        """The name, function, key and arguments that an explanation shows. No name means none."""
        function, key = listener.function, vars(self)["key"] if self._engine_keyed else None
        return getattr(function, "__name__", repr(function)), function, key, listener.args

    @property
    def now(self) -> float:
        """The context's clock, in seconds since 1970 UTC. Zero until the first event."""
        return self._engine_context.now

    def listen(self, pattern: Pattern, action: Callable[..., object], *args: Any) -> Listener:
        """Start `pattern`; each time it is true, call `action(*args, *events)`."""
        return self._engine_group.listen(self, pattern, action, args)

    def route(self, event: Event) -> None:
        """Give `event` to this context, ahead of all input."""
        context = self._engine_context
        event = context.outbox.seal(event, context.now)
        if context.partition_rules is not None:
            context.partition_rules.check_routed(event, context.types.is_heard)
        context.enqueue(event)

    def send(self, event: Event, to: str) -> None:
        """Give `event` to the contexts that read the channel `to`, or to the context `to`."""
        context = self._engine_context
        context.outbox.send(event, to, context.now, context.position)

    def emit(self, event: Event, channel: str = "") -> None:
        """Give `event` to the sinks."""
        context = self._engine_context
        outbox = context.outbox
        if type(event) in outbox.immutable and not channel and event.time is UNTIMED:
            outbox.emitted.append(replace(event, time=context.now))
            if outbox.stamped:
                outbox.stamps.append((context.now, context.position))
        else:
            outbox.emit(event, channel, context.now, context.position)

    def publish(self, name: str, value: float, /, **labels: Any) -> None:
        """Route a `Metric`, and send and emit it on the channel "metrics"."""
        metric = Metric(name, value, labels)
        self.route(metric)
        self.send(metric, METRICS)
        self.emit(metric, METRICS)

    def spawn(self, action: Callable[..., object], *args: Any, to: str | None = None) -> None:
        """Call the method `action` on a new instance with a copy of the state and no listeners."""
        self._engine_group.spawn(self, action, args, to)

    def create_context(
        self,
        name: str,
        *,
        public: bool = False,
        inputs: Sequence[str] = (),
        subscriptions: Sequence[str] = (),
    ) -> str:
        """Start a context to spawn and send to, and return its name. Harmless if it exists.

        It reads `inputs`, and the default channel too if it is public.
        """
        self._engine_context.surroundings.create_context(name, public, inputs, subscriptions)
        return name

    def subscribe(self, channel: str) -> None:
        """Let this context read `channel`, one of its `subscriptions`, from the next event on."""
        self._engine_context.surroundings.subscribe(channel, True)

    def unsubscribe(self, channel: str) -> None:
        self._engine_context.surroundings.subscribe(channel, False)

    def request_snapshot(self) -> None:
        """Have one taken as soon as the events in flight are done, if persistence is on."""
        self._engine_context.wants_snapshot = True

    def plugin(self, name: str) -> Any:
        """The plug-in that the config sets up under `[plugins.name]`."""
        return self._engine_context.plugins[name]

    def die(self) -> None:
        """End this instance and its listeners."""
        if not self._engine_alive:
            return
        self._engine_alive = False
        group = self._engine_group
        if self._engine_id is None:
            del group.sessions[self.key]  # type: ignore[attr-defined]
        else:
            del group.instances[self._engine_id]
        if group.needs_release:
            group.release(self)
        if (journal := group.context.journal) is not None and self._engine_row:
            journal.changed.pop(self, None)
            journal.gone.add(self._engine_row)

    def on_load(self) -> None:
        """Called once, as the instance is made; not after a recovery, nor for a spawned copy."""

    def on_unload(self) -> None:
        """Called as the run ends, unless the monitor lives on in a snapshot."""

    def on_die(self) -> None:
        """Called as the instance ends."""

    def on_error(self, event: Any, error: Exception) -> bool | None:
        """Called when an action raises. Return true to keep it out of the error table."""
        return False

    def on_migrate(self, state: dict[str, Any], version: int) -> None:
        """Called if the class's `version` is above the saved one. Edit `state` in place."""

    def on_repartition(self, states: list[dict[str, Any]], owns: Callable[[Any], bool]) -> None:
        """Called on a new instance in each partition when their number or key has changed.

        Set its attributes from `states`, those of each former partition. `owns(key)` says whether
        a key is now this partition's.
        """

    def on_begin_recovery(self) -> None:
        """Called once all state is restored."""

    def on_conclude_recovery(self) -> None:
        """Called last in a recovery, before any input."""

    def on_end(self) -> None:
        """Called on every live instance when finite input is done."""


end = Monitor.die
"""Ends an instance, even if its class has a `die` of its own."""


class Session(Monitor):
    """A monitor with one instance for each key, which sees only that key's events."""

    correlate_by: ClassVar[str | XPath | tuple[Any, ...] | dict[type[Event], Any] | None] = None
    timeout: ClassVar[Duration | None] = None
    broadcast: ClassVar[Sequence[type[Event]]] = ()
    isolation: ClassVar[str] = "serialized"
    """With "read uncommitted", one key's events run on several partitions at once."""

    key: Any

    _engine_keyed = True

    invalidate = Monitor.die
    """End the session. The key's next event starts a new one."""

    def serialized(self) -> AbstractContextManager[None]:
        """In `with`, nothing else changes this session, whatever its isolation."""
        return nullcontext()

    def on_timeout(self) -> None:
        """Called when the key has had no event for `timeout`; the session then ends."""
