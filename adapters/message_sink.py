"""What the sinks share that send events as messages, in any format and with an id each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..persistence.outages import Unavailable
from ..persistence.urls import shown
from ..runtime.events import Event
from .endpoints import Refused
from .files.output import encode_json, split_records, with_ids
from .placeholders import Row, decode_row
from .settings import SinkSettings, format_of
from .sinks import Delivery, Sink


class MessageSink(Sink):
    """A record is the event as JSON and then, for any other format, a tab and its record in that.

    So places in a topic or a url are filled as it is sent, and no secret in them is stored.
    """

    def __init__(self, settings: SinkSettings) -> None:
        super().__init__(settings)
        self.name = shown(settings.url or "")
        self.is_json = format_of(settings).name == "jsonl"

    def encoder(self) -> Callable[[list[Event]], bytes]:
        encode = super().encoder()

        def both(events: list[Event]) -> bytes:
            own = split_records(encode(events))
            return b"".join(
                map(b"\t".join, zip(encode_json(events).splitlines(), own, strict=True))
            )

        return encode if self.is_json else both

    def messages(self, delivery: Delivery, has_ids: bool) -> list[bytes]:
        records = delivery.records
        if not self.is_json:
            records = [record.partition(b"\t")[2] for record in records]
        if has_ids if self.settings.ids is None else self.settings.ids:
            records = with_ids(self.settings, records, delivery.first, delivery.run)
        return [each[:-1] for each in records] if self.is_json else list(map(self.message, records))

    def describe(self, record: bytes) -> Row:
        return decode_row(record.partition(b"\t")[0])

    def row(self, delivery: Delivery, at: int) -> Row:
        """The fields of one event, with its id as "_id"."""
        row = self.describe(delivery.records[at])
        row["_id"] = f"{delivery.run}-{delivery.first + at}"
        return row

    @contextmanager
    def naming_outages(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as outage:
            kind = Refused if isinstance(outage, Refused) else Unavailable
            raise kind(f"cannot send to {self.name}: {outage}") from None
