"""A file that is read as it grows, through rotation and truncation."""

import errno
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any
from zlib import crc32

from ...runtime.errors import ConfigError, CorrelatorError, StateError
from ..settings import LINE_FORMATS, SourceSettings, format_of
from .bookmarks import MARK_BYTES, Bookmark
from .rotation import open_unpacked, rank, rotated_from, shape, unpacked, whole_size
from .transport import Received, Transport

_READ_BYTES = 128 << 10
_HEAD_BYTES = 4 * MARK_BYTES
_EARLIER_KEPT = 1000
_BUSY_PAUSE = 0.001
_BUSY_FOR = 2.0
_MISSING_FOR = 1.0
"""A rotation leaves the path empty for a moment, which is no outage."""
_REWRITE_PAUSE = 10.0
"""How long a file that is being written again with the same rows may stand still."""

Listing = dict[Path, os.stat_result]
Found = tuple[Path, int]
"""A name, and the inode that it had when it was chosen."""


class FollowedFile(Transport):
    """Without `follow` it ends with the file, so that a followed run can be finished off."""

    is_stream = knows_backlog = can_recall = True

    place: Bookmark | None = None
    """How far it has read."""
    folder: Callable[[], Listing] | None = None
    """For a file of a folder or pattern: all of those. It then ends if it leaves them."""
    has_ended = False

    _file: IO[bytes] | None = None
    """None while the place is in no file."""
    _seen_at: float | None = None
    _head = _tail = b""
    _is_packed = False

    def __init__(self, source: SourceSettings, options: Any) -> None:
        super().__init__(source, options)
        self._path = Path(source.path)
        self._hole = b"\0" * (format_of(source).name in LINE_FORMATS)

    def check(self, positions: Mapping[str, Any]) -> None:
        path, saved = self._path, _saved(positions)
        if not path.parent.is_dir():
            raise ConfigError(f"cannot follow {path}: there is no folder {path.parent}")
        if path.exists() and not path.is_file():
            raise ConfigError(f"cannot follow {path}: it is not a file")
        if path.exists() and not os.access(path, os.R_OK):
            raise ConfigError(f"cannot follow {path}: permission denied")
        if saved and saved.offset and not saved.is_gone and self._find(saved) is None:
            raise StateError(
                f"{path} differs from the input that the saved state was made from, and no"
                f" rotated file beside it has the {saved.offset:,} bytes that were read; put the"
                " file back, or rename the source in the config to read it from its start"
            )
        self.place = saved

    def is_spent(self, positions: Mapping[str, Any]) -> bool:
        """Whether it would end with nothing more to give."""
        saved = _saved(positions)
        if self.source.follow or saved is None or (found := self._find(saved)) is None:
            return False
        return found[0] == self._path and saved.next_byte(self._path) == b""

    def recall(self, position: Any, count: int) -> bytes | None:
        place = Bookmark(*position)
        while count <= place.offset and (found := self._find(place)):
            if file := _open_found(*found):
                with file:
                    file.seek(place.offset - count)
                    return file.read(count)
        return None

    def open(self, positions: Mapping[str, Any]) -> None:
        self.place = self._given = saved = _saved(positions)
        self._head, self._is_whole = b"", True
        self._grew_at = time.monotonic()
        if self._seen_at is None and self._path.exists():  # an outage goes on through an `open`
            self._seen_at = self._grew_at
        if saved and saved.offset and (self._resume() or saved.is_gone):
            return
        while True:
            inode = _inode(self._path)  # First, or a file rotated after the listing is passed over.
            if saved and (rotated := self._rotated_since()):
                if self._start(*rotated):
                    return
            elif inode is None:
                break
            elif self._switch_to(self._path, inode):
                return
        if self.source.follow is not True:
            raise ConfigError(f"cannot read {self._path}: there is no such file")
        if self.folder is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self._path))

    def read(self, timeout: float) -> Received | None:
        deadline = time.monotonic() + timeout
        while (delivery := self._look()) is None and (now := time.monotonic()) < deadline:
            time.sleep(_BUSY_PAUSE if now < self._grew_at + _BUSY_FOR else deadline - now)
        return delivery

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file = None

    def _look(self) -> Received | None:
        while (delivery := self._more()) is None:
            if self._file is None and self._resume():
                continue
            path, inode = self._successor() or (None, 0)
            # The writer may have added its last rows just before it turned to the next file.
            if path is not None and (delivery := self._more()):
                break
            if path == self._path and not self._was_rotated():
                if self.place and self._switch_to(path, inode, self.place):
                    continue
                path = None if self._is_being_rewritten() else path
            if path is None and not self._is_over():
                return self._news()
            if self.place and self._file and not self._is_whole:
                self._is_whole, self._given = True, self.place
                return Received(b"", self.place, ends=True)
            if path is None:
                if news := self._news(
                    has_left=self.folder is not None and bool(self.source.follow)
                ):
                    return news
                self.has_ended = True
                raise EOFError
            self._start(path, inode)
        return delivery

    def _more(self) -> Received | None:
        """The last bytes are read again, as a file may be cut and grow back between two looks."""
        if (file := self._file) is None or (place := self.place) is None:
            return None
        tail = self._tail
        if not self._is_packed:
            data = os.pread(file.fileno(), len(tail) + _READ_BYTES, place.offset - len(tail))
        else:
            try:
                data = tail + file.read(_READ_BYTES)
            except Exception as error:
                raise CorrelatorError(
                    f"a rotated file of {self._path} is damaged: {error}"
                ) from None
        if not data.startswith(tail):
            self.close()
            return None
        if not (new := data[len(tail) :]):
            return None
        self._head += new[: _HEAD_BYTES - len(self._head)]
        self._tail, self._grew_at, self._is_whole = data[-MARK_BYTES:], time.monotonic(), False
        self.place = self._given = self._mark(file, place.offset + len(new))
        # A writer that keeps its place in a truncated file leaves a hole of NULs before its rows.
        new = new if tail.strip(b"\0") else new.lstrip(self._hole)
        return Received(new, self.place, begins=not tail)

    def _news(self, has_left: bool = False) -> Received | None:
        """A place that has changed with no bytes read, which a restart must know of."""
        if self.place and (has_left or not self._is_linked()):
            self.place = self.place._replace(is_gone=True)
        if self.place == self._given:
            return None
        self._given = self.place
        return Received(b"", self.place)

    def _mark(self, file: IO[bytes], offset: int) -> Bookmark:
        status, earlier = os.fstat(file.fileno()), self.place.earlier if self.place else ()
        marks = crc32(self._head[:MARK_BYTES]), crc32(self._tail)
        return Bookmark(status.st_ino, status.st_mtime, offset, *marks, earlier=earlier)

    def _resume(self) -> bool:
        """False if no file has the place."""
        while self.place and self.place.offset and (found := self._find(self.place)) is not None:
            if self._switch_to(*found, self.place):
                return True
        return False

    def _start(self, path: Path, inode: int) -> bool:
        before = self.place if self.place and self.place.offset else None
        is_kept = before and (self._is_linked() or self._find(before))
        is_unnamed = self.folder and is_kept and not self._was_rotated()
        if not self._switch_to(path, inode):
            return False
        if before and self.place and is_unnamed:
            self.place = self.place._replace(earlier=[*before.earlier, before[:5]][-_EARLIER_KEPT:])
        elif before and not is_kept and self.log:
            self.log.warning(f"{self._path} has other content, and is read from its start")
        return True

    def _is_linked(self) -> bool:
        return self._file is not None and os.fstat(self._file.fileno()).st_nlink > 0

    def _switch_to(self, path: Path, inode: int, place: Bookmark | None = None) -> bool:
        """To a file's start, or a place in it. False if it has lost the name or the place."""
        with ExitStack() as on_failure:
            if (file := _open_found(path, inode)) is None:
                return False
            on_failure.enter_context(file)
            if place and place.next_byte_of(file) is None:
                return False
            self._switch(file, path, place.offset if place else 0)
            on_failure.pop_all()
        return True

    def _switch(self, file: IO[bytes], path: Path, offset: int) -> None:
        self.close()
        file.seek(0)
        self._head = file.read(min(offset, _HEAD_BYTES))
        file.seek(offset - min(offset, MARK_BYTES))
        self._tail = file.read(min(offset, MARK_BYTES))
        self._file, self._is_packed, self._is_whole = file, unpacked(path) != path, False
        self.place = self._mark(file, offset)

    def _successor(self) -> Found | None:
        """The file that the writer has gone on to, and its inode. An empty one may not be it."""
        try:
            current = os.stat(self.source.path)
        except FileNotFoundError:
            if self.source.follow and self.folder is None and self._is_missing():
                raise
            return None
        self._seen_at = time.monotonic()
        if self._file and self.place and current.st_ino == self.place.inode:
            return None
        return self._rotated_since() or ((self._path, current.st_ino) if current.st_size else None)

    def _is_missing(self) -> bool:
        return time.monotonic() > (self._seen_at or 0) + _MISSING_FOR

    def _is_over(self) -> bool:
        if self.folder is None or not self.source.follow:
            return not self.source.follow
        if not self._is_missing():
            return unpacked(self._path) != self._path
        if not (self._file and self.place) or self._is_packed:
            return True
        return all(each.st_ino != self.place.inode for each in self.folder().values())

    def _was_rotated(self) -> bool:
        """If so, the next file is a new one, however alike its rows are."""
        found = self.place and self.place.offset and self._find(self.place)
        return bool(found and self._path in rotated_from(found[0]))

    def _is_being_rewritten(self) -> bool:
        """Editors and exports add to a file by writing all of it again."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            status, start = os.fstat(file.fileno()), file.read(_HEAD_BYTES)
            if self.source.follow and self.place and status.st_size < self.place.offset:
                is_busy = time.time() < status.st_mtime + _REWRITE_PAUSE
                return self._head.startswith(start) and (len(start) < _HEAD_BYTES or is_busy)
        return False

    def _rotated_since(self) -> Found | None:
        return self._choose(partial(self._next_among, self.place)) if self.place else None

    def _next_among(self, place: Bookmark, siblings: Listing) -> Found | None:
        """If ours is now app.log.2, or is gone, then app.log.1."""
        log = self._path
        ages = {path: (status.st_mtime, rank(path, log)) for path, status in siblings.items()}
        own, _ = (self._file and self._find_among(place, siblings)) or (log, 0)
        if own in ages and own != log:
            later = [p for p in ages if ages[p] > ages[own] and shape(p, log) == shape(own, log)]
            # To be compressed can make a file look newer.
            later = [p for p in later if unpacked(p) == p or ages[p][1] > ages[own][1]]
        else:
            written = os.fstat(self._file.fileno()).st_mtime if self._file else place.modified
            later = [p for p in ages if ages[p][0] > written and log in rotated_from(p)]
            later = [p for p in later if not place.offset or place.next_byte(p) is None]
        in_folder = self.folder() if self.folder else ()
        for path in sorted(later, key=ages.__getitem__):
            is_ours = path not in in_folder or log in rotated_from(path)
            is_twin = unpacked(path) != path and unpacked(path) in siblings
            if is_ours and not is_twin and whole_size(path):
                return path, siblings[path].st_ino
        return None

    def _choose(self, choose: Callable[[Listing], Found | None]) -> Found | None:
        """A choice reads files by name, so it stands only if none has lost its name meanwhile."""
        while True:
            found = choose(siblings := self._siblings())
            if all(_inode(path) == status.st_ino for path, status in siblings.items()):
                return found

    def _siblings(self) -> Listing:
        """As two listings in a row have them, since one can miss a file that is being renamed."""
        before = None
        while True:
            found, stem = {}, self._path.stem
            for path in self._path.parent.iterdir():
                with suppress(OSError):
                    if path.name.startswith(stem) and path.is_file():
                        found[path] = path.stat()
            if (inodes := {path: status.st_ino for path, status in found.items()}) == before:
                return found
            before = inodes

    def _find(self, wanted: Bookmark) -> Found | None:
        """The file itself if it is still there, or else a copy of it."""
        if _inode(self._path) == wanted.inode and wanted.next_byte(self._path) is not None:
            return self._path, wanted.inode
        return self._choose(partial(self._find_among, wanted))

    def _find_among(self, wanted: Bookmark, siblings: Listing) -> Found | None:
        files = (self.folder() if self.folder else {}) | siblings
        candidates = [
            (status.st_ino != wanted.inode, path != self._path, -status.st_mtime, path)
            for path, status in files.items()
            if status.st_ino == wanted.inode
            or (wanted.offset and (path == self._path or status.st_mtime >= int(wanted.modified)))
        ]
        for *_, path in sorted(candidates):
            # The folder's listing may be old, so the inode is taken anew.
            if (inode := _inode(path)) is not None and wanted.next_byte(path) is not None:
                return path, inode
        return None


def _inode(path: Path) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_ino
    return None


def _open_found(path: Path, inode: int) -> IO[bytes] | None:
    """None if a rotation has taken the name from the file since it was chosen."""
    with suppress(FileNotFoundError):
        if os.fstat((file := open_unpacked(path)).fileno()).st_ino == inode:
            return file
        file.close()
    return None


def _saved(positions: Mapping[str, Any]) -> Bookmark | None:
    return Bookmark(*positions[""]) if positions.get("") else None
