"""Which rows the SQL source has read, in enough detail to find those that appear behind it."""

import json
from bisect import bisect_left, bisect_right
from collections import Counter
from hashlib import blake2b
from itertools import pairwise
from typing import Any, NamedTuple
from zlib import crc32

import msgspec

RECENT_ROWS = 1000
"""At least this many of the last rows are remembered, and about twice as many at most."""
MOST_GAPS = 1000

# A row's mark has a checksum of its cursor value, one of its time, and a digest of its columns.
_VALUE, _TIME, _DIGEST, _MARK_BYTES = slice(4), slice(4, 8), slice(8, 16), 16

_encode = msgspec.json.Encoder(enc_hook=str).encode

Row = tuple[Any, dict[str, Any]]
"""The cursor value, which is a number, text or bytes, and then all the columns."""
Gap = tuple[int | None, int]
"""No row has been read with a number between these two."""


class Identity(NamedTuple):
    """How the rows of a table or query are told apart."""

    columns: list[str]
    """The primary key, or else all of them."""
    times: list[str]
    is_key: bool = False
    """Whether `columns` stay the same when a row is updated."""
    is_unique: bool = False
    """Whether the cursor is the primary key."""
    is_reused: bool = False
    """Whether the cursor values of the last rows are used again once these are deleted."""


class Position(msgspec.Struct, array_like=True):
    """Version 0.1.0 stored only the first three fields; see `adopt`."""

    cursor: str
    value: Any = None
    """The greatest that was read."""
    marks: bytes = b""
    """Of each row that was read with a value above `floor`."""
    columns: list[str] | None = None
    """Those that the digests cover."""
    floor: Any = None
    first: tuple[Any, bytes] | None = None
    """The value and mark of the lowest row, by which to know a numbering that began again."""
    gaps: list[Gap] = []

    def advance(self, rows: list[Row], identity: Identity) -> None:
        """Past rows that are in order, the first with `value` or more."""
        values = [value for value, _ in rows]
        if self.value is None:
            self.columns = identity.columns
            self._set_first(rows, identity)
        self._add_gaps(values)
        if start := _start_of_recent(values):
            self.floor, self.marks = values[start - 1], b""
        self.marks += self._marks_of(rows[start:], identity)
        self.value = values[-1]

    def trim(self, values: list[Any]) -> None:
        """`values` are those of all the rows above the floor, which have all been read."""
        if len(self.marks) > 2 * RECENT_ROWS * _MARK_BYTES:
            if start := _start_of_recent(values):
                self.floor = values[start - 1]
            kept = set(map(_checksum, [*values[start:], self.value]))
            self.marks = b"".join([mark for mark in self._each_mark() if mark[_VALUE] in kept])

    def fill(self, rows: list[Row], identity: Identity) -> None:
        """With rows that are in order, none of them beyond `value`."""
        numbers = [value for value, _ in rows if type(value) is int]
        if not (numbers and type(self.floor) is int and numbers[-1] <= self.floor):
            self.marks += self._marks_of(rows, identity)
        gaps = []
        for low, high in self.gaps:
            start = 0 if low is None else bisect_right(numbers, low)
            gaps += _gaps_between(low, [*numbers[start : bisect_left(numbers, high)], high])
        self.gaps = gaps[-MOST_GAPS:]

    def first_unread(self, values: list[Any]) -> Any:
        """Of all the values above the floor, the first that more rows have than were read."""
        left = Counter(mark[_VALUE] for mark in self._each_mark())
        for value in values:
            left[checksum := _checksum(value)] -= 1
            if left[checksum] < 0:
                return value
        return self.value

    def unread(self, rows: list[Row], identity: Identity) -> list[Row]:
        """Of rows above the floor, which must include all that share a value with one of them."""
        marks, old = [self._mark(row, identity) for row in rows], self._each_mark()
        found = Counter(mark[_VALUE] for mark in marks)
        old = [mark for mark in old if mark[_VALUE] in found]
        grown = found - Counter(mark[_VALUE] for mark in old)
        last = _checksum(self.value)
        is_own = found[last] == 1 and type(self.value) is int and not identity.is_key
        if self._fits(rows) and not (is_own or identity.is_unique):
            grown[last] = 1  # a row may have taken the place of one that was deleted
        left, unread = Counter(mark[_VALUE] + mark[_DIGEST] for mark in old), []
        for row, mark in zip(rows, marks, strict=True):
            left[known := mark[_VALUE] + mark[_DIGEST]] -= 1
            if left[known] < 0 and mark[_VALUE] in grown:
                unread.append(row)
        return unread

    def last_known(self, rows: list[Row], identity: Identity) -> Any:
        """The greatest value among these at which there is still the row that was read.

        One that has changed is known by its time, if no other row had that.
        """
        if not self._fits(rows):
            return rows[-1][0]
        marks = self._each_mark()
        digests = {mark[_VALUE] + mark[_DIGEST] for mark in marks}
        counts = Counter(mark[_TIME] for mark in marks)
        times = {mark[_VALUE] + mark[_TIME] for mark in marks if counts[mark[_TIME]] == 1}
        for row in reversed(rows):
            mark = self._mark(row, identity)
            has_its_time = len(counts) > 1 and mark[_VALUE] + mark[_TIME] in times
            if has_its_time or mark[_VALUE] + mark[_DIGEST] in digests:
                return row[0]
        return None

    def has_another_time(self, row: Row, identity: Identity) -> bool:
        """Than the row that was read with its value."""
        mark = self._mark(row, identity)
        return not any(each.startswith(mark[_VALUE] + mark[_TIME]) for each in self._each_mark())

    def began_again(self, lowest: Row, identity: Identity) -> bool:
        value, mark = self.first or (None, b"")
        if type(value) is not int or type(lowest[0]) is not int or not self._fits([lowest]):
            return False
        return lowest[0] <= value and self._mark(lowest, identity) != mark

    def go_back(self, value: int, rows: list[Row], identity: Identity) -> None:
        """`rows` are all those above the floor."""
        read = {mark[_VALUE] for mark in self._each_mark()}
        kept = [row for row in rows if row[0] <= value and _checksum(row[0]) in read]
        self.marks = self._marks_of(kept, identity)
        self.value, self.gaps = value, [gap for gap in self.gaps if gap[1] <= value]

    def mark_anew(self, rows: list[Row], lowest: list[Row], identity: Identity) -> None:
        """After a change of columns. `rows` are all those above the floor."""
        unread = set(map(id, self.unread(rows, identity)))
        self.columns = identity.columns
        self.marks = self._marks_of([row for row in rows if id(row) not in unread], identity)
        self._set_first(lowest, identity)

    def adopt(
        self, earlier: list[Row], last: list[Row], lowest: list[Row], identity: Identity
    ) -> None:
        """Version 0.1.0 kept only a digest of each whole row that had `value`, as `last` do now.

        The rows before them, of which `earlier` are the nearest, count as read.
        """
        self.value = last[0][0] if last else self.value  # its time zone may have been another
        digests = [self.marks[at : at + 8] for at in range(0, len(self.marks), 8)]
        self.columns, cells = identity.columns, list(last[0][1].items()) if last else []
        for end in range(1, len(cells) + 1):  # columns may have been added since
            if end == len(cells) or _digest(dict(cells[:end])) in digests:
                self.columns = [name for name, _ in cells[:end]]
                break
        if earlier[RECENT_ROWS:]:
            self.floor = earlier[0][0]
        self._set_first(lowest, identity)
        self.marks = self._marks_of([row for row in earlier if row[0] != self.floor], identity)
        self.marks += b"".join(_checksum(self.value) * 2 + each for each in digests)

    def _set_first(self, rows: list[Row], identity: Identity) -> None:
        self.first = (rows[0][0], self._mark(rows[0], identity)) if rows else None

    def _add_gaps(self, values: list[Any]) -> None:
        if {*map(type, values), int if self.value is None else type(self.value)} == {int}:
            self.gaps = [*self.gaps, *_gaps_between(self.value, values)][-MOST_GAPS:]

    def _fits(self, rows: list[Row]) -> bool:
        """Whether they still have every column that the digests cover."""
        return not rows or rows[0][1].keys() >= set(self.columns or ())

    def _each_mark(self) -> list[bytes]:
        return [self.marks[at : at + _MARK_BYTES] for at in range(0, len(self.marks), _MARK_BYTES)]

    def _marks_of(self, rows: list[Row], identity: Identity) -> bytes:
        return b"".join([self._mark(row, identity) for row in rows])

    def _mark(self, row: Row, identity: Identity) -> bytes:
        value, cells = row
        time = [cells.get(name) for name in identity.times]
        if list(cells) != self.columns:
            cells = {name: cells.get(name) for name in self.columns or ()}
        return _checksum(value) + _checksum(time) + _digest(cells)


def lines_of(rows: list[Row]) -> list[bytes]:
    """As JSON."""
    try:
        return [_encode(cells) for _, cells in rows]
    except UnicodeEncodeError:
        return [_line_of(cells) for _, cells in rows]


def _line_of(cells: dict[str, Any]) -> bytes:
    try:
        return _encode(cells)
    except UnicodeEncodeError:  # its bytes stay as they are, for the error table
        return json.dumps(cells, default=str, ensure_ascii=False).encode(errors="surrogateescape")


def _digest(cells: dict[str, Any]) -> bytes:
    return blake2b(_line_of(cells), digest_size=8).digest()


def _checksum(value: Any) -> bytes:
    return crc32(ascii(value).encode()).to_bytes(4)


def _start_of_recent(values: list[Any]) -> int:
    """Rows that share a value are remembered together."""
    return values.index(values[-RECENT_ROWS]) if len(values) > RECENT_ROWS else 0


def _gaps_between(low: int | None, numbers: list[int]) -> list[Gap]:
    first: list[Gap] = [(low, numbers[0])] if low is None or numbers[0] > low + 1 else []
    return first + [(below, above) for below, above in pairwise(numbers) if above > below + 1]
