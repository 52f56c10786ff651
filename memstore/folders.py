"""Who may use a store's folder. Each lock ends with its process, however that ends."""

import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..runtime.errors import ConfigError, StateError

_SCRATCH_LOCK = "memstore.scratch"
_RUN_LOCK = "run.lock"
_COPY_LOCK = "copy.lock"
_OWN_NAMES = ("memstore.", _RUN_LOCK, _COPY_LOCK)


@contextmanager
def claimed_by_run(folder: Path, copied: bool) -> Iterator[None]:
    """A run that works on a copy also shuts out edits, which it would not see."""
    try:
        make_private(folder)
    except OSError as error:
        raise ConfigError(f"cannot keep the MemoryStore in {folder}: {error.strerror}") from None
    with _locked(folder / _RUN_LOCK, fcntl.LOCK_EX, "another run; it serves one run at a time"):
        mode = fcntl.LOCK_EX if copied else fcntl.LOCK_SH
        with _locked(folder / _COPY_LOCK, mode, "correlator store; try again when that is done"):
            yield


@contextmanager
def claimed_for_edit(folder: Path) -> Iterator[None]:
    with _locked(folder / _COPY_LOCK, fcntl.LOCK_SH, "a run with persistence; stop it first"):
        yield


@contextmanager
def claimed_scratch(scratch: Path) -> Iterator[None]:
    """Also removes the scratch folders beside it that killed runs have left."""
    for lock in scratch.parent.glob(f"correlator-*/{_SCRATCH_LOCK}"):
        with suppress(OSError), lock.open("rb") as file:
            if os.fstat(file.fileno()).st_uid == os.getuid():
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(lock.parent, ignore_errors=True)
    draft = scratch / f"{_SCRATCH_LOCK}.new"  # so that it is never found before it is locked
    with _locked(draft, fcntl.LOCK_EX, "another run"):
        draft.rename(scratch / _SCRATCH_LOCK)
        yield


def make_private(folder: Path, own: tuple[str, ...] = _OWN_NAMES) -> None:
    """Make the folder, for its owner alone. Raises OSError if it cannot be made.

    If it has entries whose names do not start as in `own`, such as a home folder has, it keeps its
    mode and so do they.
    """
    folder.mkdir(0o700, parents=True, exist_ok=True)
    entries = list(folder.iterdir())
    ours = [each for each in entries if each.name.startswith(own)]
    if len(ours) == len(entries) and not folder.stat().st_mode & stat.S_ISVTX:
        _shut(folder.resolve())
    for entry in ours:
        _shut(entry)
        for inner in entry.iterdir() if entry.is_dir(follow_symlinks=False) else ():
            _shut(inner)


def _shut(path: Path) -> None:
    with suppress(OSError):  # it may be another user's, or on a file system with no modes
        if (mode := path.lstat().st_mode) & 0o077 and not stat.S_ISLNK(mode):
            path.chmod(stat.S_IMODE(mode) & ~0o077)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _locked(path: Path, mode: int, holder: str) -> Iterator[None]:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateError(f"the MemoryStore {path.parent} is in use by {holder}") from None
        yield
