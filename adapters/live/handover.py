"""Follows a file from where a run that took it as finite ended."""

from contextlib import closing
from pathlib import Path

import msgspec

from ...runtime.errors import StateError
from ..files.content import Content
from ..files.position import Position, plan_segments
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
        return Place(bookmark(Path(source.path), offset), progress)
