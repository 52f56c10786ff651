"""Rebuilds a context from a snapshot, and refuses by name what no longer fits the app."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import msgspec

from ..errors import StateError
from ..groups import Group
from ..monitors import Monitor
from .births import sort_by_age
from .moving import Mover
from .rebuilding import MISFITS, Rebuilder, misfit
from .records import GroupHead, Head, InstanceRow, serials_after
from .row_keys import parse_row, session_row, wake_row
from .saving import Saver
from .shelf import Shelf, Stored, StoredRows, stored_instances

_FEW = 10_000
"""Up to this many sessions of a class are restored at once, and more as they are needed."""

_KEEP = "to keep them under a new name, raise the monitor's version and move them in on_migrate"

_Rows = Callable[[bytes], Iterator[Stored]]
"""A monitor's instances whose row keys are of the given kind."""


class Restorer:
    """`heads` has one for each former partition. `partitions` is their number now."""

    def __init__(
        self,
        saver: Saver,
        stored: StoredRows,
        shelf: Shelf | None,
        heads: list[bytes],
        partitions: int,
    ) -> None:
        self.saver, self.context = saver, saver.context
        self._stored, self._shelf = stored, shelf
        self.heads = [msgspec.msgpack.decode(head, type=Head) for head in heads]
        self.head = self.heads[saver.partition % len(heads)]
        self._partitions = partitions
        self._journal = saver.start_journal()
        self.warnings: list[str] = []

    def restore(self, moved: bool, thorough: bool) -> list[Group]:
        """Returns the groups that were restored. The others have yet to be loaded.

        `moved` says that a key may now belong to another partition. With `thorough`, no session
        is left to be tried when it is needed.
        """
        context, head = self.context, self.head
        context.now, context.started, context.position = head.now, head.started, head.position
        context.serials = serials_after(max(h.serial for h in self.heads), self.saver.partition)
        self.saver.end_mark = head.end_mark
        if moved and any(each.end_mark and not each.end_mark.finished for each in self.heads):
            raise StateError(
                f"context {context.name} was stopped part of the way through on_end; let that"
                f" finish with the {len(self.heads)} partition(s) that it had"
            )
        restored = []
        for name in dict.fromkeys(name for each in self.heads for name in each.groups):
            heads = [each.groups[name] for each in self.heads if name in each.groups]
            if (group := self._heir(name)) is not None:
                self._restore_group(name, group, heads, moved, thorough)
                restored.append(group)
            elif next(stored_instances(self._stored.committed_rows, name), None):
                raise misfit(
                    name,
                    context.name,
                    "the app no longer has it as a persistent monitor",
                    f'if it has a new name, give the class renamed_from = "{name}"',
                )
        if lost := sorted(context.codec.names.lost_fields):
            self.warnings.append(
                f"the saved state of context {context.name} has values of {', '.join(lost)},"
                f" which no field takes any more; {_KEEP}"
            )
            context.codec.names.lost_fields.clear()
        return restored

    def _heir(self, name: str) -> Group | None:
        groups = [group for group in self.context.groups.values() if group.cls.persistent]
        renamed = [
            g for g in groups if g.cls.renamed_from == name and g.name not in self.head.groups
        ]
        return next((group for group in groups if group.name == name), next(iter(renamed), None))

    def _restore_group(
        self, name: str, group: Group, heads: list[GroupHead], moved: bool, thorough: bool
    ) -> None:
        head = self.head.groups.get(name, heads[0])
        head.forms = {key: form for each in heads for key, form in each.forms.items()}
        declared = {each.name for each in group.declarations.listeners}
        group.ranks |= {action: rank for action, rank in head.ranks.items() if action in declared}
        group.rank_listeners()
        rebuilder = Rebuilder(self.saver, group, head)
        afresh = moved or rebuilder.edited or name != group.name
        shelf = self._shelf if self.head.started and Shelf.suits(group) else None
        lazy = shelf is not None and head.sessions > _FEW and not (afresh or thorough)
        self.saver.loaded[group] = (heads[0] if moved else head).loaded
        rows = partial(stored_instances, self._stored.committed_rows, name)
        unkeyed = list(rows(b"i"))
        try:
            if not lazy:
                self._restore_sessions(rebuilder, rows, shelf, afresh)
            if moved:
                Mover(rebuilder, name, self.heads).move(unkeyed)
                for stored in unkeyed[self.saver.partition :: self._partitions]:
                    self._forget(stored)
            else:
                self._restore_unkeyed(rebuilder, unkeyed, afresh)
        except MISFITS as error:
            raise rebuilder.refusal(error) from None
        if names := rebuilder.unclaimed(has_seen_all=not lazy):
            self.warnings.append(
                f"the saved state of monitor {name} in context {self.context.name} has values of"
                f" {', '.join(names)}, which no attribute takes any more; {_KEEP}"
            )
        if lazy and shelf:
            shelf.adopt(rebuilder, head)
        elif not afresh:
            group.saved_timers = head.timers
        if rebuilder.migrating:
            group.log.info(
                f"migrated from version {rebuilder.before.version} to {rebuilder.now.version}",
                **({"dropped_listeners": dict(rebuilder.dropped)} if rebuilder.dropped else {}),
            )

    def _restore_unkeyed(self, rebuilder: Rebuilder, rows: list[Stored], afresh: bool) -> None:
        for row, value, nodes in rows:
            _, partition, number = parse_row(row)
            if partition == self.saver.partition:
                if afresh:
                    self._forget((row, value, nodes))
                saved, trees = rebuilder.read(value), rebuilder.trees(nodes)
                rebuilder.build(b"" if afresh else row, number, saved, trees)

    def _restore_sessions(
        self, rebuilder: Rebuilder, rows: _Rows, shelf: Shelf | None, afresh: bool
    ) -> None:
        """Those for which there is no room go to the shelf."""
        group = rebuilder.group
        if afresh:  # first, since `on_migrate` may give a session the key that another had
            self._forget_sessions(rebuilder, rows, shelf)
        built: list[Monitor] = []
        for (row, _, nodes), saved in self._own_sessions(rebuilder, rows):
            trees = rebuilder.trees(nodes)
            built.append(rebuilder.build(b"" if afresh else row, None, saved, trees))
            if afresh:
                self._check_key(group, vars(built[-1])["key"])
            if shelf is not None and len(built) >= shelf.part:
                shelf.let_go(built)
        if shelf is not None and group.shelved:
            shelf.stage()  # the saver looks for sessions with no row only among the last
        sort_by_age(group)

    def _check_key(self, group: Group, key: Any) -> None:
        rules = self.context.partition_rules
        if rules is not None and not rules.owns_session(group, key):
            raise ValueError("on_migrate gave it a key of another partition; migrate with one")
        if group.shelved and self._stored.get(session_row(group.name.encode(), key)) is not None:
            raise ValueError(f"two sessions have the key {key!r}")

    def _forget_sessions(self, rebuilder: Rebuilder, rows: _Rows, shelf: Shelf | None) -> None:
        gone = self._journal.gone
        for stored, saved in self._own_sessions(rebuilder, rows):
            self._forget(stored)
            if saved.wake is not None:
                gone.update(wake_row(n, saved.wake[0], stored[0]) for n in range(len(self.heads)))
            if shelf is not None and len(gone) >= shelf.part:
                shelf.let_go([])

    def _own_sessions(
        self, rebuilder: Rebuilder, rows: _Rows
    ) -> Iterator[tuple[Stored, InstanceRow]]:
        group, rules = rebuilder.group, self.context.partition_rules
        for stored in chain(rows(b"h"), rows(b"k")):
            saved = rebuilder.read(stored[1])
            if rules is None or rules.owns_session(group, rebuilder.key_of(saved)):
                yield stored, saved

    def _forget(self, stored: Stored) -> None:
        """A snapshot makes the deletions of all partitions before it writes anything."""
        self._journal.gone.update([stored[0], *(key for key, _ in stored[2])])
