"""The MemoryStore in the coordinator: it fills the live store, and takes it into snapshots."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from ..runtime.errors import Fatal, StateError
from ..runtime.plugins import SharedPart
from ..runtime.storing.records import Row
from .database import Database
from .folders import claimed_by_run, claimed_scratch, flush
from .horizon import Horizon
from .lineage import Head, split_snapshot
from .preload import preload
from .settings import Settings

_EPOCHS_BETWEEN_READER_CHECKS = 16


class Address(NamedTuple):
    """What each context needs to open the live store."""

    folder: str
    sync: bool
    durable: bool
    horizon: str


class SharedStore(SharedPart):
    def __init__(
        self,
        settings: Settings,
        folder: Path,
        scratch: Path,
        saved: Iterable[Row] | None,
        durable: bool,
    ) -> None:
        path = kept_folder(settings, folder)
        self._is_direct = path is not None and not durable
        self._kept: Database | None = None  # the `path` store, if the run works on a copy of it
        self._epochs = 0
        place = path if path and self._is_direct else scratch
        sync = settings.sync and self._is_direct
        with storage_errors(), ExitStack() as stack:
            stack.enter_context(claimed_scratch(scratch))
            self._horizon = Horizon(scratch / "horizon")
            stack.callback(self._horizon.close)
            if path is not None:
                stack.enter_context(claimed_by_run(path, copied=durable))
                if durable:
                    self._kept = stack.enter_context(Database.open(path, settings.max_bytes, True))
            self.live = stack.enter_context(Database.open(place, settings.max_bytes, sync))
            if durable:
                self._rebuild(saved)
            preload(self.live, settings.preload, folder)
            self._stack = stack.pop_all()
        self.handle = list(Address(str(place), sync, durable, str(self._horizon.file)))

    @property
    def is_written_back(self) -> bool:
        """Whether there is a `path` store that has all that the last snapshot has."""
        return self._kept is not None and self._head.is_behind(self._kept)

    def advance(self, clock: float) -> None:
        self._epochs += 1
        with storage_errors():
            self._horizon.publish(clock)
            if self._epochs % _EPOCHS_BETWEEN_READER_CHECKS == 0:
                self.live.clear_dead_readers()

    def changes(self) -> tuple[list[bytes], list[Row]]:
        delete, put = [], []
        with storage_errors(), self.live.transaction():
            self.live.purge(self._horizon.clock)
            for stored in self.live.take_changes():
                if (record := self.live.read(stored)) is None:
                    delete.append(stored)
                else:
                    put.append((stored, record))
        if delete or put or not self._head.edition:
            put.append(self._head.renewed())
        return delete, put

    def finish(self) -> None:
        with storage_errors():
            if self._kept is not None:
                self._head.give(self.live, self._kept)
            elif self._is_direct:
                # A later run may have an earlier clock, and must not see what a purge left.
                self.live.purge(self._horizon.clock)
                self.live.sync()
            else:
                return
            place = (self._kept or self.live).path.parent
            flush(place)
            flush(place.parent)

    def close(self) -> None:
        self._stack.close()

    def _rebuild(self, saved: Iterable[Row] | None) -> None:
        head, rows = split_snapshot(saved)
        self._head, kept = head or Head(), self._kept
        self.live.fill(rows)
        self.live.changed = set()
        if kept is not None:
            if head is None or head.is_behind(kept):
                self.live.become(kept)
            else:
                head.check_ahead(kept)
            self._head.copied_at = kept.stamp


def kept_folder(settings: Settings, folder: Path) -> Path | None:
    return None if settings.path is None else folder / os.path.expanduser(settings.path)


@contextmanager
def storage_errors() -> Iterator[None]:
    """Outside an action there is no `on_error` to get past."""
    try:
        yield
    except Fatal as fatal:
        raise StateError(str(fatal)) from None
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StateError(f"the MemoryStore cannot use its files: {error}") from None
