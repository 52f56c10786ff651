"""A table that is read once, as if it were a file of JSON Lines."""

from collections.abc import Iterator
from contextlib import closing, suppress

from ..files.content import Content
from ..live.transport import make_transport
from ..settings import STANDARD_STREAM, SourceSettings, source_name


class TableContent(Content):
    """The source must have `follow = false`. The rows are in the order of its cursor."""

    def __init__(self, settings: SourceSettings) -> None:
        super().__init__(SourceSettings(path=STANDARD_STREAM))
        self.settings, self.name = settings, source_name(settings)

    def _unpacked(self) -> Iterator[bytes]:
        with closing(make_transport(self.settings)) as table, suppress(EOFError):
            table.check({})
            table.open({})
            while True:
                if received := table.read(0):
                    yield received.data + b"\n"
