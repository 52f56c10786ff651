"""Takes output to a sink on a thread of its own, in order, through any outage."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import msgspec

from ..persistence.outages import Unavailable, patiently
from ..persistence.urls import shown
from ..runtime.errors import CorrelatorError, user_traceback
from ..runtime.events import Failure
from .endpoints import Refused
from .sinks import Delivery, Sink

_DELIVERY_BYTES = 2 << 20
_CLOSING_SECONDS = 5


class Packet(msgspec.Struct, array_like=True):
    """Output for one sink: that of an epoch, or of a snapshot as the outbox holds it."""

    sink: str
    run: str
    first: int
    data: bytes


class Refusal(NamedTuple):
    failure: Failure
    record: bytes


class Response(NamedTuple):
    sink: str
    number: int
    fields: bytes
    """As JSON."""


class Courier:
    """With `keeps_apart`, each packet is a delivery of its own."""

    def __init__(self, sink: Sink, warn: Callable[[str], None], keeps_apart: bool = False) -> None:
        self.sink, self._warn, self._keeps_apart = sink, warn, keeps_apart
        self.name = shown(sink.settings.url or "")
        self._changed = threading.Condition()
        self._waiting: deque[Packet] = deque()
        self._waiting_bytes = 0
        self._delivered: list[Packet] = []
        self._refused: list[Refusal] = []
        self._error: BaseException | None = None
        self._is_connected = self._is_down = self._is_closed = False
        self._has_connected = False
        self._thread = threading.Thread(target=self._work, daemon=True)

    @property
    def is_occupied(self) -> bool:
        """Whether more output had better gather into one packet first."""
        return self._keeps_apart and bool(self._waiting)

    def start(self, must_connect: bool) -> None:
        """With `must_connect`, a server that cannot be reached now is an error."""
        if must_connect:
            self._attempt(None)
        self._thread.start()

    def add(self, packet: Packet) -> None:
        with self._changed:
            self._waiting.append(packet)
            self._waiting_bytes += len(packet.data)
            self._changed.notify_all()

    def wait(self, most_bytes: int, may_leave: Callable[[], bool]) -> bool:
        """Until no more than that is undelivered. False if it left during an outage."""
        with self._changed:
            while self._waiting_bytes > most_bytes and self._error is None:
                if self._is_down and may_leave():
                    return False
                self._changed.wait(0.1)
        return True

    def collect(self) -> tuple[list[Packet], list[Refusal]]:
        """What was delivered since the last call, and what of it was refused."""
        with self._changed:
            if self._error is not None:
                raise self._error
            found = self._delivered, self._refused
            self._delivered, self._refused = [], []
        return found

    def close(self) -> None:
        self.sink.closing.set()
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        if self._thread.is_alive():
            self._thread.join(_CLOSING_SECONDS)

    def _work(self) -> None:
        try:
            if self.sink.fences:
                with suppress(Unavailable):
                    self._attempt(None)
            while packets := self._next_packets():
                records = b"".join(each.data for each in packets).splitlines(keepends=True)
                send = partial(self._attempt, Delivery(packets[0].run, packets[0].first, records))
                refused = patiently(send, self._warn, lambda: self._is_closed)
                with self._changed:
                    for packet in packets:
                        self._waiting_bytes -= len(self._waiting.popleft().data)
                        self._delivered.append(msgspec.structs.replace(packet, data=b""))
                    self._refused += refused
                    self._changed.notify_all()
            if self._is_connected:
                self.sink.close()
        except BaseException as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _next_packets(self) -> list[Packet]:
        """The oldest, with those that continue it. None once it is closed."""
        packets: list[Packet] = []
        size = 0
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            for packet in () if self._is_closed else self._waiting:
                if packets and (
                    self._keeps_apart or size > _DELIVERY_BYTES or packet.run != packets[0].run
                ):
                    break
                packets.append(packet)
                size += len(packet.data)
        return packets

    def _attempt(self, delivery: Delivery | None) -> list[Refusal]:
        try:
            if not self._is_connected:
                self.sink.connect()
                self._is_connected = self._has_connected = True
            refused = [] if delivery is None else self._send(delivery)
        except Exception as error:
            self._is_connected, self._is_down = False, isinstance(error, Unavailable)
            self.sink.close()
            if isinstance(error, Refused) and not self._has_connected:
                raise CorrelatorError(str(error)) from None
            if isinstance(error, CorrelatorError):
                raise
            raise CorrelatorError(f"{self.name} failed:\n{user_traceback(error)}") from None
        self._is_down = False
        return refused

    def _send(self, delivery: Delivery) -> list[Refusal]:
        refused = []
        for number, cause in sorted(self.sink.send(delivery).items()):
            record = delivery.records[number - delivery.first]
            failure = Failure(cause, file=self.name, event=self.sink.describe(record))
            refused.append(Refusal(failure, record))
        return refused
