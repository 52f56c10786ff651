"""Takes entries out of the error table and queues their events for the next run, in one commit."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from ...adapters.courier import Packet
from ...adapters.files.content import Content
from ...adapters.files.reading import FileReader
from ...adapters.formats.problems import is_shortened, row_failure
from ...adapters.formats.reader import Progress
from ...adapters.formats.rows import Rows
from ...adapters.live.decoder import LiveDecoder
from ...adapters.schema.blocks import Block, BlockDecoder, join_records
from ...adapters.schema.kinds import Chooser
from ...adapters.schema.pages import FAILED
from ...adapters.settings import SourceSettings, format_of, source_name
from ...adapters.sinks import encoder_for
from ...persistence.snapshots import Update
from ...runtime.events import Event, EventTypes, Failure, Record, wire_name
from ...runtime.outbox import Sent
from ..app.catalog import Catalog
from ..app.dry_run import dry_run
from ..coordinating import deliveries
from ..hosting.parcels import Packer
from ..hosting.redelivery import Resubmitted
from ..messages import Parcel
from . import error_table
from .error_table import Entry
from .ledger import Feedback, Ledger, Totals

_Route = tuple[str, str | None]
"""A context, and the channel on which an event reaches it, if any."""


class Unfit(Exception):
    """An entry cannot be resubmitted as it is, and stays in the table."""


class Resubmission:
    def __init__(self, catalog: Catalog, ledger: Ledger, entries: dict[int, Entry]) -> None:
        self._catalog, self._ledger, self._entries = catalog, ledger, entries
        self._hosts = dry_run(catalog, None, Ledger())
        self._graph = self._hosts[0].services.graph
        self._types = EventTypes(self._listened(list(catalog.app.contexts)))
        self._carriers: dict[_Route, list[Resubmitted]] = defaultdict(list)
        self._packets: list[Packet] = []
        self._runs: dict[str, str] = defaultdict(deliveries.new_run)
        self._rows_of = cache(self._read_again)
        self.taken: list[int] = []

    def add(self, number: int, correction: Any = None) -> None:
        """`correction` is an event, as JSON holds it, in place of the entry's. Raises Unfit."""
        entry = self._entries[number]
        failure = entry.failure
        if entry.sink is not None:
            self._send_again(entry.sink, entry.record, correction)
        elif failure.context is None:
            name = self._source_of(failure)
            channel = self._catalog.app.sources[name].channel
            event = self._event(correction, failure) if correction else self._reread(name, failure)
            for context in self._graph.readers(channel):
                self._carriers[context, channel].append(_carrier(event))
        elif failure.event is None:
            raise Unfit("it has no event: a timer, a hook or a plug-in failed")
        elif failure.action == "" or (failure.action and failure.monitor is None):
            raise Unfit("no action failed on it, so to deliver it again would double its effects")
        elif failure.context not in {*self._graph.contexts, *self._ledger.created}:
            raise Unfit(f"the app no longer has the context {failure.context}")
        else:
            event = self._event(correction or failure.event, failure)
            carrier = _carrier(event, failure.monitor, failure.action)
            self._carriers[failure.context, None].append(carrier)
        self.taken.append(number)

    def updates(self) -> dict[str, Update]:
        """The events wait as feedback, which the first epoch of the next run takes."""
        ledger, context = self._ledger, self._hosts[0].context
        packer = Packer(context.codec, context.types)
        for (receiver, channel), carriers in self._carriers.items():
            sent: list[Sent] = [(0.0, 0, order, each) for order, each in enumerate(carriers)]
            to = receiver if channel is None else channel
            parcel = Parcel(to, channel is None, (0, 0), *packer.pack(sent, _never), [])
            ledger.feedback.setdefault(ledger.epoch, Feedback()).parcels.append((receiver, parcel))
        if self.taken and ledger.stage == "finished":
            ledger.stage, ledger.totals = "input" if self._carriers else "finished", Totals()
        return ledger.update() | {
            error_table.SPACE: Update([number.to_bytes(8) for number in self.taken], []),
            deliveries.SPACE: Update([], list(map(deliveries.row_of, self._packets))),
        }

    def _send_again(self, sink: str, record: bytes, correction: Any) -> None:
        settings = self._catalog.app.sinks.get(sink)
        if settings is None or settings.url is None:
            raise Unfit(f"the app no longer has a sink {sink} with a url")
        if correction:
            record = encoder_for(settings)([self._event(correction, None)])
        number = self._ledger.ids[sink] = self._ledger.ids.get(sink, 0) + 1
        self._packets.append(Packet(sink, self._runs[sink], number, record))

    def _event(self, data: Any, failure: Failure | None) -> Event:
        if not isinstance(data, dict):
            raise Unfit("its event has no form in JSON; give one with --as")
        name, when = str(data.get("type")), failure.time if failure else self._ledger.clock or 0.0
        failed_on = failure.event if failure and isinstance(failure.event, dict) else {}
        kind = (self._types.resolve if name == failed_on.get("type") else self._types.find)(name)
        is_unheard = kind is None or (failure is not None and not self._types.is_heard(kind))
        if is_unheard and self._types.is_heard(Record):
            kind, data = Record, {"time": data.get("time", when), "kind": name, "fields": data}
        if kind is None:
            raise Unfit(f"the app has no event type {name!r}")
        try:
            return msgspec.json.decode(msgspec.json.encode({"time": when, **data}), type=kind)
        except Exception as error:  # An event's __post_init__ may raise anything.
            raise Unfit(f"it is not a {wire_name(kind)}: {error}") from None

    def _listened(self, contexts: list[str]) -> list[type[Event]]:
        hosts = [host for host in self._hosts if host.context.name in contexts]
        return [kind for host in hosts for kind in host.context.types.heard.values()]

    def _source_of(self, failure: Failure) -> str:
        """A file's path depends on the working directory, so failing that its name will do."""
        app = self._catalog.app
        masked = app.variables.masked
        names = {name: masked(source_name(each)) for name, each in app.sources.items()}
        for form in (str, os.path.basename):
            found = [
                name for name in names if form(names[name]) == form(masked(failure.file or ""))
            ]
            if len(found) == 1:
                return found[0]
        raise Unfit(f"the app does not have exactly one source that reads {failure.file}")

    def _chooser(self, name: str) -> Chooser:
        source = self._catalog.app.sources[name]
        declared = source.event and self._catalog.event(source.event, ("sources", name, "event"))
        read = EventTypes(self._listened(list(self._graph.readers(source.channel))))
        return Chooser(source, self._types, list(read.listened.values()), declared or None)

    def _reread(self, name: str, failure: Failure) -> Event:
        """With the app's present classes and settings."""
        source, text = self._catalog.app.sources[name], failure.text
        if (failure.line, text) in self._rows_of(name):
            when, record = self._rows_of(name)[failure.line, text]
            failures = [msgspec.msgpack.decode(record, type=Failure)] if when == FAILED else []
            records = [record]
        elif not text or is_shortened(text) or format_of(source).has_header:
            raise Unfit("its row can no longer be read whole; give the event with --as")
        else:
            decoder = LiveDecoder(source, self._chooser(name), Progress(), lambda _: None)
            piece = decoder.message(text.encode(), time.time(), math.inf)
            failures, records = piece.failures, piece.records
        if failures:
            raise Unfit(f"it still cannot be read: {failures[0].cause}")
        block = Block("", join_records(records), len(records), 0)
        if len(events := BlockDecoder(self._types).decode(block).events) != 1:
            raise Unfit("its row is not one event of a type that the app has")
        return events[0]

    def _read_again(self, name: str) -> dict[tuple[int | None, str | None], tuple[float, bytes]]:
        """By line and text, what the rows that failed are now, if their file is still there."""
        source = self._catalog.app.sources[name]
        lines = {entry.failure.line for entry in self._entries.values()}
        if not Path(source.path).is_file():
            return {}
        return dict(_rows_at(source, self._chooser(name), lines))


def _rows_at(
    source: SourceSettings, chooser: Chooser, lines: set[int | None]
) -> Iterator[tuple[tuple[int | None, str | None], tuple[float, bytes]]]:
    with closing(Content(source)) as content:
        reader = FileReader(content, content.size, chooser)
        for rows, _ in reader.cut(0):
            is_wanted = isinstance(rows, Rows) and not lines.isdisjoint(rows.lines)
            for one in reader.schema.singles(rows) if is_wanted else ():  # type: ignore[arg-type]
                if (line := one.lines[0]) in lines:
                    page, text = reader.schema.encode(one), reader.schema.text(one)
                    yield (
                        (line, row_failure("", line, "", text).text),
                        (page.times[0], page.records[0]),
                    )


def _carrier(event: Event, monitor: str | None = None, action: str | None = None) -> Resubmitted:
    return Resubmitted(wire_name(type(event)), msgspec.json.encode(event), monitor, action, time=0)


def _never(event: Event, error: Exception) -> None:
    raise error
