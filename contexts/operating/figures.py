"""What a running correlator reports. The HTTP API gives these as they are."""

from typing import Any, Literal

import msgspec


class Activity(msgspec.Struct, kw_only=True):
    name: str
    events: int = 0
    matches: int = 0
    listening: int = 0
    partial_matches: int = 0
    oldest_seconds: float | None = None
    errors: int = 0
    seconds: float = 0.0

    def add(self, other: Activity) -> None:
        for name in ("events", "matches", "listening", "partial_matches", "errors", "seconds"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        ages = [each.oldest_seconds for each in (self, other) if each.oldest_seconds is not None]
        self.oldest_seconds = max(ages, default=None)


class ListenerFigures(Activity):
    """All the listeners that share one action."""

    place: str
    types: list[str]


class MonitorFigures(Activity):
    """A monitor class in one context. `estimated` says that partial matches were sampled."""

    kind: Literal["monitor", "session", "scenario"]
    instances: int
    persistent: bool
    estimated: bool
    params: dict[str, Any]
    listeners: list[ListenerFigures]


class ContextFigures(msgspec.Struct):
    """Summed over its partitions. `sent` is by channel or context, and `written` by sink."""

    name: str
    partitions: int = 1
    inputs: list[str] = []
    outputs: list[str] = []
    events: int = 0
    emitted: int = 0
    cpu_seconds: float = 0.0
    queued_epochs: int = 0
    queued_events: int = 0
    sent: dict[str, int] = {}
    written: dict[str, int] = {}
    monitors: list[MonitorFigures] = []


class SourceFigures(msgspec.Struct):
    """`reached` is how far the source lets the clock go, if it limits it."""

    name: str
    channel: str
    place: str
    ended: bool = False
    queued_bytes: int = 0
    reached: float | None = None


class RunFigures(msgspec.Struct):
    """Times are in seconds since 1970. If a context does not answer, `stale` is true."""

    app: str
    now: float
    started_at: float
    stale: bool = False
    events: int = 0
    emitted: int = 0
    errors: int = 0
    late: int = 0
    ignored: dict[str, int] = {}
    clock: float | None = None
    clock_lag_seconds: float | None = None
    clock_held_by: str | None = None
    clock_held_because: str | None = None
    held_events: int = 0
    feedback_events: int = 0
    outbox_bytes: int = 0
    persistent: bool = False
    snapshot_age_seconds: float | None = None
    channels: dict[str, int] = {}
    sources: list[SourceFigures] = []
    sinks: list[str] = []
    contexts: list[ContextFigures] = []
    changes: list[str] = []


class Emitted(msgspec.Struct):
    context: str
    channel: str
    event: Any


class Series(msgspec.Struct):
    """A published metric. Each point is a time and a value."""

    name: str
    labels: dict[str, str]
    points: list[tuple[float, float]]


class HostFigures(msgspec.Struct):
    """One partition's figures, with what it has emitted and published since it was last asked."""

    context: ContextFigures
    tail: list[Emitted]
    series: list[Series]


class Recent(msgspec.Struct):
    """The latest output, published metrics and entries of the error table, oldest first."""

    output: list[Emitted]
    metrics: list[Series]
    errors: list[Any]


class OpenListener(msgspec.Struct):
    action: str
    partial_matches: list[list[Any]]


class Instance(msgspec.Struct):
    """A session, or an instance of another monitor. Long values are cut short."""

    context: str
    key: Any
    state: dict[str, Any]
    listeners: list[OpenListener]


class ScenarioInstance(msgspec.Struct):
    name: str
    state: str
    params: dict[str, Any]
    outputs: dict[str, Any]


class ScenarioFigures(msgspec.Struct):
    """`params` has the defaults. Of the `count` that are running, `instances` lists the first."""

    name: str
    context: str
    params: dict[str, Any]
    count: int
    instances: list[ScenarioInstance]


class StoreRow(msgspec.Struct):
    key: str
    value: Any


class Changed(msgspec.Struct):
    """`restarted` names the monitors that are not persistent, and so lost their state."""

    monitors: list[str] = []
    restarted: list[str] = []


class Taken(msgspec.Struct):
    """`problems` has the first of the rows that went to the error table."""

    events: int = 0
    errors: int = 0
    problems: list[str] = []
