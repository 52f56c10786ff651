"""How far the sources have been read, and what is left to read after a restart."""

import msgspec

from ...runtime.errors import StateError
from ..ordering.wild_stamps import Plausible
from .content import LINE_LIMIT, Content
from .order import is_json_object

_START_AGAIN = "or use a new state directory to start again"


class Extent(msgspec.Struct):
    """The bytes of one source that a segment has not finished with."""

    start: int
    end: int
    checksum: int
    """CRC-32 of all bytes before `end`."""
    time_settings: str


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
        before = old.sources.get(name) or Extent(0, 0, 0, "")
        _check_unchanged(content, before)
        if old.after and name in old.unread and before.time_settings != time_settings.decode():
            raise StateError(
                f"the time settings of {content.name} changed when it was partly read;"
                f" change them back, {_START_AGAIN}"
            )
        checksum = content.checksum(before.end, content.size, before.checksum) if fingerprint else 0
        start = _start_of_new_rows(content, before.end)
        new.sources[name] = Extent(start, content.size, checksum, time_settings.decode())
    for name, extent in old.sources.items():
        # A source that was removed is remembered, so that its rows are not new if it comes back.
        new.sources.setdefault(name, extent)
    return [new] if saved is None else [old, new]


def _check_unchanged(content: Content, before: Extent) -> None:
    if content.size < before.end or content.checksum(0, before.end) != before.checksum:
        change = "is shorter than" if content.size < before.end else "differs from"
        raise StateError(
            f"{content.name} {change} the input that the saved state was made from, and only"
            f" rows added at its end can be taken; put the file back, {_START_AGAIN}"
        )


def _start_of_new_rows(content: Content, old_end: int) -> int:
    if old_end <= content.text_start:
        return content.text_start
    if old_end == content.size or content.read(old_end - 1, old_end) in b"\r\n":
        return old_end
    if content.read(old_end, old_end + 1) in b"\r\n":
        return old_end
    if content.format.is_xml or content.format.name == "msgpack":
        return old_end
    if content.format.name != "jsonl":
        raise StateError(
            f"{content.name}:{content.line_number(old_end)}: this row was read when it had no line"
            f" end, and has grown since; put the file back, {_START_AGAIN}"
        )
    tail = content.read(max(content.text_start, old_end - LINE_LIMIT), old_end).rpartition(b"\n")[2]
    # Half a line of JSON gave no event, so it is read again now that it is whole.
    return old_end - len(tail) if content.is_json_lines and not is_json_object(tail) else old_end
