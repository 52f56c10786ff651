"""Brings the responses that sinks got from services back in, as input."""

import math

import msgspec

from ...adapters.courier import Response
from ...adapters.formats.problems import cause_of, shorten
from ...adapters.live.turns import AT_ONCE, Run, Turn
from ...adapters.schema.blocks import pack_events
from ...runtime.events import Event, Failure, wire_name
from ..app.catalog import Catalog


class Responses:
    def __init__(self, catalog: Catalog) -> None:
        self._ways = {}
        for name, channel in catalog.app.response_channels.items():
            reference = catalog.app.sinks[name].options["response"]
            self._ways[name] = catalog.event(reference, ("sinks", name, "response")), channel

    def take(
        self,
        waiting: list[Response],
        answered: dict[str, int],
        turn: Turn,
        clock: float | None,
        present: float,
    ) -> None:
        """Empties `waiting`. A call that a crash made twice has its first response only.

        `present` is how far the wall clock has come, and infinite for a run on event time.
        """
        key = AT_ONCE if clock is None or not math.isfinite(present) else max(clock, present)
        time = key if key > AT_ONCE else clock or 0.0
        for sink, number, text in waiting:
            if sink not in self._ways or number <= turn.answered.get(sink, answered.get(sink, 0)):
                continue
            (kind, channel), turn.answered[sink] = self._ways[sink], number
            try:
                turn.runs.append(Run(channel, [key], pack_events(kind, [_event(kind, text, time)])))
            except Exception as error:  # An event's __post_init__ may raise anything.
                cause = f"the response to sink {sink} is no {wire_name(kind)}: {cause_of(error)}"
                turn.failures.append(Failure(cause, text=shorten(text.decode())))
        waiting.clear()


def _event(kind: type[Event], text: bytes, time: float) -> Event:
    row, config = msgspec.json.decode(text), kind.__struct_config__
    row[config.tag_field] = config.tag
    row[kind.__struct_encode_fields__[kind.__struct_fields__.index("time")]] = time
    return msgspec.convert(row, kind, strict=False, str_keys=True)
