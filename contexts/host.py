"""Hosts one context, or one partition of it, and answers the coordinator. Knows of no process."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from ..persistence.snapshots import Snapshots
from ..runtime.codec import Reader, Writer
from ..runtime.context import Context, Limits
from ..runtime.ending import Ending
from ..runtime.errors import ConfigError, StateError, user_traceback
from ..runtime.events import Failure
from ..runtime.groups import Group
from ..runtime.restoring import Restorer
from ..runtime.saving import Saver
from ..runtime.shelf import Shelf, StoredRows
from .arrivals import Intake
from .catalog import Catalog
from .config import PersistenceSettings
from .departures import Departures
from .graph import Graph
from .messages import Done, Epoch, Inspect, Mark, Reply, Request, Save, Saved, Start, Status
from .parcels import Packer
from .partitions import Partitioning
from .plugins import configured_plugins
from .services import Origin, Services, Spawned
from .slow_work import Answer


class HostHead(msgspec.Struct):
    """The part of a snapshot that each host writes whole."""

    context: bytes
    partitioning: str
    guests: dict[str, Origin]
    subscribed: dict[str, bool]
    known: list[str]
    plugins: dict[str, bytes]
    answers: list[tuple[int | None, bytes]]


def context_space(name: str) -> str:
    return f"context {name}"


class _ContextRows:
    def __init__(self, snapshots: Snapshots, space: str) -> None:
        self.get, self.rows = partial(snapshots.get, space), partial(snapshots.rows, space)


class Host:
    def __init__(
        self,
        catalog: Catalog,
        start: Start,
        snapshots: Snapshots | None,
        mark: Callable[[Mark], None] = lambda mark: None,
    ) -> None:
        """`snapshots` is given if and only if snapshots are taken."""
        app, name = catalog.app, start.context
        graph = Graph(app.contexts, start.implicit)
        for created, settings in start.created.items():
            graph.add(created, settings)
        services = self.services = Services(name, start.partition, catalog, graph)
        monitors = catalog.monitors(name) if name in app.contexts else []
        context = Context(name, monitors, services, snapshots is not None, start.partition)
        self.context = services.context = context
        context.codec.names = catalog.names
        catalog.names.homes = [spec.cls.__module__ for spec in monitors]
        context.limits = Limits(app.engine.max_partial_matches, app.engine.max_routed)
        context.dispatchers.special[Spawned] = services.receive_spawned
        for source_name, source in app.sources.items():
            if ":" in (source.event or ""):  # so that its class is known here
                catalog.event(str(source.event), ("sources", source_name, "event"))
        self._partitioning = None
        if services.settings.partitions > 1:
            self._partitioning = context.partition_rules = Partitioning(
                catalog, name, start.partition, monitors
            )
            for group in context.groups.values():
                self._partitioning.check_declared(group)
            self._partitioning.loading = False
        packer = Packer(context.codec, context.types)
        self.intake = Intake(services, packer, self._partitioning, mark)
        self.departures = Departures(services, packer, app.sinks)
        self._saver = Saver(context, start.partition)
        self._unloaded = list(context.groups.values())
        self._restored: list[Group] = []
        self._restored_instances = 0
        heads = [msgspec.msgpack.decode(head, type=HostHead) for head in start.heads]
        self._start_plugins(catalog, start, heads)
        self._shelf = None
        if snapshots is not None:
            stored = _ContextRows(snapshots, context_space(name))
            budget = (app.persistence or PersistenceSettings("")).sessions_in_memory
            self._shelf = Shelf(self._saver, stored, budget)
            if heads:
                self._restore(heads, stored, lazily=not start.thorough)
        self._ending = Ending(self._saver, self._shelf)
        self._stamp_if_needed()

    def handle(self, request: Request) -> Reply:
        if isinstance(request, Epoch):
            return self._take(request)
        assert isinstance(request, Save | Inspect)
        if isinstance(request, Save):
            return self._save()
        status, shelf = self.status(), self._shelf
        if request.deadline:
            found = (self.context.last_deadline(), shelf.last_deadline() if shelf else None)
            status.last_deadline = max((each for each in found if each is not None), default=None)
        if request.horizon and shelf is not None:
            status.horizon = shelf.horizon()
        return status

    def status(self) -> Status:
        context, listened = self.context, {}
        for name, kind in context.types.listened.items():
            with suppress(TypeError):  # a local class, which no file can hold
                listened[name] = context.codec.names.name(kind)
        groups = context.groups.values()
        pending = context.pending()
        return Status(
            listened,
            next((group.name for group in groups if group.is_timed()), None),
            pending.timers,
            pending.sessions,
            None,
            self._restored_instances,
            [group.name for group in groups if not group.cls.persistent],
        )

    def stop(self) -> None:
        for plugin in reversed(self.services.plugins.values()):
            plugin.stop()

    def _take(self, epoch: Epoch) -> Done:
        context, services, done = self.context, self.services, Done()
        services.epoch = epoch.number
        for name, settings in epoch.created.items():
            if name not in services.graph.contexts:
                services.graph.add(name, settings)
                services.learn_of([name])
                self._stamp_if_needed()
        waiting = len(services.slow_work.answers)
        if epoch.opening is not None and not context.started:
            context.start_clock(epoch.opening)
            for plugin in services.plugins.values():
                plugin.start_clock(epoch.opening)
        if epoch.hook == "load":
            self._load()
        elif epoch.hook in ("on_begin_recovery", "on_conclude_recovery"):
            context.call_hook(epoch.hook, self._restored)
        self.intake.take(epoch, done)
        if epoch.closing is not None:
            context.advance(epoch.closing)
        if epoch.hook in ("on_end", "unload"):
            self._close(epoch, done)
        done.working = len(services.slow_work.answers) > waiting
        for event in services.slow_work.collect(epoch.number):
            if type(event) is Failure:
                context.outbox.failures.append(msgspec.structs.replace(event, time=context.now))
            else:
                services.announce(event, services.name)
        done.wants_snapshot = context.wants_snapshot or bool(
            self._shelf and self._shelf.is_crowded()
        )
        context.wants_snapshot = False
        done.created, services.created = services.created, {}
        done.next_due = context.timers.next_due
        self.departures.collect(done)
        return done

    def _load(self) -> None:
        groups, self._unloaded = self._unloaded, []
        if self._partitioning is not None:
            self._partitioning.loading = True
        self.context.load(groups)
        if self._shelf is not None:
            self._saver.note_loaded(groups)
        if self._partitioning is not None:
            self._partitioning.loading = False

    def _close(self, epoch: Epoch, done: Done) -> None:
        context = self.context
        context.position = epoch.base  # after all input, in every partition alike
        groups = context.groups.values()
        if epoch.hook == "on_end":
            assert epoch.number is not None
            done.unfinished = self._ending.step(epoch.number)
        else:
            context.unload(g for g in groups if not (context.durable and g.cls.persistent))

    def _stamp_if_needed(self) -> None:
        if len(self.services.graph.contexts) > 1 or self._partitioning is not None:
            self.context.outbox.stamped = True

    def _start_plugins(self, catalog: Catalog, start: Start, heads: list[HostHead]) -> None:
        saved = heads[start.partition].plugins if start.partition < len(heads) else {}
        if len(heads) != self.services.settings.partitions:
            for name in (name for head in heads for name in head.plugins):
                raise StateError(
                    f"plug-in {name} has state in each of the {len(heads)} partition(s) that"
                    f" context {start.context} had; keep that number"
                )
        for name, (cls, settings) in configured_plugins(catalog).items():
            try:
                plugin = cls(settings, self.services, start.handles.get(name))
                plugin.name = name
                if name in saved:
                    plugin.restore(self._unpacked(saved[name]))
                plugin.start()
            except Exception as error:
                problem = f"plug-in {name} failed to start:\n{user_traceback(error)}"
                raise ConfigError(problem) from None
            self.services.plugins[name] = plugin

    def _restore(self, heads: list[HostHead], stored: StoredRows, lazily: bool) -> None:
        services, partitions = self.services, self.services.settings.partitions
        for head in heads:
            services.learn_of(head.known)
            for origin in head.guests.values():
                with suppress(LookupError):  # refused below, if it still has an instance
                    services.group_of(origin)
        for channel, wanted in heads[0].subscribed.items():
            if channel in services.settings.subscriptions:
                services.subscribe(channel, wanted)
        for number, head in enumerate(heads):
            if number % partitions == services.partition:
                answers = [Answer(due, None, self._unpacked(event)) for due, event in head.answers]
                services.slow_work.answers += answers
        restorer = Restorer(self._saver, stored, [head.context for head in heads], partitions)
        moved = heads[0].partitioning != self._partitioning_text()
        self._restored = restorer.restore(self._shelf if lazily else None, moved)
        self._unloaded = [group for group in self._unloaded if group not in self._restored]
        self._restored_instances = sum(
            len(group.sessions) + group.shelved + len(group.instances) for group in self._restored
        )

    def _partitioning_text(self) -> str:
        return "" if self._partitioning is None else self._partitioning.describe()

    def _save(self) -> Saved:
        services, slow_work = self.services, self.services.slow_work
        assert self._shelf is not None
        self._shelf.make_room()
        changes = self._saver.changes()
        states = {name: plugin.save() for name, plugin in services.plugins.items()}
        head = HostHead(
            changes.head,
            self._partitioning_text(),
            services.guests,
            {each: each in services.subscribed for each in services.settings.subscriptions},
            services.known,
            {n: self._packed(s, f"plug-in {n}") for n, s in states.items() if s is not None},
            [(a.due, self._packed(slow_work.wait_for(a), "an answer")) for a in slow_work.answers],
        )
        changes.head = msgspec.msgpack.encode(head)
        return Saved(changes)

    def _packed(self, value: Any, what: str) -> bytes:
        codec = self.context.codec
        try:
            return codec.pack(Writer(codec.names).tree(value))
        except TypeError as error:
            raise StateError(
                f"cannot save {what} in context {self.context.name}: {error}"
            ) from None

    def _unpacked(self, packed: bytes) -> Any:
        return Reader(self.context.codec.names).value(self.context.codec.unpack(packed))
