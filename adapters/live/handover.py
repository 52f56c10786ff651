"""Follows a file from where a run that took it as finite ended."""

from contextlib import closing

import msgspec

from ...runtime.errors import StateError
from ..files.content import PIECE, Content
from ..files.position import Position, plan_segments
from .decoder import Progress
from .followed_file import FollowedFile, bookmark
from .transport import Transport
from .turns import Place


def take_over(name: str, transport: Transport, files: bytes | None) -> Place | None:
    """`files` is the position of the finite sources. None if no part of this one was read."""
    extent = msgspec.msgpack.decode(files, type=Position).sources.get(name) if files else None
    if extent is None or not extent.end or not isinstance(transport, FollowedFile):
        return None
    source = transport.source
    if extent.start < extent.end or source.encoding is not None:
        advice = "finish that run first" if source.encoding is None else "use a new state directory"
        raise StateError(f"{source.path} was being read as a finite file; to follow it, {advice}")
    with closing(Content(source)) as content, open(source.path, "rb") as file:
        alone = msgspec.msgpack.encode(Position({name: extent}))
        offset = plan_segments({name: content}, alone, fingerprint=False)[-1].sources[name].start
        head = next(content.chunks(content.text_start, content.size, PIECE), b"")
        progress = Progress(head[: head.rfind(b"\n") + 1], line=content.line_number(offset))
        return Place(bookmark(file.fileno(), offset), progress)
