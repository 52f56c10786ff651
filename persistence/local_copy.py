"""A throw-away LMDB copy of a server's snapshot. Contexts read it, and a standby keeps it warm."""

from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from ..memstore.folders import claimed_scratch
from .lmdb_snapshots import LmdbSnapshots
from .remote import Head, Remote
from .snapshots import Update


class LocalCopy:
    def __init__(self, remote: Remote) -> None:
        self.head: Head | None = None
        """That of the snapshot which it holds."""
        self._remote = remote
        with ExitStack() as stack:
            self.path = Path(stack.enter_context(TemporaryDirectory(prefix="correlator-")))
            stack.enter_context(claimed_scratch(self.path))
            self.snapshots = LmdbSnapshots(self.path, writable=True, sync=False)
            stack.enter_context(closing(self.snapshots))
            self.close = stack.pop_all().close

    def is_ahead_of(self, head: Head | None) -> bool:
        """Whether a server with that head has lost what it once had."""
        if self.head is None or head is None:
            return self.head is not None
        return head.owner == self.head.owner and head.version < self.head.version

    def catch_up(self, head: Head | None) -> None:
        """To that head, or a later one."""
        if head is None or head == self.head or self.is_ahead_of(head):
            return
        if self.head is not None and self.head.owner == head.owner:
            changes = self._remote.changes(self.head.version, head)
            if changes is not None:
                self.snapshots.apply(changes)
                self.head = head
                return
        with self._remote.everything() as (latest, rows):
            if not self.is_ahead_of(latest):
                self.snapshots.apply([Update([], rows)], replace=True)
                self.head = latest
