"""The first pass over a JSON Lines file: can it be sent to the contexts as it stands?"""

import os
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from itertools import pairwise
from typing import Any

import msgspec

from ...runtime.errors import CorrelatorError
from ..decoding.blocks import Heading
from ..decoding.dated import dated_times, line_moments, seconds_of, with_seconds
from ..settings import SourceSettings
from .content import Content
from .splitting import Split, Splitter

SECONDS_LIMIT = 1e11
"""As seconds this is the year 5138, as milliseconds 1973: larger times are in another unit."""

Share = Callable[[Iterable[bytes]], Iterable[bytes]]
"""Gives the results of jobs in their order, whichever processes do them."""

_JOB_BYTES = 8 << 20
_MOST_SPLIT_BYTES = 4 << 30  # a split keeps a byte in memory for each line

_headings = msgspec.json.Decoder(Heading)


class Chunk(msgspec.Struct, array_like=True, gc=False):
    size: int
    lines: int
    rows: int
    owners: bytes = b""
    """The partition of each line, if that is known."""


class _Job(msgspec.Struct, array_like=True):
    path: str
    start: int
    end: int
    chunk_bytes: int
    split: Split | None


class _Ordered(msgspec.Struct, array_like=True):
    chunks: list[Chunk]
    bounds: list[float]
    """The first and last time, if there is any."""


def ordered_chunks(
    content: Content,
    start: int,
    end: int,
    chunk_bytes: int,
    share: Share | None,
    split: Split | None = None,
) -> list[Chunk] | None:
    """The chunks of a file whose rows name their type and are in order of "time"."""
    split = split if end - start <= _MOST_SPLIT_BYTES else None
    # The first stretch is short, so that most files that will not do are given up at once.
    second = content.next_line((start // chunk_bytes + 1) * chunk_bytes, end)
    parts = [_scan(content, start, second, chunk_bytes, split)]
    if parts[0] is None:
        return None
    if share is None or not content.in_place or end - second <= _JOB_BYTES:
        parts.append(_scan(content, second, end, chunk_bytes, split))
    else:
        step = max(1, _JOB_BYTES // chunk_bytes) * chunk_bytes
        cuts = content.cuts(second, end, step)
        path = os.path.abspath(content.settings.path)
        jobs = [_Job(path, *span, chunk_bytes, split) for span in pairwise(cuts)]
        results = share([msgspec.msgpack.encode(job) for job in jobs])
        parts += map(msgspec.msgpack.Decoder(_Ordered | None).decode, results)
    ordered = [part for part in parts if part is not None]
    if len(ordered) < len(parts) or not in_order([t for part in ordered for t in part.bounds]):
        return None
    return [chunk for part in ordered for chunk in part.chunks]


def run_job(job: bytes) -> bytes:
    """Check one stretch of a file. Any process can do it."""
    path, *stretch = msgspec.structs.astuple(msgspec.msgpack.decode(job, type=_Job))
    with closing(Content(SourceSettings(path=path, format="jsonl"))) as content:
        try:
            return msgspec.msgpack.encode(_scan(content, *stretch))
        except CorrelatorError:  # The coordinator meets it again when it reads the file itself.
            return msgspec.msgpack.encode(None)


def _scan(
    content: Content, start: int, end: int, chunk_bytes: int, split: Split | None
) -> _Ordered | None:
    found, splitter = _Ordered([], []), Splitter(split) if split else None
    for data in content.chunks(start, end, chunk_bytes):
        lines = data.count(b"\n") + (not data.endswith(b"\n"))
        keyed = splitter.read(data, lines) if splitter else None
        ends = None if keyed else _dated_ends(data, lines)
        times, owners = keyed or (ends or line_times(data, lines), b"")
        if times is None or not in_order(times):
            return None
        if times:
            if not in_order([*found.bounds, times[0]]):
                return None
            found.bounds = [*(found.bounds or times)[:1], times[-1]]
        found.chunks.append(Chunk(len(data), lines, lines if ends else len(times), owners))
    return found


def _dated_ends(data: bytes, lines: int) -> list[float] | None:
    """The first and last of ISO times that are in order. The rest need not become numbers."""
    with suppress(TypeError, ValueError, RecursionError):
        if sorted(moments := line_moments(data, lines)) == moments:
            return seconds_of([moments[0], moments[-1]])
    return None


def in_order(times: list[float]) -> bool:
    return not times or (
        sorted(times) == times and times[0] > -SECONDS_LIMIT and times[-1] < SECONDS_LIMIT
    )


def line_times(data: bytes, lines: int) -> list[float] | None:
    """The times of the well-formed lines, or None if one of those lacks its heading."""
    with suppress(TypeError, ValueError, RecursionError):
        times: list[Any] = [heading.time for heading in _headings.decode_lines(data)]
        if len(times) == lines:
            return times
    if dated := dated_times(data, lines):
        return dated
    times = []
    for line in data.split(b"\n"):
        try:
            times.append(_time_of(line))
        except (ValueError, RecursionError):
            if is_json_object(line):
                return None
    return times


def _time_of(line: bytes) -> float:
    try:
        return _headings.decode(line).time
    except msgspec.ValidationError:
        return _headings.decode(with_seconds(line)).time


def is_json_object(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return line.lstrip().startswith(b"{")
