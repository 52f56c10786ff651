"""Puts back into a logged turn the rows that the log names only by their Kafka offsets."""

from collections.abc import Callable
from functools import partial

from ...adapters.formats.rows import TICK
from ...adapters.kafka.rereader import Rereader
from ...adapters.kafka.source import KafkaSource
from ...adapters.live.decoder import LiveDecoder, Piece
from ...adapters.live.decoders import decode_together
from ...adapters.live.far_rows import Stretch
from ...adapters.live.inlet import Inlet
from ...adapters.live.turns import Run, Turn
from ...adapters.schema.blocks import join_records, pack_ignored
from ...adapters.settings import format_of
from ...persistence.outages import patiently
from ...runtime.errors import StateError
from .. import logs


class Rereading:
    """It waits out an outage, unless the run is `stopping`."""

    def __init__(self, inlets: list[Inlet], stopping: Callable[[], bool]) -> None:
        self._inlets, self._stopping = {each.name: each for each in inlets}, stopping
        self._open: dict[str, tuple[Rereader, LiveDecoder]] = {}

    def complete(self, turn: Turn) -> None:
        stretches, turn.stretches = turn.stretches, []
        for stretch in stretches:
            if stretch.source not in self._open:
                self._connect(stretch.source, turn)
            if stretch.run is not None:
                _fill(turn.runs[stretch.run], self._piece(stretch, None).records)
                continue
            assert turn.plain is not None
            [block] = turn.plain.blocks
            piece = self._piece(stretch, block.first_line)
            if piece.plain is not None:
                block.data, _, block.rows, turn.plain.count, _ = piece.plain
            else:
                if block.first_line is not None:  # or else they were logged
                    turn.failures += piece.failures
                block.data, block.first_line = join_records(piece.records), None
                block.rows = turn.plain.count = len(piece.records)

    def close(self) -> None:
        for rereader, _ in self._open.values():
            rereader.close()
        self._open.clear()

    def _connect(self, source: str, turn: Turn) -> None:
        inlet = self._inlets.get(source)
        if inlet is None or not isinstance(transport := inlet.receiver.transport, KafkaSource):
            raise StateError(
                f"the input log names Kafka messages of the source {source}, which the"
                " config no longer has; put it back for one run"
            )
        positions = [place.position for name, _, place, _ in turn.places if name == source]
        warn = logs.logger(source=source).warning
        rereader = patiently(partial(transport.rereader, positions), warn, self._stopping)
        self._open[source] = rereader, inlet.new_decoder()

    def _piece(self, stretch: Stretch, first_line: int | None) -> Piece:
        transport = self._inlets[stretch.source].receiver.transport
        rereader, decoder = self._open[stretch.source]
        warn = logs.logger(source=stretch.source).warning
        deliveries = patiently(partial(rereader.read, stretch.ranges), warn, self._stopping)
        decoder.progress.line = first_line or 1
        is_json = format_of(transport.source).name == "jsonl"
        return decode_together(decoder, is_json, deliveries, stretch.at, first_line is not None)


def _fill(run: Run, records: list[bytes]) -> None:
    """If messages have been deleted, or classes edited, there may be fewer rows now, or more.

    No row then gets an earlier clock reading than it had, and none is left out.
    """
    missing = len(run.keys) - len(records)
    run.records = [pack_ignored(TICK)] * missing + records
    run.keys = run.keys + run.keys[-1:] * -missing
