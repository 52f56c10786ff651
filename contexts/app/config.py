"""An app as its config describes it."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ...adapters.settings import STANDARD_STREAM, SinkSettings, SourceSettings
from ...persistence.urls import scheme_of
from ...runtime.context import Limits
from .variables import Variables

DEFAULT_CHANNEL = ""
MEMORY = "memory"
"""The `storage` of a monitor whose state is in no snapshot."""
MAX_PROCESSES = 64

Key = str | list[str]
Count = Annotated[int, msgspec.Meta(ge=1)]


class Settings(msgspec.Struct, forbid_unknown_fields=True):
    pass


class MonitorSettings(Settings):
    cls: str = msgspec.field(name="class", default="")
    name: str | None = None
    params: dict[str, Any] = {}
    descriptor: str | None = None
    triggers: list[str] | None = None
    metrics: list[str] | None = None
    correlate_by: Key | None = None
    expression: str | None = None
    timeout: bool | float | str | None = None
    isolation: str | None = None
    storage: str | None = None


class ActorSettings(Settings):
    """What each partition of a context asks of Ray. A run on local processes ignores it."""

    cpus: Annotated[float, msgspec.Meta(ge=0)] = 0.01  # with none, Ray would not spread them
    memory: Count | None = None
    resources: dict[str, Annotated[float, msgspec.Meta(gt=0)]] = {}
    labels: dict[str, str] = {}
    placement: Literal["spread", "pack", "coordinator"] = "spread"


class ContextSettings(Settings):
    monitors: list[str | MonitorSettings] = []
    inputs: list[str] = msgspec.field(default_factory=lambda: [DEFAULT_CHANNEL])
    outputs: list[str] = []
    subscriptions: list[str] = []
    partitions: Count = 1
    partition_by: Key | dict[str, Key] | None = None
    broadcast: list[str] = []
    ray: ActorSettings | None = None

    @property
    def channels(self) -> list[str]:
        """All that are delivered to it."""
        return [*self.inputs, *self.subscriptions]


class PersistenceSettings(Settings):
    path: str = ""
    """With a url, the run sets it to the folder of its local copy."""
    url: str | None = None
    name: str = "default"
    lease: float | str = 3.0
    interval: float | str = 1.0
    sessions_in_memory: Count = 250_000


def state_at(place: str, settings: PersistenceSettings | None = None) -> PersistenceSettings:
    """`settings`, moved to a directory or URL."""
    path, url = ("", place) if scheme_of(place) else (place, None)
    return msgspec.structs.replace(settings or PersistenceSettings(), path=path, url=url)


class EngineSettings(Settings):
    batch_bytes: Count = 128 * 1024
    stuck_after: float | str = 10.0
    max_partial_matches: Count = Limits().partial_matches
    max_routed: Count = Limits().routed


class RaySettings(Settings):
    """What other nodes need, beside the app's Python files."""

    include: list[str] = []
    env: list[str] = []


class App(Settings):
    contexts: dict[str, ContextSettings] = {}
    sources: dict[str, SourceSettings] = {}
    sinks: dict[str, SinkSettings] = {}
    errors: SinkSettings | None = None
    memstore: dict[str, Any] | None = None
    plugins: dict[str, dict[str, Any]] = {}
    persistence: PersistenceSettings | None = None
    engine: EngineSettings = msgspec.field(default_factory=EngineSettings)
    ray: RaySettings | None = None
    file: str = ""
    """Where it was read from; no config sets it. Its other paths have been resolved."""
    variables: Variables = msgspec.field(default_factory=Variables)

    @property
    def all_sinks(self) -> dict[tuple[str, ...], SinkSettings]:
        """With that of the error table, each by its place in the config."""
        sinks: dict[tuple[str, ...], SinkSettings]
        sinks = {("sinks", name): sink for name, sink in self.sinks.items()}
        return sinks | ({("errors",): self.errors} if self.errors else {})

    @property
    def writes_to_stdout(self) -> bool:
        paths = {sink.path for sink in self.all_sinks.values()}
        return not paths.isdisjoint((STANDARD_STREAM, "/dev/stdout"))

    @property
    def response_channels(self) -> dict[str, str]:
        """By the name of each sink whose responses come back as input."""
        responding = {n: s.options for n, s in self.sinks.items() if s.options.get("response")}
        return {n: each.get("response_channel", DEFAULT_CHANNEL) for n, each in responding.items()}

    @property
    def store_table(self) -> dict[str, Any] | None:
        """The MemoryStore's settings, under either of their names."""
        return self.plugins.get("memstore") if self.memstore is None else self.memstore

    @property
    def folder(self) -> Path:
        return Path(self.file).absolute().parent if self.file else Path.cwd()
