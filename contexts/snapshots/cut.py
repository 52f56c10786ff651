"""Gathers a snapshot's rows from the hosts, at a moment when no epoch is in flight."""

from ...persistence.snapshots import Snapshots, Update
from ...runtime.errors import StateError
from ..coordinating.conductor import Conductor
from ..coordinating.shared_parts import SharedParts
from ..hosting.host import context_space
from ..messages import Save


def cut(conductor: Conductor, shared: SharedParts) -> dict[str, Update]:
    """Also brings the heads in the ledger up to date. The ledger's own update comes after."""
    heads = conductor.ledger.heads = {}
    updates: dict[str, Update] = {}
    for address, saved in sorted(conductor.ask(Save()).items()):
        heads.setdefault(address.context, []).append(saved.changes.head)
        before = updates.get(context_space(address.context), Update([], []))
        updates[context_space(address.context)] = Update(
            [*before.delete, *saved.changes.delete], [*before.put, *saved.changes.put]
        )
    return updates | shared.updates()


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
