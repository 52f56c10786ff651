"""Rebuilds a context from a snapshot, and refuses by name what no longer fits the app."""

import msgspec

from ..errors import StateError
from ..groups import Group
from .moving import Mover
from .rebuilding import MISFITS, Rebuilder, misfit
from .records import GroupHead, Head, serials_after
from .row_keys import parse_row, wake_row
from .saving import Saver
from .shelf import Shelf, Stored, StoredRows, sort_by_age, stored_instances

_FEW = 10_000
"""Up to this many sessions of a class are restored at once, and more as they are needed."""


class Restorer:
    """`heads` has one for each former partition. `partitions` is their number now."""

    def __init__(
        self, saver: Saver, stored: StoredRows, heads: list[bytes], partitions: int
    ) -> None:
        self.saver, self.context, self._stored = saver, saver.context, stored
        self.heads = [msgspec.msgpack.decode(head, type=Head) for head in heads]
        self.head = self.heads[saver.partition % len(heads)]
        self._partitions = partitions
        self._journal = saver.start_journal()

    def restore(self, shelf: Shelf | None, moved: bool) -> list[Group]:
        """Returns the groups that were restored. The others have yet to be loaded.

        `moved` says that a key may now belong to another partition.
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
                self._restore_group(name, group, heads, shelf, moved)
                restored.append(group)
            elif next(stored_instances(self._stored, name), None):
                raise misfit(
                    name,
                    context.name,
                    "the app no longer has it as a persistent monitor",
                    f'if it has a new name, give the class renamed_from = "{name}"',
                )
        return restored

    def _heir(self, name: str) -> Group | None:
        groups = [group for group in self.context.groups.values() if group.cls.persistent]
        renamed = [
            g for g in groups if g.cls.renamed_from == name and g.name not in self.head.groups
        ]
        return next((group for group in groups if group.name == name), next(iter(renamed), None))

    def _restore_group(
        self, name: str, group: Group, heads: list[GroupHead], shelf: Shelf | None, moved: bool
    ) -> None:
        head = self.head.groups.get(name, heads[0])
        head.forms = {key: form for each in heads for key, form in each.forms.items()}
        declared = {each.name for each in group.declarations.listeners}
        group.ranks |= {action: rank for action, rank in head.ranks.items() if action in declared}
        group.rank_listeners()
        rebuilder = Rebuilder(self.saver, group, head)
        afresh = moved or rebuilder.edited or name != group.name
        lazy = not afresh and head.sessions > _FEW and self.head.started and Shelf.suits(group)
        self.saver.loaded[group] = (heads[0] if moved else head).loaded
        unkeyed: list[Stored] = []
        try:
            for stored in stored_instances(self._stored, name, b"i" if lazy and shelf else b""):
                if moved and parse_row(stored[0])[1] is not None:
                    unkeyed.append(stored)
                else:
                    self._restore_instance(rebuilder, stored, afresh)
            Mover(rebuilder, name, self.heads).move(unkeyed)
        except MISFITS as error:
            raise rebuilder.refusal(error) from None
        for stored in unkeyed[self.saver.partition :: self._partitions]:
            self._forget(stored)
        if lazy and shelf:
            shelf.adopt(rebuilder, head)
        elif not afresh:
            group.saved_timers = head.timers
        sort_by_age(group)
        if rebuilder.migrating:
            group.log.info(
                f"migrated from version {rebuilder.before.version} to {rebuilder.now.version}",
                **({"dropped_listeners": dict(rebuilder.dropped)} if rebuilder.dropped else {}),
            )

    def _restore_instance(self, rebuilder: Rebuilder, stored: Stored, afresh: bool) -> None:
        row, value, nodes = stored
        _, partition, number = parse_row(row)
        saved, rules = rebuilder.read(value), self.context.partition_rules
        if partition is None and rules is not None:
            if not rules.owns_session(rebuilder.group, rebuilder.key_of(saved)):
                return
        elif partition not in (None, self.saver.partition):
            return
        if afresh:
            self._forget(stored)
            if saved.wake is not None:
                rows = (wake_row(each, saved.wake[0], row) for each in range(len(self.heads)))
                self._journal.gone.update(rows)
        instance = rebuilder.build(b"" if afresh else row, number, saved, rebuilder.trees(nodes))
        may_move, key = afresh and number is None, vars(instance).get("key")
        if may_move and rules is not None and not rules.owns_session(rebuilder.group, key):
            raise ValueError("on_migrate gave it a key of another partition; migrate with one")

    def _forget(self, stored: Stored) -> None:
        """A snapshot makes the deletions of all partitions before it writes anything."""
        self._journal.gone.update([stored[0], *(key for key, _ in stored[2])])
