"""The names that `correlator` has."""

import importlib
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
from .runtime.scenarios.events import CreateScenario, DeleteScenario, EditScenario, ScenarioStatus
from .runtime.scenarios.parts import State, output, transition
from .runtime.scenarios.scenario import Scenario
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
    from .adapters.formats.format import Format
    from .contexts.embedded import Correlator
    from .runtime.evaluators import Notification, Operation, Sla, Threshold
else:
    # Each context's process imports this, and most have no use for these.
    _ON_FIRST_USE = {
        "Correlator": ".contexts.embedded",
        "Format": ".adapters.formats.format",
        **dict.fromkeys(("Notification", "Operation", "Sla", "Threshold"), ".runtime.evaluators"),
    }

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_ON_FIRST_USE[name], __package__), name)


__all__ = [
    "Aggregate",
    "CommitConflict",
    "ConfigError",
    "Correlator",
    "CorrelatorError",
    "CreateScenario",
    "DefinitionError",
    "DeleteScenario",
    "EditScenario",
    "Event",
    "Failure",
    "Format",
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
