"""Polls a table or a query of SQLite or PostgreSQL for the rows beyond a cursor."""

import math
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import msgspec

from ...persistence.outages import Unavailable
from ...persistence.urls import require
from ...runtime.errors import ConfigError, StateError
from ..endpoints import duration_of
from ..live.transport import Received, Transport
from ..schema.stamps import USUAL_NAMES
from ..settings import SourceSettings, source_name
from .position import RECENT_ROWS, Identity, Position, Row, lines_of
from .renumbering import find_renumbering

if TYPE_CHECKING:
    from .polling import Snapshot

_MESSAGE_BYTES = 512 << 10
_MOST_MESSAGE_BYTES = 8 << 20
_PATIENCE_SECONDS = 10
_STALE_SECONDS = 0.05
_GAPS_PER_STATEMENT = 50
_GAP_SECONDS = 0.05
"""Of each poll. With no index each statement reads the table, so the gaps then take turns."""


class SqlSource(Transport):
    class Options(Transport.Options):
        cursor: str
        table: str | None = None
        schema: str | None = None
        query: str | None = None
        poll: float | str = 1.0

    knows_backlog = True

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
            source.url or "", options.cursor, options.query, options.schema, options.table
        )
        self._ready: deque[Received] = deque()
        self._is_polling = self._has_looked_back = self._has_warned = False
        self._limit: Any = None
        """The greatest cursor value that the poll under way is to read."""
        self._gap_turn = 0
        self._writers: dict[str, int] = {}
        self._polled_at: float | None = None
        self._took = math.inf
        """How long the poll before took, if this one followed it at once."""
        self._is_fresh = False
        """Whether the clock has yet to hear that the last poll is done."""

    def check(self, positions: Mapping[str, Any]) -> None:
        name = source_name(self.source)
        if self.source.follow is False and self._relation.database.is_missing:
            raise ConfigError(f"{name}: no such file")
        if (column := self._saved(positions).cursor) != self.options.cursor:
            raise StateError(
                f"the saved state reads {name} by the cursor {column}; put that back, or give the"
                " source another name to read it from the start"
            )

    def open(self, positions: Mapping[str, Any]) -> None:
        self._at = self._saved(positions)
        self._ready.clear()
        self._polled_at, self._has_looked_back = None, False
        self._catalogued = self._relation.check(self.source.follow is not False or self.is_logged)

    def read(self, timeout: float) -> Received | None:
        while not self._ready:
            if not self._is_polling and not self._start_poll():
                return None
            if not self._outlast_writers():
                return None
            self._read_page()
            if not (self._ready or self._is_polling or self._polled_at is None):
                self._is_fresh = False
                return None
        self._is_fresh = True
        return self._ready.popleft()

    def close(self) -> None:
        self._relation.database.close()

    def _saved(self, positions: Mapping[str, Any]) -> Position:
        return msgspec.convert(positions.get("") or [self.options.cursor], Position)

    def _start_poll(self) -> bool:
        """Once it is due. False if the clock has first to hear of the last one, or at a stop."""
        if self._polled_at is not None:
            if self.source.follow is False:
                raise EOFError
            took, before = time.monotonic() - self._polled_at, self._took
            is_fresh, self._is_fresh, self._took = self._is_fresh, False, math.inf
            if is_fresh and _STALE_SECONDS < took < before / 2:
                self._took = took  # rows may have come meanwhile, and it is catching up with them
            elif is_fresh:
                self.looked_at = time.time() - took if took > self._poll else None
                return False
            # Between polls it cannot say that no row is waiting, so it says nothing.
            elif self.closing.wait(self._poll - took):
                return False
        self._polled_at, self.looked_at = time.monotonic(), None
        self._limit, self._writers = self._relation.horizon(self._at.value)
        self._is_polling, self._has_looked_back = True, False
        return True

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
        with self._relation.snapshot() as table:
            self._identity = self._identify(table.names())
            if self._at.value is not None and self._has_gone_back(table):
                self._is_polling, self._polled_at = False, None  # its limit no longer holds
                return
            if self._at.value is not None:
                self._look_back(table)
            self._has_looked_back, limit = True, self._limit
            rows, is_last = ([], True) if limit is None else table.page(self._at.value, limit)
        # The next page starts with all the rows of this one's last value, so none is left out.
        self._give(rows, self._at.advance)
        self._is_polling = not is_last

    def _identify(self, names: list[str]) -> Identity:
        named = self.source.time
        times = [named] if isinstance(named, str) else named if isinstance(named, list) else None
        wanted = {name.lower() for name in times or USUAL_NAMES}
        key = self._catalogued.columns
        return self._catalogued._replace(
            columns=key if key and set(key) <= set(names) else names,
            times=[name for name in names if name.lower() in wanted],
        )

    def _look_back(self, table: Snapshot) -> None:
        """For rows that share the last value, or that came after one with a greater value."""
        at, identity = self._at, self._identity
        recent = {">": at.floor, "<=": at.value}
        if at.columns != identity.columns:
            at.mark_anew(table.rows(recent), table.rows({}, "LIMIT 1"), identity)
        if self._has_looked_back:  # on an earlier page of this poll
            self._give(at.unread(table.rows({"=": at.value}), identity), at.fill)
            return
        self._read_gaps(table)
        values = table.values(recent)
        rows = table.rows({">=": at.first_unread(values), "<=": at.value})
        self._give(at.unread(rows, identity), at.fill)
        at.trim(values)

    def _read_gaps(self, table: Snapshot) -> None:
        floor, deadline = self._at.floor, time.monotonic() + _GAP_SECONDS
        gaps = [gap for gap in self._at.gaps if type(floor) is int and gap[1] <= floor]
        starts = range(0, len(gaps), _GAPS_PER_STATEMENT)
        for _ in starts:
            self._gap_turn += 1
            start = starts[self._gap_turn % len(starts)]
            self._give(table.rows_in(gaps[start : start + _GAPS_PER_STATEMENT]), self._at.fill)
            if time.monotonic() > deadline and self.source.follow is not False:
                break

    def _has_gone_back(self, table: Snapshot) -> bool:
        at, identity = self._at, self._identity
        if at.columns is None:
            earlier = table.rows({"<": at.value}, f"DESC LIMIT {RECENT_ROWS + 1}")[::-1]
            at.adopt(earlier, table.rows({"=": at.value}), table.rows({}, "LIMIT 1"), identity)
        if (found := find_renumbering(table, at, identity, source_name(self.source))) is None:
            return False
        self._at = found.position
        if found.has_other_rows and not self._has_warned and self.log is not None:
            self._has_warned = True
            self.log.warning(
                f"rows whose {at.cursor} is above {self._at.value or 0} are not those that were"
                " read, so they are read as new"
            )
        return True

    def _give(self, rows: list[Row], move: Callable[[list[Row], Identity], None]) -> None:
        lines = lines_of(rows)
        sizes, start, most = [0, *accumulate(map(len, lines))], 0, _MESSAGE_BYTES
        while start < len(lines):
            end = bisect_right(sizes, sizes[start] + most)
            move(rows[start:end], self._identity)
            position = msgspec.structs.astuple(self._at)
            self._ready.append(Received(b"\n".join(lines[start:end]), position))
            # Each message has a position, which grows with the rows that share a value.
            start, most = (
                end,
                max(_MESSAGE_BYTES, min(2 * len(self._at.marks), _MOST_MESSAGE_BYTES)),
            )
