"""The sinks that have a URL. With persistence, they get output once a snapshot holds it."""

import os
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from ...adapters.courier import Courier, Packet, Refusal, Response
from ...adapters.settings import SinkSettings
from ...adapters.sinks import make_sink
from ...persistence.snapshots import Snapshots, Update
from ...runtime.errors import StateError
from ...runtime.storing.records import Row
from .. import logs

SPACE = "deliveries"

BACKLOG_LIMIT = 16 << 20
"""No more input is taken while a sink has this many bytes to deliver."""


class Deliveries:
    def __init__(
        self,
        sinks: dict[str, SinkSettings],
        ids: dict[str, int],
        snapshots: Snapshots | None,
        stopping: Callable[[], bool],
        ring: Callable[[], None],
    ) -> None:
        self._ids, self._snapshots, self._stopping = ids, snapshots, stopping
        self._ring, self._responses = ring, deque[Response]()
        self.couriers: dict[str, Courier] = {}
        for name, settings in sinks.items():
            sink = make_sink(settings)
            sink.respond = partial(self._respond, name)
            if snapshots is not None:
                number = ids.setdefault(f"[identity] {name}", int(new_run(), 16))
                sink.identity = f"{number:016x}"
                sink.identified_after = ids.setdefault(f"[identified] {name}", ids.get(name, 0))
            keeps_apart = sink.keeps_batches and snapshots is not None
            self.couriers[name] = Courier(sink, logs.warn, keeps_apart)
        self._runs = {name: new_run() for name in sinks}
        self._held: dict[str, Packet] = {}
        self._held_data: dict[str, bytearray] = {}
        self._committing: list[Packet] = []
        self._delivered: list[Packet] = []
        self._forgetting: list[Packet] = []

    @property
    def has_changes(self) -> bool:
        return bool(self._held or self._delivered)

    @property
    def waiting_bytes(self) -> int:
        """Of the output that a snapshot would set going."""
        sizes = ((self.couriers[name], len(data)) for name, data in self._held_data.items())
        return sum(size for each, size in sizes if not each.is_occupied or size > BACKLOG_LIMIT)

    def open(self, recovering: bool) -> None:
        """A first run fails if a sink is out of reach, since its URL may be wrong."""
        for courier in self.couriers.values():
            courier.start(must_connect=not recovering)
        for _, row in self._snapshots.rows(SPACE) if self._snapshots else ():
            packet = msgspec.msgpack.decode(row, type=Packet)
            if packet.sink not in self.couriers:
                raise sink_is_gone(packet.sink)
            self.couriers[packet.sink].sink.earlier_runs.add(packet.run)
            self.couriers[packet.sink].add(packet)

    def write(self, name: str, data: bytes) -> None:
        packet = Packet(name, self._runs[name], self._ids.get(name, 0) + 1, data)
        self._ids[name] = packet.first + data.count(b"\n") - 1
        self.couriers[name].wait(BACKLOG_LIMIT, self._may_leave)
        if self._snapshots is None:
            self.couriers[name].add(packet)
        else:
            self._held.setdefault(name, packet)
            self._held_data.setdefault(name, bytearray()).extend(data)

    def refused(self) -> dict[str, list[Refusal]]:
        """By sink. Report them before the next `cut`, which forgets the events themselves."""
        failures = {}
        for name, courier in self.couriers.items():
            packets, refused = courier.collect()
            if self._snapshots is None:
                self._settle(packets)
            else:
                self._delivered += packets
            if refused:
                failures[name] = refused
        return failures

    def responses(self) -> list[Response]:
        """Take them after `refused`, so that none is missed whose event is being forgotten."""
        return [self._responses.popleft() for _ in range(len(self._responses))]

    def cut(self) -> dict[str, Update]:
        self._committing = [
            msgspec.structs.replace(packet, data=bytes(self._held_data.pop(name)))
            for name, packet in self._held.items()
        ]
        update = Update(list(map(_key, self._delivered)), list(map(row_of, self._committing)))
        self._held, self._delivered, self._forgetting = {}, [], self._delivered
        return {SPACE: update} if update.delete or update.put else {}

    def committed(self) -> None:
        packets, self._committing = self._committing, []
        self._settle(self._forgetting)
        for packet in packets:
            self.couriers[packet.sink].add(packet)

    def wait(self) -> list[str]:
        """Until all is delivered. Gives the sinks that were left, being down, at a stop."""
        return [each.name for each in self.couriers.values() if not each.wait(0, self._may_leave)]

    def close(self) -> None:
        for courier in self.couriers.values():
            courier.close()

    def _settle(self, packets: list[Packet]) -> None:
        for packet in packets:
            self.couriers[packet.sink].sink.settled = packet.first - 1

    def _respond(self, name: str, number: int, fields: dict[str, Any]) -> None:
        self._responses.append(Response(name, number, msgspec.json.encode(fields)))
        self._ring()

    def _may_leave(self) -> bool:
        return self._snapshots is not None and self._stopping()


def new_run() -> str:
    """New at each start, so that no id is used twice, not even by a run from a restored backup."""
    return os.urandom(8).hex()


def sink_is_gone(name: str) -> StateError:
    return StateError(
        f"the saved state has output for the sink {name}, which the app no longer has;"
        " put it back for one run"
    )


def row_of(packet: Packet) -> Row:
    return _key(packet), msgspec.msgpack.encode(packet)


def _key(packet: Packet) -> bytes:
    return packet.sink.encode() + b"\0" + packet.first.to_bytes(8)
