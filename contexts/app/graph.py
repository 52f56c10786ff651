"""Who hears whom, and whether in the same epoch or as feedback."""

from collections.abc import Iterable
from graphlib import TopologicalSorter
from typing import NamedTuple

from ...runtime.monitors import METRICS
from .config import MAX_PROCESSES, ContextSettings


def too_many(context: str) -> str:
    return f"cannot create context {context}: an app has at most {MAX_PROCESSES} processes"


class Edge(NamedTuple):
    receiver: str
    forward: bool


class Graph:
    """Edges are taken in config order, and one that would close a cycle is feedback.

    Every context may send on the `implicit` channels, whose edges are taken last.
    """

    def __init__(self, contexts: dict[str, ContextSettings], implicit: Iterable[str]) -> None:
        self.contexts = dict(contexts)
        self.implicit = [METRICS, *implicit]
        self.upstream: dict[str, list[str]] = {name: [] for name in contexts}
        self._configured = list(contexts)
        self._edges: dict[tuple[str, str], list[Edge]] = {}
        self._readers: dict[str, list[str]] = {}
        for name, settings in contexts.items():
            self._connect(name, settings.outputs)
        for name in contexts:
            self._connect(name, self.implicit)
        order = TopologicalSorter(self.upstream).static_order()
        self.ranks = {name: rank for rank, name in enumerate(order)}

    def add(self, name: str, settings: ContextSettings) -> None:
        """A context that was created at run time. All that it sends is feedback."""
        self.contexts[name] = settings
        self.ranks[name] = len(self.ranks)
        self.upstream[name] = [
            sender
            for sender in self._configured
            if any(self.is_channel(sender, channel) for channel in settings.channels)
        ]
        self._edges.clear()
        self._readers.clear()

    def is_channel(self, sender: str, to: str) -> bool:
        return to in self.contexts[sender].outputs or to in self.implicit

    def readers(self, channel: str) -> list[str]:
        if channel not in self._readers:
            contexts = self.contexts.items()
            self._readers[channel] = [name for name, each in contexts if channel in each.channels]
        return self._readers[channel]

    def edges(self, sender: str, channel: str) -> list[Edge]:
        if (sender, channel) not in self._edges:
            self._edges[sender, channel] = [
                Edge(name, sender in self.upstream[name]) for name in self._hearers(sender, channel)
            ]
        return self._edges[sender, channel]

    def _hearers(self, sender: str, channel: str) -> list[str]:
        """A metric is routed in its own context, so that one does not get it again."""
        return [name for name in self.readers(channel) if name != sender or channel != METRICS]

    def _connect(self, sender: str, channels: Iterable[str]) -> None:
        for channel in channels:
            for name in self._hearers(sender, channel):
                if sender not in self.upstream[name] and name not in self._ancestors(sender):
                    self.upstream[name].append(sender)

    def _ancestors(self, name: str) -> list[str]:
        """Itself included."""
        found = [name]
        for each in found:
            found += [sender for sender in self.upstream[each] if sender not in found]
        return found
