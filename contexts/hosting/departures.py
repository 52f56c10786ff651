"""Encodes what a context gave out in one epoch, for the sinks and for other contexts."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from typing import Any

from ...adapters.settings import SinkSettings
from ...adapters.sinks import encoder_for
from ...runtime.events import Event, Record, wire_name
from ...runtime.outbox import Stamp
from ..messages import Done, Output, Parcel
from .parcels import Packer
from .services import Services


class Departures:
    def __init__(self, services: Services, packer: Packer, sinks: dict[str, SinkSettings]) -> None:
        self.encoders: dict[str, Callable[[list[Event]], Any]] = {
            name: encoder_for(settings) for name, settings in sinks.items()
        }
        self.packs_unread = False
        """Whether to see that events could be sent even on a channel that no context reads."""
        self._services, self._context, self._packer, self._sinks = (
            services,
            services.context,
            packer,
            sinks,
        )

    def collect(self, done: Done) -> None:
        """Empties the context's outbox into `done`."""
        outbox = self._context.outbox
        done.emitted = len(outbox.emitted)
        if outbox.emitted:
            done.outputs = [self._output(name, sink) for name, sink in self._sinks.items()]
        services, graph = self._services, self._services.graph
        sender = graph.ranks[services.name], services.partition
        for to, sent in outbox.sent.items():
            by_name = not graph.is_channel(services.name, to)
            if by_name or graph.edges(services.name, to):
                packed = self._packer.pack(sent, partial(self._refuse, "send"))
                done.parcels.append(
                    Parcel(to, by_name, sender, *packed, list(services.known), services.late)
                )
            elif self.packs_unread:
                self._packer.pack(sent, partial(self._refuse, "send"))
        done.failures = outbox.failures
        outbox.clear()

    def _output(self, name: str, sink: SinkSettings) -> Output:
        outbox = self._context.outbox
        events, stamps = outbox.emitted, outbox.stamps
        if sink.channels is not None:
            channel = outbox.channels.get
            kept = [channel(index, "") in sink.channels for index in range(len(events))]
            events, stamps = _only(kept, events, stamps)
        if sink.events is not None:
            kinds = {kind: _is_named(kind, sink.events) for kind in set(map(type, events))}
            kept = [kinds[type(event)] for event in events]
            if kinds.get(Record) is False:
                named = (type(event) is Record and event.type in sink.events for event in events)
                kept = list(map(max, kept, named))
            events, stamps = _only(kept, events, stamps)
        encode = self.encoders[name]
        try:
            return Output(name, encode(events), len(events), stamps)
        except Exception:
            events, stamps = _only([self._fits(encode, each) for each in events], events, stamps)
            return Output(name, encode(events), len(events), stamps)

    def _fits(self, encode: Callable[[list[Event]], Any], event: Event) -> bool:
        try:
            encode([event])
        except Exception as error:
            self._refuse("emit", event, TypeError(f"it cannot be written to a sink: {error}"))
            return False
        return True

    def _refuse(self, action: str, event: Event, error: Exception) -> None:
        self._context.report(None, event, error, event.time, action)


def _is_named(kind: type[Event], names: Sequence[str]) -> bool:
    """By wire name or class name, its own or that of a base class."""
    short = {name.rpartition(":")[2] for name in names}
    bases = [base for base in kind.__mro__ if issubclass(base, Event)]
    return any(wire_name(base) in names or base.__name__ in short for base in bases)


def _only(
    kept: list[bool], events: list[Event], stamps: list[Stamp]
) -> tuple[list[Event], list[Stamp]]:
    return list(compress(events, kept)), list(compress(stamps, kept))
