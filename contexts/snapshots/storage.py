"""Opens the store that `[persistence]` names: a directory, a database, or Redis."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from ...persistence.directory import InUse, StateDirectory
from ...persistence.leased import LeasedSnapshots, Manner, Stopped
from ...persistence.lmdb_snapshots import FILE_NAME, LmdbSnapshots
from ...persistence.remote import connect
from ...persistence.snapshots import Snapshots
from ...persistence.urls import shown
from ...runtime.durations import seconds
from .. import logs
from ..app.config import PersistenceSettings

_PLAINLY = Manner(standby=False, stopping=lambda: False, tell=logs.warn)


class Held(NamedTuple):
    snapshots: Snapshots
    folder: Path
    """Where other processes find the snapshots, as an LMDB file."""
    scratch: Path


def name_of(settings: PersistenceSettings) -> str:
    return shown(settings.url) if settings.url else settings.path


def leased(settings: PersistenceSettings, manner: Manner = _PLAINLY) -> LeasedSnapshots:
    return LeasedSnapshots(settings.url or "", settings.name, seconds(settings.lease), manner)


@contextmanager
def holding(settings: PersistenceSettings, manner: Manner = _PLAINLY) -> Iterator[Held]:
    """The store, for this process alone to write."""
    if settings.url is None:
        with closing(_directory(Path(settings.path), manner)) as state:
            yield Held(state.snapshots, state.path, state.scratch)
    else:
        with closing(leased(settings, manner)) as snapshots:
            if weakness := snapshots.weakness():
                manner.tell(weakness)
            yield Held(snapshots, snapshots.path, snapshots.path / "scratch")


@contextmanager
def last_snapshot(settings: PersistenceSettings) -> Iterator[LmdbSnapshots | None]:
    """To read, even while a run is using it. None if there is no such store."""
    if settings.url is not None:
        from ...persistence.local_copy import LocalCopy

        with (
            closing(connect(settings.url, settings.name, None)) as remote,
            closing(LocalCopy(remote)) as copy,
        ):
            copy.catch_up(remote.look().head)
            yield None if copy.head is None else copy.snapshots
    elif Path(settings.path, FILE_NAME).exists():
        snapshots = LmdbSnapshots(Path(settings.path), writable=False, check="rows")
        with closing(snapshots):
            yield snapshots
    else:
        yield None


def _directory(path: Path, manner: Manner) -> StateDirectory:
    while not manner.stopping():
        try:
            return StateDirectory(path)
        except InUse:
            if not manner.standby:
                raise
        time.sleep(0.1)
    raise Stopped("interrupted")
