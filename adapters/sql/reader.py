"""Events from the rows that the SQL source gives as JSON Lines.

A value is converted to its field's type as a cell of CSV is: SQLite has 1 for true, and a key that
is a number in one system is text in another.
"""

from collections.abc import Iterator

import msgspec

from ...runtime.events import Failure
from ..files.content import Content
from ..formats.json_reader import cut_lines
from ..schema.kinds import Chooser
from ..schema.lookup import Lookup, Row
from ..schema.named_rows import NamedRowReader
from ..schema.numbers import Numbers
from ..schema.rows import Rows

_decode_row = msgspec.json.Decoder(Row).decode


class SqlReader(NamedRowReader):
    def __init__(self, content: Content, end: int, chooser: Chooser) -> None:
        super().__init__(content, end, chooser, Lookup(), Numbers(content.settings.decimal or "."))

    def cut(self, start: int) -> Iterator[Rows | Failure]:
        return cut_lines(self.content, start, self.end)

    def decode(self, raw: list[bytes]) -> list[Row]:
        return list(map(_decode_row, raw))

    def text(self, raw: bytes) -> bytes:
        return raw
