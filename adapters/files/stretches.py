"""Decodes a large file in stretches, so that idle processes can help before it is sorted."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import pairwise
from typing import Never

import msgspec

from ...runtime.errors import CorrelatorError
from ...runtime.events import Event, EventTypes, Failure, descendants, wire_name
from ..formats.problems import AmbiguousRow
from ..formats.reader import LINE_LIMIT, PIECE
from ..schema.kinds import Chooser
from ..schema.pages import Page
from ..settings import SourceSettings
from .content import Content
from .order import Share
from .reading import FileReader

_STRETCH_BYTES = 32 * PIECE
_OURS = __name__.partition(".")[0] + "."


class _Choice(msgspec.Struct, array_like=True):
    """What makes a `Chooser`, with classes by `_name`."""

    known: list[str]
    heard: list[str]
    listened: list[str]
    declared: str | None


class _Job(msgspec.Struct, array_like=True):
    path: str
    settings: SourceSettings
    choice: _Choice
    size: int
    start: int
    end: int
    line: int


def shared_pages(
    reader: FileReader, start: int, origin: int, share: Share | None
) -> Iterator[tuple[Page, int]]:
    """The reader's pages, with their rows numbered from `origin`. `share` maps `run_job`."""
    for page, reached in _pages(reader, start, share):
        page.origins = list(range(origin, origin := origin + len(page)))
        yield page, reached


def _pages(reader: FileReader, start: int, share: Share | None) -> Iterator[tuple[Page, int]]:
    schema, is_large = reader.schema, reader.end - start > 2 * _STRETCH_BYTES
    has_state = schema.numbers.doubts_points or schema.settings.ambiguous == "in order"
    stands_alone = schema.reader.starts_at_any_line and not (has_state or reader.is_old)
    if share and is_large and reader.content.in_place and stands_alone:
        for result in share(_jobs(reader, start)):
            if (pages := msgspec.msgpack.decode(result, type=list[msgspec.Raw] | None)) is None:
                break
            for packed in pages:  # one at a time, while each is in the cache
                page, start = msgspec.msgpack.decode(packed, type=tuple[Page, int])
                yield page, start
    yield from reader.pages(start)


def run_job(data: bytes) -> bytes:
    """Decode one stretch, or give up so that the rest of the file is read in one piece."""
    job, pages = msgspec.msgpack.decode(data, type=_Job), None
    if job.end - job.start < LINE_LIMIT and (chooser := _chooser(job.settings, job.choice)):
        with suppress(CorrelatorError):  # It is met again, in its turn.
            pages = _read(job, chooser)
    return msgspec.msgpack.encode(pages)


def _jobs(reader: FileReader, start: int) -> Iterator[bytes]:
    content, chooser = reader.content, reader.schema.chooser
    choice = _Choice(
        _known(),
        list(map(_name, chooser.types.listened.values())),
        list(map(_name, chooser.listened)),
        _name(chooser.declared) if chooser.declared else None,
    )
    path, settings = os.path.abspath(content.settings.path), msgspec.to_builtins(content.settings)
    for first, last in pairwise(content.cuts(start, reader.end, _STRETCH_BYTES)):
        line = content.line_number(first)
        yield msgspec.msgpack.encode(_Job(path, settings, choice, reader.end, first, last, line))


def _chooser(settings: SourceSettings, choice: _Choice) -> Chooser | None:
    """None unless this process has just the same classes, on which a row's fate depends."""
    classes = {_name(kind): kind for kind in descendants(Event)}
    given = {*choice.heard, *choice.listened, *filter(None, [choice.declared])}
    if choice.known != _known() or not given <= classes.keys():
        return None
    if any(choice.known.count(name) > 1 for name in given):
        return None
    types = EventTypes(classes[name] for name in choice.heard)
    listened = [classes[name] for name in choice.listened]
    return Chooser(settings, types, listened, classes.get(choice.declared or ""))


def _read(job: _Job, chooser: Chooser) -> list[msgspec.Raw] | None:
    pages = []
    with closing(Content(msgspec.structs.replace(job.settings, path=job.path))) as content:
        content.name = job.settings.path
        reader = FileReader(content, job.size, chooser)
        reader.schema.clock.dates.survey = _give_up
        content.known_line = job.start, job.line
        for rows, reached in reader.cut(job.start, job.end):
            if isinstance(rows, Failure) and content.format.has_header:
                return None  # The stretch may have ended inside a cell.
            page = msgspec.structs.replace(reader.schema.encode(rows), origins=[])
            pages.append(msgspec.Raw(msgspec.msgpack.encode((page, reached))))
    return pages


def _give_up() -> Never:
    raise AmbiguousRow("only the whole file can settle its dates")


def _known() -> list[str]:
    return sorted(name for name in map(_name, descendants(Event)) if not name.startswith(_OURS))


def _name(kind: type[Event]) -> str:
    return f"{kind.__module__}:{kind.__qualname__} {wire_name(kind)}"
