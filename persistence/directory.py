"""A state directory, which serves one run at a time."""

import fcntl
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ..memstore.folders import make_private
from ..runtime.errors import ConfigError, StateError
from .input_log import FOLDER_NAME
from .lmdb_snapshots import FILE_NAME, LmdbSnapshots

_LOCK_FILE = "correlator.lock"
SCRATCH = "correlator.scratch"
ERRORS_FILE = "errors.jsonl"
RECORDING_FILE = "recording.json"
OWN_NAMES = (
    FILE_NAME,
    "snapshot.new",
    _LOCK_FILE,
    SCRATCH,
    FOLDER_NAME,
    ERRORS_FILE,
    RECORDING_FILE,
)
"""How the names in a state directory, a backup or a recording begin."""


class InUse(StateError):
    """Another run holds the directory."""


class StateDirectory:
    """Holds the lock until it is closed, or its process ends in any way."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.scratch = path / SCRATCH
        self._lock = lock(path)
        try:
            if (path / f"{FILE_NAME}-lock").exists() and not (path / FILE_NAME).exists():
                raise StateError(
                    f"{path / FILE_NAME} is missing; restore a backup, or remove all of {path}"
                    " to start again"
                )
            self.snapshots = LmdbSnapshots(path, writable=True, check="pages")
        except BaseException:
            os.close(self._lock)
            raise
        shutil.rmtree(self.scratch, ignore_errors=True)
        with suppress(OSError):  # a full disk is reported by what needs it
            self.scratch.mkdir(0o700)

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.snapshots.close()
        os.close(self._lock)


def lock(path: Path) -> int:
    """A descriptor that holds the directory's lock until it is closed."""
    try:
        make_private(path, OWN_NAMES)
        descriptor = os.open(path / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise ConfigError(f"cannot keep state in {path}: {error.strerror}") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = os.read(descriptor, 20).decode(errors="replace").strip()
        os.close(descriptor)
        raise InUse(
            f"{path} is in use by another run (process {holder});"
            " stop it, or give this one a state directory of its own"
        ) from None
    with suppress(OSError):  # a full disk is reported by what needs it
        os.write(descriptor, b"%-20d" % os.getpid())
    return descriptor
