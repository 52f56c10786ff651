"""What gives a run its input, and what every kind of input needs to know of the app."""

from typing import Protocol

from ...persistence.snapshots import Update
from ...runtime.events import Event, EventTypes
from ..app.catalog import Catalog
from ..coordinating.conductor import Conductor, no_clock
from ..coordinating.links import Address
from ..messages import Inspect, Status

LIVE_POSITION = b"L"
"""Starts the position of live input. That of finite files is a MessagePack map, which cannot."""


class Feed(Protocol):
    """Made from the app, the launch and `Ledger.input`. It refuses a position that does not fit."""

    live: bool
    """Whether it may never end, so that to be stopped is a normal end."""
    is_keeping_up: bool
    """Whether input is being taken as it comes, so that output should not wait for a snapshot."""

    @property
    def spacing(self) -> float:
        """How many intervals should lie between snapshots, given the size of its position."""
        return 1.0

    def has_unread(self) -> bool:
        """Whether there is, or may be, input that the saved position does not cover."""

    def prepare(self, catalog: Catalog, conductor: Conductor) -> dict[Address, Status]:
        """Called as the monitors start to load, and before any sink is opened.

        It calls `loaded` and returns what that gives.
        """

    def weaknesses(self) -> list[str]:
        """What start-up should say about input that a crash could lose."""
        return []

    def step(self, conductor: Conductor) -> bool:
        """Open at most one epoch, or wait for a moment. False at the end of the input."""

    def stop(self, conductor: Conductor) -> None:
        """The run was told to stop: open epochs for what has been read and cannot be again."""
        return None

    def position(self) -> bytes:
        """The place after the epochs opened so far, for a snapshot."""

    def cut(self) -> dict[str, Update]:
        """Rows for the same snapshot, of what is too large to be written with each position."""
        return {}

    def committed(self) -> None:
        """The snapshot with the last `position` is durable. Called on another thread."""
        return None

    def close(self) -> None:
        return None


def is_live_position(saved: bytes) -> bool:
    return saved.startswith(LIVE_POSITION)


def loaded(conductor: Conductor) -> dict[Address, Status]:
    """The status of each host, once its monitors have loaded or recovered."""
    conductor.finish_aside()
    return conductor.ask(Inspect())


def refuse_untimed(path: str, conductor: Conductor, statuses: dict[Address, Status]) -> None:
    """The input at `path` has no times. Raises if the app depends on time, or once it does."""
    conductor.untimed = path
    for address, status in statuses.items():
        if status.timed:
            raise no_clock(path, status.timed, address.context)


def input_types(
    catalog: Catalog, conductor: Conductor, statuses: dict[Address, Status]
) -> tuple[EventTypes, dict[str, list[type[Event]]], dict[str, type[Event]]]:
    """All the classes that input may have; by source, those listened for and the one declared."""
    inputs, declared = {}, {}
    for name, source in catalog.app.sources.items():
        readers = conductor.graph.readers(source.channel)
        listened = [
            n
            for a, status in statuses.items()
            if a.context in readers
            for n in status.listened.values()
        ]
        inputs[name] = list(map(catalog.names.find, dict.fromkeys(listened)))
        if source.event:
            declared[name] = catalog.event(source.event, ("sources", name, "event"))
    return EventTypes(kind for kinds in inputs.values() for kind in kinds), inputs, declared
