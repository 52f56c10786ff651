"""The last snapshot, as a host on another node reads it through the keeper."""

import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from ...persistence.snapshots import Snapshots, Update
from ...runtime.errors import StateError
from ...runtime.storing.records import Row

_FIRST_PAGE, _LAST_PAGE = 8, 8192
_PAGE_BYTES = 4 << 20
_FILTER_BYTES = 8 << 20


class _Keys:
    """A bit for each hash. Every new session asks for its row, and most have none."""

    def __init__(self, packed: bytes = b"") -> None:
        self._bits = bytearray(zlib.decompress(packed)) if packed else bytearray(_FILTER_BYTES)

    def add(self, rows: Iterable[Row]) -> None:
        bits = self._bits
        for key, _ in rows:
            hashed = zlib.crc32(key)
            bits[(hashed >> 3) % _FILTER_BYTES] |= 1 << (hashed & 7)

    def may_have(self, key: bytes) -> bool:
        hashed = zlib.crc32(key)
        return bool(self._bits[(hashed >> 3) % _FILTER_BYTES] >> (hashed & 7) & 1)

    def packed(self) -> bytes:
        return zlib.compress(self._bits, 1)


class SnapshotServer:
    """In the keeper."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._snapshots, self.get = snapshots, snapshots.get
        self._keys: dict[str, tuple[str, bytes]] = {}
        self._scanning = threading.Lock()

    def rows(self, space: str, start: bytes, most: int) -> tuple[list[Row], bool]:
        """A page, and whether there may be more."""
        page, size = [], 0
        for row in islice(self._snapshots.rows(space, start), most):
            page.append(row)
            if (size := size + len(row[1])) > _PAGE_BYTES:
                return page, True
        return page, len(page) == most

    def keys(self, space: str, generation: str) -> bytes:
        """Hosts that start together share one pass over the rows."""
        with self._scanning:
            if space not in self._keys or self._keys[space][0] != generation:
                keys = _Keys()
                keys.add(self._snapshots.rows(space))
                self._keys[space] = generation, keys.packed()
            return self._keys[space][1]


class FarSnapshots:
    """For one host, which asks by key only for rows that were there as it began, or are its own."""

    def __init__(self, call: Callable[..., Any], space: str, generation: str) -> None:
        self._call = call
        self._keys = _Keys(call("keys", space, generation))
        self.note_saved = self._keys.add

    def get(self, space: str, key: bytes) -> bytes | None:
        return self._call("get", space, key) if self._keys.may_have(key) else None

    def rows(self, space: str, start: bytes = b"") -> Iterator[Row]:
        most, has_more = _FIRST_PAGE, True
        while has_more:
            page, has_more = self._call("rows", space, start, most)
            for key, value in page:
                yield key, value
                start = key + b"\0"
            most = min(4 * most, _LAST_PAGE)

    def commit(self, updates: Mapping[str, Update]) -> None:
        raise StateError("only the coordinator writes snapshots")
