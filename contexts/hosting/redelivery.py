"""Gives a resubmitted event to what missed it, and to nothing that has had it."""

from collections.abc import Callable
from functools import partial

import msgspec

from ...runtime.context import Context
from ...runtime.events import Event, Internal


class Resubmitted(Internal, tag="correlator.Resubmitted"):
    """Goes to every partition of a context."""

    name: str
    json: bytes
    monitor: str | None = None
    action: str | None = None


def redeliver(context: Context, owns: Callable[[Event], bool], carrier: Resubmitted) -> None:
    kind = context.types.resolve(carrier.name)
    if kind is None:
        raise LookupError(f"the app no longer has the event type {carrier.name}")
    event = msgspec.json.decode(carrier.json, type=kind)
    if not owns(event):
        return
    if carrier.monitor is None:
        context.set_late(event.time if event.time < context.now else None)
        context.routed += [event, partial(context.set_late, None)]
        return
    group = context.groups.get(carrier.monitor)
    if group is None or not context.dispatchers.give_only(event, group, carrier.action):
        problem = LookupError(
            f"the resubmitted event was not delivered: {carrier.monitor} does not have exactly"
            f" one listener that takes it alone and calls {carrier.action}"
        )
        context.report(group, event, problem, action=carrier.action)
