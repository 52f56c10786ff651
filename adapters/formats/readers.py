"""The reader of each input format."""

from ..files.content import Content
from ..schema.kinds import Chooser
from ..schema.rows import Reader, all_stamps
from ..settings import is_table
from .problems import RowError, Unreadable


def open_reader(content: Content, end: int, chooser: Chooser) -> Reader:
    """A reader of the bytes before `end`. Refuses a source whose first rows show it unusable."""
    reader = _open(content, end, chooser)
    if not content.is_live:
        reader.clock.dates.survey = lambda: all_stamps(_open(content, end, chooser))
    return reader


def _open(content: Content, end: int, chooser: Chooser) -> Reader:
    try:
        if is_table(content.settings):
            from ..sql.reader import SqlReader

            return SqlReader(content, end, chooser)
        if content.format.name == "jsonl":
            from .json_reader import JsonReader

            return JsonReader(content, end, chooser)
        if content.format.name == "xml":
            from .xml_reader import XmlReader

            return XmlReader(content, end, chooser)
        if content.format.name == "xes":
            from .xes_reader import XesReader

            return XesReader(content, end, chooser)
        if content.format.has_records:
            from .format_reader import open_format_reader

            return open_format_reader(content, end, chooser)
        from .csv_reader import CsvReader, MappedCsvReader

        reader = MappedCsvReader if content.is_mapped else CsvReader
        return reader(content, end, chooser)
    except RowError as error:
        raise Unreadable(content.name, str(error)) from None
