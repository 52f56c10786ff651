"""How far the sources have been read, and what is left to read after a restart."""

from zlib import crc32

import msgspec

from ...runtime.errors import StateError
from ..formats.json_reader import is_object
from ..formats.reader import LINE_LIMIT, PIECE
from ..ordering.wild_stamps import Plausible
from ..settings import source_of
from .content import Content

_START_AGAIN = "or use a new state directory to start again"
_HEAD_BYTES = 1024


class Extent(msgspec.Struct):
    """The bytes of one source that a segment has not finished with."""

    start: int
    end: int
    checksum: int
    """CRC-32 of all bytes before `end`."""
    time_settings: str
    head: int | None = None
    """CRC-32 of the first KiB, which rules out most other files."""
    half: int = 0
    """Where the last run ended, if that was inside the row at `start`."""


class Position(msgspec.Struct):
    """A place in a segment: the rows that were in the sources at one start, ordered together."""

    sources: dict[str, Extent]
    after: tuple[float, int] | None = None
    """In a segment that is sorted, the time and origin of the last row taken."""
    taken: int = 0
    """The position of the next row in the whole run's input."""
    latest: float | None = None
    """The last time in this segment, or in any before it."""
    plausible: Plausible | None = None
    """If the segment has wild stamps."""
    after_nanos: int | None = None
    """Those of the last row taken. None if version 0.1.0 took it, which did not sort by them."""
    has_first_names: bool = False
    """Whether that version began the segment, and so times are found only where it found them."""

    @property
    def unread(self) -> dict[str, Extent]:
        return {name: each for name, each in self.sources.items() if each.start < each.end}

    @property
    def unread_bytes(self) -> int:
        return sum(each.end - each.start for each in self.sources.values())


def plan_segments(
    contents: dict[str, Content], saved: bytes | None, fingerprint: bool
) -> list[Position]:
    """The segment that `saved` is in, if there is one, and then the rows that are new since."""
    try:
        old = Position({}) if saved is None else msgspec.msgpack.decode(saved, type=Position)
    except msgspec.DecodeError as error:
        raise StateError(f"the saved position of the input is damaged: {error}") from None
    known = _recognize(contents, old)
    if dropped := sorted(old.unread.keys() - contents.keys()):
        raise StateError(
            f"the source {dropped[0]!r} is gone from the app, but was not read to its end;"
            f" put it back, {_START_AGAIN}"
        )
    new = Position({})
    for name, content in contents.items():
        settings = content.settings
        times = [settings.time, settings.time_format, settings.zone, settings.ambiguous]
        time_settings = msgspec.json.encode(times)
        before = known.get(name) or Extent(0, 0, 0, "")
        if old.after and name in old.unread and before.time_settings != time_settings.decode():
            raise StateError(
                f"the time settings of {content.name} changed when it was partly read;"
                f" change them back, {_START_AGAIN}"
            )
        checksum = content.checksum(before.end, content.size, before.checksum) if fingerprint else 0
        start = _start_of_new_rows(content, before.end)
        head = content.checksum(0, min(content.size, _HEAD_BYTES)) if fingerprint else None
        half = before.end if start < before.end and not content.is_json_lines else 0
        new.sources[name] = Extent(
            start, content.size, checksum, time_settings.decode(), head, half
        )
    for name, extent in old.sources.items():
        # A source that was removed is remembered, so that its rows are not new if it comes back.
        new.sources.setdefault(name, extent)
    return [new] if saved is None else [old, new]


def _recognize(contents: dict[str, Content], old: Position) -> dict[str, Extent]:
    """What was read of each file, under whichever name. Gives `old` the names of today."""
    known, moves = {}, dict[str, str]()
    for name, content in contents.items():
        if (own := old.sources.get(name)) and _longest(content, {name: own}):
            known[name], moves[name] = own, name
    for name, content in contents.items():
        if (read := known[name].end if name in known else 0) < content.size:
            folder = source_of(name)
            others = {
                n: e for n, e in old.sources.items() if e.end > read and source_of(n) == folder
            }
            if former := _longest(content, others):
                known[name] = others[former]
                if moves.get(name) == name:
                    del moves[name]
                moves.setdefault(former, name)
    for name in sorted(old.sources.keys() & contents.keys() - moves.keys()):
        if name not in known or name in old.unread:
            change = "differs from"
            change = "is shorter than" if contents[name].size < old.sources[name].end else change
            raise StateError(
                f"{contents[name].name} {change} the input that the saved state was made from, and"
                f" only rows added at its end can be taken; put the file back, {_START_AGAIN}"
            )
    taken = set(moves.values())
    old.sources = {
        moves.get(n, n): e for n, e in old.sources.items() if n in moves or n not in taken
    }
    return known


def _longest(content: Content, extents: dict[str, Extent]) -> str | None:
    """The name of the longest whose bytes the content starts with."""
    found, at, checksum = None, 0, 0
    head = content.read(0, min(content.size, _HEAD_BYTES)) if extents else b""
    for name, extent in sorted(extents.items(), key=lambda each: each[1].end):
        if extent.end <= content.size and extent.head in (None, crc32(head[: extent.end])):
            checksum = content.checksum(at, at := extent.end, checksum)
            found = name if checksum == extent.checksum else found
    return found


def _start_of_new_rows(content: Content, old_end: int) -> int:
    """A row that was half written is read again, now that it is whole."""
    if old_end <= content.text_start:
        return content.text_start
    if old_end == content.size or content.format.is_xml:
        return old_end
    is_ended = any(each in b"\r\n" for each in content.read(old_end - 1, old_end + 1))
    if content.format.has_records:
        from ..formats.format import make_format

        form, rest = make_format(content.settings), b""
        if is_ended and form.is_text:
            return old_end
        at = content.text_start
        while at < old_end:
            rest += content.read(at, at := min(at + len(rest) + PIECE, old_end))
            rest = rest[sum(map(len, form.cut(rest, False))) :]
        return old_end - len(rest)
    if is_ended:
        return old_end
    tail = content.read(max(content.text_start, old_end - LINE_LIMIT), old_end)
    tail = tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :]
    if content.format.name == "jsonl" and (not content.is_json_lines or is_object(tail)):
        return old_end
    return old_end - len(tail)
