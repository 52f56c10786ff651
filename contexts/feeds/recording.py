"""A recording: every turn of a live run, kept in a folder after the state that it began with."""

import os
from collections import deque
from pathlib import Path
from typing import Literal

import msgspec

from ...memstore.folders import make_private
from ...persistence.directory import OWN_NAMES, RECORDING_FILE
from ...persistence.input_log import FOLDER_NAME, InputLog
from ...persistence.lmdb_snapshots import LmdbSnapshots
from ...persistence.snapshots import FORMAT_VERSION
from ...persistence.urls import shown
from ...runtime.errors import ConfigError, StateError
from ..coordinating.launch import Launch


class Manifest(msgspec.Struct):
    format: int
    state: str | None
    """Where the run kept its state, if it did."""
    first: int
    """How many turns came before it."""
    ending: Literal["stopped", "finished"] | None = None
    """None if the run was killed, or is still going."""
    epoch: int = 0
    """The number of the epoch before which it was stopped."""
    drain: bool = False


def read_manifest(folder: Path) -> Manifest:
    try:
        manifest = msgspec.json.decode((folder / RECORDING_FILE).read_bytes(), type=Manifest)
    except OSError:
        raise ConfigError(
            f"{folder} is not a recording: it has no {RECORDING_FILE}; make one with run --record"
        ) from None
    except msgspec.DecodeError as error:
        raise StateError(f"{folder / RECORDING_FILE} is damaged: {error}") from None
    if manifest.format > FORMAT_VERSION:
        raise StateError(f"{folder} was recorded by a later release; upgrade correlator")
    return manifest


class Recorder:
    """`saved` turns are in the run's snapshot, if it has one, and `logged` in that and its log."""

    def __init__(self, folder: Path, launch: Launch, saved: int | None, logged: int) -> None:
        self._folder, self._log = folder, InputLog(folder / FOLDER_NAME)
        self.sync, self.close = self._log.sync, self._log.close
        state = None
        if (store := launch.app.persistence) is not None:
            state = (
                f"{shown(store.url)} {store.name}" if store.url else os.path.realpath(store.path)
            )
        is_new = not (folder / RECORDING_FILE).exists()
        if is_new and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ConfigError(f"{folder} exists already; name a new folder to record in")
        first = saved or 0
        self._manifest = Manifest(FORMAT_VERSION, state, first) if is_new else read_manifest(folder)
        deque(self._log.read(first), maxlen=0)
        if is_new and saved is not None:
            self._copy_snapshot(launch)
        elif not is_new and not (
            state is not None
            and state == self._manifest.state
            and self._manifest.ending != "finished"
            and first <= max(self._log.stored, self._manifest.first) <= logged
        ):
            raise ConfigError(
                f"{folder} holds a recording that this run does not continue; name a new folder"
            )
        self._manifest.drain = launch.drain
        self.end(None)

    def add(self, number: int, record: bytes) -> None:
        """Recovery gives the same turns again."""
        if number > self._log.last:
            self._log.append(record)

    def end(self, ending: Literal["stopped", "finished"] | None, epoch: int = 0) -> None:
        self._manifest.ending, self._manifest.epoch = ending, epoch
        draft = self._folder / f"{RECORDING_FILE}.new"
        try:
            make_private(self._folder, OWN_NAMES)
            draft.touch(0o600)
            draft.write_bytes(msgspec.json.encode(self._manifest))
            draft.replace(self._folder / RECORDING_FILE)
        except OSError as error:
            raise StateError(f"cannot record in {self._folder}: {error.strerror}") from None

    def _copy_snapshot(self, launch: Launch) -> None:
        if not isinstance(launch.snapshots, LmdbSnapshots):
            raise ConfigError("a recording can start from saved state only if that is in a folder")
        make_private(self._folder, OWN_NAMES)
        launch.snapshots.copy(self._folder)
