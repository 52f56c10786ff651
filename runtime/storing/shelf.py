"""Sessions that are in the last snapshot but not in memory.

One comes back when an event has its key, or just before its first timer is due. It does so with
the serial numbers that it had, so nothing runs in another order for its having been away.

A session leaves once a snapshot has it. What goes through all of them cannot wait for that, so it
stages the changes so far, which are then read as if they were part of the snapshot.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from heapq import merge
from itertools import count, islice, takewhile
from operator import itemgetter
from typing import Any, Protocol

import msgspec

from ..errors import Fatal, StateError
from ..groups import Group
from ..monitors import Monitor
from ..source_events import SourceDown, SourceUp
from .births import all_ages, oldest_first
from .codec import Reader
from .rebuilding import MISFITS, Rebuilder
from .records import GroupHead, InstanceRow, Row, code_of
from .row_keys import FIRST_INSTANCE, parse_row, parse_wake_row, session_row, wake_row
from .saving import Saver

_RUN = 100_000
_BLOCK = 200
_AHEAD = 200

Stored = tuple[bytes, bytes, list[Row]]
"""The key and value of an instance's row, and the rows of its nodes."""


class StoredRows(Protocol):
    """A context's rows in the last snapshot that was committed, with the staged changes."""

    def get(self, key: bytes) -> bytes | None: ...

    def rows(self, start: bytes) -> Iterable[Row]:
        """In the order of their keys, from `start` on."""

    def committed_rows(self, start: bytes, /) -> Iterable[Row]:
        """The same without the staged changes."""

    def stage(self, delete: Iterable[bytes], put: Iterable[Row]) -> None:
        """The next snapshot takes them."""


class WakeUp(msgspec.Struct, eq=False):
    """Its serial is negative, so it runs before the timers of the sessions that it fetches."""

    shelf: Shelf
    due: float
    serial: int
    position: int = 0
    done: bool = False
    one_shot: bool = False

    def begin_at(self, start: float) -> None:
        """Nothing is shelved before the clock has started."""

    def expire(self) -> None:
        self.shelf.wake(self.due)


class Shelf:
    def __init__(self, saver: Saver, stored: StoredRows, budget: int) -> None:
        self._saver, self._context, self._stored = saver, saver.context, stored
        self._budget = budget
        self.part = budget // 8 + 1
        """How many sessions may come into memory between two calls of `let_go`."""
        self._rebuilders: dict[str, Rebuilder] = {}
        self._deleting: frozenset[bytes] | set[bytes] = frozenset()
        """Rows that the snapshot which is being committed deletes."""
        self._alarm: WakeUp | None = None
        self._serials = count(-1, -1)

    @staticmethod
    def suits(group: Group) -> bool:
        """Sessions stay in memory if a partial match of theirs could take a broadcast, or time
        an outage."""
        return (
            group.keyed
            and group.awaited_kinds().isdisjoint({SourceDown, SourceUp})
            and group.cls.persistent
            and not any(
                issubclass(kind, each) or issubclass(each, kind)
                for each in group.declarations.broadcast
                for kind in group.awaited_kinds()
            )
        )

    def is_crowded(self) -> bool:
        """Whether a snapshot should be taken now, so that sessions can leave."""
        journal = self._context.journal
        held = self._in_memory() + (len(journal.gone) // 2 if journal and self._rebuilders else 0)
        return held > self._budget * 5 // 4 and self._context.started

    def adopt(self, rebuilder: Rebuilder, head: GroupHead) -> None:
        """All of a group's sessions start out here."""
        group = rebuilder.group
        self._serve(rebuilder)
        group.shelved, group.saved_timers = head.sessions, head.timers
        for due, _ in islice(self._wake_rows(-math.inf), 1):
            self._arm(due)

    def forget(self, group: Group) -> None:
        """The monitor has been removed."""
        self._rebuilders.pop(group.name, None)

    def make_room(self) -> None:
        """Call it as a snapshot begins, when the one before is committed."""
        context, journal = self._context, self._context.journal
        if journal is None or not context.started:
            return
        excess = self._in_memory() - self._budget
        self._deleting = set(journal.gone) if excess > 0 or self._rebuilders else frozenset()
        if excess <= 0:
            return
        busy = {
            each if isinstance(each, Monitor) else each.listener.owner for each in journal.changed
        }
        groups = [group for group in context.groups.values() if self.suits(group)]
        for group in sorted(groups, key=lambda group: -len(group.sessions)):
            idle = (s for s in group.sessions.values() if s._engine_row and s not in busy)
            for session in list(islice(idle, max(excess, 0))):
                excess -= self._put_away(session)

    def let_go(self, sessions: list[Monitor]) -> None:
        """If memory is short, stage all changes and put these away. Empties the list.

        Nothing that is running or waiting its turn may refer to them.
        """
        journal = self._context.journal
        if journal is not None and self._in_memory() + len(journal.gone) > self._budget:
            self.stage()
            for session in sessions:
                if session._engine_alive and self.suits(session._engine_group):
                    self._put_away(session)
        sessions.clear()

    def stage(self) -> None:
        changes = self._saver.changes()
        if changes.delete or changes.put:
            self._stored.stage(changes.delete, changes.put)

    def each_session(self, group: Group) -> Iterator[Any]:
        """Oldest first. If there is no room, those that it fetches leave again."""
        fetched: list[Any] = []

        def fetch(key: Any) -> Any:
            if len(fetched) >= self.part:
                self.let_go(fetched)
            if (session := group.fetch and group.fetch(key)) is not None:
                fetched.append(session)
            return session

        try:
            shelved = self.by_age(group) if group.shelved else ()
            yield from oldest_first(group, all_ages(group), shelved, fetch)
            if fetched:
                self.let_go(fetched)
        except StateError as error:
            raise Fatal(str(error)) from None

    def by_age(self, group: Group) -> Iterator[tuple[int, Any]]:
        """The age and key of each stored session, oldest first. They wait packed, to be small."""
        codec, runs = self._context.codec, []
        pairs = ((saved.age, saved.key) for saved in self._saved(group))
        while run := sorted(islice(pairs, _RUN), key=itemgetter(0)):
            blocks = [codec.pack(run[at : at + _BLOCK]) for at in range(0, len(run), _BLOCK)]
            runs.append(pair for block in blocks for pair in codec.unpack(block))
        for age, key in merge(*runs, key=itemgetter(0)):
            yield age, Reader(codec.names).value(key)

    def last_deadline(self) -> float | None:
        """Of the sessions that are here."""
        return max(self._deadlines(), default=None)

    def horizon(self) -> float:
        """How far the clock can move without fetching more sessions than there is room for."""
        if not self._holds_any():
            return math.inf
        waking = self._wake_rows(math.nextafter(self._context.now, math.inf))
        return next((due for due, _ in islice(waking, self._budget // 4, None)), math.inf)

    def wake(self, time: float) -> None:
        """Fetch the sessions that are due, and a few of the next to save on look-ups."""
        self._alarm = None
        waking: list[tuple[float, bytes]] = []
        for due, row in self._wake_rows(time) if self._holds_any() else ():
            if due > time and len(waking) >= min(self._budget // 8, _AHEAD):
                self._arm(due)
                break
            waking.append((due, row))
        for due, row in waking:
            rebuilder = self._rebuilders.get(parse_row(row)[0])
            session = None if rebuilder is None else self._fetch_row(rebuilder, row)
            if session is not None and due <= time:
                self._context.touch(session)  # so that it gets a later wake-up row

    def _holds_any(self) -> bool:
        return any(each.group.shelved for each in self._rebuilders.values())

    def _sessions(self, group: Group) -> Iterator[Stored]:
        """Some may be in memory too, or be another partition's."""
        for stored in stored_instances(self._stored.rows, group.name):
            if parse_row(stored[0])[1] is None and not self._is_deleted(stored[0]):
                yield stored

    def _saved(self, group: Group) -> Iterator[InstanceRow]:
        read = self._rebuilders[group.name].read
        return (read(value) for _, value, _ in self._sessions(group))

    def _deadlines(self) -> Iterator[float]:
        rules = self._context.partition_rules
        for rebuilder in self._rebuilders.values():
            group, last = rebuilder.group, -math.inf
            for saved in self._saved(group) if group.shelved and group.is_timed else ():
                dues = [saved.deadline, saved.idle and saved.idle[0]]
                if (due := max((each for each in dues if each is not None), default=last)) > last:
                    key = rebuilder.key_of(saved)
                    if key not in group.sessions and (
                        rules is None or rules.owns_session(group, key)
                    ):
                        yield (last := due)

    def _serve(self, rebuilder: Rebuilder) -> None:
        group = rebuilder.group
        self._rebuilders[group.name] = rebuilder
        group.fetch = partial(self._fetch, rebuilder, group.name.encode())
        group.each_session = partial(self.each_session, group)
        self._context.dispatchers.clear()

    def _in_memory(self) -> int:
        return sum(len(each.sessions) for each in self._context.groups.values() if self.suits(each))

    def _put_away(self, session: Any) -> bool:
        context, group, wake = self._context, session._engine_group, session._engine_wake
        if group.name not in self._rebuilders:
            self._serve(Rebuilder(self._saver, group, GroupHead(code_of(group))))
        if wake is not None:
            if wake[0] <= context.now:
                context.touch(session)  # its wake-up row has passed, and must be written anew
                return False
            self._arm(wake[0])
        if group.needs_release:
            journal, context.journal = context.journal, None  # its rows stay
            if session._engine_idle is not None:
                session._engine_idle.cancel()
            for listener in list(session._engine_listeners or ()):
                listener.quit()
            context.journal = journal
        del group.sessions[session.key]
        group.shelved += 1
        return True

    def _fetch(self, rebuilder: Rebuilder, name: bytes, key: Any) -> Any:
        return self._fetch_row(rebuilder, session_row(name, key))

    def _fetch_row(self, rebuilder: Rebuilder, row: bytes) -> Any:
        try:
            value = self._stored.get(row)
            if value is None or self._is_deleted(row):
                return None
            return self._bring(rebuilder, row, value)
        except StateError as error:
            raise Fatal(str(error)) from None

    def _bring(self, rebuilder: Rebuilder, row: bytes, value: bytes) -> Any:
        """The session of that row, which may be in memory already, or be another partition's."""
        group, rules = rebuilder.group, self._context.partition_rules
        try:
            saved = rebuilder.read(value)
            key = rebuilder.key_of(saved)
            if key in group.sessions or not (rules is None or rules.owns_session(group, key)):
                return group.sessions.get(key)
            nodes = next(by_instance(self._stored.rows(row)))[2] if saved.listens else []
            group.shelved -= 1
            group.fetched += 1
            return rebuilder.build(row, None, saved, rebuilder.trees(nodes))
        except MISFITS as error:
            raise rebuilder.refusal(error) from None

    def _is_deleted(self, row: bytes) -> bool:
        assert self._context.journal is not None
        return row in self._context.journal.gone or row in self._deleting

    def _wake_rows(self, start: float) -> Iterator[tuple[float, bytes]]:
        for key, _ in self._stored.rows(wake_row(self._saver.partition, start, b"")):
            if key >= FIRST_INSTANCE or (parsed := parse_wake_row(key))[0] != self._saver.partition:
                return
            yield parsed[1:]

    def _arm(self, due: float) -> None:
        if self._alarm is not None:
            if self._alarm.due <= due:
                return
            self._alarm.done = True
            self._context.timers.cancelled()
        self._alarm = WakeUp(self, due, next(self._serials), self._context.position)
        self._context.timers.add(self._alarm)


def stored_instances(
    rows: Callable[[bytes], Iterable[Row]], monitor: str, kind: bytes = b""
) -> Iterator[Stored]:
    prefix = b"%b\0%b" % (monitor.encode(), kind)
    return by_instance(takewhile(lambda row: row[0].startswith(prefix), rows(prefix)))


def by_instance(rows: Iterable[Row]) -> Iterator[Stored]:
    instance: Stored | None = None
    for row in rows:
        if instance is not None and row[0][:-8] == instance[0]:
            instance[2].append(row)
        else:
            if instance is not None:
                yield instance
            instance = (*row, [])
    if instance is not None:
        yield instance
