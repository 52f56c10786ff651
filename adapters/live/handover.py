"""Follows a file from where a run that took it as finite ended."""

from contextlib import closing, suppress
from pathlib import Path

import msgspec

from ...runtime.errors import StateError
from ..files.content import Content
from ..files.position import Position, plan_segments
from ..formats.format import make_format
from ..formats.reader import PIECE, Progress
from ..settings import source_of
from .bookmarks import bookmark
from .followed_file import FollowedFile
from .transport import Transport
from .turns import Place


def take_over(name: str, transport: Transport, files: bytes | None) -> Place | None:
    """`files` is the position of the finite sources. None if no part of this one was read."""
    extents = msgspec.msgpack.decode(files, type=Position).sources if files else {}
    extents = {
        n: each for n, each in extents.items() if each.end and source_of(n) == source_of(name)
    }
    if not extents or not isinstance(transport, FollowedFile):
        return None
    source = transport.source
    if any(each.start < each.end for each in extents.values()) or source.encoding is not None:
        advice = "finish that run first" if source.encoding is None else "use a new state directory"
        raise StateError(f"{source.path} was being read as a finite file; to follow it, {advice}")
    with closing(Content(source)) as content:
        read = msgspec.msgpack.encode(Position(extents))
        offset = plan_segments({name: content}, read, fingerprint=False)[-1].sources[name].start
        if offset == content.text_start:
            return None
        head = next(content.chunks(content.text_start, content.size, PIECE), b"")
        progress = Progress(head[: head.rfind(b"\n") + 1], line=content.line_number(offset))
        if content.format.has_records:
            progress.state = _state_at(content, offset)
        return Place(bookmark(Path(source.path), offset), progress)


def _state_at(content: Content, end: int) -> bytes:
    """What a `Format` has kept of the records before `end`, such as a header or a year."""
    form, rest = make_format(content.settings), b""
    start = max(content.text_start, end - PIECE if form._lines_stand_alone else 0)
    for piece in content.pieces(start, end):
        records = form.cut(rest := rest + piece, False)
        rest = rest[sum(map(len, records)) :]
        for record in records:
            with suppress(Exception):  # The run that took it has reported it.
                form.decode(record)
    return msgspec.msgpack.encode(form.state)
