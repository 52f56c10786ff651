"""Events that are sent to a running correlator. They join the live input, and its log."""

import math
import time
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import accumulate
from typing import IO, TYPE_CHECKING

from msgspec.structs import replace

from ...adapters.files.content import Content
from ...adapters.files.position import Position
from ...adapters.files.reading import FileReader
from ...adapters.files.segments import sorted_pages
from ...adapters.formats.reader import PIECE, Progress
from ...adapters.formats.rows import TICK
from ...adapters.live.decoder import LiveDecoder, Piece
from ...adapters.live.turns import AT_ONCE
from ...adapters.ordering.batches import Batch
from ...adapters.ordering.spool import Spool
from ...adapters.schema.blocks import Block, join_records, pack_ignored
from ...adapters.schema.kinds import Chooser
from ...adapters.scratch import scratch_file
from ...adapters.settings import STANDARD_STREAM, SourceSettings, format_of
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
        self._document: IO[bytes] | None = None
        self._pieces: Generator[Piece] | None = None

    def take(self, operator: Operator, data: bytes) -> bool:
        """When it returns, the rows that `data` completes are in the input log.

        No data means the end, and is given again until this returns False.
        """
        conductor = operator.conductor
        while not conductor.make_room():
            conductor.open()
        present = operator.present()
        now = time.time() if present is None else present
        try:
            if format_of(self._settings).is_xml:
                piece = self._from_document(operator, data, now)
                has_more = piece is not None
            else:
                piece = self._decoder_for(operator).stream(data, not data, now, math.inf)
                has_more = bool(data)
        except ConfigError as error:
            raise Refused(f"{error} ({self.taken.events:,} event(s) were taken)") from None
        if piece is not None:
            self._push(operator, piece, present)
        return has_more

    def close(self) -> None:
        for each in self._pieces, self._document:
            if each is not None:
                with suppress(ValueError):  # At a stop it may still be running on another thread.
                    each.close()

    def _push(self, operator: Operator, piece: Piece, now: float | None) -> None:
        clock, count = operator.conductor.ledger.clock, len(piece.records)
        keys = [AT_ONCE if now is None else now] * count
        if moves := operator.sent_events_move_the_clock():
            latest = time.time() + seconds(self._settings.max_ahead)
            times = [each if each <= latest else AT_ONCE for each in piece.times]
            keys = list(accumulate(times, max, initial=AT_ONCE if clock is None else clock))[1:]
        batch = Batch([], count, None, None, piece.failures)
        if count:
            records = join_records(piece.records)
            batch.blocks = [Block(self._settings.channel, records, count, 0, clocks=keys)]
            batch.blocks[0].is_stamped = not moves
            if keys[-1] > AT_ONCE:
                batch.opening = next(key for key in keys if key > AT_ONCE)
                batch.closing = keys[-1]
        if count or piece.failures:
            operator.live_feed.push(operator.conductor, batch)
        self.taken.events += count - piece.records.count(pack_ignored(TICK))
        self.taken.errors += len(piece.failures)
        for failure in piece.failures[: _PROBLEMS - len(self.taken.problems)]:
            self.taken.problems.append(f"{failure.file}:{failure.line}: {failure.cause}")

    def _from_document(self, operator: Operator, data: bytes, now: float) -> Piece | None:
        """XML is kept until it is whole, and is then read as a file is."""
        self._document = self._document or scratch_file(None)
        if data:
            self._document.write(data)
            return Piece()
        if self._pieces is None:
            self._document.seek(0)
            settings = replace(self._settings, path=STANDARD_STREAM)
            content = Content(settings, stream=self._document)
            content.name = self._settings.path
            self._pieces = _in_time_order(content, self._chooser(operator), now)
        return next(self._pieces, None)

    def _decoder_for(self, operator: Operator) -> LiveDecoder:
        """A change may bring other event classes in the middle of a request."""
        if self._decoder is None or self._made_for is not operator.listened:
            chooser = self._chooser(operator)
            progress = self._decoder.progress if self._decoder else Progress()
            self._decoder = LiveDecoder(self._settings, chooser, progress, lambda _: None, True)
            self._made_for = operator.listened
        return self._decoder

    def _chooser(self, operator: Operator) -> Chooser:
        channel = self._settings.channel = self._choose_channel(operator)
        readers, find = operator.conductor.graph.readers(channel), operator.catalog.names.find
        names = [n for at, own in operator.listened.items() if at.context in readers for n in own]
        kinds = list(map(find, dict.fromkeys(names)))
        return Chooser(self._settings, EventTypes(kinds), kinds, None)

    def _choose_channel(self, operator: Operator) -> str:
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


def _in_time_order(content: Content, chooser: Chooser, now: float) -> Generator[Piece]:
    """Empty pieces come while it reads, so that the run has its turns meanwhile."""
    with closing(content), closing(Spool(None)) as spool:
        reader = FileReader(content, content.size, chooser)
        reader.schema.untimed_at = now
        for page, _ in reader.pages(0):
            spool.add(page)
            yield Piece()
        spool.finish()
        for page, failures in sorted_pages(Position({}), spool, PIECE):
            yield Piece(page.times, page.records, failures=failures)
