"""One space of the last snapshot, under the changes that are to go into the next ones.

They wait in files with no name, so a change to more rows than fit in memory is still one commit.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from heapq import merge
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

from ..runtime.errors import StateError
from ..runtime.storing.records import Row
from .snapshots import Snapshots, Update

if TYPE_CHECKING:
    from .lmdb_snapshots import LmdbSnapshots

_PIECE_BYTES = 1 << 20
_GONE, _PUT = b"", b"+"


class StagedRows:
    """The files are made in the state directory `folder`, or else in the temporary folder."""

    def __init__(self, snapshots: Snapshots, space: str, folder: Path | None) -> None:
        self.committed_rows = partial(snapshots.rows, space)
        self._committed = partial(snapshots.get, space)
        self._folder = folder
        self._next: LmdbSnapshots | None = None
        self._committing: LmdbSnapshots | None = None
        self._layers: list[LmdbSnapshots] = []  # those two, as far as they exist

    @property
    def has_changes(self) -> bool:
        return self._next is not None

    def get(self, key: bytes) -> bytes | None:
        for layer in self._layers:
            if (marked := layer.get("", key)) is not None:
                return None if marked == _GONE else marked[1:]
        return self._committed(key)

    def rows(self, start: bytes) -> Iterable[Row]:
        if not self._layers:
            return self.committed_rows(start)
        oldest = ((key, _PUT + row) for key, row in self.committed_rows(start))
        versions = merge(*(each.rows("", start) for each in self._layers), oldest, key=_key)
        newest = (next(alike) for _, alike in groupby(versions, _key))
        return ((key, marked[1:]) for key, marked in newest if marked != _GONE)

    def stage(self, delete: Iterable[bytes], put: Iterable[Row]) -> None:
        if self._next is None:
            self._next = _unnamed_store(self._folder)
            self._layers.insert(0, self._next)
        marked = chain(((key, _GONE) for key in delete), ((key, _PUT + row) for key, row in put))
        self._next.commit({"": Update([], marked)})

    def cut(self) -> Iterator[tuple[list[bytes], list[Row]]]:
        """The changes, as deletions and rows in pieces. The last cut must be committed by now."""
        if self._committing is not None:
            self._layers.pop().close()
        self._committing, self._next = self._next, None
        return _pieces(iter(self._committing.rows("") if self._committing else ()))

    def close(self) -> None:
        while self._layers:
            self._layers.pop().close()


_key = itemgetter(0)


def _pieces(rows: Iterator[Row]) -> Iterator[tuple[list[bytes], list[Row]]]:
    delete: list[bytes] = []
    put: list[Row] = []
    size = 0
    for key, marked in rows:
        if marked == _GONE:
            delete.append(key)
        else:
            put.append((key, marked[1:]))
        if (size := size + len(key) + len(marked)) > _PIECE_BYTES:
            yield delete, put
            delete, put, size = [], [], 0
    if size:
        yield delete, put


def _unnamed_store(state: Path | None) -> LmdbSnapshots:
    from tempfile import TemporaryDirectory

    from .directory import SCRATCH
    from .lmdb_snapshots import LmdbSnapshots

    parent = state and state / SCRATCH
    try:
        if parent is not None:
            parent.mkdir(0o700, exist_ok=True)
        with TemporaryDirectory(prefix="correlator-", dir=parent) as folder:
            return LmdbSnapshots(Path(folder), writable=True, sync=False)
    except OSError as error:
        raise StateError(f"cannot set changed sessions aside: {error}") from None
