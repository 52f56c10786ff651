"""What a sink that is named by a URL does. Retries, order and back pressure are done for it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import msgspec

from ..persistence.urls import SQL_SCHEMES
from ..runtime.events import Event
from .files.output import make_encoder, message_of
from .schemes import find
from .settings import SinkSettings

ENTRY_POINTS = "correlator.sinks"

_BUILT_IN = dict.fromkeys(SQL_SCHEMES, "sql.sink:SqlSink") | {
    "embedded": "embedded_sink:EmbeddedSink",
    **dict.fromkeys(("http", "https"), "http.sink:HttpSink"),
    **dict.fromkeys(("kafka", "kafkas"), "kafka.sink:KafkaSink"),
    **dict.fromkeys(("mqtt", "mqtts"), "mqtt.sink:MqttSink"),
}


class Delivery(NamedTuple):
    """Events in order. `run` and an event's number are its id, the same each time it is sent."""

    run: str
    first: int
    """The number of the first record. The others follow on."""
    records: list[bytes]
    """For each event, the line that the sink's `encoder` gave."""


class Sink(ABC):
    """Each process makes one, so making it must not connect. One thread at a time uses it."""

    class Options(msgspec.Struct, forbid_unknown_fields=True):
        """The keys that this kind of sink adds to its table in the config."""

    exactly_once: ClassVar[bool] = False
    """Whether an event that is sent again has no effect."""
    fences: ClassVar[bool] = False
    """Whether `connect` shuts out earlier runs, and so is tried before there is any output."""
    keeps_batches = False
    """Whether a delivery that a crash makes it get again must have just the same events."""
    respond: Callable[[int, dict[str, Any]], None]
    """For a sink with a `response` option: takes an event's number and its response's fields."""

    identity: str | None = None
    """With persistence, a random name that this sink has in every run from the same state."""
    identified_after = 0
    """Events up to this number are from a release that gave the sink no identity."""
    settled = 0
    """No event up to this number will be given again, even after a crash."""

    def __init__(self, settings: SinkSettings) -> None:
        """Raises ConfigError for settings that cannot work."""
        self.settings = settings
        self.options: Any = msgspec.convert(settings.options, self.Options, strict=False)
        self.closing = threading.Event()
        """Set as the run ends."""
        self.earlier_runs: set[str] = set()
        """Those whose events come from the outbox, and may have been sent already."""

    def encoder(self) -> Callable[[list[Event]], bytes]:
        """Gives one line for each event, in the process of the context that emitted it."""
        return make_encoder(self.settings)

    def message(self, record: bytes) -> bytes:
        """A record of the default `encoder` as a whole message in the sink's format."""
        return message_of(self.settings, record)

    def describe(self, record: bytes) -> dict[str, Any]:
        """For the error table: the event as JSON holds it, or failing that its text."""
        return {"message": self.message(record).decode(errors="replace")}

    @abstractmethod
    def connect(self) -> None:
        """Called before the first `send`, and after each outage. May raise Unavailable."""

    @abstractmethod
    def send(self, delivery: Delivery) -> dict[int, str]:
        """Return once the receiver has the events, with the cause of each refusal by number.

        Raise Unavailable to be given them again later. Any other exception ends the run.
        """

    @abstractmethod
    def close(self) -> None:
        """Called after each `connect`, even one that failed."""


def sink_class(url: str) -> type[Sink]:
    found: type[Sink] = find(url, _BUILT_IN, ENTRY_POINTS)
    return found


def make_sink(settings: SinkSettings) -> Sink:
    return sink_class(settings.url or "")(settings)


def encoder_for(settings: SinkSettings) -> Callable[[list[Event]], bytes]:
    """For a sink of any kind."""
    return make_encoder(settings) if settings.url is None else make_sink(settings).encoder()
