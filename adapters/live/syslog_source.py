"""Receives syslog by UDP and TCP."""

import re
import selectors
import socket
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, Literal
from urllib.parse import urlsplit

from ...runtime.errors import ConfigError
from ..formats.syslog_format import COUNT, MOST_BYTES
from ..formats.syslog_header import MONTHS, parse
from ..schema.times import find_zone
from ..schema.years import latest_year
from ..settings import SourceSettings, format_of
from .transport import Received, Transport

MOST_CONNECTIONS = 500
_READ_BYTES = 64 << 10
_DATAGRAMS_AT_ONCE = 500
_SOCKET_BUFFER = 8 << 20
_SO_RXQ_OVFL = 40  # Linux then tells how many datagrams it has dropped.
_SENDERS_KEPT = 10_000
_ZONES_APART = 45 * 60, 15 * 3600
"""A stamp that is off by this much, at least and at most, may be that of another zone."""

_END = re.compile(rb"[\n\0]")

Message = tuple[str, bytes, int]
"""The sender, the bytes that were kept, and how many there were."""


class _Connection:
    """Cuts a stream into messages, each counted or ended by LF or NUL."""

    def __init__(self, sender: str) -> None:
        self._sender, self._rest = sender, b""
        self._skips: int | None = 0
        """Bytes of a message that is too long. None if it goes on to the end of its line."""

    def messages(self, new: bytes) -> Iterator[Message]:
        data, at = self._rest + new, 0
        while at < len(data):
            if self._skips is None:
                end = _END.search(data, at)
                at, self._skips = (end.end(), 0) if end else (len(data), None)
            elif self._skips:
                skipped = min(self._skips, len(data) - at)
                at, self._skips = at + skipped, self._skips - skipped
            elif count := COUNT.match(data, at):
                start, size = count.end(), int(count[1])
                if new and start + min(size, MOST_BYTES) > len(data):
                    break
                yield self._sender, data[start : start + min(size, MOST_BYTES)], size
                at, self._skips = start, size
            else:
                end = _END.search(data, max(at, len(self._rest)))
                size = (end.start() if end else len(data)) - at
                if new and not end and size <= MOST_BYTES:
                    break
                yield self._sender, data[at : at + min(size, MOST_BYTES)], size
                self._skips = None
        self._rest = data[at:]


class SyslogSource(Transport):
    class Options(Transport.Options):
        protocol: Literal["udp", "tcp", "both"] = "both"

    outages = ()
    can_resend = False

    def __init__(self, source: SourceSettings, options: Options) -> None:
        super().__init__(source, options)
        try:
            url = urlsplit(source.url or "")
            self._address = url.hostname or "127.0.0.1", 514 if url.port is None else url.port
            if url.path.strip("/") or url.query or "@" in url.netloc:
                raise ValueError
        except ValueError:
            raise ConfigError(
                "the url of a syslog source is the host and port to listen on"
            ) from None
        self._is_syslog = format_of(source).name == "syslog"
        self._zone = find_zone(source.zone or "UTC")
        self._ready = deque[Received]()
        self._current: set[tuple[str, str]] = set()
        self._warn = lru_cache(_SENDERS_KEPT)(lambda text: self.log.warning(text))
        self._stamp = lru_cache(256)(self._seconds)
        self._dropped, self._dropped_at = 0, 0.0

    def open(self, positions: Mapping[str, Any]) -> None:
        self._sockets = ExitStack()
        self._selector = self._sockets.enter_context(selectors.DefaultSelector())
        self._connections: set[socket.socket] = set()
        host, port = self._address
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            if self.options.protocol != "udp":
                server = socket.create_server(address, family=family, backlog=MOST_CONNECTIONS)
                self._watch(self._sockets.enter_context(server), "tcp")
                address = server.getsockname()
            if self.options.protocol != "tcp":
                server = self._sockets.enter_context(socket.socket(family, socket.SOCK_DGRAM))
                with suppress(OSError):
                    server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER)
                if sys.platform == "linux":
                    server.setsockopt(socket.SOL_SOCKET, _SO_RXQ_OVFL, 1)
                server.bind(address)
                self._watch(server, "udp")
        except OSError as error:
            raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        self.log.info("listening for syslog", host=host, port=server.getsockname()[1])

    def read(self, timeout: float) -> Received | None:
        while not self._ready and (events := self._selector.select(timeout)):
            messages = [each for key, _ in events for each in self._receive(key.fileobj, key.data)]
            now, timeout = time.time(), 0
            for (sender, is_untimed, _), own in groupby(messages, partial(self._kind, now)):
                fields = {"sender": sender} | ({"time": f"{now:.6f}"} if is_untimed else {})
                if data := b"".join(map(self._framed, own)):
                    self._ready.append(Received(data, fields=fields))
            if self.closing.is_set():
                break
        return self._ready.popleft() if self._ready else None

    def close(self) -> None:
        for each in self._connections:
            each.close()
        self._sockets.close()

    def _watch(self, each: socket.socket, role: object) -> None:
        each.setblocking(False)
        self._selector.register(each, selectors.EVENT_READ, role)

    def _receive(self, source: Any, role: Any) -> Iterator[Message]:
        with suppress(BlockingIOError, ConnectionAbortedError):
            if role == "udp":
                for _ in range(_DATAGRAMS_AT_ONCE):
                    data, notes, _, address = source.recvmsg(_READ_BYTES, socket.CMSG_SPACE(4))
                    self._dropped = int.from_bytes(notes[0][2], sys.byteorder) if notes else 0
                    self._report_drops()
                    yield address[0], data, len(data)
            elif role == "tcp":
                self._accept(*source.accept())
            else:
                try:
                    data = source.recv(_READ_BYTES)
                except ConnectionError, TimeoutError:
                    data = b""
                yield from role.messages(data)
                if not data:
                    self._selector.unregister(source)
                    self._connections.remove(source)
                    source.close()

    def _accept(self, connection: socket.socket, address: Any) -> None:
        if len(self._connections) >= MOST_CONNECTIONS:
            self._warn(f"{address[0]} is refused, as {MOST_CONNECTIONS} connections are open")
            connection.close()
            return
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._connections.add(connection)
        self._watch(connection, _Connection(address[0]))

    def _report_drops(self) -> None:
        if self._dropped and time.monotonic() > self._dropped_at + 10:
            self._dropped_at = time.monotonic()
            self._warn(f"{self._dropped:,} datagrams came too fast and are lost; send by TCP")

    def _framed(self, message: Message) -> bytes:
        """The count of one that is cut short sends it to the error table."""
        sender, data, size = message
        if self._is_syslog and data.startswith(b"<"):
            return b"%d %b" % (size, data)
        if size > len(data):
            self._warn(f"a message from {sender} is too long or cut short, and is dropped")
            return b""
        return data.rstrip(b"\0\n") + b"\n" if data.strip() else b""

    def _kind(self, now: float, message: Message) -> tuple[str, bool, object]:
        """The sender, and whether the time is that of arrival. Like neighbours go together."""
        sender, data, size = message
        if size > len(data):
            return sender, False, object()
        row = parse(data.decode(errors="replace"), needs_stamp=False) if self._is_syslog else None
        if row is None or row["time"] is None:
            return sender, row is not None, None
        stamp = self._stamp(row["time"])
        return (
            sender,
            stamp is not None and self._is_elsewhere((sender, row["host"]), stamp - now),
            None,
        )

    def _is_elsewhere(self, sender: tuple[str, str], ahead: float) -> bool:
        """Whether a stamp with no zone seems to be in another. That of a backlog is only behind."""
        if abs(ahead) < _ZONES_APART[0]:
            if len(self._current) >= _SENDERS_KEPT:
                self._current.clear()
            self._current.add(sender)
            return False
        if ahead < 0 and sender in self._current:
            return False
        is_elsewhere = self.source.zone is None and abs(ahead) <= _ZONES_APART[1]
        hours = f"{abs(ahead) / 3600:.1f} hours" if abs(ahead) <= _ZONES_APART[1] else "far"
        self._warn(
            f"the times from {sender[0]} have no zone, and are {hours}"
            f" {'ahead of' if ahead > 0 else 'behind'} {self._zone}"
            + ", so its lines get the time of their arrival" * is_elsewhere
            + '; set the source\'s zone to that of the sender, or set clock = "wall"'
        )
        return is_elsewhere

    def _seconds(self, stamp: str) -> float | None:
        """None unless it is a local time."""
        with suppress(ValueError, OverflowError):
            if stamp[:3] in MONTHS:
                month, day = MONTHS.index(stamp[:3]) + 1, int(stamp[4:6])
                stamp = (
                    f"{self.source.year or latest_year(month, day)}-{month:02}-{day:02}{stamp[6:]}"
                )
            if (moment := datetime.fromisoformat(stamp)).tzinfo is None:
                return moment.replace(tzinfo=self._zone).timestamp()
        return None
