"""The source and sink through which a program talks to the correlator inside it."""

import threading
from binascii import a2b_base64, b2a_base64
from collections import deque
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import msgspec

from ..runtime.errors import ConfigError
from ..runtime.events import Event, descendants
from ..runtime.storing.names import stored_name
from .decoding.blocks import pack_events
from .live.decoder import LiveDecoder, Piece
from .live.transport import Received, Transport
from .settings import SourceSettings
from .sinks import Delivery, Sink

SCHEME = "embedded"

_WAITING_BYTES = 4 << 20
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(tuple[list[float], list[bytes]]).decode


class Inbox:
    """What the program has sent on one channel, until the run reads it."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.waiting: deque[Received] = deque()
        self.size = 0
        self.is_closed = False

    def has_room(self) -> bool:
        return self.size < _WAITING_BYTES

    def put(self, events: list[Event], then: Callable[[], object] | None) -> None:
        """`then` is called once they are in the input log."""
        kinds = set(map(type, events))
        if len(kinds) == 1:
            records = pack_events(kinds.pop(), events)
        else:
            records = [pack_events(type(event), [event])[0] for event in events]
        data = msgspec.msgpack.encode(([event.time for event in events], records))
        with self.changed:
            self.waiting.append(Received(data, acknowledge=then))
            self.size += len(data)
            self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()


inboxes: dict[str, Inbox] = {}
receivers: dict[str, Callable[[list[bytes]], None]] = {}
"""Both are by URL, and are filled only in the process of the program."""


class _Packed(LiveDecoder):
    def message(self, data: bytes, now: float, plain_from: float, fields: Any = None) -> Piece:
        return Piece(*_unpack(data))


class EmbeddedSource(Transport):
    outages = ()
    decoder = _Packed

    def __init__(self, source: SourceSettings, options: Any) -> None:
        super().__init__(source, options)
        if source.url not in inboxes:
            raise ConfigError(f"{source.url}: only a Correlator inside a program has such a source")
        self._inbox = inboxes[source.url]

    def open(self, positions: Mapping[str, Any]) -> None:
        pass

    def read(self, timeout: float) -> Received | None:
        inbox = self._inbox
        with inbox.changed:
            if not inbox.changed.wait_for(lambda: inbox.waiting or inbox.is_closed, timeout):
                return None
            if not inbox.waiting:
                raise EOFError
            received = inbox.waiting.popleft()
            inbox.size -= len(received.data)
            inbox.changed.notify_all()
        return received


class EmbeddedSink(Sink):
    def encoder(self) -> Callable[[list[Event]], bytes]:
        return lambda events: b"".join(
            b"%b %b" % (_class_name(type(each)), b2a_base64(_pack(each))) for each in events
        )

    def connect(self) -> None:
        self._receive = receivers[self.settings.url or ""]

    def send(self, delivery: Delivery) -> dict[int, str]:
        self._receive(delivery.records)
        return {}

    def close(self) -> None:
        pass


class Unpacker(dict[bytes, Callable[[bytes], Any]]):
    """Makes events of the sink's records."""

    def __missing__(self, name: bytes) -> Callable[[bytes], Any]:
        kind = [each for each in descendants(Event) if _class_name(each) == name][-1]
        decode = msgspec.msgpack.Decoder(kind).decode
        fields = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))

        def unpack(packed: bytes) -> Any:
            try:
                return decode(packed)
            except msgspec.ValidationError:  # a monitor may give a field a value of another type
                row = msgspec.msgpack.decode(packed)
                return kind(**{fields[key]: row[key] for key in row.keys() & fields.keys()})

        self[name] = unpack
        return unpack

    def event(self, record: bytes) -> Any:
        name, _, packed = record.partition(b" ")
        return self[name](a2b_base64(packed))


@cache
def _class_name(kind: Any) -> bytes:
    return stored_name(kind).replace(" ", "_").encode()
