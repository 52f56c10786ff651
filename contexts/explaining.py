"""Runs an app's files through its monitors in this process, with a tracer on."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import groupby

from ..adapters.files.content import Content
from ..adapters.files.reading import FileReader
from ..adapters.ordering.spool import SOURCE_SHIFT, Spool
from ..adapters.schema.blocks import Block, BlockDecoder, join_records
from ..adapters.schema.kinds import Chooser
from ..adapters.settings import SourceSettings, is_table, source_name
from ..adapters.sql.table_content import TableContent
from ..runtime.errors import ConfigError, suggest
from ..runtime.events import EventTypes
from ..runtime.explaining.tracer import Tracer
from .app.config import App
from .feeds.feed import input_types, loaded, refuse_untimed
from .harness import Harness


class Inquiry(Harness):
    """`errors` also gets the rows that cannot be read."""

    def __init__(self, app: App, tracer: Tracer, monitor: str | None) -> None:
        for context in app.contexts.values():
            context.partitions = 1
        self._begin_app(app, None, tracer)
        names = {name for host in self._links.hosts.values() for name in host.context.groups}
        if monitor is not None and monitor not in names:
            raise ConfigError(f"the app has no monitor {monitor!r}{suggest(monitor, names)}")

    def read_sources(self, most_errors: int) -> Iterator[str]:
        """Give all the input, in time order. Yields the place of each row that is an event."""
        assert self._tracer is not None
        sources = list(self._app.sources.values())
        with closing(Spool(None)) as spool:
            decoder = BlockDecoder(self._spool(spool, most_errors))
            for page in spool.pages():
                block = Block("", join_records(page.records), len(page), 0)
                events, positions, *_ = decoder.decode(block)
                origins = [divmod(page.origins[n], 1 << SOURCE_SHIFT) for n in positions]
                places = [f"{place_of(sources[number])}:{line}" for number, line in origins]
                self._tracer.places = dict(zip(map(id, events), places, strict=True))
                rows = zip(events, origins, strict=True)
                for channel, own in groupby(rows, lambda row: sources[row[1][0]].channel):
                    self.send(*(event for event, _ in own), channel=channel)
                self._tracer.places = {}
                self.emitted.clear()
                self.sent.clear()
                del self.errors[most_errors + 1 :]
                yield from places

    def _spool(self, spool: Spool, most_errors: int) -> EventTypes:
        """Each row's origin holds its line."""
        statuses = loaded(self._conductor)
        types, inputs, declared = input_types(self._catalog, self._conductor, statuses)
        with ExitStack() as stack:
            for number, (name, source) in enumerate(self._app.sources.items()):
                content = stack.enter_context(closing(_content(source)))
                chooser = Chooser(source, types, inputs[name], declared.get(name))
                reader = FileReader(content, content.size, chooser)
                if not reader.schema.timed and source.time is None:
                    refuse_untimed(place_of(source), self._conductor, statuses)
                for found, _ in reader.pages(0):
                    page, failures = found.sifted()
                    self.errors += failures
                    page.origins = [(number << SOURCE_SHIFT) + line for line in page.origins]
                    spool.add(page)
                    del self.errors[most_errors + 1 :]
        spool.finish()
        return types


def place_of(source: SourceSettings) -> str:
    """What stands before the number of a line, or of a table's row."""
    return source.path or str(source.options.get("table") or source_name(source))


def _content(source: SourceSettings) -> Content:
    return TableContent(source) if is_table(source) else Content(source)
