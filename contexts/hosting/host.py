"""Hosts one context, or one partition of it, and answers the coordinator. Knows of no process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from ...persistence.snapshots import MemorySnapshots, Snapshots, Update
from ...persistence.staged_rows import StagedRows
from ...runtime.context import Limits
from ...runtime.counts import Counts
from ...runtime.ending import Ending
from ...runtime.events import Event
from ...runtime.groups import Group
from ...runtime.scalars import all_native
from ...runtime.storing.records import Changes, Row
from ...runtime.storing.restoring import Restorer
from ...runtime.storing.saving import Saver
from ...runtime.storing.shelf import Shelf
from ...runtime.streams.closing import close_batches
from .. import logs
from ..app.catalog import Catalog
from ..app.config import PersistenceSettings
from ..app.graph import Graph
from ..app.partitions import Partitioning
from ..messages import (
    Done,
    Epoch,
    Hook,
    Inspect,
    Manage,
    Mark,
    Ready,
    Reply,
    Request,
    Save,
    Saved,
    Start,
    Status,
)
from .answering import Answering
from .arrivals import Intake
from .departures import Departures
from .hosted_plugins import Answers, HostedPlugins, States
from .isolation import Expired, Uncommitted
from .parcels import Packer
from .redelivery import Resubmitted, redeliver
from .services import Origin, Services, Spawned

if TYPE_CHECKING:
    from ...runtime.explaining.tracer import Tracer
    from ..operating.managed import Managed


class HostHead(msgspec.Struct):
    """The part of a snapshot that each host writes whole."""

    context: bytes
    partitioning: str
    guests: dict[str, Origin]
    subscribed: dict[str, bool]
    known: list[str]
    plugins: States
    answers: Answers
    uncommitted: list[str] = []


def context_space(name: str) -> str:
    return f"context {name}"


class Host:
    def __init__(
        self,
        catalog: Catalog,
        start: Start,
        snapshots: Snapshots | None,
        tell: Callable[[Mark | Ready], None] = lambda news: None,
        tracer: Tracer | None = None,
    ) -> None:
        """`snapshots` is given if and only if snapshots are taken."""
        app, name, self.catalog = catalog.app, start.context, catalog
        catalog.amend(start.amendments)
        graph = Graph(app.contexts, start.implicit)
        for created, settings in start.created.items():
            graph.add(created, settings)
        services = self.services = Services(name, start.partition, catalog, graph)
        monitors = catalog.monitors(name) if name in app.contexts else []
        has_store = app.store_table is not None
        self._uncommitted = Uncommitted(services, monitors, has_store)
        monitors = self._uncommitted.monitors
        context = self._uncommitted.new_context(
            name, monitors, services, snapshots is not None, start.partition, tracer
        )
        self.context = services.context = context
        self._managed: Managed | None = None
        if start.managed:
            from ..operating import managed

            context.counts = Counts()
            self._managed = managed.Managed(self, context.counts)
        context.codec.names = catalog.names
        catalog.names.homes = [spec.cls.__module__ for spec in monitors]
        context.limits = Limits(app.engine.max_partial_matches, app.engine.max_routed)
        context.dispatchers.special[Spawned] = services.receive_spawned
        context.dispatchers.special[Resubmitted] = partial(redeliver, context, self._owns)
        context.dispatchers.special[Expired] = self._uncommitted.receive_expired
        for source_name, source in app.sources.items():
            if ":" in (source.event or ""):  # so that its class is known here
                catalog.event(str(source.event), ("sources", source_name, "event"))
        self.partitioning = None
        if services.settings.partitions > 1:
            self.partitioning = context.partition_rules = Partitioning(
                catalog, name, start.partition, monitors
            )
            for group in context.groups.values():
                self.partitioning.check_declared(group)
            self.partitioning.loading = False
        packer = Packer(context.codec, context.types)
        self.intake = Intake(services, packer, self.partitioning, tell)
        if self._uncommitted.classes and self.partitioning is not None:
            is_home = self.partitioning.sieve.owns
            self.intake.spread = partial(self._uncommitted.needs, is_home)
        self.departures = Departures(services, packer, app.sinks)
        self.saver = Saver(context, start.partition)
        self._unloaded = list(context.groups.values())
        self._restored: list[Group] = []
        self._restored_instances = 0
        self.warnings: list[str] = []
        heads = [msgspec.msgpack.decode(head, type=HostHead) for head in start.heads]
        if start.live:
            services.slow_work.on_ready = partial(tell, Ready())
        self._answering = Answering(
            services, lambda event: not self.intake.spread and self._owns(event)
        )
        self._plugins = HostedPlugins(services)
        self._plugins.start(catalog, start.handles, [head.plugins for head in heads])
        self.shelf = None
        self._pieces: Iterator[tuple[list[bytes], list[Row]]] = iter(())
        if snapshots is None:
            handed = MemorySnapshots()
            handed.commit({name: Update([], start.rows)})
            self._stored = StagedRows(handed, name, None)
        else:
            # The temporary folder may be in memory. But a trial writes nothing beside the state.
            folder = None if start.thorough else getattr(snapshots, "folder", None)
            self._stored = StagedRows(snapshots, context_space(name), folder)
            budget = (app.persistence or PersistenceSettings("")).sessions_in_memory
            self.shelf = Shelf(self.saver, self._stored, budget)
        if heads:
            self._restore(heads, start.thorough)
        self._ending = Ending(self.saver, self.shelf)
        self._stamp_if_needed()

    def handle(self, request: Request) -> Reply:
        if isinstance(request, Epoch):
            return self._take(request)
        if isinstance(request, Manage) and self._managed is not None:
            return self._managed.answer(request)
        assert isinstance(request, Save | Inspect)
        if isinstance(request, Save):
            return self._next_piece(b"") if request.rest else self.save()
        status, shelf = self.status(), self.shelf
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
            self._timed(),
            pending.timers,
            pending.sessions + self._uncommitted.uncounted(),
            None,
            self._restored_instances,
            [group.name for group in groups if not group.cls.persistent],
        )

    def _timed(self) -> str | None:
        return next((each.name for each in self.context.groups.values() if each.is_timed), None)

    def stop(self) -> None:
        self._plugins.stop()
        self._stored.close()

    def _take(self, epoch: Epoch) -> Done:
        context, services, done = self.context, self.services, Done()
        services.epoch = epoch.number
        for name, settings in epoch.created.items():
            if name not in services.graph.contexts:
                services.graph.add(name, settings)
                services.learn_of([name])
                self._stamp_if_needed()
        if epoch.opening is not None and epoch.restarts:
            context.start_clock(epoch.opening)
        if epoch.wall is not None:
            context.advance_wall(epoch.wall)
        if epoch.opening is not None and not context.started:
            context.start_clock(epoch.opening)
            for plugin in services.plugins.values():
                plugin.start_clock(epoch.opening)
        context.draining = epoch.hook == "drain"
        self._answering.begin(epoch)
        self.run_hook(epoch.hook)
        self.intake.take(epoch, done)
        if epoch.closing is not None:
            context.advance(epoch.closing)
        if epoch.hook in ("close_batches", "on_end", "unload"):
            self._close(epoch, done)
        self._answering.end(epoch)
        done.timed = self._timed()
        done.answers_due = sorted({answer.due or 0 for answer in services.slow_work.answers})
        done.wants_snapshot = context.wants_snapshot or bool(self.shelf and self.shelf.is_crowded())
        context.wants_snapshot = False
        done.created, services.created = services.created, {}
        done.next_due, done.outage_due = context.timers.next_due, context.outage_timers.next_due
        context.outbox.emitted = all_native(context.outbox.emitted)
        if self._managed is None:
            self.departures.collect(done)
        else:
            self._managed.observer.collect(self.departures, epoch, done)
        return done

    def _owns(self, event: Event) -> bool:
        if self.intake.spread is not None:
            return self.intake.spread(self.context.position, event)
        return self.partitioning is None or self.partitioning.sieve.owns(event)

    def run_hook(self, hook: Hook | None) -> None:
        """If it is one of those that a run starts with."""
        if hook == "load":
            groups, self._unloaded = self._unloaded, []
            with self.loading(groups):
                self.context.load(groups)
        elif hook in ("on_begin_recovery", "on_conclude_recovery"):
            self.context.call_hook(hook, self._restored)

    @contextmanager
    def loading(self, groups: list[Group]) -> Iterator[None]:
        if self.partitioning is not None:
            self.partitioning.loading = True
        try:
            yield
        finally:
            if self.partitioning is not None:
                self.partitioning.loading = False
        if self.shelf is not None:
            self.saver.note_loaded(groups)

    def _close(self, epoch: Epoch, done: Done) -> None:
        context = self.context
        context.position = epoch.base  # after all input, in every partition alike
        groups = context.groups.values()
        if epoch.hook == "close_batches":
            for group in [group for group in groups if group.has_batches]:
                for instance in group:
                    close_batches(instance)
            done.closed_batch, context.has_closed_batch = context.has_closed_batch, False
        elif epoch.hook == "on_end":
            assert epoch.number is not None
            done.unfinished = self._ending.step(epoch.number)
            assert self.saver.end_mark is not None
            self._uncommitted.call_hook("on_end", self.saver.end_mark.done)
        else:
            if not context.durable:
                self._uncommitted.call_hook("on_unload", [])
            context.unload(g for g in groups if not (context.durable and g.cls.persistent))

    def _stamp_if_needed(self) -> None:
        if len(self.services.graph.contexts) > 1 or self.partitioning is not None:
            self.context.outbox.stamped = True

    def _restore(self, heads: list[HostHead], thorough: bool) -> None:
        services, partitions = self.services, self.services.settings.partitions
        self._uncommitted.check_saved(heads[0].uncommitted, self._stored)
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
                self._plugins.resume_work(head.answers)
        own = [head.context for head in heads]
        restorer = Restorer(self.saver, self._stored, self.shelf, own, partitions)
        moved = heads[0].partitioning != self._partitioning_text()
        self._restored = restorer.restore(moved, thorough)
        self.warnings = restorer.warnings
        for warning in () if thorough else self.warnings:
            logs.warn(warning)
        self._unloaded = [group for group in self._unloaded if group not in self._restored]
        self._restored_instances = sum(
            len(group.sessions) + group.shelved + len(group.instances) for group in self._restored
        )

    def _partitioning_text(self) -> str:
        return "" if self.partitioning is None else self.partitioning.describe()

    def save(self) -> Saved:
        services = self.services
        if self.shelf is not None:
            self.shelf.make_room()
        changes = self.saver.changes()
        head = HostHead(
            changes.head,
            self._partitioning_text(),
            services.guests,
            {each: each in services.subscribed for each in services.settings.subscriptions},
            services.known,
            *self._plugins.save(),
            list(self._uncommitted.classes),
        )
        changes.head = msgspec.msgpack.encode(head)
        if is_staged := self._stored.has_changes:
            self._stored.stage(changes.delete, changes.put)
        self._pieces = self._stored.cut()
        return self._next_piece(changes.head) if is_staged else Saved(changes)

    def _next_piece(self, head: bytes) -> Saved:
        piece = next(self._pieces, None)
        return Saved(Changes(head, *(piece or ([], []))), has_more=piece is not None)
