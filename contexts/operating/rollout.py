"""Makes a change in every host or in none, while no epoch is in flight.

A process that has imported code which is replaced cannot forget it. So its context is restored in
a new process, just as a recovery would do it, and the old one runs on if that fails.
"""

import re
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import msgspec

from ...runtime.errors import CorrelatorError
from ...runtime.groups import MonitorSpec
from ...runtime.storing.records import Changes, stable_text
from ..app.catalog import Catalog
from ..app.partitions import Partitioning
from ..coordinating.links import Address, HostDied, ReplaceableLinks
from ..hosting.isolation import is_uncommitted
from ..messages import Manage, Ready, Refusal, Status
from .changes import Draft
from .desk import Refused
from .figures import Changed

if TYPE_CHECKING:
    from .orders import Operator

_OFFLINE_REMEDY = re.compile(r"`correlator state drop STATE ([^`]*)`")


class Rollout:
    def __init__(self, operator: Operator) -> None:
        self._operator, self._conductor = operator, operator.conductor
        self._layouts = _layouts(operator.catalog)

    def make(self, draft: Draft) -> Changed:
        """Raises Refused if the run is as it was. It is durable once a snapshot follows."""
        operator, conductor = self._operator, self._conductor
        draft.load()
        renewed = self._to_renew(draft)
        kept = [address for address in conductor.waiting if address.context not in renewed]
        with ExitStack() as stack:
            trial = stack.enter_context(closing(operator.launch.links()))
            operator.launch.started()
            assert isinstance(trial, ReplaceableLinks)
            try:
                statuses = self._renew(renewed, draft, trial) if renewed else {}
                operator.ask("rehearse", [draft.amendments], None, kept)
                for address, names in operator.ask("listened", [], dict[str, str], kept).items():
                    statuses[address] = Status(names, None, 0, 0, None, 0, [])
                retype = operator.retyping(draft.catalog, statuses)
            except (Refused, LookupError, CorrelatorError) as error:
                if operator.launch.stopping or operator.is_saving:
                    raise
                operator.ask("undo", [], None, kept)
                problem = _OFFLINE_REMEDY.sub(r"`correlator remove \1`", str(error))
                raise Refused(problem) from None
            operator.ask("commit", [], None, kept)
            operator.links.adopt(trial)
        if conductor.split_context in renewed:
            conductor.split_context = None
        conductor.ledger.amendments = draft.amendments
        retype()
        operator.changed(draft.catalog, statuses)
        restarted = [name for each in statuses.values() for name in each.volatile]
        return Changed(draft.monitors, list(dict.fromkeys(restarted)))

    def _to_renew(self, draft: Draft) -> set[str]:
        layouts = _layouts(draft.catalog)
        renewed = {name for name in layouts if layouts[name] != self._layouts[name]}
        if draft.removed is not None and not is_uncommitted(draft.removed):
            renewed = set()  # the old layout serves the monitors that are left
        for address, files in self._operator.ask("imported", [], list[str]).items():
            if not draft.new_code.isdisjoint(files):
                renewed.add(address.context)
        return renewed

    def _renew(
        self, names: set[str], draft: Draft, trial: ReplaceableLinks
    ) -> dict[Address, Status]:
        operator, conductor = self._operator, self._conductor
        addresses = [address for address in conductor.waiting if address.context in names]
        starts = {address: conductor.start_of(address) for address in addresses}
        if operator.launch.snapshots is None:
            saved = operator.ask("hand over", [], Changes, addresses)
            for address, start in starts.items():
                own = [each for at, each in sorted(saved.items()) if at.context == address.context]
                start.heads = [each.head for each in own]
                start.rows = [row for each in own for row in each.put]
        else:
            operator.snapshot()
            starts = {address: conductor.start_of(address) for address in addresses}
        for start in starts.values():
            start.amendments = draft.amendments
        statuses: dict[Address, Status] = _exchange(trial, starts)
        _exchange(trial, dict.fromkeys(addresses, Manage("rehearse recovery")))
        for address, reply in _exchange(
            trial, dict.fromkeys(addresses, Manage("listened"))
        ).items():
            statuses[address].listened = msgspec.json.decode(reply.data)
        return statuses


def _exchange(trial: ReplaceableLinks, requests: dict[Address, Any]) -> dict[Address, Any]:
    replies: dict[Address, Any] = {}
    for address, request in requests.items():
        trial.send(address, request)
    while len(replies) < len(requests):
        try:
            received = trial.receive()
        except HostDied as death:
            raise Refused(f"the new process of {death.address.context} {death.how}") from None
        if received is None:
            continue
        address, reply = received
        if isinstance(reply, Refusal):
            raise Refused(reply.message)
        if isinstance(reply, Manage) and reply.problem is not None:
            raise Refused(reply.problem)
        if not isinstance(reply, Ready):
            replies[address] = reply
    return replies


def _layouts(catalog: Catalog) -> dict[str, str]:
    return {name: _layout(catalog, name, catalog.monitors(name)) for name in catalog.app.contexts}


def _layout(catalog: Catalog, name: str, specs: list[MonitorSpec]) -> str:
    """What a host settles as it starts, and so cannot change in place."""
    parts: list[Any] = []
    if any(map(is_uncommitted, specs)):
        parts.append([(spec.name, spec.params) for spec in specs])
    if catalog.app.contexts[name].partitions > 1:
        keyed = [spec.cls._engine_declarations for spec in specs if spec.cls._engine_keyed]
        parts.append(Partitioning(catalog, name, 0, specs).describe())
        parts.append({kind for each in keyed for kind in each.broadcast})
    return stable_text(parts)
