"""Runs an app, and rolls it back to its last snapshot whenever one of its processes dies."""

from contextlib import ExitStack

from ...runtime.errors import CorrelatorError
from .. import logs
from ..snapshots.ledger import Totals
from .attempt import Attempt, Summary
from .launch import Launch
from .links import HostDied


def supervise(launch: Launch) -> Summary:
    with ExitStack() as stack:
        if launch.app.persistence is not None and launch.snapshots is None:
            from ...persistence.leased import Stopped
            from ..snapshots.takeover import take_store

            try:
                take_store(launch, stack)
            except Stopped:
                return Summary("stopped", Totals())
        stack.enter_context(launch.lasting)
        while True:
            launch.attempts += 1
            with ExitStack() as resources:
                attempt = Attempt(launch.app, launch, resources)
                try:
                    return attempt.run()
                except HostDied as death:
                    _judge(death, attempt, launch)


def _judge(death: HostDied, attempt: Attempt, launch: Launch) -> None:
    """Raises if the run cannot go on."""
    address = death.address
    partitions = attempt.conductor.graph.contexts[address.context].partitions
    part = f" (partition {address.partition + 1} of {partitions})" if partitions > 1 else ""
    what = f"the process of context {address.context}{part} {death.how}"
    if launch.snapshots is None:
        raise CorrelatorError(
            f"{what}, so the output is incomplete. With --state or [persistence] the run would"
            " have gone on from its last snapshot"
        )
    waiting = attempt.conductor.waiting[address]
    if doing := launch.suspects.died(address, waiting[0][0] if waiting else None):
        raise CorrelatorError(f"{what}, again and again, {doing}. The last snapshot is intact")
    logs.logger().warning(f"{what}; going back to the last snapshot")
