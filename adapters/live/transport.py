"""How bytes reach a live source. A transport knows nothing of formats, clocks or the input log."""

import threading
from collections.abc import Callable, Mapping, Set
from typing import Any, ClassVar, NamedTuple, Self

import msgspec

from ...persistence.outages import Unavailable
from ...persistence.urls import SQL_SCHEMES
from ..schemes import find
from ..settings import SourceSettings, kind_of

_BUILT_IN = dict.fromkeys(SQL_SCHEMES, "sql.source:SqlSource") | {
    "syslog": "live.syslog_source:SyslogSource",
    "embedded": "embedded:EmbeddedSource",
    **dict.fromkeys(("http", "https"), "http.source:HttpSource"),
    **dict.fromkeys(("kafka", "kafkas"), "kafka.source:KafkaSource"),
    **dict.fromkeys(("mqtt", "mqtts"), "mqtt.source:MqttSource"),
}
_ENTRY_POINTS = "correlator.sources"

RECEIPT_BYTES = 16
RECEIPTS_KEPT = 50_000


class Undecodable(bytes):
    """A message that its transport has found to be bad. It goes to the error table."""

    cause: str

    def __new__(cls, message: bytes, cause: str) -> Self:
        made = super().__new__(cls, message)
        made.cause = cause
        return made


class Received(NamedTuple):
    """What one read found."""

    data: bytes
    """A whole message in the source's format; or, from a stream, the next bytes."""
    position: Any = None
    """Where the partition goes on after this, as anything that MessagePack can hold."""
    partition: str = ""
    """Each has its own position and its own event time."""
    acknowledge: Callable[[], object] | None = None
    """Called on another thread, once the data is in the input log and synced."""
    begins: bool = False
    """The stream starts afresh, with its own header. Half a row from before is an error."""
    ends: bool = False
    """The stream is whole, so its last line needs no line end. Or a partition of messages has
    caught up, and the clock need not wait for it until it is next heard from."""
    fields: Mapping[str, Any] | None = None
    """For every row of the message, in place of any that it has under these names."""
    receipt: bytes = b""
    """RECEIPT_BYTES by which to know the message again. They are logged with it."""
    far: Any = None
    """In place of `data`, the FarPiece that a reader on another node made of it."""


class Transport:
    """`open`, `read` and `close` are called on one thread, which does nothing else.

    An error among `outages` is a lost connection: `close` is called, and `open` again after a
    pause. Any other ends the run.
    """

    class Options(msgspec.Struct, forbid_unknown_fields=True):
        """The keys that this transport adds to a source's table."""

    outages: tuple[type[Exception], ...] = (OSError, Unavailable)
    is_stream: ClassVar[bool] = False
    """Whether deliveries are cut anywhere, and not between messages."""
    decoder: ClassVar[Any] = None
    """A subclass of LiveDecoder, for deliveries that are in no format."""
    can_recall: ClassVar[bool] = False
    """Whether half a row need not be stored: `recall` gives it again, or the stream starts anew."""
    can_resend = True
    """Whether what was read, but not logged, comes again after a restart."""
    can_pause: ClassVar[bool] = False
    """Whether it has `pause`, without which a partition that is far ahead waits in memory."""
    knows_backlog: ClassVar[bool] = False
    """Whether no producer has more to send again, after a break, than `read` finds at once."""

    is_behind = False
    """Whether the last `read` left a backlog, for a transport that can tell."""
    looked_at: float | None = None
    """For one that only looks now and then: the time at which its last None was true."""

    is_logged = False
    """Whether the run has persistence. This and the next two are set before the first `open`."""
    receipts = b""
    """The last RECEIPTS_KEPT that earlier runs logged, end to end."""
    log: Any = None
    """A structlog logger that names the source."""

    def __init__(self, source: SourceSettings, options: Any) -> None:
        """Does no I/O. May raise ConfigError."""
        self.source, self.options = source, options
        self.closing = threading.Event()
        """Set as the run ends. To sleep, wait on this."""

    def check(self, positions: Mapping[str, Any]) -> None:
        """Raise ConfigError or StateError if it is plain, with no connection, that `open` would."""

    def open(self, positions: Mapping[str, Any]) -> None:
        """Connect, to read what follows the last position of each partition."""

    def read(self, timeout: float) -> Received | None:
        """The next delivery, waiting about `timeout` for one. Raises EOFError if none will come.

        None says that nothing was waiting just now, and so lets the clock move on.
        """
        raise NotImplementedError

    def recall(self, position: Any, count: int) -> bytes | None:
        """So many bytes from before a position, or None if they are gone. Called before `open`."""
        return None

    def pause(self, partitions: Set[str]) -> None:
        """Read all but these. One that was paused counts as waiting until it is found empty."""

    def close(self) -> None:
        """Follows each `open`, even one that raised."""


def transport_class(source: SourceSettings) -> type[Transport]:
    if source.url is not None:
        found: type[Transport] = find(source.url, _BUILT_IN, _ENTRY_POINTS)
        return found
    if kind_of(source) == "pipe":
        from .pipe import Pipe

        return Pipe
    from .followed_file import FollowedFile

    return FollowedFile


def make_transport(source: SourceSettings) -> Transport:
    cls = transport_class(source)
    return cls(source, msgspec.convert(source.options, cls.Options, strict=False))
