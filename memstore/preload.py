"""Fills tables from files, once in the life of a store."""

import csv
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..runtime.codec import Codec
from ..runtime.errors import ConfigError, suggest
from .database import Database
from .layout import LOCAL, PRELOADED, pack_record, stored_key, table_prefix
from .settings import Preload
from .values import to_body

Numbered = Iterator[tuple[int, dict[str, Any]]]

_JSON_LINES = (".jsonl", ".ndjson")
_DELIMITED = (".csv", ".tsv")


def preload(database: Database, tables: dict[str, str | Preload], folder: Path) -> None:
    """A mark goes with the rows, so a file never undoes what has been written since."""
    codec = Codec()
    for name, source in tables.items():
        source = Preload(source) if isinstance(source, str) else source
        try:
            prefix = table_prefix(name)
        except ValueError as error:
            raise ConfigError(f"memstore.preload: {error}") from None
        if database.read(PRELOADED + prefix) is not None:
            continue
        with database.transaction():
            for key, value in _pairs(folder / Path(source.path).expanduser(), source):
                stored = stored_key(prefix, key)
                if database.read(stored) is None:
                    body = to_body(value, codec.names)
                    database.write(stored, pack_record(codec, stored, key, body, None))
            database.write(PRELOADED + prefix, pack_record(codec, LOCAL, "", None, None))


def json_objects(lines: Iterable[bytes], file: object) -> Numbered:
    for number, line in enumerate(_decoded(lines, file), 1):
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise ConfigError(f"{file}:{number}: not valid JSON: {cause}") from None
            if not isinstance(row, dict):
                raise ConfigError(f"{file}:{number}: each line must be a JSON object")
            yield number, row


def _pairs(file: Path, source: Preload) -> Iterator[tuple[str, Any]]:
    lines: dict[str, int] = {}
    for number, row in _rows(file):
        place = f"{file}:{number}"
        value = source.value or ("value" if row.keys() == {source.key, "value"} else None)
        for setting, name in (("key", source.key), ("value", value)):
            if name is not None and name not in row:
                raise ConfigError(
                    f"{place}: the row has no {name!r}; the preload's {setting} names the column"
                    f" to use{suggest(name, row)}"
                )
        if type(row[source.key]) not in (str, int):
            raise ConfigError(f"{place}: a key is text or an integer, not {row[source.key]!r}")
        key = str(row[source.key])
        if lines.setdefault(key, number) != number:
            raise ConfigError(f"{place}: the key {key!r} is also on line {lines[key]}")
        yield key, row if value is None else row[value]


def _rows(file: Path) -> Numbered:
    suffix = file.suffix.lower()
    if suffix not in _JSON_LINES + _DELIMITED:
        raise ConfigError(f"{file}: a file to preload ends in .jsonl, .ndjson, .csv or .tsv")
    try:
        with file.open("rb") as lines:
            yield from (json_objects if suffix in _JSON_LINES else _csv_rows)(lines, file)
    except OSError as error:
        raise ConfigError(f"cannot preload {file}: {error.strerror}") from None


def _csv_rows(lines: Iterable[bytes], file: Path) -> Numbered:
    delimiter = "\t" if file.suffix.lower() == ".tsv" else ","
    reader = csv.reader(_decoded(lines, file), delimiter=delimiter, strict=True)
    try:
        header = [name.strip() for name in next(filter(None, reader), [])]
        if len(set(header)) < len(header):
            raise csv.Error("two columns have the same name")
        for cells in filter(None, reader):
            if len(cells) != len(header):
                raise csv.Error(f"{len(cells)} cell(s), but the header has {len(header)}")
            yield reader.line_num, dict(zip(header, cells, strict=True))
    except csv.Error as error:
        raise ConfigError(f"{file}:{reader.line_num}: {error}") from None


def _decoded(lines: Iterable[bytes], file: object) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        try:
            yield line.decode("utf-8-sig" if number == 1 else "utf-8")
        except UnicodeDecodeError:
            raise ConfigError(f"{file}:{number}: not UTF-8 text") from None
