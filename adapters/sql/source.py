"""Polls a table or a query of SQLite or PostgreSQL for the rows beyond a cursor."""

import json
import time
from collections import Counter, deque
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import msgspec

from ...persistence.outages import Unavailable
from ...persistence.urls import require
from ...runtime.errors import ConfigError, StateError
from ..endpoints import duration_of
from ..live.transport import Received, Transport
from ..settings import SourceSettings, source_name

_MESSAGE_BYTES = 128 << 10
_MOST_MESSAGE_BYTES = 8 << 20
_PATIENCE_SECONDS = 10

_encode = msgspec.json.Encoder(enc_hook=str).encode


class _Position(msgspec.Struct, array_like=True):
    column: str
    value: Any = None
    seen: bytes = b""
    """Eight bytes for each row that was read with that value, since more may come."""


class SqlSource(Transport):
    class Options(Transport.Options):
        cursor: str
        table: str | None = None
        schema: str | None = None
        query: str | None = None
        poll: float | str = 1.0

    def __init__(self, source: SourceSettings, options: Options) -> None:
        super().__init__(source, options)
        if (options.table is None) == (options.query is None):
            raise ConfigError("a SQL source has either a table or a query")
        if source.format is not None:
            raise ConfigError("a SQL source takes no format: each row has columns")
        self._poll = duration_of("poll", options.poll)
        require("sqlalchemy", "sql")
        from .polling import Relation

        self._relation = Relation(
            source.url or "", options.cursor, options.query, (options.schema, options.table)
        )
        self._ready: deque[Received] = deque()
        self._limit: Any = None
        """The greatest cursor value that the poll under way is to read."""
        self._writers: dict[str, int] = {}
        self._polled_at: float | None = None
        self._is_fresh = False
        """Whether the clock has yet to hear that the last poll is done."""

    def check(self, positions: Mapping[str, Any]) -> None:
        name = source_name(self.source)
        if self.source.follow is False and self._relation.database.is_missing:
            raise ConfigError(f"{name}: no such file")
        if (column := self._saved(positions).column) != self.options.cursor:
            raise StateError(
                f"the saved state reads {name} by the cursor {column}; put that back, or give the"
                " source another name to read it from the start"
            )

    def open(self, positions: Mapping[str, Any]) -> None:
        self._at = self._saved(positions)
        self._ready.clear()
        self._polled_at = None
        self._relation.check()

    def read(self, timeout: float) -> Received | None:
        if not self._ready and self._limit is None:
            if self._polled_at is not None:
                if self.source.follow is False:
                    raise EOFError
                pause = self._polled_at + self._poll - time.monotonic()
                is_fresh, self._is_fresh = self._is_fresh, False
                # Between polls it cannot say that no row is waiting, so it says nothing.
                if pause > 0 and (is_fresh or self.closing.wait(pause)):
                    return None
            self._polled_at = time.monotonic()
            self._limit, self._writers = self._relation.horizon(self._at.value)
        while not self._ready and self._limit is not None and self._outlast_writers():
            self._read_page()
        self._is_fresh = bool(self._ready)
        return self._ready.popleft() if self._ready else None

    def close(self) -> None:
        self._relation.database.close()

    def _saved(self, positions: Mapping[str, Any]) -> _Position:
        return msgspec.convert(positions.get("") or [self.options.cursor], _Position)

    def _outlast_writers(self) -> bool:
        """A transaction that was open may yet commit rows below the limit. False at a stop."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._writers:
            self._writers = self._relation.still_open(self._writers)
            if self._writers and time.monotonic() > deadline:
                process = min(self._writers.values())
                raise Unavailable(f"rows wait for the open transaction of server process {process}")
            if self._writers and self.closing.wait(0.05):
                return False
        return True

    def _read_page(self) -> None:
        rows, is_last = self._relation.page(self._at.value, self._limit)
        values, lines = [value for value, _ in rows], [_line(row) for _, row in rows]
        ties = values.count(self._at.value)
        unseen = self._unseen(lines[:ties])
        values[:ties], lines[:ties] = values[: len(unseen)], unseen
        start, size, most = 0, 0, _MESSAGE_BYTES
        for end, line in enumerate(lines, 1):
            size += len(line)
            if size > most or end == len(lines):
                self._give(values[start:end], lines[start:end])
                # Each message has a position, which grows with the rows that share a value.
                most = max(_MESSAGE_BYTES, min(len(self._at.seen), _MOST_MESSAGE_BYTES))
                start, size = end, 0
        if is_last:
            self._limit = None

    def _give(self, values: list[Any], lines: list[bytes]) -> None:
        seen = self._at.seen if values[-1] == self._at.value else b""
        seen += b"".join(map(_digest, lines[values.index(values[-1]) :]))
        self._at = _Position(self.options.cursor, values[-1], seen)
        self._ready.append(Received(b"\n".join(lines), msgspec.structs.astuple(self._at)))

    def _unseen(self, lines: list[bytes]) -> list[bytes]:
        """Of the rows that have the cursor's present value."""
        seen = self._at.seen
        if type(self._at.value) is int and len(lines) == 1 == len(seen) // 8:
            return []  # the number is the row's own, so the row is at most changed
        left = Counter(seen[n : n + 8] for n in range(0, len(seen), 8))
        found = []
        for line in lines:
            left[digest := _digest(line)] -= 1
            if left[digest] < 0:
                found.append(line)
        return found


def _line(row: dict[str, Any]) -> bytes:
    try:
        return _encode(row)
    except UnicodeEncodeError:  # its bytes stay as they are, for the error table
        return json.dumps(row, default=str, ensure_ascii=False).encode(errors="surrogateescape")


def _digest(line: bytes) -> bytes:
    return blake2b(line, digest_size=8).digest()
