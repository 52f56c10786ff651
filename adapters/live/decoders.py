"""Picks the decoder for a live source, and has it take many messages at once."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

from ...runtime.events import Event
from ..formats.reader import Progress
from ..schema.blocks import all_plain
from ..schema.kinds import Chooser
from ..settings import has_plain_rows
from .decoder import LiveDecoder, Piece
from .transport import Received, Transport


def new_decoder(
    transport: Transport, chooser: Chooser, progress: Progress, warn: Callable[[str], None]
) -> LiveDecoder:
    kind = transport.decoder or LiveDecoder
    return kind(transport.source, chooser, progress, warn)


def may_be_plain(transport: Transport, listened: list[type[Event]]) -> bool:
    return has_plain_rows(transport.source) and all_plain(listened)


def is_json_lines(data: bytes) -> bool:
    """As opposed to a document, or to lines that end in CR alone."""
    return data.startswith(b'{"') and not (b"\r" in data and b"}\r{" in data)


def decode_together(
    decoder: LiveDecoder, is_json: bool, deliveries: Sequence[Received], now: float, plain: bool
) -> Piece:
    """The rows of all these messages, as one piece. If `plain`, they may be left as lines."""
    joined: list[Received] = []
    for joins, same in groupby(
        (each for each in deliveries if each.data),
        lambda each: is_json and not each.fields and is_json_lines(each.data),
    ):
        own = list(same)
        joined += [Received(b"\n".join([each.data.rstrip() for each in own]))] if joins else own
    plain_from, whole = -math.inf if plain and len(joined) == 1 else math.inf, Piece()
    for each in joined:
        piece = decoder.message(each.data, now, plain_from, each.fields)
        whole.times += piece.times
        whole.records += piece.records
        whole.failures += piece.failures
        whole.plain = piece.plain
    return whole
