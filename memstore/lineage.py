"""Which is newer, when the rows are both in a snapshot and in a `path` store.

A run with persistence works on a copy, and writes it back as it finishes. The snapshot notes the
stamp that the `path` store had when it was copied, and the `path` store notes the edition of the
snapshot that it was last given. So whenever a run is killed, one is known to come from the other.
"""

import os
from collections.abc import Iterable, Iterator

import msgspec

from ..runtime.errors import StateError
from ..runtime.storing.records import Row
from .database import Database
from .layout import FORMAT_VERSION, LOCAL, check_format

_HEAD = b""  # first in a snapshot, so that the format is known before any row is read
_GIVEN = LOCAL + b"g"


def _token() -> bytes:
    return os.urandom(16)


class Head(msgspec.Struct):
    """What a snapshot says about its rows."""

    format: int = FORMAT_VERSION
    line: bytes = msgspec.field(default_factory=_token)
    """The same in all the snapshots of a state directory."""
    edition: bytes = b""
    copied_at: bytes | None = None

    def renewed(self) -> Row:
        self.edition = _token()
        return _HEAD, msgspec.msgpack.encode(self)

    def is_behind(self, kept: Database) -> bool:
        """Whether `kept` has all that the snapshot has, and perhaps later writes."""
        return bool(kept.read(_GIVEN + self.line) == self.edition)

    def check_ahead(self, kept: Database) -> None:
        if not kept.is_new and kept.stamp != self.copied_at:
            folder = kept.path.parent
            raise StateError(
                f"the MemoryStore {folder} was changed while the run in the state directory was"
                " unfinished, so each has writes that the other lacks. To go on from the snapshot,"
                f" move {folder} away; to go on from {folder}, use a new state directory"
            )

    def give(self, live: Database, kept: Database) -> None:
        with kept.transaction():
            kept.become(live)
            if not self.is_behind(kept):
                kept.write_local(_GIVEN + self.line, self.edition)


def split_snapshot(saved: Iterable[Row] | None) -> tuple[Head | None, Iterator[Row]]:
    """The head, unless the snapshot has no store, and the rows after it."""
    rows = iter(saved or ())
    if (first := next(rows, None)) is None:
        return None, rows
    check_format(msgspec.msgpack.decode(first[1])["format"], "the snapshot")
    return msgspec.msgpack.decode(first[1], type=Head), rows
