"""Messages over the socket between the coordinator and a host: one system call each, as a rule."""

import os
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

_BUFFER_BYTES = 4 << 20
_HEADER_BYTES = 8


class Wire:
    """Takes over one end of a Pipe. Once the other is closed, it raises OSError or EOFError."""

    def __init__(self, connection: Any) -> None:
        with connection:
            self._socket = socket.socket(fileno=os.dup(connection.fileno()))
        self._socket.setblocking(True)  # whatever default timeout an app may have set
        with suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self.fileno = self._socket.fileno
        self._backlog: SimpleQueue[bytes | None] = SimpleQueue()
        self._queued = self._written = 0  # each is changed by one thread only
        self._writer: threading.Thread | None = None

    def send(self, data: bytes) -> None:
        if rest := self._begin(data):
            self._socket.sendall(rest)

    def post(self, data: bytes) -> None:
        """Never waits, since the peer may itself be waiting for its reply to be read.

        If the peer has gone, `receive` says so.
        """
        with suppress(OSError):
            rest = self._begin(data) if self._written == self._queued else _header(data) + data
            if rest:
                self._queued += 1
                self._backlog.put(rest)
                if self._writer is None:
                    self._writer = threading.Thread(target=self._write_backlog, daemon=True)
                    self._writer.start()

    def be_patient_for(self, seconds: float) -> None:
        """Has `receive` call `stalled` each time that a message stops for so long."""
        timeval = struct.pack("ll", *divmod(int(min(seconds, 1e6) * 1e6), 10**6))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)

    def receive(self, stalled: Callable[[], None] = lambda: None) -> bytes:
        return self._read(int.from_bytes(self._read(_HEADER_BYTES, stalled)), stalled)

    def close(self) -> None:
        """After all that was posted has been written."""
        if self._writer is not None:
            self._backlog.put(None)
            self._writer.join()
        self._socket.close()

    def _begin(self, data: bytes) -> bytes:
        """Write what fits at once, and return the rest."""
        header, sent = _header(data), 0
        with suppress(BlockingIOError):
            sent = self._socket.sendmsg([header, data], (), socket.MSG_DONTWAIT)
        return header[sent:] + data[max(0, sent - _HEADER_BYTES) :]

    def _write_backlog(self) -> None:
        with suppress(OSError):
            while (rest := self._backlog.get()) is not None:
                self._socket.sendall(rest)
                self._written += 1

    def _read(self, size: int, stalled: Callable[[], None]) -> bytes:
        parts = []
        while size:
            try:
                parts.append(self._socket.recv(size, socket.MSG_WAITALL))
            except BlockingIOError:
                stalled()
                continue
            if not parts[-1]:
                raise EOFError
            size -= len(parts[-1])
        return b"".join(parts)


def _header(data: bytes) -> bytes:
    return len(data).to_bytes(_HEADER_BYTES)
