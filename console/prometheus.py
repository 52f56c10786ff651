"""A run's figures in the text format of Prometheus."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from ..contexts.operating.figures import RunFigures, Series

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Table = dict[str, tuple[str, str]]
"""By field: the end of the metric's name, and its help. That of a counter ends in _total."""

_RUN: _Table = {
    "events": ("events_total", "Input events"),
    "emitted": ("emitted_total", "Emitted events"),
    "errors": ("errors_total", "Entries of the error table"),
    "late": ("late_total", "Events that came later than the clock"),
    "clock": ("clock_seconds", "The clock"),
    "clock_lag_seconds": ("clock_lag_seconds", "How far the clock is behind the wall clock"),
    "held_events": ("held_events", "Events that wait for earlier ones"),
    "feedback_events": ("feedback_events", "Events that wait for a later epoch"),
    "outbox_bytes": ("outbox_bytes", "Output that waits for a snapshot"),
    "snapshot_age_seconds": ("snapshot_age_seconds", "Time since the last snapshot"),
    "stale": ("stale", "1 if a context does not answer"),
}
_SOURCE: _Table = {"queued_bytes": ("queued_bytes", "Input that is read, but not taken")}
_CONTEXT: _Table = {
    "events": ("events_total", "Events taken, routed ones included"),
    "emitted": ("emitted_total", "Emitted events"),
    "cpu_seconds": ("cpu_seconds_total", "CPU time of its processes"),
    "queued_epochs": ("queued_epochs", "Epochs that it has yet to finish"),
    "queued_events": ("queued_events", "Events in those epochs"),
}
_ACTIVITY: _Table = {
    "events": ("events_total", "Events of the types that it listens for"),
    "matches": ("matches_total", "Calls of an action"),
    "errors": ("errors_total", "Entries of the error table"),
    "seconds": ("action_seconds_total", "CPU time in actions, sampled"),
    "listening": ("listening", "Listeners that are running"),
    "partial_matches": ("partial_matches", "Partial matches and open windows"),
    "oldest_seconds": ("oldest_partial_match_seconds", "Age of the oldest partial match"),
}
_MONITOR: _Table = _ACTIVITY | {"instances": ("instances", "Instances or sessions")}


def exposition(run: RunFigures, published: list[Series]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Figures(run, published))
    return generate_latest(registry)


class _Figures(Collector):
    def __init__(self, run: RunFigures, published: list[Series]) -> None:
        self._run, self._published = run, published

    def collect(self) -> Iterator[Metric]:
        run = self._run
        sources = [({"source": each.name}, each) for each in run.sources]
        contexts = [({"context": each.name}, each) for each in run.contexts]
        monitors = [(at | {"monitor": m.name}, m) for at, each in contexts for m in each.monitors]
        listeners = [
            (at | {"listener": each.name, "place": each.place}, each)
            for at, monitor in monitors
            for each in monitor.listeners
        ]
        yield from _metrics("", _RUN, [({}, run)])
        yield from _metrics("source_", _SOURCE, sources)
        yield from _metrics("context_", _CONTEXT, contexts)
        yield from _metrics("monitor_", _MONITOR, monitors)
        yield from _metrics("listener_", _ACTIVITY, listeners)
        holds = Metric("correlator_source_holds_clock", "1 if the clock waits for it", "gauge")
        for labels, source in sources:
            holds.add_sample(holds.name, labels, source.name == run.clock_held_by)
        yield holds
        published = Metric("correlator_published", "The last value of a monitor's metric", "gauge")
        for series in self._published:
            labels = {_label(name): value for name, value in series.labels.items()}
            published.add_sample(
                published.name, labels | {"metric": series.name}, series.points[-1][1]
            )
        yield published


def _metrics(
    scope: str, table: _Table, rows: Iterable[tuple[dict[str, str], Any]]
) -> Iterator[Metric]:
    for field, (end, text) in table.items():
        name = f"correlator_{scope}{end}"
        metric = Metric(
            name.removesuffix("_total"), text, "counter" if "_total" in end else "gauge"
        )
        for labels, figures in rows:
            if (value := getattr(figures, field)) is not None:
                metric.add_sample(name, labels, value)
        yield metric


def _label(name: str) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return name if name[:1].isalpha() and name != "metric" else f"label_{name}"
