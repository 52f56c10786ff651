"""Gathers a snapshot's rows from the hosts, at a moment when no epoch is in flight."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from ...adapters.scratch import scratch_file
from ...persistence.snapshots import Snapshots, Update
from ...runtime.errors import StateError
from ..coordinating.conductor import Conductor
from ..coordinating.links import Address
from ..coordinating.shared_parts import SharedParts
from ..hosting.host import context_space
from ..messages import Save, Saved


def cut(
    conductor: Conductor, shared: SharedParts, scratch: Path | None = None
) -> dict[str, Update]:
    """Also brings the heads in the ledger up to date. The ledger's own update comes after."""
    heads = conductor.ledger.heads = {}
    parts: dict[str, list[Update]] = {}
    for address, saved in sorted(conductor.ask(Save()).items()):
        heads.setdefault(address.context, []).append(saved.changes.head)
        own = parts.setdefault(context_space(address.context), [])
        own.append(Update(saved.changes.delete, saved.changes.put))
        if saved.has_more:
            own.append(_rest(conductor, address, scratch))
    return {space: _joined(own) for space, own in parts.items()} | shared.updates()


def _joined(parts: list[Update]) -> Update:
    return Update(chain(*(each.delete for each in parts)), chain(*(each.put for each in parts)))


def _rest(conductor: Conductor, address: Address, scratch: Path | None) -> Update:
    """Of a host whose changes may not fit in memory. They wait for the commit in a file."""
    replies: list[Saved] = []
    delete, put = _Spill(scratch), _Spill(scratch)
    while not replies or replies.pop().has_more:
        conductor.request(address, Save(rest=True), replies.append)
        conductor.wait()
        delete.add(replies[0].changes.delete)
        put.add(replies[0].changes.put)
    return Update(delete.items(), put.items())


class _Spill:
    def __init__(self, scratch: Path | None) -> None:
        self._place, self._sizes = scratch or "the temporary folder", list[int]()
        with self._naming_the_place():
            self._file = scratch_file(scratch)

    def add(self, items: list[Any]) -> None:
        with self._naming_the_place():
            self._sizes.append(self._file.write(msgspec.msgpack.encode(items)))

    def items(self) -> Iterator[Any]:
        with self._naming_the_place(), self._file as file:
            file.seek(0)
            for size in self._sizes:
                yield from msgspec.msgpack.decode(file.read(size))

    @contextmanager
    def _naming_the_place(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"cannot keep a snapshot's rows in {self._place}: {error}") from None


def check_contexts(conductor: Conductor, snapshots: Snapshots) -> None:
    """Refuse to leave behind the state of a context that the app no longer has."""
    ledger = conductor.ledger
    waiting = {name for feedback in ledger.feedback.values() for name, _ in feedback.parcels}
    for name in ledger.heads.keys() - conductor.graph.contexts.keys():
        if name in waiting or next(iter(snapshots.rows(context_space(name))), None):
            raise StateError(
                f"the saved state has the context {name}, which the app no longer has;"
                " put it back, or remove each of its monitors with `correlator state drop`"
            )
