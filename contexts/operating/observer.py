"""A host's side of looking into a run: its figures, its latest output, and its instances."""

import math
import time
from collections import Counter, deque
from contextlib import suppress
from itertools import chain, compress, islice, repeat
from typing import Any

import msgspec

from ...adapters.settings import SinkSettings
from ...adapters.sinks import encoder_for
from ...runtime.census import Census, Waiting, held_events
from ...runtime.context import Context
from ...runtime.counts import ActionMeter, Counts
from ...runtime.events import Event, Metric, wire_name
from ...runtime.groups import ORIGINAL, Group, state_of
from ...runtime.monitors import METRICS, Monitor
from ...runtime.nodes import Branch
from ...runtime.outbox import Outbox
from ...runtime.scenarios.scenario import Scenario
from ..app.variables import Variables
from ..hosting.departures import Departures
from ..messages import Done, Epoch, Output
from .figures import (
    Activity,
    ContextFigures,
    Emitted,
    HostFigures,
    Instance,
    ListenerFigures,
    MonitorFigures,
    OpenListener,
    ScenarioFigures,
    ScenarioInstance,
    Series,
)
from .sampler import Sampler
from .showing import shown, text_of

TAIL = 50
MOST_SERIES = 200
_METRICS_KEPT = 1000
_LISTED = 20
_NODES = 200

_encode = encoder_for(SinkSettings())


class Observer:
    def __init__(self, context: Context, counts: Counts, variables: Variables) -> None:
        self._context, self._counts, self._variables = context, counts, variables
        self._emitted = 0
        self._sent: Counter[str] = Counter()
        self._written: Counter[str] = Counter()
        self._tail: deque[tuple[str, Event]] = deque(maxlen=TAIL)
        self._metrics: deque[Metric] = deque(maxlen=_METRICS_KEPT)
        self._latest: dict[str, Metric] = {}  # so that a frequent metric cannot hide a rare one
        Sampler(counts)

    def collect(self, departures: Departures, epoch: Epoch, done: Done) -> None:
        """Empties the outbox as `departures` does, and notes what was in it."""
        self._note_emitted(epoch, done)
        departures.collect(done)
        self._emitted += done.emitted
        for parcel in done.parcels:
            self._sent[parcel.to] += parcel.count
        for output in done.outputs:
            self._written[output.sink] += output.count

    def _note_emitted(self, epoch: Epoch, done: Done) -> None:
        outbox = self._context.outbox
        emitted, channels = outbox.emitted, outbox.channels
        if not emitted:
            return
        if not channels:
            self._tail += zip(repeat(""), emitted[-TAIL:])
        else:
            last = range(max(0, len(emitted) - TAIL), len(emitted))
            pairs = [(channels.get(n, ""), emitted[n]) for n in last]
            self._tail += [pair for pair in pairs if pair[0] != METRICS]
            metrics = [each for each in emitted if type(each) is Metric]
            self._metrics += metrics
            if len(self._latest) < MOST_SERIES:
                self._latest |= {m.name: m for m in metrics if type(m.name) is str}
        done.tapped = [_tapped(outbox, name, wanted) for name, wanted in epoch.taps.items()]

    def figures(self, now: float | None) -> HostFigures:
        """`now` is the run's clock, which an idle context is not told."""
        context = self._context
        own = ContextFigures(
            context.name,
            events=int(sum(meter.count for meter in self._counts.events.values())),
            emitted=self._emitted,
            cpu_seconds=time.process_time(),
            sent=self._sent,
            written=self._written,
            monitors=[self._monitor(each, now or context.now) for each in context.groups.values()],
        )
        tail = [Emitted(context.name, text_of(channel), shown(e)) for channel, e in self._tail]
        self._tail.clear()
        return HostFigures(own, tail, self._series())

    def instances(self, monitor: str, key: str | None, limit: int) -> list[Instance] | None:
        """None if the context has no such monitor."""
        if (group := self._context.groups.get(monitor)) is None:
            return None
        found = chain(group.sessions.values(), group.instances.values())
        wanted = islice(found, limit) if key is None else _sessions(group, key)
        return list(map(self._instance, wanted))

    def scenarios(self, limit: int) -> list[ScenarioFigures]:
        found = []
        for group in self._context.groups.values():
            if issubclass(group.cls, Scenario):
                machine, named = group.cls._engine_machine, _named_instances(group)
                listed = [
                    ScenarioInstance(
                        text_of(each.instance),
                        each.state,
                        self._shown(group, {n: getattr(each, n) for n in machine.parameters}),
                        {name: shown(getattr(each, name)) for name in machine.outputs},
                    )
                    for each in named[:limit]
                ]
                defaults = self._shown(group, {n: group.parameters[n] for n in machine.parameters})
                context = self._context.name
                found.append(ScenarioFigures(group.name, context, defaults, len(named), listed))
        return found

    def _monitor(self, group: Group, now: float) -> MonitorFigures:
        counts, census = self._counts, Census(group)
        meters, is_scenario = counts.of_group(group), issubclass(group.cls, Scenario)
        has_manager = is_scenario and ORIGINAL in group.instances  # which has no name
        figures = MonitorFigures(
            name=group.name,
            kind="session" if group.keyed else "scenario" if is_scenario else "monitor",
            instances=len(group.sessions) + group.shelved + len(group.instances) - has_manager,
            persistent=group.cls.persistent,
            estimated=census.is_estimate,
            params={} if is_scenario else self._shown(group, group.parameters),
            listeners=[],
        )
        standing = {
            each.function.__name__ for each in group.declarations.listeners if each.standing
        }
        alike: dict[tuple[str, str], list[ActionMeter]] = {}
        for meter in meters.actions.values():
            alike.setdefault(_title(meter, is_scenario), []).append(meter)
        for (name, place), own in alike.items():
            kinds = {kind for meter in own for kind in meter.kinds()}
            types, events = sorted(map(wire_name, kinds)), counts.heard(group, kinds)
            listener = ListenerFigures(name=name, place=place, types=types, events=events)
            for meter in own:
                listener.add(_activity(meter, census.actions[meter], now))
            if name in standing:
                listener.listening = figures.instances
            figures.listeners.append(listener)
            figures.add(listener)
        figures.events = counts.heard(
            group, {k for m in meters.actions.values() for k in m.kinds()}
        )
        figures.errors = meters.errors
        return figures

    def _series(self) -> list[Series]:
        found: dict[str, Series] = {}
        names = {metric.name for metric in self._metrics if type(metric.name) is str}
        rare = [metric for name, metric in self._latest.items() if name not in names]
        for metric in chain(rare, self._metrics):
            with suppress(Exception):  # a monitor may publish anything
                point, key = (float(metric.time), float(metric.value)), repr(metric.labels)
                if (key := metric.name + key) not in found and len(found) < MOST_SERIES:
                    labels = {text_of(n): text_of(v) for n, v in sorted(metric.labels.items())}
                    found[key] = Series(text_of(metric.name), labels, [])
                if key in found and all(map(math.isfinite, point)):
                    found[key].points.append(point)
        self._metrics.clear()
        self._latest.clear()
        return [each for each in found.values() if each.points]

    def _instance(self, instance: Monitor) -> Instance:
        state = {n: v for n, v in state_of(instance).items() if not n.startswith("_Scenario__")}
        key = state.pop("key") if instance._engine_id is None else None
        listeners = []
        for listener in islice(instance._engine_listeners or (), _LISTED):
            nodes = islice(listener.root.walk() if listener.root else (), _NODES)
            held = [held_events(n) for n in nodes if not (isinstance(n, Branch) and n.children)]
            distinct = {tuple(map(id, each)): each for each in held if each}
            matches = shown(list(distinct.values())[:_LISTED])
            listeners.append(OpenListener(listener.meter.name, matches))
        values = self._shown(instance._engine_group, state)
        return Instance(self._context.name, shown(key), values, listeners)

    def _shown(self, group: Group, values: dict[str, Any]) -> dict[str, Any]:
        """What came from the environment is shown as the config has it."""
        found: dict[str, Any] = self._variables.masked(shown(values))
        for name, given in group.spec.params.items():
            written = self._variables.as_written(given)
            if written != given and name in values and values[name] == group.parameters.get(name):
                found[name] = shown(written)
        return found


def _title(meter: ActionMeter, is_scenario: bool) -> tuple[str, str]:
    """A name and a place. The listeners that run a scenario are not the user's own."""
    if is_scenario and meter.name.startswith("__"):
        return "transitions" if meter.name == "__fire" else "commands", ""
    return meter.name, meter.place


def _activity(meter: ActionMeter, waiting: Waiting, now: float) -> Activity:
    return Activity(
        name=meter.name,
        matches=int(meter.count),
        listening=round(waiting.listeners),
        partial_matches=round(waiting.partial_matches),
        oldest_seconds=max(0, now - waiting.oldest) if waiting.oldest < math.inf else None,
        errors=meter.errors,
        seconds=meter.seconds,
    )


def _named_instances(group: Group) -> list[Scenario]:
    return [e for e in group.instances.values() if isinstance(e, Scenario) and e.instance]


def _sessions(group: Group, text: str) -> list[Monitor]:
    """Those whose key is that text, or what it means as JSON."""
    keys: list[Any] = [text]
    with suppress(msgspec.DecodeError, TypeError):
        parsed = msgspec.json.decode(text)
        keys += {tuple(parsed) if type(parsed) is list else parsed}
    for key in keys if group.shelved and group.fetch else ():
        if key not in group.sessions and group.fetch:
            group.fetch(key)
    return [group.sessions[key] for key in keys if key in group.sessions]


def _tapped(outbox: Outbox, name: str, channels: list[str] | None) -> Output:
    events, stamps = outbox.emitted, outbox.stamps
    if channels is not None:
        kept = [outbox.channels.get(index, "") in channels for index in range(len(events))]
        events, stamps = list(compress(events, kept)), list(compress(stamps, kept))
    try:
        data = _encode(events)
    except Exception:
        data = b"".join(msgspec.json.encode(shown(each)) + b"\n" for each in events)
    return Output(name, data, len(events), stamps)
