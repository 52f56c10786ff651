"""Encodes emitted events in a sink's format."""

from binascii import a2b_base64
from collections.abc import Callable
from io import BytesIO
from typing import Any

import msgspec

from ...runtime.errors import ConfigError
from ...runtime.events import Event, Record, as_written
from ..settings import SinkSettings, format_of

_encode_lines = msgspec.json.Encoder().encode_lines


def make_encoder(settings: SinkSettings) -> Callable[[list[Event]], bytes]:
    """The function that gives what `FileSink.write` takes. It raises if an event has no form."""
    encode = _encoder_of_format(settings)
    if settings.time_format is None and settings.zone is None:
        return encode
    from ..time_format import formatted

    pattern, zone = settings.time_format, settings.zone or "UTC"
    return lambda events: encode(
        [msgspec.structs.replace(each, time=formatted(each.time, pattern, zone)) for each in events]
    )


def check_times(settings: SinkSettings) -> None:
    """Refuse a `time_format` or `zone` that times cannot be written with."""
    if settings.time_format is None and settings.zone is None:
        return
    if settings.url is not None or format_of(settings).has_records:
        raise ConfigError("time_format and zone are for a path in JSON Lines, CSV or XML")
    from ..time_format import Settings

    try:
        Settings(settings.zone or "UTC", settings.time_format)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _encoder_of_format(settings: SinkSettings) -> Callable[[list[Event]], bytes]:
    form = format_of(settings)
    if form.name == "jsonl":
        return encode_json
    if form.name == "xml":
        from ..formats.xml_writer import encode_xml

        return encode_xml
    if form.has_records:
        from ..formats.format import make_line_encoder

        return make_line_encoder(settings)
    from ..formats.csv_writer import make_csv_encoder

    return make_csv_encoder(form.delimiter)


def encode_json(events: list[Event]) -> bytes:
    return _encode_lines(rows_of(events))


def rows_of(events: list[Event]) -> list[Any]:
    """What is encoded for them."""
    return list(map(as_written, events)) if Record in map(type, events) else events


def split_records(data: bytes) -> list[bytes]:
    """An encoder's bytes as one item for each event, to be joined again in any order."""
    return BytesIO(data).readlines()


def message_of(settings: SinkSettings, record: bytes) -> bytes:
    """One record of `split_records` as a document that stands alone."""
    if format_of(settings).has_records:
        return a2b_base64(record)
    if not format_of(settings).has_header:
        return record[:-1]
    from ..formats.csv_writer import csv_text

    return csv_text("", None, record)[1]


def with_ids(
    settings: SinkSettings, records: list[bytes], first: int, run: str = ""
) -> list[bytes]:
    """The records of `split_records`, each with its number under the name "_id".

    With a `run` the id is text, "RUN-NUMBER", which no other run gives.
    """
    form = format_of(settings)
    prefix = f"{run}-" if run else ""
    if form.name == "jsonl":
        layout = b'%%b,"_id":"%b%%d"}\n' % prefix.encode() if run else b'%b,"_id":%d}\n'
        return [layout % (line[:-2], n) for n, line in enumerate(records, first)]
    if form.name == "xml":
        from ..formats.xml_writer import add_id

        return [add_id(line, f"{prefix}{n}") for n, line in enumerate(records, first)]
    if form.has_records:
        from ..formats.format import add_ids

        numbers = range(first, first + len(records))
        return add_ids(settings, records, [f"{prefix}{n}" for n in numbers] if run else numbers)
    from ..formats.csv_writer import add_column

    return [
        add_column(line, form.delimiter, "_id", f"{prefix}{n}")
        for n, line in enumerate(records, first)
    ]
