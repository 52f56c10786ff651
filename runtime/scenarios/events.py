"""The events that create, edit and delete instances of a scenario, and that report on them."""

from typing import Any, Literal

import msgspec

from ..events import Event

Change = Literal["created", "edited", "changed", "finished", "deleted"]


class CreateScenario(Event):
    """Starts an instance. Parameters that are left out take their defaults."""

    scenario: str
    instance: str
    params: dict[str, Any] = msgspec.field(default_factory=dict)


class EditScenario(Event):
    """Changes these parameters of a running instance."""

    scenario: str
    instance: str
    params: dict[str, Any]


class DeleteScenario(Event):
    """Ends a running instance."""

    scenario: str
    instance: str


class ScenarioStatus(Event):
    """All that is visible of an instance, given out each time that some of it changes."""

    scenario: str
    instance: str
    change: Change
    state: str
    params: dict[str, Any]
    outputs: dict[str, Any]


COMMANDS = (CreateScenario, EditScenario, DeleteScenario)
