"""An event correlation engine: patterns across events and time, as Python classes."""

import typing

from msgspec import field

from .memstore.events import RowChanged
from .memstore.optimistic import CommitConflict, Row
from .memstore.table import Table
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
from .runtime.events import Event, Failure, Metric, Record
from .runtime.expressions import param
from .runtime.monitors import Monitor, Session
from .runtime.paths import xpath
from .runtime.patterns import Pattern, at, completed, every, match, repeat, unmatched, wait, within
from .runtime.plugins import Handle, Plugin, PluginHost, SharedPart
from .runtime.scenario_events import CreateScenario, DeleteScenario, EditScenario, ScenarioStatus
from .runtime.scenario_parts import State, output, transition
from .runtime.scenarios import Scenario
from .runtime.sequencer import Listener
from .runtime.source_events import SourceDown, SourceUp
from .runtime.streams.aggregate import Aggregate
from .runtime.streams.builder import Stream, Window, stream
from .runtime.streams.functions import (
    collect,
    count,
    distinct_count,
    first,
    last,
    maximum,
    mean,
    minimum,
    nth,
    percentile,
    stddev,
    total,
    weighted_mean,
)

if typing.TYPE_CHECKING:
    from .runtime.evaluators import Notification, Operation, Sla, Threshold
else:

    def __getattr__(name: str) -> object:
        """Defining the evaluators plans a stream, which an app without them need not wait for."""
        if name not in ("Notification", "Operation", "Sla", "Threshold"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .runtime import evaluators

        return getattr(evaluators, name)


__all__ = [
    "Aggregate",
    "CommitConflict",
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
    "Notification",
    "Operation",
    "Pattern",
    "Plugin",
    "PluginHost",
    "Record",
    "Row",
    "RowChanged",
    "Scenario",
    "ScenarioStatus",
    "Session",
    "SharedPart",
    "Sla",
    "SourceDown",
    "SourceUp",
    "State",
    "StateError",
    "Stream",
    "Table",
    "Threshold",
    "Window",
    "above",
    "at",
    "at_least",
    "at_most",
    "below",
    "between",
    "collect",
    "completed",
    "count",
    "distinct_count",
    "every",
    "field",
    "first",
    "last",
    "match",
    "maximum",
    "mean",
    "minimum",
    "nth",
    "on",
    "one_of",
    "other_than",
    "output",
    "param",
    "percentile",
    "regex",
    "repeat",
    "starts_with",
    "stddev",
    "stream",
    "total",
    "transition",
    "unmatched",
    "wait",
    "weighted_mean",
    "within",
    "xpath",
]
