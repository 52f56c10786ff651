"""The two ways in which a segment's rows become batches: as they stand, or sorted."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from ...runtime.events import Failure
from ..schema.blocks import Block, BlockDecoder, join_records
from ..schema.dated import dated_times
from ..schema.pages import FAILED, Page, read_failure
from .content import Content
from .order import Chunk
from .position import Position
from .splitting import Span
from .spool import SOURCE_SHIFT, Spool, recut

_END_BYTES = 2048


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


Step = tuple[Batch, int]
"""A batch, and about how many bytes of the sources it stands for."""


def direct_batches(
    at: Position, content: Content, chunks: Iterable[Chunk], decoder: BlockDecoder, spans: bool
) -> Iterator[Step]:
    """Each chunk of an ordered JSON Lines file as it stands. Moves `at` past each batch."""
    [extent] = at.unread.values()
    line = content.line_number(extent.start)
    channel = content.settings.channel
    for chunk in chunks:
        start, end = extent.start, extent.start + chunk.size
        block = Block(channel, b"", chunk.lines, at.taken, file=content.name, first_line=line)
        if spans and content.in_place:
            path = os.path.abspath(content.settings.path)
            block = Span(*msgspec.structs.astuple(block), path=path, start=start, end=end)
            opening, closing = _time_span_from_ends(decoder, content, start, end)
        else:
            block.data = content.read(start, end)
            opening, closing = time_span(decoder, block.data)
        extent.start += chunk.size
        at.taken += chunk.lines
        line += chunk.lines
        yield Batch([block], chunk.rows, opening, closing, [], owners=chunk.owners), chunk.size


def time_span(decoder: BlockDecoder, data: bytes) -> tuple[float | None, float | None]:
    """The times of the first and last good line of JSON."""
    opening = _first_time(decoder, _lines_forward(data))
    return opening, None if opening is None else _first_time(decoder, _lines_backward(data))


def _time_span_from_ends(
    decoder: BlockDecoder, content: Content, start: int, end: int
) -> tuple[float | None, float | None]:
    """Reads the middle only if the ends have no good line."""
    head = content.read(start, min(end, start + _END_BYTES)).rpartition(b"\n")[0]
    tail = content.read(max(start, end - _END_BYTES), end).partition(b"\n")[2]
    found = _first_time(decoder, _lines_forward(head)), _first_time(decoder, _lines_backward(tail))
    return time_span(decoder, content.read(start, end)) if None in found else found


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


def untaken(at: Position, page: Page) -> Page:
    """Its rows that come after the position."""
    if at.after is None:
        return page
    nanos = [0] * len(page) if at.after_nanos is None else page.all_nanos
    last = at.after[0], at.after_nanos or 0, at.after[1]
    return page.where([row > last for row in zip(page.times, nanos, page.origins, strict=True)])


def sorted_pages(
    at: Position, spool: Spool, batch_bytes: int, how_many: Callable[[list[float]], int] = len
) -> Iterator[tuple[Page, list[Failure]]]:
    """The spooled rows in time order, good and bad apart. Moves `at` past each page.

    `how_many` is given the times of the next rows, and says how many of them the page may have.
    """
    for rest in recut(spool.pages(), batch_bytes):
        while rest:
            count = how_many(rest.times)
            page, rest = rest if count == len(rest) else rest.part(0, count), rest.part(count)
            if page:
                at.after = page.times[-1], page.origins[-1]
                at.after_nanos = page.nanos[-1] if page.nanos else 0
            failed = bisect_right(page.times, FAILED)
            yield page.part(failed), list(map(read_failure, page.records[:failed]))
    spool.close()
    at.after = at.after_nanos = None
    for extent in at.sources.values():
        extent.start = extent.end


def sorted_batches(
    at: Position, spool: Spool, channels: list[str], batch_bytes: int
) -> Iterator[Step]:
    size, done, rows = at.unread_bytes, 0, 0
    for good, failures in sorted_pages(at, spool, batch_bytes):
        rows += len(good) + len(failures)
        if good:
            sources = (origin >> SOURCE_SHIFT for origin in good.origins)
            blocks = channel_blocks(good.records, sources, channels, at.taken)
            batch = Batch(blocks, len(good), good.times[0], good.times[-1], failures)
        else:
            batch = Batch([], 0, None, None, failures)
        at.taken += len(good)
        before, done = done, size * rows // spool.rows
        yield batch, done - before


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
