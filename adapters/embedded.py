"""The source and sink through which a program talks to the correlator inside it."""

import math
import threading
import time
from binascii import a2b_base64, b2a_base64
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from itertools import chain, groupby
from operator import attrgetter
from typing import Any

import msgspec

from ..runtime.errors import ConfigError
from ..runtime.events import UNTIMED, Event, descendants
from ..runtime.storing.names import stored_name
from .decoding.blocks import is_plain, join_records, pack_events
from .live.decoder import Lines, LiveDecoder, Piece
from .live.transport import Received, Transport
from .settings import SourceSettings
from .sinks import Delivery, Sink

SCHEME = "embedded"

_WAITING_BYTES = 4 << 20
_OWN_EPOCH = 200
"""This many events that need no sorting go on as one block. Fewer are better joined to others."""
_pack = msgspec.msgpack.Encoder().encode
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_time = attrgetter("time")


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
        """`then` is called once they are in the input log. One with no time happens now."""
        times = list(map(_time, events))
        if not math.isfinite(sum(times)):
            events = list(map(partial(_timed, time.time()), events))
            times = list(map(_time, events))
        data = _as_array(events)
        with self.changed:
            self.waiting.append(Received(data, acknowledge=then, fields={"times": times}))
            self.size += len(data)
            self.changed.notify_all()

    def close(self) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()


def _timed(now: float, event: Event) -> Event:
    if event.time == UNTIMED:
        return msgspec.structs.replace(event, time=now)
    if not math.isfinite(event.time):
        raise ValueError(f"the time of {event!r} is out of range")
    return event


def _as_array(events: list[Event]) -> bytes:
    """In one call, unless some need an envelope."""
    if all(map(is_plain, set(map(type, events)))):
        with suppress(OverflowError):
            return _pack(events)
    runs = (pack_events(kind, list(alike)) for kind, alike in groupby(events, type))
    return join_records(list(chain.from_iterable(runs)))


inboxes: dict[str, Inbox] = {}
receivers: dict[str, Callable[[list[bytes]], None]] = {}
"""Both are by URL, and are filled only in the process of the program."""


class _Packed(LiveDecoder):
    def message(self, data: bytes, now: float, plain_from: float, fields: Any = None) -> Piece:
        times = fields["times"]
        is_next = self.on_wall_clock or sorted(times) == times
        if len(times) >= _OWN_EPOCH and times[0] >= plain_from and is_next:
            span = float(times[0]), float(times[-1])
            return Piece(plain=Lines(data, 0, len(times), len(times), span))
        return Piece(list(map(float, times)), list(map(bytes, _split(data))))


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
