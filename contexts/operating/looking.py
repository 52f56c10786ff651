"""The orders that only look: at a run's figures, its instances and its MemoryStore."""

import math
import time
from collections import Counter
from concurrent.futures import Future
from itertools import islice

import msgspec

from ...adapters.settings import source_name
from ...memstore import layout
from ...memstore.shared import SharedStore
from ...memstore.values import as_json
from ...runtime.errors import suggest
from ...runtime.storing.codec import Codec
from ..coordinating.links import Address
from ..feeds.live_feed import LiveFeed
from .desk import NotFound, Refused
from .figures import (
    ContextFigures,
    HostFigures,
    Instance,
    MonitorFigures,
    RunFigures,
    ScenarioFigures,
    SourceFigures,
    StoreRow,
)
from .orders import Operator, then
from .showing import shown, text_of


def figures(operator: Operator) -> Future[RunFigures]:
    run = _own_figures(operator)

    def finish(hosts: dict[Address, HostFigures]) -> RunFigures:
        operator.desk.watch.note_figures(list(hosts.values()))
        contexts = {each.name: each for each in run.contexts}
        for address, host in hosts.items():
            _add(contexts[address.context], host.context)
        return _with_totals(run, operator)

    add_queues(run, operator)
    return then(operator.gather("figures", [run.clock], HostFigures), finish)


def stale_figures(last: RunFigures, operator: Operator | None) -> RunFigures:
    """For another thread, while the coordinator waits for a context that does not answer."""
    now, age = time.time(), last.snapshot_age_seconds
    contexts = [msgspec.structs.replace(each) for each in last.contexts]
    run = msgspec.structs.replace(last, now=now, stale=True, contexts=contexts)
    run.snapshot_age_seconds = None if age is None else age + now - last.now
    if operator is not None:
        run.contexts = contexts or _contexts(operator)
        run.clock = operator.conductor.ledger.clock
        add_queues(_with_totals(run, operator), operator)
    run.clock_lag_seconds = None if run.clock is None else now - run.clock
    return run


def add_queues(run: RunFigures, operator: Operator) -> None:
    flights = operator.conductor.flights.copy()
    for context in run.contexts:
        waiting = [each for each in flights if each.running.get(context.name)]
        blocks = [block for each in waiting if each.batch for block in each.batch.blocks]
        context.queued_epochs = len(waiting)
        context.queued_events = sum(each.rows for each in blocks if each.channel in context.inputs)
        for flight in waiting:
            context.queued_events += sum(p.count for p in flight.parcels.get(context.name, ()))


def instances(
    operator: Operator, monitor: str, context: str | None, key: str | None, limit: int
) -> Future[list[Instance]]:
    def finish(hosts: dict[Address, list[Instance] | None]) -> list[Instance]:
        found = [own for at, own in hosts.items() if own is not None and context in (None, at[0])]
        if not found:
            catalog = operator.catalog
            names = {spec.name for name in catalog.app.contexts for spec in catalog.monitors(name)}
            raise NotFound(f"no monitor named {monitor!r} is running{suggest(monitor, names)}")
        return [each for own in found for each in own][:limit]

    kind: type = list[Instance] | None  # type: ignore[assignment]
    return then(operator.gather("instances", [monitor, key, limit], kind), finish)


def scenarios(operator: Operator, limit: int) -> Future[list[ScenarioFigures]]:
    def finish(hosts: dict[Address, list[ScenarioFigures]]) -> list[ScenarioFigures]:
        found: dict[tuple[str, str], ScenarioFigures] = {}
        for each in (each for own in hosts.values() for each in own):
            if (first := found.setdefault((each.context, each.name), each)) is not each:
                first.count += each.count
                first.instances = [*first.instances, *each.instances][:limit]
        return list(found.values())

    return then(operator.gather("scenarios", [limit], list[ScenarioFigures]), finish)


def store_tables(operator: Operator) -> list[str]:
    return list(map(text_of, _store(operator).live.table_names()))


def store_rows(operator: Operator, table: str, prefix: str, limit: int) -> list[StoreRow]:
    database, clock = _store(operator).live, operator.present() or 0.0
    try:
        start = layout.scan_prefix(layout.table_prefix(table), prefix)
    except ValueError as error:
        raise Refused(str(error)) from None
    stored = layout.in_key_order(database.scan(start), prefix)
    rows = ((key, Codec.unpack(record)) for key, _, record in stored)
    alive = ((key, body) for key, (_, ends, body, _) in rows if ends is None or ends > clock)
    return [StoreRow(text_of(key), shown(as_json(body))) for key, body in islice(alive, limit)]


def _store(operator: Operator) -> SharedStore:
    if not isinstance(store := operator.attempt.shared.parts.get("memstore"), SharedStore):
        raise NotFound("the app has no MemoryStore")
    return store


def _own_figures(operator: Operator) -> RunFigures:
    attempt, app, now = operator.attempt, operator.launch.app, time.time()
    run = RunFigures(app.file, now, operator.desk.started_at, clock=operator.present())
    run.clock_lag_seconds = None if run.clock is None else max(0.0, now - run.clock)
    run.sources = [
        SourceFigures(name, each.channel, app.variables.masked(source_name(each)))
        for name, each in app.sources.items()
    ]
    if not isinstance(attempt.feed, LiveFeed):
        run.clock_held_by = ", ".join(app.sources) or None
    elif (live := operator.launch.live) is not None and live.is_started:
        run.held_events = attempt.feed.held
        run.clock_held_by, run.clock_held_because = attempt.feed.holder(operator.conductor) or (
            None,
            None,
        )
        for source in run.sources:
            source.ended, source.queued_bytes, bound = live.standing(source.name)
            source.reached = bound if math.isfinite(bound) else None
    run.feedback_events = sum(each.count for each in operator.conductor.ledger.feedback.values())
    run.outbox_bytes = attempt.outputs.waiting_bytes
    run.persistent = operator.launch.snapshots is not None
    if attempt.committed_at is not None:
        run.snapshot_age_seconds = operator.launch.seconds() - attempt.committed_at
    run.sinks, run.contexts = list(app.sinks), _contexts(operator)
    run.changes = operator.conductor.ledger.amendments.describe()
    return run


def _contexts(operator: Operator) -> list[ContextFigures]:
    return [
        ContextFigures(name, each.partitions, each.channels, each.outputs)
        for name, each in operator.conductor.graph.contexts.copy().items()
    ]


def _with_totals(run: RunFigures, operator: Operator) -> RunFigures:
    totals = operator.conductor.ledger.totals
    run.events, run.emitted = totals.events, totals.emitted
    run.errors, run.late = totals.errors, totals.late
    run.ignored = dict(Counter(totals.ignored.copy()).most_common(20))
    run.channels = dict(operator.desk.watch.channels)
    return run


def _add(whole: ContextFigures, part: ContextFigures) -> None:
    whole.events += part.events
    whole.emitted += part.emitted
    whole.cpu_seconds += part.cpu_seconds
    whole.sent = dict(Counter(whole.sent) + Counter(part.sent))
    whole.written = dict(Counter(whole.written) + Counter(part.written))
    monitors = {each.name: each for each in whole.monitors}
    for monitor in part.monitors:
        if monitor.name in monitors:
            _add_monitor(monitors[monitor.name], monitor)
        else:
            whole.monitors.append(monitor)


def _add_monitor(whole: MonitorFigures, part: MonitorFigures) -> None:
    whole.add(part)
    whole.instances += part.instances
    whole.estimated |= part.estimated
    listeners = {(each.name, each.place): each for each in whole.listeners}
    for listener in part.listeners:
        if (listener.name, listener.place) in listeners:
            listeners[listener.name, listener.place].add(listener)
        else:
            whole.listeners.append(listener)
