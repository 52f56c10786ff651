"""Fills tables from files, once in the life of a store."""

import csv
import json
import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from ..runtime.errors import ConfigError, suggest
from ..runtime.storing.codec import Codec
from .database import Database
from .layout import LOCAL, PRELOADED, pack_record, stored_key, table_prefix
from .settings import Preload
from .values import to_body

Numbered = Iterator[tuple[int, dict[str, Any]]]

_JSON_LINES = (".jsonl", ".ndjson")
_DELIMITED = (".csv", ".tsv")
_HEADER_WITHIN = 20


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
            for key, value in _pairs(folder / os.path.expanduser(source.path), source):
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
    for number, row in _rows(file, source):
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


def _rows(file: Path, source: Preload) -> Numbered:
    suffix = file.suffix.lower()
    if suffix not in _JSON_LINES + _DELIMITED:
        raise ConfigError(f"{file}: a file to preload ends in .jsonl, .ndjson, .csv or .tsv")
    try:
        with file.open("rb") as lines:
            is_json = suffix in _JSON_LINES
            yield from json_objects(lines, file) if is_json else _csv_rows(lines, file, source)
    except OSError as error:
        raise ConfigError(f"cannot preload {file}: {error.strerror}") from None


def _csv_rows(lines: Iterable[bytes], file: Path, source: Preload) -> Numbered:
    """The header is the first line that names the key. Spaces around a cell are dropped."""
    text = _decoded((part for line in lines for part in line.splitlines(keepends=True)), file)
    top = list(islice(text, _HEADER_WITHIN))
    above, delimiter = _find_header(top, source.key)
    reader = csv.reader(
        chain(top[above:], text), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows = filter(any, ([cell.strip() for cell in cells] for cells in reader))
    spellings = {name.casefold(): name for name in ("value", source.value, source.key) if name}
    try:
        header = [spellings.get(name.casefold(), name) for name in next(rows, [])]
        named = list(filter(None, header))
        if len(set(named)) < len(named):
            raise csv.Error("two columns have the same name")
        for cells in rows:
            if len(cells) < len(named) or any(cells[len(header) :]):
                raise csv.Error(f"{len(cells)} cell(s), but the header has {len(header)}")
            row = {name: cell for name, cell in zip_longest(header, cells, fillvalue="") if name}
            if row.get(source.key) == "":
                raise csv.Error("the key is empty")
            yield above + reader.line_num, row
    except csv.Error as error:
        raise ConfigError(f"{file}:{above + reader.line_num}: {error}") from None


def _find_header(lines: list[str], key: str) -> tuple[int, str]:
    """How many lines are above it, and its delimiter."""
    for number, line in enumerate(lines):
        for delimiter in ",;\t|":
            if key.casefold() in (n.strip().strip('"').casefold() for n in line.split(delimiter)):
                return number, delimiter
    return 0, ","


def _decoded(lines: Iterable[bytes], file: object) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        try:
            yield line.decode("utf-8-sig" if number == 1 else "utf-8")
        except UnicodeDecodeError:
            raise ConfigError(f"{file}:{number}: not UTF-8 text") from None
