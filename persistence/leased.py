"""Snapshots on a server, written by the one run that holds the lease.

The lease only decides when another run may try. What keeps a former holder out is that each write
swaps the head, and fails if the head is not the writer's own. No clocks are compared.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from ..runtime.errors import CorrelatorError, StateError
from .lmdb_snapshots import LmdbSnapshots, as_stored
from .local_copy import LocalCopy
from .outages import Unavailable, patiently
from .remote import Head, Sighting, connect
from .snapshots import FORMAT_VERSION, Update

_BEATS_PER_LEASE = 6
_LOOK_EVERY = 0.1
_NOTHING = Update([], [])


class Manner(NamedTuple):
    """How a run waits for a store."""

    standby: bool
    stopping: Callable[[], bool]
    tell: Callable[[str], None]


class Stopped(CorrelatorError):
    """The run was told to stop before it had the store."""


class LeasedSnapshots:
    """Has the lease once it is made. Reads come from the local copy, and any thread may commit."""

    def __init__(self, url: str, name: str, lease: float, manner: Manner) -> None:
        process = f"process {os.getpid()} on {socket.gethostname()}"
        self._head = Head(FORMAT_VERSION, 0, os.urandom(8).hex(), process, lease)
        self._manner, self._former = manner, ""
        self._writing, self._closing = threading.Lock(), threading.Event()
        with ExitStack() as stack:
            self._remote = stack.enter_context(closing(connect(url, name, self._head.owner)))
            self._copy = stack.enter_context(closing(LocalCopy(self._remote)))
            self.path, self.weakness = self._copy.path, self._remote.weakness
            self.get, self.rows = self._copy.snapshots.get, self._copy.snapshots.rows
            while not patiently(self._take, manner.tell, self._will_not_wait):
                pass
            stack.callback(self._release)
            threading.Thread(target=self._keep_beating, daemon=True).start()
            self.close = stack.pop_all().close

    def commit(self, updates: Mapping[str, Update]) -> None:
        """Waits out an outage, unless the run is told to stop."""
        change = as_stored(updates)
        with self._writing:
            self._advance(lambda: change)
            self._copy.snapshots.apply([change])

    def replace_with(self, other: LmdbSnapshots) -> None:
        with self._writing:
            self._advance(lambda: Update([], other.stored()), replace_all=True)
            self._copy.snapshots.apply([Update([], other.stored())], replace=True)

    def _will_not_wait(self) -> bool:
        if self._manner.stopping():
            raise Stopped("interrupted")
        return not self._manner.standby

    def _take(self) -> bool:
        """False if another run was quicker."""
        found = self._watch()
        if found is not None and found.owner == self._head.owner:  # the reply to a swap was lost
            return True
        self._copy.catch_up(found)
        last, lost = self._copy.head, self._copy.is_ahead_of(found)
        if last is not None:
            self._former, self._head = last.owner, replace(self._head, version=last.version + 1)
            self._remote.evict(last.owner)
        if lost:
            self._manner.tell(f"{self._remote.name} has lost state; going on from the local copy")
        rows = self._copy.snapshots.stored() if lost else ()
        return self._remote.swap(found, self._head, Update([], rows), replace=lost)

    def _watch(self) -> Head | None:
        """The head, once it has been given up, or has shown no life for as long as its lease."""
        manner, began = self._manner, time.monotonic()
        before: Sighting | None = None
        was_held, changed_at = False, began
        while not manner.stopping():
            asked_at, seen = time.monotonic(), self._remote.look()
            head = seen.head
            if head is not None and head.owner == self._head.owner:
                return head
            if seen != before:
                before, changed_at = seen, time.monotonic()
            # A standby lets a primary that was started with it go first.
            if (head is None and not manner.standby) or (
                head is not None and head.released and (was_held or not manner.standby)
            ):
                return head
            if manner.standby and self._remote.keeps_changes:
                self._copy.catch_up(head)
            if (known := head or self._copy.head) is not None:
                was_held |= not known.released
                if asked_at - changed_at > known.lease:
                    return head
                if not manner.standby and changed_at - began > known.lease / 3 + _LOOK_EVERY:
                    raise StateError(
                        f"{self._remote.name} is in use by another run ({known.process});"
                        " stop it, or start this one with --standby"
                    )
            time.sleep(_LOOK_EVERY)
        raise Stopped("interrupted")

    def _advance(self, change: Callable[[], Update], replace_all: bool = False) -> None:
        new = replace(self._head, version=self._head.version + 1)
        write = partial(self._write, new, change, replace_all)
        patiently(write, self._manner.tell, self._manner.stopping)
        self._head = new

    def _write(self, new: Head, change: Callable[[], Update], replace_all: bool) -> None:
        while not self._remote.swap(self._head, new, change(), replace_all):
            found = self._remote.look().head
            if found == new:  # an earlier try worked, and its reply was lost
                return
            if found is not None and self._is_usurper(found):
                raise StateError(
                    f"another run ({found.process}) has taken over {self._remote.name},"
                    " so this one can commit nothing more"
                )
            if found == self._head:
                raise Unavailable(f"{self._remote.name} dropped the connection during a commit")
            self._manner.tell(f"{self._remote.name} has lost state; writing it all again")
            whole = Update([], self._copy.snapshots.stored())
            self._remote.swap(found, self._head, whole, replace=True)

    def _is_usurper(self, found: Head) -> bool:
        """The owner before this one is seen again only if the server has gone back in time."""
        return found.owner not in (self._head.owner, self._former)

    def _keep_beating(self) -> None:
        while not self._closing.wait(self._head.lease / _BEATS_PER_LEASE):
            with suppress(CorrelatorError):  # the next commit meets it too
                if (found := self._remote.beat()) is not None and self._is_usurper(found):
                    return

    def _release(self) -> None:
        """So that the next run need not wait for the lease to lapse."""
        self._closing.set()
        with suppress(Unavailable):
            last = replace(self._head, version=self._head.version + 1, released=True)
            self._remote.swap(self._head, last, _NOTHING)
