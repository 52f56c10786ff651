"""The two ways in which a segment's rows become batches: as they stand, or sorted."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator

import msgspec

from ...runtime.events import Failure
from ..ordering.batches import Batch, channel_blocks, time_span
from ..ordering.spool import SOURCE_SHIFT, Spool, recut
from ..schema.blocks import Block, BlockDecoder
from ..schema.pages import FAILED, Page, read_failure
from .content import Content
from .order import Chunk
from .position import Position
from .splitting import Span

_END_BYTES = 2048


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


def _time_span_from_ends(
    decoder: BlockDecoder, content: Content, start: int, end: int
) -> tuple[float | None, float | None]:
    """Reads the middle only if the ends have no good line."""
    head = content.read(start, min(end, start + _END_BYTES)).rpartition(b"\n")[0]
    tail = content.read(max(start, end - _END_BYTES), end).partition(b"\n")[2]
    found = time_span(decoder, head)[0], time_span(decoder, tail)[1]
    return time_span(decoder, content.read(start, end)) if None in found else found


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
