"""Reads and edits a snapshot with none of the app's code."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from ...persistence.input_log import FOLDER_NAME, InputLog
from ...persistence.lmdb_snapshots import LmdbSnapshots
from ...persistence.snapshots import Snapshots, Update
from ...persistence.stored_log import StoredLog, has_records
from ...runtime.errors import ConfigError, StateError, suggest
from ...runtime.storing.codec import Codec
from ...runtime.storing.describing import Describer
from ...runtime.storing.records import Head, InstanceRow, NodeRow
from ...runtime.storing.row_keys import FIRST_INSTANCE, parse_row, parse_wake_row
from ...runtime.storing.shelf import by_instance
from ..feeds.live_state import decode_turn, read_state
from ..hosting.host import HostHead, context_space
from .ledger import Ledger, read_ledger


def overview(snapshots: Snapshots, ledger: Ledger) -> dict[str, Any]:
    contexts: dict[str, Any] = {}
    for name, heads in ledger.heads.items():
        monitors = {
            monitor: {"version": head.code.version, "instances": 0, "nodes": 0, "bytes": 0}
            for monitor, head in _heads(heads[0])[1].groups.items()
        }
        for row, value, nodes in by_instance(snapshots.rows(context_space(name), FIRST_INSTANCE)):
            counts = monitors.setdefault(
                parse_row(row)[0], {"instances": 0, "nodes": 0, "bytes": 0}
            )
            counts["instances"] += 1
            counts["nodes"] += len(nodes)
            counts["bytes"] += len(value) + sum(len(node) for _, node in nodes)
        contexts[name] = {"partitions": len(heads), "monitors": monitors}
    return {
        "finished": ledger.stage == "finished",
        "clock": ledger.clock,
        "events": ledger.totals.events,
        "emitted": ledger.totals.emitted,
        "errors": ledger.totals.errors,
        "feedback": sum(each.count for each in ledger.feedback.values()),
        "plugins": ledger.plugins,
        "contexts": contexts,
    }


def logged_events(snapshots: LmdbSnapshots) -> int:
    """How many came after the snapshot. Refuses a damaged log."""
    log = (
        StoredLog(snapshots) if has_records(snapshots) else InputLog(snapshots.folder / FOLDER_NAME)
    )

    def count(saved: bytes | None) -> int:
        return sum(decode_turn(record).rows for _, record in log.read(read_state(saved).turns))

    return at_position(snapshots, count)


def at_position[T](snapshots: Snapshots | None, look: Callable[[bytes | None], T]) -> T:
    """`look` at the saved position of the input; again if a run trims the log meanwhile."""

    def position() -> bytes | None:
        ledger = None if snapshots is None else read_ledger(snapshots)
        return None if ledger is None else ledger.input

    while True:
        saved = position()
        try:
            return look(saved)
        except StateError:
            if position() == saved:
                raise


def instances(
    snapshots: Snapshots, ledger: Ledger, context: str | None, monitor: str | None
) -> Iterator[dict[str, Any]]:
    """Each with its attributes, and the events that each of its partial matches holds."""
    for name in _contexts(ledger, context, monitor):
        for row, value, nodes in by_instance(snapshots.rows(context_space(name), FIRST_INSTANCE)):
            owner, partition, number = parse_row(row)
            if monitor in (None, owner):
                saved = InstanceRow(*Codec.unpack(value))
                place = (
                    {"key": Describer().data(saved.key)}
                    if number is None
                    else {"partition": partition, "id": number}
                )
                yield {
                    "context": name,
                    "monitor": owner,
                    **place,
                    "state": dict(zip(saved.names, Describer().many(saved.values), strict=True)),
                    "listeners": _listeners(nodes),
                }


def dropping(
    snapshots: Snapshots, ledger: Ledger, context: str | None, monitor: str
) -> dict[str, Update]:
    """The updates that make a snapshot forget a monitor, which the next run then loads afresh."""
    names = _contexts(ledger, context, monitor)
    if len(names) > 1:
        raise ConfigError(f"{monitor} is in the contexts {', '.join(names)}; add --context NAME")
    space, heads = context_space(names[0]), ledger.heads[names[0]]
    for number, packed in enumerate(heads):
        host, head = _heads(packed)
        head.groups.pop(monitor, None)
        host.guests.pop(monitor, None)
        host.context = msgspec.msgpack.encode(head)
        heads[number] = msgspec.msgpack.encode(host)
    prefix = monitor.encode() + b"\0"
    keys = [
        key
        for key, _ in snapshots.rows(space)
        if (parse_wake_row(key)[2] if key < FIRST_INSTANCE else key).startswith(prefix)
    ]
    return {space: Update(keys, [])} | ledger.update()


def _contexts(ledger: Ledger, context: str | None, monitor: str | None) -> list[str]:
    if context is not None and context not in ledger.heads:
        raise ConfigError(f"the state has no context {context!r}{suggest(context, ledger.heads)}")
    monitors = {
        name: {each for head in heads for each in _heads(head)[1].groups}
        for name, heads in ledger.heads.items()
        if context in (None, name)
    }
    names = [name for name in monitors if monitor is None or monitor in monitors[name]]
    if monitor is not None and not names:
        known = {each for own in monitors.values() for each in own}
        raise ConfigError(f"the state has no monitor {monitor!r}{suggest(monitor, known)}")
    return names


def _heads(packed: bytes) -> tuple[HostHead, Head]:
    host = msgspec.msgpack.decode(packed, type=HostHead)
    return host, msgspec.msgpack.decode(host.context, type=Head)


def _listeners(nodes: list[tuple[bytes, bytes]]) -> list[dict[str, Any]]:
    """Several nodes of one partial match may hold the same events, which are shown once."""
    listeners: list[dict[str, Any]] = []
    homes: dict[int, tuple[list[Any], list[Any] | None]] = {}
    """By node: what is shown of its listener, and of its partial match if it is in one."""
    for key, value in nodes:
        node = NodeRow(*Codec.unpack(value))
        matches, shown = homes[node.parent] if node.listener is None else ([], None)
        if node.listener is not None:
            action = node.listener if isinstance(node.listener, str) else node.listener[2]
            listeners.append({"action": action, "partial_matches": matches})
        shown = [] if shown is None and node.has_matched else shown
        homes[int.from_bytes(key[-8:])] = matches, shown
        for events in _events_held(node):
            if events and shown is not None and events not in shown:
                shown.append(events)
                matches.append(events)
    return listeners


def _events_held(node: NodeRow) -> list[list[Any]]:
    describer = Describer()
    bounds = [describer.many(node.bound or [])]
    tag = node.state[0] if node.has_matched and type(node.state) is list else None
    if tag == "dict":  # what the operands of & have matched
        bounds += [bound for _, found in describer.data(node.state) for bound in found]
    elif tag == "tuple" and len(node.state[1]) == 2 and type(node.state[1][0]) is list:  # repeat()
        bounds[0] += describer.data(node.state)[0]
    return [[event for event in bound if event is not None] for bound in bounds]
