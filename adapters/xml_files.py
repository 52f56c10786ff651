"""The elements of a source's content, for the formats that are XML."""

from collections.abc import Callable, Iterator

from ..runtime.errors import ConfigError
from ..runtime.events import Failure
from .content import PIECE, Content
from .xml_cutting import Cutter, Elements, Role


def cut_elements(
    content: Content, start: int, end: int, role: Callable[[str], Role], limit: int
) -> Iterator[tuple[Elements | Failure, int]]:
    """Those from `start` on, each with the offset that was reached."""
    cutter = Cutter(content.name, role, limit, is_utf8=content.encoding is not None)
    at = content.text_start
    head = content.read(at, min(at + PIECE, end))
    if head.strip() and b"<" not in head:
        raise ConfigError(f"{content.name}:1: this is not XML; check the source's format")
    # What lies before `start` is passed over, for its encoding and the elements that it opens.
    for stop in (start, end):
        while at < stop:
            step = min(at + max(PIECE, len(cutter.waiting)), stop)
            for found in cutter.feed(content.read(at, step), final=step == end):
                if step > start:
                    yield found, step
            at = step
