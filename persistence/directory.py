"""A state directory, which serves one run at a time."""

import fcntl
import os
import shutil
from pathlib import Path

from ..runtime.errors import ConfigError, StateError
from .lmdb_snapshots import FILE_NAME, LmdbSnapshots

_LOCK_FILE = "correlator.lock"
_SCRATCH = "correlator.scratch"


class StateDirectory:
    """Holds the lock until it is closed, or its process ends in any way."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.scratch = path / _SCRATCH
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path / _LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise ConfigError(f"cannot keep state in {path}: {error.strerror}") from None
        try:
            self._take_lock()
            if (path / f"{FILE_NAME}-lock").exists() and not (path / FILE_NAME).exists():
                raise StateError(
                    f"{path / FILE_NAME} is missing; restore a backup, or remove all of {path}"
                    " to start again"
                )
            self.snapshots = LmdbSnapshots(path, writable=True)
        except BaseException:
            os.close(self._lock)
            raise
        shutil.rmtree(self.scratch, ignore_errors=True)

    def close(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.snapshots.close()
        os.close(self._lock)

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.read(self._lock, 20).decode(errors="replace").strip()
            raise StateError(
                f"{self.path} is in use by another run (process {holder});"
                " stop it, or give this one a state directory of its own"
            ) from None
        os.write(self._lock, b"%-20d" % os.getpid())
