"""Rebuilds a context from a snapshot, and refuses by name what no longer fits the app."""

from collections.abc import Iterator
from itertools import takewhile

import msgspec

from .groups import ORIGINAL, Group
from .rebuilding import MISFITS, Rebuilder, misfit
from .records import GroupHead, Head, Row, serials_after
from .row_keys import parse_row, wake_row
from .saving import Saver
from .shelf import Shelf, StoredRows, by_instance, sort_by_age
from .streams.regrouping import can_regroup, regroup

_FEW = 10_000
"""Up to this many sessions of a class are restored at once, and more as they are needed."""

_Stored = tuple[bytes, bytes, list[Row]]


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
        self.saver.age = max(each.age for each in self.heads)
        restored = []
        for name in dict.fromkeys(name for each in self.heads for name in each.groups):
            heads = [each.groups[name] for each in self.heads if name in each.groups]
            if (group := self._heir(name)) is not None:
                self._restore_group(name, group, heads, shelf, moved)
                restored.append(group)
            elif next(self._rows(name), None):
                raise misfit(
                    name,
                    context.name,
                    "the app no longer has it as a persistent monitor (if it has a new name,"
                    f' give the class renamed_from = "{name}")',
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
        keyless: list[_Stored] = []
        try:
            for stored in self._rows(name, b"i" if lazy and shelf else b""):
                if moved and parse_row(stored[0])[1] is not None:
                    keyless.append(stored)
                else:
                    self._restore_instance(rebuilder, stored, afresh)
            if keyless:
                self._regroup(rebuilder, keyless)
        except MISFITS as error:
            raise rebuilder.refusal(error) from None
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

    def _restore_instance(self, rebuilder: Rebuilder, stored: _Stored, afresh: bool) -> None:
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
        may_move = afresh and number is None
        if may_move and rules and not rules.owns_session(rebuilder.group, vars(instance)["key"]):
            raise ValueError("on_migrate gave it a key of another partition; migrate with one")

    def _regroup(self, rebuilder: Rebuilder, former: list[_Stored]) -> None:
        """Make this partition's instance from that of each former one, and write it afresh."""
        group = rebuilder.group
        for row, value, _ in former:
            if (
                parse_row(row)[2] != ORIGINAL
                or rebuilder.read(value).names
                or not can_regroup(group)
            ):
                raise ValueError(
                    f"it has no key, and was saved with {len(self.heads)} partition(s)"
                )
        if rebuilder.edited or len(former) != len(self.heads):
            raise ValueError("it cannot move to other partitions once it is edited or has ended")
        trees = regroup(group, [rebuilder.trees(nodes) for _, _, nodes in former])
        rebuilder.build(b"", ORIGINAL, rebuilder.read(former[0][1]), trees)
        for stored in former[self.saver.partition :: self._partitions]:
            self._forget(stored)

    def _forget(self, stored: _Stored) -> None:
        """A snapshot makes the deletions of all partitions before it writes anything."""
        self._journal.gone.update([stored[0], *(key for key, _ in stored[2])])

    def _rows(self, monitor: str, kind: bytes = b"") -> Iterator[_Stored]:
        prefix = b"%b\0%b" % (monitor.encode(), kind)
        return by_instance(
            takewhile(lambda row: row[0].startswith(prefix), self._stored.rows(prefix))
        )
