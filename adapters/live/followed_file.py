"""A file that is read as it grows, through rotation and truncation."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from ...runtime.errors import ConfigError, StateError
from .rotation import rank, rotated_from, shape
from .transport import Received, Transport

_READ_BYTES = 128 << 10
_MARK_BYTES = 1024
_BUSY_PAUSE = 0.001
_BUSY_FOR = 2.0
_MISSING_FOR = 1.0
"""A rotation leaves the path empty for a moment, which is no outage."""


class Bookmark(NamedTuple):
    """A place in a file, by which the file is known under any name, and so is a copy of it."""

    inode: int
    modified: int
    """In whole seconds. A file that was last written before this cannot be a copy."""
    offset: int
    head: int
    tail: int
    """CRC-32 of the first bytes, and of the last before `offset`."""


def bookmark(descriptor: int, offset: int) -> Bookmark:
    head, tail = _marks(descriptor, offset)
    status = os.fstat(descriptor)
    return Bookmark(status.st_ino, int(status.st_mtime), offset, crc32(head), crc32(tail))


class FollowedFile(Transport):
    """Without `follow` it ends with the file, so that a followed run can be finished off."""

    is_stream = knows_backlog = True

    _descriptor: int | None = None
    _seen_at: float | None = None

    def check(self, positions: Mapping[str, Any]) -> None:
        path = Path(self.source.path)
        if not path.parent.is_dir():
            raise ConfigError(f"cannot follow {path}: there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise ConfigError(f"cannot follow {path}: it is not a file")
        if path.exists() and not os.access(path, os.R_OK):
            raise ConfigError(f"cannot follow {path}: permission denied")
        if (saved := _saved(positions)) and self._find(saved) is None:
            raise StateError(
                f"{path} differs from the input that the saved state was made from, and no"
                f" rotated file beside it has the {saved.offset:,} bytes that were read; put the"
                " file back, or rename the source in the config to read it from its start"
            )

    def is_spent(self, positions: Mapping[str, Any]) -> bool:
        """Whether it would end with nothing more to give."""
        saved = _saved(positions)
        if self.source.follow or saved is None or self._find(saved) != self._path:
            return False
        return self._path.stat().st_size == saved.offset

    def open(self, positions: Mapping[str, Any]) -> None:
        if not ((saved := _saved(positions)) and self._resume(saved)):
            if self.source.follow is not True and not self._path.exists():
                raise ConfigError(f"cannot read {self._path}: there is no such file")
            self._switch(os.open(self._path, os.O_RDONLY), 0)
        self._grew_at = time.monotonic()
        self._seen_at = self._seen_at or self._grew_at  # an outage goes on through a new `open`

    def read(self, timeout: float) -> Received | None:
        deadline = time.monotonic() + timeout
        while (delivery := self._look()) is None and (now := time.monotonic()) < deadline:
            time.sleep(_BUSY_PAUSE if now < self._grew_at + _BUSY_FOR else deadline - now)
        return delivery

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = None

    @property
    def _path(self) -> Path:
        return Path(self.source.path)

    def _resume(self, place: Bookmark) -> bool:
        """False if no file has that place."""
        while (found := self._find(place)) is not None:
            if self._switch_if(found, place.offset, lambda opened: _has(opened, place)):
                return True
        return False

    def _switch_if(self, path: Path, offset: int, is_right: Callable[[int], bool]) -> bool:
        """A rotation may have given the name to another file since it was chosen."""
        with suppress(FileNotFoundError), path.open("rb") as file:
            if is_right(file.fileno()):
                self._switch(os.dup(file.fileno()), offset)
                return True
        return False

    def _switch(self, descriptor: int, offset: int) -> None:
        self.close()
        self._descriptor, self._offset = descriptor, offset
        status = os.fstat(descriptor)
        self._inode, self._modified = status.st_ino, int(status.st_mtime)
        self._head, self._tail = _marks(descriptor, offset)
        self._is_whole = False

    def _look(self) -> Received | None:
        while (delivery := self._more()) is None:
            path, inode = self._successor() or (None, 0)
            if path is None and self.source.follow:
                return None
            if path == self._path and self._was_saved_anew():
                self._resume(self._bookmark())
            elif not self._is_whole:
                # The writer may have added its last rows just before it turned to the next file.
                delivery = self._more()
                self._is_whole = delivery is None
                return delivery or Received(b"", self._bookmark(), ends=True)
            elif path is None:
                raise EOFError
            else:
                self._switch_if(path, 0, partial(_has_inode, inode=inode))
        return delivery

    def _more(self) -> Received | None:
        """The last bytes are read again, as a file may be cut and grow back between two looks."""
        assert self._descriptor is not None
        kept, begins = len(self._tail), self._offset == 0
        data = os.pread(self._descriptor, kept + _READ_BYTES, self._offset - kept)
        if not data.startswith(self._tail):
            if not self._resume(self._bookmark()):
                self._switch(os.open(self._path, os.O_RDONLY), 0)
            return self._more()
        if len(data) == kept:
            return None
        self._head += data[kept : kept + _MARK_BYTES - len(self._head)]
        self._tail, self._offset = data[-_MARK_BYTES:], self._offset + len(data) - kept
        self._grew_at, self._modified = time.monotonic(), int(os.fstat(self._descriptor).st_mtime)
        return Received(data[kept:], self._bookmark(), begins=begins)

    def _bookmark(self) -> Bookmark:
        marks = crc32(self._head), crc32(self._tail)
        return Bookmark(self._inode, self._modified, self._offset, *marks)

    def _successor(self) -> tuple[Path, int] | None:
        """The file that the writer has gone on to, and its inode. An empty one may not be it."""
        try:
            current = os.stat(self.source.path)
        except FileNotFoundError:
            if self.source.follow and time.monotonic() > (self._seen_at or 0) + _MISSING_FOR:
                raise
            return None
        self._seen_at = time.monotonic()
        if current.st_ino == self._inode:
            return None
        return self._rotated_since() or ((self._path, current.st_ino) if current.st_size else None)

    def _was_saved_anew(self) -> bool:
        """Editors and rsync add to a file by putting a longer copy in its place."""
        assert self._descriptor is not None
        return not os.fstat(self._descriptor).st_nlink and _holds(self._path, self._bookmark())

    def _rotated_since(self) -> tuple[Path, int] | None:
        """If ours is now app.log.2, or is gone, then app.log.1."""
        assert self._descriptor is not None
        log, siblings = self._path, self._siblings()
        ages = {path: (status.st_mtime_ns, rank(path, log)) for path, status in siblings.items()}
        own = next((path for path, each in siblings.items() if each.st_ino == self._inode), None)
        if own is not None:
            later = [p for p in ages if ages[p] > ages[own] and shape(p, log) == shape(own, log)]
        else:
            written = os.fstat(self._descriptor).st_mtime_ns
            later = [p for p in ages if ages[p][0] > written and log in rotated_from(p)]
            later = [p for p in later if not _holds(p, self._bookmark())]  # as a copy of ours does
        first = min(later, key=ages.__getitem__, default=None)
        return None if first is None else (first, siblings[first].st_ino)

    def _siblings(self) -> dict[Path, os.stat_result]:
        """As two listings in a row have them, since one can miss a file that is being renamed."""
        before = None
        while True:
            found = self._listing()
            if (inodes := {path: status.st_ino for path, status in found.items()}) == before:
                return found
            before = inodes

    def _listing(self) -> dict[Path, os.stat_result]:
        found, stem = {}, self._path.stem
        for path in self._path.parent.iterdir():
            with suppress(OSError):
                if path.name.startswith(stem) and path.is_file():
                    found[path] = path.stat()
        return found

    def _find(self, wanted: Bookmark) -> Path | None:
        """The file itself if it is still there, or else a copy of it."""
        candidates = [
            (status.st_ino != wanted.inode, path != self._path, -status.st_mtime, path)
            for path, status in self._siblings().items()
            if status.st_ino == wanted.inode
            or path == self._path
            or status.st_mtime >= wanted.modified
        ]
        return next((path for *_, path in sorted(candidates) if _holds(path, wanted)), None)


def _holds(path: Path, wanted: Bookmark) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return _has(file.fileno(), wanted)
    return False


def _has(descriptor: int, wanted: Bookmark) -> bool:
    found = bookmark(descriptor, wanted.offset)
    return (found.head, found.tail) == (wanted.head, wanted.tail)


def _has_inode(descriptor: int, inode: int) -> bool:
    return os.fstat(descriptor).st_ino == inode


def _saved(positions: Mapping[str, Any]) -> Bookmark | None:
    saved = Bookmark(*positions[""]) if positions.get("") else None
    return saved if saved and saved.offset else None


def _marks(descriptor: int, offset: int) -> tuple[bytes, bytes]:
    size = min(offset, _MARK_BYTES)
    return os.pread(descriptor, size, 0), os.pread(descriptor, size, offset - size)
