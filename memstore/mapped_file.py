"""An LMDB file whose map fits the address space that the process has.

LMDB reserves all of its map at once. As a rule that is the most that the file may grow to. Under
`ulimit -v` it is the file's size and some headroom, and is made anew as the file grows.
"""

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

import lmdb

from ..runtime.storing.records import Row

NO_ROOM = "the process has too little address space for it; raise `ulimit -v`"

_STEP = 1 << 20
_SHARE = 6
"""The headroom is this part of the free address space, since other maps and the heap need some."""


class MappedFile:
    """Raises lmdb.Error. A new map ends every transaction of this process, and adds to `remaps`."""

    def __init__(self, path: Path, most: int, **options: Any) -> None:
        self.remaps = 0
        self._most, self._lock = most, Lock()
        used = os.path.getsize(path) if path.exists() else 0
        headroom = most if _can_map(most * _SHARE) else _headroom(taken=used)
        self._size, self._grow_at = min(most, _rounded(used) + headroom), used + headroom // 2
        self.environment = lmdb.open(
            str(path), self._size, subdir=False, max_readers=512, mode=0o600, **options
        )
        self.begin: Any = self._begin if self.is_short else self.environment.begin

    @property
    def is_short(self) -> bool:
        return self._size < self._most

    @property
    def used(self) -> int:
        return int((self.environment.info()["last_pgno"] + 1) * self.environment.stat()["psize"])

    def grow(self, at_least: int = 0) -> bool:
        """To beyond that size, or the present one. Not inside a write. False if it cannot."""
        with self._lock:
            needed = _rounded(max(self._size, self.used, at_least))
            headroom = _headroom(taken=needed - self._size)
            size = min(self._most, needed + headroom)
            if size <= self._size or not _can_map(size - self._size + _STEP):
                return False
            try:
                self.environment.set_mapsize(size)
            except lmdb.Error as error:
                if type(error) is not lmdb.Error:
                    raise
                return True  # Another thread is writing. The caller will find the map as it was.
            self.remaps += 1
            self._size, self._grow_at = size, size - headroom // 2
            return True

    def has_remapped(self, since: int) -> bool:
        """Whether a read that began at that count of `remaps` should be tried again."""
        with self._lock:
            return self.remaps != since

    def reserve(self, more: int) -> None:
        """Before a write that may add so many bytes."""
        if self.is_short and self.used + more > self._grow_at:
            self.grow(self.used + more)

    def rows(self, read: Callable[[bytes], Iterator[Row]], start: bytes) -> Iterator[Row]:
        """`read(start)`, taken up where it was if the map is made anew."""
        return self._resuming(read, start) if self.is_short else read(start)

    def _resuming(self, read: Callable[[bytes], Iterator[Row]], start: bytes) -> Iterator[Row]:
        given = None
        while True:
            remaps = self.remaps
            try:
                for row in read(start if given is None else given):
                    if row[0] != given:
                        given = row[0]
                        yield row
                return
            except lmdb.Error:
                if not self.has_remapped(remaps):
                    raise

    def _begin(self, db: None = None, parent: None = None, write: bool = False) -> Any:
        while True:
            if write and self.is_short and self.used > self._grow_at and not self.grow():
                self._grow_at = self._most
            try:
                return self.environment.begin(write=write)
            except lmdb.MapResizedError:  # by another process
                if not self.grow():
                    raise lmdb.MemoryError(NO_ROOM) from None


def _headroom(taken: int) -> int:
    """Once so many more bytes are mapped."""
    free, step = 0, 1 << 46
    while step >= _STEP:
        free += step if _can_map(free + step) else 0
        step //= 2
    return _rounded(max(0, free - taken) // _SHARE)


def _can_map(size: int) -> bool:
    with suppress(OSError, OverflowError), mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=0):
        return True
    return False


def _rounded(size: int) -> int:
    return size - size % _STEP + _STEP
