"""Who may use a store's folder. Each lock ends with its process, however that ends."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..runtime.errors import ConfigError, StateError

_SCRATCH_LOCK = "memstore.scratch"
_RUN_LOCK = "run.lock"
_COPY_LOCK = "copy.lock"


@contextmanager
def claimed_by_run(folder: Path, copied: bool) -> Iterator[None]:
    """A run that works on a copy also shuts out edits, which it would not see."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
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


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _locked(path: Path, mode: int, holder: str) -> Iterator[None]:
    with path.open("ab") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateError(f"the MemoryStore {path.parent} is in use by {holder}") from None
        yield
