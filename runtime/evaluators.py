"""Monitors that judge metrics, and answer with a notification or an operation."""

import math
from typing import Any, Literal

import msgspec

from .declarations import on
from .durations import Duration, seconds
from .errors import DefinitionError, Fatal
from .events import Event, Metric
from .expressions import param
from .monitors import Monitor
from .storing.records import stable_text
from .streams.builder import stream
from .streams.functions import count
from .streams.operands import CHECKS

Limit = Duration | None


class Notification(Event):
    """An evaluator's finding. From an `Sla`, `value` and `limit` are percentages."""

    evaluator: str
    status: Literal["breach", "recovery"]
    severity: str
    message: str
    metric: str
    value: float
    limit: float
    labels: dict[str, Any]


class Operation(Event):
    """Something for a sink or another monitor to carry out."""

    name: str
    arguments: dict[str, Any]


class _Fields(dict[str, Any]):
    def __missing__(self, name: str) -> str:
        """A metric that lacks a label of the message must still be reported."""
        return f"{{{name}}}"


def _number(limit: Limit) -> float | None:
    if limit is None:
        return None
    if isinstance(limit, int | float) and not isinstance(limit, bool) and not math.isnan(limit):
        return float(limit)
    return seconds(limit)


def _crossed(value: float, above: Limit, below: Limit) -> float | None:
    """The limit that `value` lies beyond, if there is one."""
    if (high := _number(above)) is not None and value > high:
        return high
    return low if (low := _number(below)) is not None and value < low else None


def _is_wanted(metric: Metric, labels: dict[str, Any]) -> bool:
    return not math.isnan(metric.value) and labels.items() <= metric.labels.items()


def _series(labels: dict[str, Any]) -> str:
    return stable_text(sorted(labels.items()))


class _Evaluator(Monitor):
    metric = param("")
    labels: dict[str, Any] = param({})
    above: Limit = param(None)
    below: Limit = param(None)
    severity = param("warning")
    message = param("")
    operation = param("")
    arguments: dict[str, Any] = param({})
    channel = param("")

    def on_breach(self, notification: Notification) -> None:
        """Gives out the notification, and the operation if one is set."""
        self._give_out(notification)
        if self.operation:
            self._give_out(Operation(self.operation, notification.labels | self.arguments))

    def on_recovery(self, notification: Notification) -> None:
        """Gives out the notification that a breach is over."""
        self._give_out(notification)

    def on_load(self) -> None:
        if problem := self._misconfigured():
            raise DefinitionError(problem)

    def on_begin_recovery(self) -> None:
        if problem := self._misconfigured():
            raise Fatal(problem)

    def _misconfigured(self) -> str | None:
        try:
            self._check()
        except ValueError as error:
            return f"the evaluator {self._engine_group.name}: {error}"
        return None

    def _check(self) -> None:
        """Raises ValueError."""
        if not self.metric:
            raise ValueError('set the parameter metric to the name of one, as in metric = "Load"')
        high, low = _number(self.above), _number(self.below)
        if high is None and low is None:
            raise ValueError("set the parameter above, or below, or both")
        if high is not None and low is not None and low > high:
            raise ValueError(f"every value is above {high:g} or below {low:g}; swap the two")
        try:
            self._worded(0.0, 0.0, {})
        except (ValueError, LookupError, AttributeError, TypeError) as error:
            raise ValueError(f"the message {self.message!r} cannot be filled in: {error}") from None

    def _worded(self, value: float, limit: float, labels: dict[str, Any]) -> str:
        return self.message.format_map(
            _Fields(labels, metric=self.metric, value=value, limit=limit)
        )

    def _respond(
        self, breach: bool, value: float, limit: float, labels: dict[str, Any], words: str
    ) -> None:
        notification = Notification(
            self._engine_group.name,
            "breach" if breach else "recovery",
            self.severity,
            self._worded(value, limit, labels) if breach and self.message else words,
            self.metric,
            value,
            limit,
            labels,
        )
        (self.on_breach if breach else self.on_recovery)(notification)

    def _give_out(self, event: Event) -> None:
        self.emit(event, self.channel)
        self.route(event)


class Threshold(_Evaluator):
    """Responds to each value of `metric` that is above `above` or below `below`."""

    changes_only = param(False)
    margin = param(0.0)

    breached: dict[str, float] = {}  # the limit that each series is beyond

    @on(Metric, name=_Evaluator.metric)
    def evaluate(self, metric: Metric) -> None:
        if not _is_wanted(metric, self.labels):
            return
        value, labels = metric.value, metric.labels
        limit = _crossed(value, self.above, self.below)
        if self.changes_only and (limit is not None or self.breached):
            series = _series(labels)
            before = self.breached.get(series)
            if limit is not None:
                self.breached[series] = limit
                limit = None if limit == before else limit
            elif before is not None and abs(value - before) >= self.margin:
                del self.breached[series]
                self._respond(
                    False, value, before, labels, f"{self.metric} is back at {value:.10g}"
                )
        if limit is not None:
            side = "above" if value > limit else "below"
            words = f"{self.metric} is {value:.10g}, {side} {limit:.10g}"
            self._respond(True, value, limit, labels, words)

    def _check(self) -> None:
        super()._check()
        if self.margin and not (self.margin > 0 and self.changes_only):
            raise ValueError("margin is a positive number, and needs changes_only = true")


class _Verdict(msgspec.Struct):
    series: str
    labels: dict[str, Any]
    is_met: bool


def _judge(metric: Metric, by: list[str], above: Limit, below: Limit) -> _Verdict:
    labels = {name: metric.labels[name] for name in by if name in metric.labels}
    return _Verdict(_series(labels), labels, _crossed(metric.value, above, below) is None)


class Sla(_Evaluator):
    """Responds when under `target` percent of the values in `window` are within the limits."""

    target = param(95.0)
    window: Duration = param("1d")
    by: list[str] = param([])
    min_count = param(1)

    breached: set[str] = set()

    @on(
        stream(Metric, name=_Evaluator.metric)
        .where(_is_wanted, _Evaluator.labels)
        .select(_judge, by, _Evaluator.above, _Evaluator.below)
        .by("series")
        .within(window)
        .aggregate(count(), count(where=lambda verdict: verdict.is_met))
    )
    def evaluate(self, verdict: _Verdict, values: int, met: int) -> None:
        share = 100 * met / values
        breach = share < self.target
        if values >= self.min_count and breach != (verdict.series in self.breached):
            self.breached ^= {verdict.series}
            words = (
                f"{met} of {values} values of {self.metric} ({share:.4g}%) are within the limit;"
                f" the target is {self.target:g}%"
            )
            self._respond(breach, share, self.target, verdict.labels, words)

    def _check(self) -> None:
        super()._check()
        CHECKS["duration"](self.window)
        if not 1 < self.target <= 100:
            raise ValueError(f"target is a percentage, such as 95 or 99.9, not {self.target!r}")
