"""An event correlation engine: patterns across events and time, as Python classes."""

from msgspec import field

from .runtime.conditions import (
    above,
    at_least,
    at_most,
    below,
    between,
    one_of,
    other_than,
    regex,
    starts_with,
)
from .runtime.declarations import on
from .runtime.errors import ConfigError, CorrelatorError, DefinitionError, StateError
from .runtime.events import Event, Failure, Metric
from .runtime.expressions import param
from .runtime.monitors import Monitor, Session
from .runtime.patterns import Pattern, at, completed, every, match, repeat, unmatched, wait, within
from .runtime.plugins import Handle, Plugin, PluginHost, SharedPart
from .runtime.scenario_events import CreateScenario, DeleteScenario, EditScenario, ScenarioStatus
from .runtime.scenario_parts import State, output, transition
from .runtime.scenarios import Scenario
from .runtime.sequencer import Listener

__all__ = [
    "ConfigError",
    "CorrelatorError",
    "CreateScenario",
    "DefinitionError",
    "DeleteScenario",
    "EditScenario",
    "Event",
    "Failure",
    "Handle",
    "Listener",
    "Metric",
    "Monitor",
    "Pattern",
    "Plugin",
    "PluginHost",
    "Scenario",
    "ScenarioStatus",
    "Session",
    "SharedPart",
    "State",
    "StateError",
    "above",
    "at",
    "at_least",
    "at_most",
    "below",
    "between",
    "completed",
    "every",
    "field",
    "match",
    "on",
    "one_of",
    "other_than",
    "output",
    "param",
    "regex",
    "repeat",
    "starts_with",
    "transition",
    "unmatched",
    "wait",
    "within",
]
