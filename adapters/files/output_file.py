"""The files that a run writes to. Each is locked, and followed by its name as it is rotated."""

import fcntl
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ...memstore.folders import flush
from ...runtime.errors import CorrelatorError

Change = Literal["renamed", "deleted", "truncated"]


class OutputInUse(CorrelatorError):
    """Another run holds the file."""


class OutputFile:
    """Raises OSError. Writes go to the end, so one that follows a truncation leaves no hole."""

    def __init__(self, path: Path, mode: int) -> None:
        self.path = path
        self.descriptor = _locked(path, mode)
        self.length = os.fstat(self.descriptor).st_size

    def follow(self) -> Change | None:
        """Go on in the file that has the name now. Says what became of the former one."""
        ours, before = os.fstat(self.descriptor), self.length
        with suppress(FileNotFoundError):
            if os.path.samestat(ours, os.stat(self.path)):
                self.length = ours.st_size
                return "truncated" if self.length < before else None
        self.sync()
        new = _locked(self.path, stat.S_IMODE(ours.st_mode))
        os.dup2(new, self.descriptor, inheritable=False)  # another thread may be in `sync`
        os.close(new)
        self.length = os.fstat(self.descriptor).st_size
        return "renamed" if ours.st_nlink else "deleted"

    def append(self, data: bytes) -> bool:
        """False, with nothing written, if it was deleted or emptied since `follow`."""
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self.descriptor, rest) :]
        after = os.fstat(self.descriptor)
        if self.length and after.st_size == len(data):
            os.ftruncate(self.descriptor, 0)
            return False
        self.length += len(data)
        # Some file systems count no links.
        return bool(after.st_nlink) or os.path.exists(self.path)

    def last(self, count: int) -> bytes:
        start = max(0, self.length - count)
        return os.pread(self.descriptor, self.length - start, start)

    def cut_back(self, length: int) -> None:
        if self.length > length:
            os.ftruncate(self.descriptor, length)
        self.length = length

    def sync(self) -> None:
        os.fsync(self.descriptor)


class OutputFiles:
    """Keeps them locked until it is closed, and so while a run goes back to its last snapshot."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(map(os.path.realpath, taken))
        """The app's inputs and outputs, none of which is a rotated copy of another."""
        self._open: dict[str, OutputFile] = {}

    def open(self, path: str, mode: int = 0o666) -> OutputFile:
        """Makes it if it is missing, and otherwise changes nothing."""
        try:
            if path in self._open:
                self._open[path].follow()
            else:
                self._open[path] = OutputFile(Path(path), mode)
        except OSError as error:
            raise CorrelatorError(f"cannot write {path}: {error.strerror}") from error
        return self._open[path]

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1].descriptor)


def _locked(path: Path, mode: int) -> int:
    new_entries = [entry for entry in (path, *path.parents) if not entry.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, mode)
    try:
        _lock(descriptor, path)
        for entry in new_entries:
            with suppress(OSError):  # Not every system can sync a folder.
                flush(entry.parent)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _lock(descriptor: int, path: Path) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OutputInUse(
            f"the output {path} is in use by another run; stop that, or name another output"
        ) from None
    except OSError:
        pass  # Not every file system has locks.
