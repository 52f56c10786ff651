"""Rows in their order, as one epoch takes them."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from ...runtime.events import Failure
from ..schema.blocks import Block, BlockDecoder, join_records
from ..schema.dated import dated_times


class Batch(msgspec.Struct):
    """One epoch's input. `opening` and `closing` are the times of its first and last good row."""

    blocks: list[Block]
    count: int
    opening: float | None
    closing: float | None
    failures: list[Failure]
    late: int = 0
    """How many rows of live sources are older than the clock at which they are delivered."""
    owners: bytes = b""
    """If the order check made a split, the partition of each line of the one block."""


def add_times(batch: Batch) -> None:
    """Read any ISO times of its lines here, which spares the hosts that work."""
    for block in batch.blocks:
        if block.first_line is not None and block.data:
            block.times = dated_times(block.data, block.rows)


def time_span(decoder: BlockDecoder, data: bytes) -> tuple[float | None, float | None]:
    """The times of the first and last good line of JSON."""
    opening = _first_time(decoder, _lines_forward(data))
    return opening, None if opening is None else _first_time(decoder, _lines_backward(data))


def _first_time(decoder: BlockDecoder, lines: Iterable[bytes]) -> float | None:
    return next((time for time in map(decoder.time_of, lines) if time is not None), None)


def _lines_forward(data: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(data):
        end = data.find(b"\n", start) + 1 or len(data)
        yield data[start:end]
        start = end


def _lines_backward(data: bytes) -> Iterator[bytes]:
    end = len(data)
    while end > 0:
        start = data.rfind(b"\n", 0, end - 1) + 1
        yield data[start:end]
        end = start


def channel_blocks(
    records: Sequence[bytes], sources: Iterable[int], channels: list[str], first: int
) -> list[Block]:
    """`sources` gives the place in `channels` of each record's source."""
    if len(set(channels)) == 1:
        return [Block(channels[0], join_records(records), len(records), first)]
    indexes: dict[str, list[int]] = {channel: [] for channel in channels}
    for index, source in enumerate(sources):
        indexes[channels[source]].append(index)
    return [
        Block(
            channel,
            join_records([records[index] for index in own]),
            len(own),
            first + own[0],
            [first + index for index in own],
        )
        for channel, own in indexes.items()
        if own
    ]
