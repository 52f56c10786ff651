"""Followed folders and patterns. Each file is a source, and none gives rows that another has."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ...adapters.live.bookmarks import MARK_BYTES, Bookmark, bookmark
from ...adapters.live.followed_file import FollowedFile, Listing
from ...adapters.live.rotation import open_unpacked, rotated_from, unpacked, whole_size
from ...adapters.live.transport import Transport
from ...adapters.settings import SourceSettings, check_source, source_of
from ...runtime.errors import ConfigError
from .. import logs
from ..app.config import App
from ..app.globs import MAX_FILES, files_of, is_followed_folder
from ..app.log_files import settle_logs

_LOOK_EVERY = 0.05
_REST = 20
"""A large folder is left alone for this many times as long as it takes to list."""

Files = dict[str, SourceSettings]


class Folder(Transport):
    """Gives no rows itself. The sources of files that appear wait in `found`."""

    is_stream = knows_backlog = True

    def __init__(self, source: SourceSettings, files: Callable[[], Files]) -> None:
        super().__init__(source, None)
        self.found = deque[tuple[str, FollowedFile]]()
        self.saved: dict[str, Bookmark] = {}
        self._files, self._members = files, dict[str, FollowedFile]()
        self._listing: Listing = {}
        self._passed: dict[str, object] = {}
        self._next_look = 0.0

    def read(self, timeout: float) -> None:
        self.closing.wait(min(timeout, max(0.0, self._next_look - time.monotonic())))
        if (start := time.monotonic()) >= self._next_look:
            self.found += self.look().items()
            self._next_look = start + max(_LOOK_EVERY, _REST * (time.monotonic() - start))

    def look(self) -> dict[str, FollowedFile]:
        """The sources that have something to read, and are not running."""
        files, listing, found = self._files(), {}, {}
        for source in files.values():
            with suppress(OSError):
                listing[Path(source.path)] = Path(source.path).stat()
        self._head, self._by_inode = cache(_head), {s.st_ino: path for path, s in listing.items()}
        self._listing, is_first = listing, not self._next_look
        self._next_look = self._next_look or time.monotonic()
        places = self.saved | {n: each.place for n, each in self._members.items() if each.place}
        running = {name for name, each in self._members.items() if not each.has_ended}
        for name in sorted(files.keys() - running, key=lambda name: (name not in self.saved, name)):
            source, owner = files[name], None
            if (status := listing.get(Path(source.path))) is None:
                continue
            if self._passed.get(name) == (seen := (status.st_ino, status.st_size, status.st_mtime)):
                continue
            try:
                check_source(replace(source, path=str(unpacked(Path(source.path)))))
                if len(running) >= MAX_FILES:
                    raise ConfigError(f"{MAX_FILES:,} files are followed already")
                # Later on, an empty file may be about to become a copy.
                if is_first and (name in places or not status.st_size):
                    owner = name
                else:
                    owner = self._owner(name, files, places, running)
            except (ConfigError, OSError) as error:
                if not isinstance(error, FileNotFoundError):
                    logs.warn(f"{source.path} is not read: {error}")
            if owner in running:
                continue  # It may yet end without having come to this file.
            self._passed[name] = seen
            if owner is not None:
                running.add(owner)
                path = source.path.removesuffix(_file(name)) + _file(owner)
                found[owner] = self._members[owner] = self._member(replace(source, path=path))
        if found and self.source.year is not None:
            settle_logs([each.source for each in self._members.values()])
        return dict(sorted(found.items()))

    def _member(self, source: SourceSettings) -> FollowedFile:
        if source.year is None:
            settle_logs([source])
        member = FollowedFile(source, None)
        member.folder = lambda: self._listing
        return member

    def _owner(
        self, name: str, files: Files, places: dict[str, Bookmark], running: set[str]
    ) -> str | None:
        """The source that is to read a file: its own, or that of the file which it continues."""
        path = Path(files[name].path)
        bases = {name.removesuffix(path.name) + base.name for base in rotated_from(path)}
        if any(base in files and (self.source.follow or base in places) for base in bases):
            return None
        if not (size := whole_size(path)):
            return None
        head, inode = self._head(path), self._listing[path].st_ino
        for other, place in places.items():
            own = None if place.inode == inode else self._by_inode.get(place.inode)
            is_alike = place.offset and place.fits_head(head)
            if (
                own
                and self._head(own).startswith(head)
                and bookmark(path, size).next_byte(own) is not None
            ):
                return None  # a copy of as much as there was
            if not place.offset and place.inode == inode and other in running:
                return other
            is_elsewhere = is_alike and own and place.next_byte(own) is not None
            if is_alike and not is_elsewhere and (more := place.next_byte(path)) is not None:
                return other if more else None
            for end in (Bookmark(*each) for each in place.earlier):
                more = end.next_byte(path) if end.fits_head(head) else None
                if more == b"" or (more and end.inode == inode):
                    return None
        return name if bases.isdisjoint(places) else None


def open_folders(app: App, positions: Mapping[str, Any]) -> dict[str, Transport | None]:
    """By source, for the folders that are or were followed. None if it has nothing to give."""
    followed = {name for name, source in app.sources.items() if is_followed_folder(source)}
    found: dict[str, Transport | None] = {}
    for name in sorted(followed | {source_of(each) for each in positions if "/" in each}):
        files = {n: s for n, s in app.sources.items() if n.startswith(f"{name}/") and not s.url}
        if name in followed:
            source = app.sources[name]
            found[name] = folder = Folder(source, partial(files_of, app, name, source))
        elif files:
            folder = Folder(next(iter(files.values())), files.copy)
        else:
            continue
        folder.saved = {
            n: Bookmark(*place) for n, place in positions.items() if place and source_of(n) == name
        }
        members = folder.look()
        found |= dict.fromkeys(files) | members
        for each in () if name in followed else members.keys() - folder.saved.keys():
            del found[each]  # It was never followed, so it is a finite file like any other.
    return found


def _head(path: Path) -> bytes:
    with suppress(Exception), open_unpacked(path) as file:  # It may be gone, or damaged.
        return file.read(MARK_BYTES)
    return b""


def _file(name: str) -> str:
    return name.partition("/")[2]
