"""The MemoryStore of a host on another node. The keeper has the LMDB file, and runs each of the
host's transactions as a real one, so they exclude those of every other process."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

from ...memstore.database import OUTERMOST, Database, Write
from ...memstore.horizon import read_horizon
from ...memstore.plugin import MemoryStore, back_up, open_live
from ...memstore.shared import Address
from ...runtime.storing.records import Row

Step = tuple[Any, ...]
"""The name of a method of `_Client`, and its arguments."""

_MOST_DEFERRED = 1000
_FIRST_PAGE, _LAST_PAGE = 16, 4096


class _Client:
    """In the keeper: one thread of one host. LMDB ties a transaction to a thread."""

    def __init__(self, folder: str) -> None:
        self.thread = ThreadPoolExecutor(1)
        self._folder = folder
        self._levels: list[int] = []

    def run(self, steps: list[Step]) -> Any:
        """The result of the last."""
        return [getattr(self, name)(*arguments) for name, *arguments in steps][-1]

    def open(self, address: list[Any], max_bytes: int) -> None:
        self._address = Address(*address)
        with _opening:
            database = self._database = open_live(self._address, max_bytes)
        self.read, self.write, self.sync = database.read, database.write, database.sync

    def begin(self) -> None:
        self._levels.append(self._database.begin())

    def commit(self, depth: int) -> list[Write] | None:
        return self._database.commit(self._leave(depth))

    def roll_back(self, depth: int) -> None:
        if depth < len(self._levels):
            self._database.roll_back(self._leave(depth))

    def open_cursor(self, prefix: bytes, start: bytes) -> None:
        self._cursor = self._database.rows(prefix, start)

    def page(self, most: int) -> list[Row]:
        return list(islice(self._cursor, most))

    def close_cursor(self) -> None:
        self._cursor = iter(())

    def hand_over_changes(self) -> None:
        with self._database.transaction():  # no other thread adds to them meanwhile
            self._database.hand_over_changes()

    def purge(self, most: int) -> None:
        self._database.purge(read_horizon(self._address.horizon), most)

    def back_up(self, path: str) -> None:
        back_up(self._database, Path(self._folder, path))

    def _leave(self, depth: int) -> int:
        level = self._levels[depth]
        del self._levels[depth:]
        return level


_opening = threading.Lock()


class StoreOwner:
    """In the keeper."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._clients: dict[tuple[str, int], _Client] = {}

    def submit(self, host: str, thread: int, steps: list[Step]) -> Future[Any]:
        if (host, thread) not in self._clients:
            self._clients[host, thread] = _Client(self._folder)
        client = self._clients[host, thread]
        return client.thread.submit(client.run, steps)

    def forget(self, hosts: list[str]) -> None:
        for key in [key for key in self._clients if key[0] in hosts]:
            client = self._clients.pop(key)
            client.thread.submit(client.run, [("close_cursor",), ("roll_back", 0)])
            client.thread.shutdown(wait=False)


class _Pending(threading.local):
    def __init__(self, opening: Step) -> None:
        self.steps = [opening]
        self.depth = 0


class FarDatabase(Database):
    """A step that gives no answer travels with the next that does.

    So `put` takes one round trip and `mutate` two.
    """

    def __init__(self, address: Address, max_bytes: int) -> None:
        self._pending = _Pending(("open", address, max_bytes))

    def ask(self, *step: Any) -> Any:
        pending = self._pending
        steps, pending.steps = [*pending.steps, step], []
        return FarStore.call(threading.get_ident(), steps)

    def read(self, stored: bytes) -> Any:
        return self.ask("read", stored)

    def rows(self, prefix: bytes = b"", start: bytes = b"") -> Iterator[Row]:
        """A thread has one cursor. No caller keeps this suspended while it calls again."""
        self._defer("open_cursor", prefix, start)
        most = _FIRST_PAGE
        while len(page := self.ask("page", most)) == most:
            try:
                yield from page
            except GeneratorExit:
                self.ask("close_cursor")  # a reader that stayed would stop the reuse of pages
                raise
            most = min(16 * most, _LAST_PAGE)
        yield from page

    @property
    def in_transaction(self) -> bool:
        return self._pending.depth > 0

    def begin(self) -> int:
        self._defer("begin")
        self._pending.depth += 1
        return self._pending.depth - 1 or OUTERMOST

    def write(self, stored: bytes, record: bytes | None) -> None:
        self._defer("write", stored, record)

    def commit(self, level: int) -> list[Write] | None:
        self._pending.depth = max(level, 0)
        if level != OUTERMOST:
            self._defer("commit", level)
            return None
        return self.ask("commit", 0)  # type: ignore[no-any-return]

    def roll_back(self, level: int) -> None:
        self._pending.depth = max(level, 0)
        if level == OUTERMOST:
            self.ask("roll_back", 0)
        else:
            self._defer("roll_back", level)

    def hand_over_changes(self) -> None:
        self.ask("hand_over_changes")

    def sync(self) -> None:
        self.ask("sync")

    def close(self) -> None:
        """The file is the keeper's."""

    def _defer(self, *step: Any) -> None:
        if len(self._pending.steps) < _MOST_DEFERRED:
            self._pending.steps.append(step)
        else:
            self.ask(*step)


class FarStore(MemoryStore):
    call: ClassVar[partial[Any]]
    """Reaches `StoreOwner.submit` for this host. The actor sets it, as it has no other."""

    _database: FarDatabase

    def _open(self) -> Database:
        return FarDatabase(self._address, self.settings.max_bytes)

    def _purge(self, most: int) -> None:
        self._database.ask("purge", most)

    def _back_up(self, path: str | os.PathLike[str]) -> None:
        self._database.ask("back_up", os.fspath(path))
