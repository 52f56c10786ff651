"""Finds a MemoryStore from outside a run, and opens it to be read or edited."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..contexts.app.config import PersistenceSettings, state_at
from ..contexts.app.config_file import Misfit, convert, is_config, read_app
from ..contexts.coordinating.shared_parts import plugin_space
from ..contexts.snapshots.storage import holding, last_snapshot, name_of
from ..memstore.database import FILE_NAME, Database
from ..memstore.folders import claimed_for_edit, make_private
from ..memstore.lineage import Head, split_snapshot
from ..memstore.settings import Settings
from ..memstore.shared import SharedStore, kept_folder
from ..persistence import lmdb_snapshots
from ..persistence.snapshots import Update
from ..persistence.urls import scheme_of
from ..runtime.errors import ConfigError
from ..runtime.storing.records import Row

_SPACE = plugin_space("memstore")

Rows = Callable[[bytes], Iterable[Row]]
"""Gives the rows whose stored key has a prefix."""


@dataclass
class StorePlace:
    """Where a store is: at its `path`, in a snapshot, or both."""

    settings: Settings
    folder: Path
    state: PersistenceSettings | None
    has_config: bool = False

    @contextmanager
    def reading(self) -> Iterator[Rows]:
        with ExitStack() as stack:
            head, saved = stack.enter_context(self._snapshot())
            if head is None or (self._kept and (self._kept / FILE_NAME).exists()):
                kept = stack.enter_context(self._open_kept(create=False))
                if head is None or head.is_behind(kept):
                    yield kept.rows
                    return
            yield lambda prefix: (row for row in saved if row[0].startswith(prefix))

    @contextmanager
    def editing(self) -> Iterator[Database]:
        with self._snapshot() as (head, _):
            pass
        if head is None or self.state is None:
            with self._open_kept(create=True) as kept, claimed_for_edit(kept.path.parent):
                yield kept
            return
        if head.copied_at is not None and not self.has_config:
            raise ConfigError(
                f"the store in {name_of(self.state)} also has a path; to keep the two in step,"
                " edit it by way of the app's config"
            )
        with holding(self.state) as directory:
            scratch = directory.scratch / "edit"
            scratch.mkdir(0o700, parents=True)
            saved = directory.snapshots.rows(_SPACE)
            with closing(SharedStore(self.settings, self.folder, scratch, saved, True)) as shared:
                write_back = shared.is_written_back
                yield shared.live
                directory.snapshots.commit({_SPACE: Update(*shared.changes())})
                if write_back:
                    shared.finish()

    @property
    def _kept(self) -> Path | None:
        return kept_folder(self.settings, self.folder)

    @contextmanager
    def _snapshot(self) -> Iterator[tuple[Head | None, Iterator[Row]]]:
        with last_snapshot(self.state) if self.state else nullcontext() as snapshots:
            if snapshots is None:
                yield split_snapshot(None)
                return
            rows: Any = snapshots.rows(_SPACE)
            with closing(rows):
                yield split_snapshot(rows)

    def _open_kept(self, create: bool) -> Database:
        if self._kept is None:
            assert self.state is not None
            raise ConfigError(f"{name_of(self.state)} has no snapshot of a MemoryStore yet")
        if create:
            make_private(self._kept)
        elif not (self._kept / FILE_NAME).exists():
            raise ConfigError(f"{self._kept} has no MemoryStore yet")
        return Database.open(self._kept, self.settings.max_bytes, sync=True)


def find_store(store: str, state: str | None) -> StorePlace:
    path = Path(store)
    if is_config(path) and not path.is_dir():
        app = read_app(store)
        try:
            settings: Settings = convert(app.store_table or {}, Settings, ("memstore",))
        except Misfit as misfit:
            raise misfit.located(store) from None
        persistence = state_at(state, app.persistence) if state else app.persistence
        if persistence is None and settings.path is None:
            raise ConfigError(
                f"{store} keeps no MemoryStore between runs; give [memstore] a path,"
                " or name the state directory with --state"
            )
        settings.preload = {}
        return StorePlace(settings, app.folder, persistence, has_config=True)
    if state is not None:
        raise ConfigError("--state goes with an app's config; or name the state directory alone")
    if scheme_of(store) or (path / lmdb_snapshots.FILE_NAME).exists():
        return StorePlace(Settings(), Path(), state_at(store))
    if (path / FILE_NAME).exists():
        return StorePlace(Settings(store), Path(), None)
    raise ConfigError(f"{store} is not an app's config, a state directory or a MemoryStore's path")
