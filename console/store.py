"""`correlator store`: read and edit a MemoryStore from outside a run."""

import argparse
import json
import math
import sys
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from ..memstore import layout
from ..memstore.database import Database
from ..memstore.preload import json_objects
from ..memstore.shared import storage_errors
from ..memstore.values import as_json, to_body
from ..runtime.errors import ConfigError, CorrelatorError, suggest
from ..runtime.storing.codec import Codec
from ..runtime.storing.records import Row
from .store_place import Rows, find_store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="operation", required=True, metavar="OPERATION")

    def command(name: str, summary: str, *positionals: str) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=summary, description=summary)
        each.add_argument("store", help="an app's config, a state directory or a store's path")
        each.add_argument("--state", metavar="DIR", help="the app's state directory, as for run")
        for positional in positionals:
            each.add_argument(positional)
        return each

    command("tables", "list the tables, with the number of rows in each")
    command("get", "print one value as JSON", "table", "key")
    put = command("put", "set one value", "table", "key")
    put.add_argument("value", help="JSON, so text is in double quotes")
    command("delete", "remove one row", "table", "key")
    dump = command("dump", "print rows as JSON Lines")
    dump.add_argument("table", nargs="?", help="default: every table")
    dump.add_argument("--prefix", default="", help="only keys that start with this")
    load = command("load", "put the rows of a dump, all or none")
    load.add_argument("file", help='JSON Lines as dump prints them; "-" is standard input')
    load.add_argument("--replace", action="store_true", help="first empty the tables that it names")


def main(arguments: argparse.Namespace) -> int:
    place = find_store(arguments.store, arguments.state)
    with storage_errors():
        if arguments.operation in _READS:
            with place.reading() as rows:
                _READS[arguments.operation](rows, arguments)
        else:
            # The input is read first, so that a run never waits for it.
            lines = _INPUTS[arguments.operation](arguments)
            with place.editing() as database, database.transaction():
                _edit(database, lines, getattr(arguments, "replace", False))
    return 0


def _tables(rows: Rows, arguments: argparse.Namespace) -> None:
    counts = Counter(layout.table_of(stored) for stored, _ in _in_tables(rows, b""))
    for table, count in counts.items():
        _print({"table": table, "rows": count})


def _get(rows: Rows, arguments: argparse.Namespace) -> None:
    wanted = layout.stored_key(_prefix(arguments.table), arguments.key)
    stored, record = next(iter(rows(wanted)), (None, b""))
    if stored != wanted:
        raise _no_row(arguments.table, arguments.key)
    _print(as_json(Codec.unpack(record)[2]))


def _dump(rows: Rows, arguments: argparse.Namespace) -> None:
    codec, start = Codec(), arguments.prefix
    prefix = b"" if arguments.table is None else layout.scan_prefix(_prefix(arguments.table), start)
    for table, alike in groupby(_in_tables(rows, prefix), lambda row: layout.table_of(row[0])):
        for key, _, record in layout.in_key_order(alike, start):
            _, expires, body, _ = codec.unpack(record)
            line = {"table": table, "key": key, "value": as_json(body)}
            if expires is not None and expires < math.inf:
                line["expires"] = expires
            if codec.pack(to_body(line["value"], codec.names)) != (exact := codec.pack(body)):
                line["exact"] = b64encode(exact).decode()
            _print(line)


def _in_tables(rows: Rows, prefix: bytes) -> Iterator[Row]:
    return (row for row in rows(prefix) if row[0] < layout.MARKS)


def _print(value: Any) -> None:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    sys.stdout.buffer.write(text.encode(errors="backslashreplace") + b"\n")


@dataclass
class _Line:
    table: str
    key: str
    value: Any
    expires: float | None = None
    exact: str | None = None


_Edit = tuple[str, str, bytes | None]
"""A table, a key, and the new record or None."""


def _put(arguments: argparse.Namespace) -> list[_Edit]:
    try:
        value = json.loads(arguments.value)
    except ValueError:
        quoted = json.dumps(arguments.value, ensure_ascii=False)
        raise ConfigError(f"the value is not JSON; for text, write '{quoted}'") from None
    return [_encoded(_Line(arguments.table, arguments.key, value), Codec())]


def _delete(arguments: argparse.Namespace) -> list[_Edit]:
    return [(arguments.table, arguments.key, None)]


def _load(arguments: argparse.Namespace) -> list[_Edit]:
    name, codec, edits = arguments.file, Codec(), []
    if name != "-" and (Path(name).is_dir() or not Path(name).exists()):
        raise ConfigError(f"{name}: no such file")
    with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as lines:
        for number, row in json_objects(lines, name):
            try:
                for field in row.keys() - _Line.__annotations__.keys():
                    raise ValueError(
                        f"unknown key {field!r}{suggest(field, _Line.__annotations__)}"
                    )
                edits.append(_encoded(msgspec.convert(row, _Line), codec))
            except (ValueError, ConfigError) as error:
                raise ConfigError(f"{name}:{number}: {error}") from None
    return edits


def _encoded(line: _Line, codec: Codec) -> _Edit:
    body = to_body(line.value, codec.names)
    if line.exact is not None:
        try:
            exact = codec.unpack(b64decode(line.exact))
            if json.dumps(as_json(exact)) == json.dumps(line.value):  # or it has been edited
                body = exact
        except Exception:
            raise ValueError('"exact" is damaged; remove it to load the JSON value') from None
    if line.expires is not None and not math.isfinite(line.expires):
        raise ValueError('"expires" is a time, in seconds since 1970')
    stored = layout.stored_key(_prefix(line.table), line.key)
    return line.table, line.key, layout.pack_record(codec, stored, line.key, body, line.expires)


def _edit(database: Database, edits: list[_Edit], replace: bool) -> None:
    for table in {table for table, _, _ in edits} if replace else ():
        for stored, _ in database.scan(_prefix(table)):
            database.write(stored, None)
    for table, key, record in edits:
        stored = layout.stored_key(_prefix(table), key)
        if record is None and database.read(stored) is None:
            raise _no_row(table, key)
        database.write(stored, record)


def _prefix(table: str) -> bytes:
    try:
        return layout.table_prefix(table)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _no_row(table: str, key: str) -> CorrelatorError:
    return CorrelatorError(f"table {table} has no row {key!r}")


_READS = {"tables": _tables, "get": _get, "dump": _dump}
_INPUTS = {"put": _put, "delete": _delete, "load": _load}
