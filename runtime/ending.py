"""Calls `on_end` a part at a time, so that snapshots in between can let sessions leave memory."""

from collections.abc import Iterator

from .groups import Group
from .monitors import Monitor
from .storing.births import all_ages, oldest_first
from .storing.records import EndMark
from .storing.saving import Saver
from .storing.shelf import Shelf

PART = 50_000
"""How many sessions a part has. It is fixed, since the order of output depends on it."""


class Ending:
    def __init__(self, saver: Saver, shelf: Shelf | None) -> None:
        self._saver, self._context, self._shelf = saver, saver.context, shelf
        self._turns: Iterator[Monitor] | None = None

    def step(self, epoch: int) -> bool:
        """Run the next part, and say whether more may follow. All parts have one epoch number."""
        context, mark = self._context, self._saver.end_mark
        if mark is None or mark.epoch != epoch:
            mark = self._saver.end_mark = EndMark(epoch)
            self._turns = None
        if mark.finished:
            return False
        self._turns = self._turns or self._instances(mark)
        sessions = 0
        for instance in self._turns:
            context.call(instance, None, instance.on_end)
            context.settle()
            sessions += instance._engine_id is None
            if sessions == PART:
                return True
        mark.finished = True
        return False

    def _instances(self, mark: EndMark) -> Iterator[Monitor]:
        for group in list(self._context.groups.values()):
            if group.overrides("on_end") and group.name not in mark.done:
                yield from self._sessions(group, mark)
                yield from (each for each in list(group.instances.values()) if each._engine_alive)
                mark.done.append(group.name)

    def _sessions(self, group: Group, mark: EndMark) -> Iterator[Monitor]:
        """Oldest first: those that were alive as the group's turn came, and still are."""
        ages = mark.ages.setdefault(group.name, all_ages(group))
        shelved = self._shelf.by_age(group) if self._shelf and group.shelved else ()
        return oldest_first(group, ages, shelved, lambda key: group.fetch and group.fetch(key))
