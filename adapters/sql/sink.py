"""The sink for SQLite and PostgreSQL. A context's process uses it without importing SQLAlchemy."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

from ...persistence.urls import require
from ...runtime.errors import ConfigError
from ...runtime.events import Event
from ..settings import SinkSettings
from ..sinks import Delivery, Sink
from .rows import encode_rows, event_of

if TYPE_CHECKING:
    from .tables import Tables


class SqlSink(Sink):
    class Options(Sink.Options):
        table: Annotated[str, msgspec.Meta(min_length=1)] | None = None
        schema: str | None = None

    exactly_once = True

    def __init__(self, settings: SinkSettings) -> None:
        super().__init__(settings)
        if settings.format is not None or settings.ids is not None:
            raise ConfigError("a SQL sink takes no format or ids: each row has columns and an id")
        require("sqlalchemy", "sql")
        self._tables: Tables | None = None

    def encoder(self) -> Callable[[list[Event]], bytes]:
        return encode_rows

    def describe(self, record: bytes) -> dict[str, Any]:
        return event_of(record)

    def connect(self) -> None:
        from .tables import Tables

        self._tables = Tables(self.settings.url or "", self.options.table, self.options.schema)
        self._tables.check()

    def send(self, delivery: Delivery) -> dict[int, str]:
        assert self._tables is not None
        return self._tables.insert(delivery)

    def close(self) -> None:
        if self._tables is not None:
            self._tables.close()
