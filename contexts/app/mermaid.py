"""Draws a scenario or an app as Mermaid text."""

import re
from pathlib import PurePath

from ...adapters.settings import SinkSettings, SourceSettings
from ...persistence.urls import scheme_of
from ...runtime.monitors import METRICS
from ...runtime.scenarios.scenario import Scenario
from .config import App, ContextSettings
from .graph import Graph

# All but letters, digits and marks that mean nothing in a label. Mermaid finds its statement
# "direction LR" even inside quotes, and takes "_" at the edge of a word for emphasis.
_SYNTAX = re.compile(r"[^\w ,./-]|(?<![^\W_])_|_(?![^\W_])|(?<=direction) ", re.IGNORECASE)


def scenario_diagram(cls: type[Scenario]) -> str:
    """A state diagram. A transition with no target is drawn as a loop."""
    stages = cls._engine_machine.stages
    ids = {name: f"s{number}" for number, name in enumerate(stages)}
    lines = [f'state "{_text(name)}" as {ids[name]}' for name in stages]
    lines += ["[*] --> s0"] if stages else []
    for name, stage in stages.items():
        for arrow in stage.arrows.values():
            words = [arrow.name, arrow.trigger.words if arrow.trigger else ""]
            words += ["when true" if arrow.when else "", "" if arrow.target else "and stay"]
            label = _text(" ".join(filter(None, words)))
            lines.append(f"{ids[name]} --> {ids[arrow.target or name]} : {label}")
        if stage.final:
            lines.append(f"{ids[name]} --> [*]")
    return _diagram("stateDiagram-v2", lines)


def app_diagram(app: App) -> str:
    """A flowchart of sources, contexts and sinks, with channels as labels and feedback dotted.

    It shows what the config declares, so none of the app's code is imported.
    """
    graph = Graph(app.contexts, ())
    ids = {name: f"c{number}" for number, name in enumerate(app.contexts)}
    nodes, edges = [], []
    for number, (name, source) in enumerate(app.sources.items()):
        nodes.append(f"in{number}([{_label(name, _place(source, 'standard input'))}])")
        edges += [
            _edge(f"in{number}", ids[reader], source.channel)
            for reader in graph.readers(source.channel)
        ]
    for name, settings in app.contexts.items():
        nodes.append(f"{ids[name]}[{_context_label(name, settings)}]")
        edges += [
            _edge(ids[name], ids[edge.receiver], channel, edge.forward)
            for channel in dict.fromkeys([*settings.outputs, METRICS])
            for edge in graph.edges(name, channel)
        ]
    sinks = app.sinks or {"output": SinkSettings(path="-")}
    for number, (name, sink) in enumerate(sinks.items()):
        channels, events = sink.channels, sink.events
        nodes.append(f"out{number}[({_label(name, _place(sink))})]")
        taken = ", ".join([*(channel or "default" for channel in channels or ()), *(events or ())])
        edges += [_edge(context, f"out{number}", taken) for context in ids.values()]
    if app.errors is not None:
        nodes.append(f"errors[({_label('errors', _place(app.errors))})]")
        edges += [_edge(context, "errors", "") for context in ids.values()]
    return _diagram("flowchart LR", nodes + edges)


def _context_label(name: str, settings: ContextSettings) -> str:
    title = name if settings.partitions == 1 else f"{name}, {settings.partitions} partitions"
    monitors = [
        entry if isinstance(entry, str) else entry.name or entry.cls for entry in settings.monitors
    ]
    return _label(title, *(each.removesuffix(":*").rpartition(":")[2] for each in monitors))


def _edge(sender: str, receiver: str, words: str, forward: bool = True) -> str:
    if not forward:
        words = f"{words}, feedback" if words else "feedback"
    label = f"|{_label(words)}|" if words else ""
    return f"{sender} {'-->' if forward else '-.->'}{label} {receiver}"


def _place(end: SourceSettings | SinkSettings, stream: str = "standard output") -> str:
    return scheme_of(end.url) if end.url else _file(end.path, stream)


def _file(path: str, stream: str) -> str:
    return stream if path == "-" else PurePath(path).name


def _label(*lines: str) -> str:
    return f'"{"<br>".join(map(_text, lines))}"'


def _text(text: str) -> str:
    return _SYNTAX.sub(lambda found: f"#{ord(found[0])};", text)


def _diagram(kind: str, lines: list[str]) -> str:
    return "\n    ".join([kind, *lines]) + "\n"
