"""Events that are sent to a running correlator. They join the live input, and its log."""

import math
import time
from itertools import accumulate
from typing import TYPE_CHECKING

from ...adapters.decoding.blocks import Block, join_records
from ...adapters.decoding.kinds import Chooser
from ...adapters.files.segments import Batch
from ...adapters.live.decoder import LiveDecoder, Progress
from ...adapters.live.turns import AT_ONCE
from ...adapters.settings import SourceSettings, check_source
from ...runtime.durations import seconds
from ...runtime.errors import ConfigError, suggest
from ...runtime.events import EventTypes
from ..app.validation import describe_channel
from ..operating.desk import NotFound, Refused
from ..operating.figures import Taken

if TYPE_CHECKING:
    from ..operating.orders import Operator

_PROBLEMS = 10


class Sending:
    """One request's rows, which may come in many pieces."""

    def __init__(self, name: str, form: str, channel: str | None) -> None:
        self.taken = Taken()
        self._settings = SourceSettings(path=name, format=form, clock="wall")
        self._channel = channel
        self._decoder: LiveDecoder | None = None
        self._made_for: object = None

    def take(self, operator: "Operator", data: bytes, is_last: bool) -> None:
        """When it returns, the rows that `data` completes are in the input log."""
        conductor = operator.conductor
        while not conductor.make_room():
            conductor.open()
        clock, moves = conductor.ledger.clock, operator.sent_events_move_the_clock()
        now = operator.present()
        try:
            decoder = self._decoder_for(operator)
            piece = decoder.stream(data, is_last, time.time() if now is None else now, math.inf)
        except ConfigError as error:
            raise Refused(f"{error} ({self.taken.events:,} event(s) were taken)") from None
        count = len(piece.records)
        keys = [AT_ONCE if now is None else now] * count
        if moves:
            latest = time.time() + seconds(self._settings.max_ahead)
            times = [each if each <= latest else AT_ONCE for each in piece.times]
            keys = list(accumulate(times, max, initial=AT_ONCE if clock is None else clock))[1:]
        batch = Batch([], count, None, None, piece.failures)
        if count:
            records = join_records(piece.records)
            batch.blocks = [Block(self._settings.channel, records, count, 0, clocks=keys)]
            if keys[-1] > AT_ONCE:
                batch.opening = next(key for key in keys if key > AT_ONCE)
                batch.closing = keys[-1]
        if count or piece.failures:
            operator.live_feed.push(conductor, batch)
        self.taken.events += count
        self.taken.errors += len(piece.failures)
        for failure in piece.failures[: _PROBLEMS - len(self.taken.problems)]:
            self.taken.problems.append(f"{failure.file}:{failure.line}: {failure.cause}")

    def _decoder_for(self, operator: "Operator") -> LiveDecoder:
        """A change may bring other event classes in the middle of a request."""
        if self._decoder is None or self._made_for is not operator.listened:
            check_source(self._settings)
            channel = self._settings.channel = self._choose_channel(operator)
            readers, find = operator.conductor.graph.readers(channel), operator.catalog.names.find
            names = [
                n for at, own in operator.listened.items() if at.context in readers for n in own
            ]
            kinds = list(map(find, dict.fromkeys(names)))
            chooser = Chooser(self._settings, EventTypes(kinds), kinds, None)
            progress = self._decoder.progress if self._decoder else Progress()
            self._decoder = LiveDecoder(self._settings, chooser, progress, lambda warning: None)
            self._made_for = operator.listened
        return self._decoder

    def _choose_channel(self, operator: "Operator") -> str:
        """With none named, the default channel; or the only one that input comes on."""
        contexts = operator.conductor.graph.contexts.values()
        read = {channel for each in contexts for channel in each.channels}
        sent = {channel for each in contexts for channel in each.outputs}
        outer = read - sent - set(operator.conductor.graph.implicit)
        channel = self._channel
        if channel is None:
            channel = outer.pop() if len(outer) == 1 else ""
        if channel not in read:
            raise NotFound(f"no context reads {describe_channel(channel)}{suggest(channel, read)}")
        return channel
