"""Rows that a reader on another node has decoded and keeps, and what stands for them here.

The coordinator gives them their turn as it does any rows. The input log names the messages that
they came from, and the hosts fetch them.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import msgspec

from ...runtime.events import Failure
from ..schema.blocks import Block, join_records

_unpack_records = msgspec.msgpack.Decoder(list[bytes]).decode
_unpack_picks = msgspec.msgpack.Decoder(list[bytes | tuple[int, int]]).decode


class Stock:
    """The rows of one answer of a reader, which last for as long as this does."""

    __slots__ = ("fetch", "reference")

    def __init__(self, reference: Any, fetch: Callable[[], bytes]) -> None:
        self.reference, self.fetch = reference, fetch


FarRecord = tuple[Stock, int]
"""In place of a record: its stock, and its place there."""


class FarPiece(msgspec.Struct, array_like=True):
    """In place of a decoder's Piece. Its lines count from 1."""

    ranges: list[Any]
    """By which the transport can read its messages again."""
    at: float
    """When it was read."""
    size: int
    lines: int
    rows: int
    failures: list[Failure]
    form: Literal["lines", "array", "records"]
    """What its stock is: the data of a block, in one of its two forms, or a list of records."""
    first: int = 0
    """The place of its first record in the list."""
    times: list[float] = []
    """On event time."""
    stock: Any = None


class Stretch(msgspec.Struct, array_like=True):
    """What the input log has of a FarPiece."""

    source: str
    ranges: list[Any]
    at: float
    run: int | None
    """Which of its turn's runs has its rows. None if they are the turn's `plain`."""


class FarBlock(Block, kw_only=True):
    """Its `data` says what to pick from `stocks`. If that is empty, the one stock is the data."""

    stocks: list[Stock]


def far_block(block: Block, records: Sequence[bytes | FarRecord]) -> Block:
    """`block` with these records."""
    places: dict[Stock, int] = {}
    place = places.setdefault
    picks: list[Any] = [
        (place(each[0], len(places)), each[1]) if type(each) is tuple else each for each in records
    ]
    if not places:
        return msgspec.structs.replace(block, data=join_records(picks))
    far = FarBlock(*msgspec.structs.astuple(block), stocks=list(places))
    far.data = msgspec.msgpack.encode(picks)
    return far


def near(block: Block) -> Block:
    """As it is encoded: with no stocks."""
    return Block(*msgspec.structs.astuple(block)[: len(Block.__struct_fields__)])


def records_of(stock: bytes) -> list[bytes]:
    return _unpack_records(stock)


def picked(picks: bytes, stocks: list[list[bytes]]) -> bytes:
    """The data of a FarBlock, from what it has in place of that."""
    found = _unpack_picks(picks)
    return join_records([e if isinstance(e, bytes) else stocks[e[0]][e[1]] for e in found])
