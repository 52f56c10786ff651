"""The input log as rows beside the snapshot, where a standby on another machine can find it."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from .input_log import InputLog
from .snapshots import Snapshots, Update

SPACE = "input log"


class StoredLog:
    """Has the methods of InputLog. Each record is a commit, so a fenced-off run can log none."""

    def __init__(self, snapshots: Snapshots) -> None:
        self.last = 0
        self._snapshots = snapshots

    def read(self, after: int) -> Iterator[tuple[int, bytes]]:
        self.last = after
        for key, record in self._snapshots.rows(SPACE, (after + 1).to_bytes(8)):
            self.last = int.from_bytes(key)
            yield self.last, record

    def append(self, record: bytes) -> None:
        self._snapshots.commit({SPACE: Update([], [((self.last + 1).to_bytes(8), record)])})
        self.last += 1

    def trim(self, upto: int) -> None:
        keys = (key for key, _ in self._snapshots.rows(SPACE))
        if covered := list(takewhile(upto.to_bytes(8).__ge__, keys)):
            self._snapshots.commit({SPACE: Update(covered, [])})

    def clear(self) -> None:
        self.trim(self.last)

    def _nothing(self) -> None:
        """What `append` has returned from is durable, and no file is open."""

    sync = mark = close = _nothing


def has_records(snapshots: Snapshots) -> bool:
    return any(True for _ in snapshots.rows(SPACE))


def copy_log(folder: Path, snapshots: Snapshots) -> None:
    """Add the records of the InputLog in `folder`."""
    if firsts := [int(path.stem) for path in folder.glob("*.log")]:
        records = InputLog(folder).read(min(firsts) - 1)
        snapshots.commit({SPACE: Update([], [(n.to_bytes(8), record) for n, record in records])})
