"""Hand-written readers and writers for the formats of the matrix. Rows go in batches."""

import csv
import gzip
import re
from datetime import datetime
from itertools import islice
from operator import attrgetter
from pathlib import Path

import msgspec


class Row(msgspec.Struct, gc=False):
    type: str
    id: str
    amount: int
    time: float


class DatedRow(Row):
    time: datetime


class Total(msgspec.Struct, gc=False):
    amount: int


class Order(msgspec.Struct, gc=False):
    id: str
    total: Total


class Origin(msgspec.Struct, gc=False):
    ip: str


class NestedRow(msgspec.Struct, gc=False):
    type: str
    order: Order
    source: Origin
    time: datetime = msgspec.field(name="@timestamp")


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def in_batches(rows):
    while batch := list(islice(rows, 2000)):
        yield batch


def json_batches(path, kind=Row):
    decode = msgspec.json.Decoder(kind).decode_lines
    with (gzip.open if path.endswith(".gz") else open)(path, "rb") as lines:
        while chunk := lines.read(1 << 16):
            yield decode(chunk + lines.readline())


def read_dated(path):
    for batch in json_batches(path, DatedRow):
        for row in batch:
            row.time = row.time.timestamp()
        yield batch


def read_nested(path):
    for batch in json_batches(path, NestedRow):
        yield [Row(r.type, r.order.id, r.order.total.amount, r.time.timestamp()) for r in batch]


def read_shuffled(path):
    yield sorted((row for batch in json_batches(path) for row in batch), key=attrgetter("time"))


def read_csv(path, to_time=float):
    with open(path, newline="") as file:
        rows = islice(csv.reader(file), 1, None)
        yield from in_batches(Row(kind, id, int(n), to_time(time)) for kind, time, id, n in rows)


def read_msgpack(path):
    import msgpack

    with open(path, "rb") as file:
        for batch in in_batches(msgpack.Unpacker(file)):
            yield msgspec.convert(batch, list[Row])


def read_log(path, start=r"(\S+)", to_time=float):
    fields = re.compile(start + r" (\S+) id=(\S+) amount=(\d+)").match
    with open(path) as file:
        rows = (fields(line).groups() for line in file)
        yield from in_batches(Row(kind, id, int(n), to_time(time)) for time, kind, id, n in rows)


def evt_rows(path):
    fields = re.compile(r'(\w+)\("([^"]*)",(\d+)\)').match
    with open(path) as file:
        for line in file:
            if line.startswith("&TIME"):
                time = float(line[6:-2])
            else:
                kind, id, amount = fields(line).groups()
                yield Row(kind, id, int(amount), time)


def elements(path, *tags):
    from lxml import etree

    for _, element in etree.iterparse(path, tag=tags):
        yield element
        element.clear()
        while element.getprevious() is not None:
            del element.getparent()[0]


def xml_rows(path):
    for element in elements(path, "Order", "Payment"):
        row = {child.tag: child.text for child in element}
        yield Row(element.tag, row["id"], int(row["amount"]), float(row["time"]))


def xes_rows(path):
    for trace in elements(path, "trace"):
        for event in trace:
            row = {child.get("key"): child.get("value") for child in event}
            yield Row(row["type"], row["id"], int(row["amount"]), seconds(row["time:timestamp"]))


def table_rows(path):
    import sqlite3

    query = "SELECT type, id, amount, time FROM events ORDER BY time"
    for kind, id, amount, time in sqlite3.connect(path).execute(query):
        yield Row(kind, id, amount, float(time))


READERS = {
    "iso.jsonl": read_dated,
    "nested.jsonl": read_nested,
    "shuffled.jsonl": read_shuffled,
    "in.csv": read_csv,
    "renamed.csv": read_csv,
    "quoted.csv": lambda path: read_csv(path, seconds),
    "in.msgpack": read_msgpack,
    "in.log": read_log,
    "in.syslog": lambda path: read_log(path, r"<\d+>(\S+) \S+ \S+:", seconds),
    "in.evt": lambda path: in_batches(evt_rows(path)),
    "in.xml": lambda path: in_batches(xml_rows(path)),
    "in.xes": lambda path: in_batches(xes_rows(path)),
    "in.db": lambda path: in_batches(table_rows(path)),
}


def read(path):
    return READERS.get(Path(path).name, json_batches)(path)


def write_csv(path, batches):
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["type", "time", "id", "amount"])
        for batch in batches:
            writer.writerows([(row.type, row.time, row.id, row.amount) for row in batch])


def write_table(path, batches):
    """With the key that lets a row be sent twice and stored once."""
    import sqlite3

    database, count = sqlite3.connect(path), 0
    database.execute("PRAGMA journal_mode = WAL")
    database.execute(
        "CREATE TABLE events (_run, _id, type, time, id, amount, PRIMARY KEY (_run, _id))"
    )
    for batch in batches:
        rows = [(n, r.type, r.time, r.id, r.amount) for n, r in enumerate(batch, count)]
        with database:
            database.executemany("INSERT OR IGNORE INTO events VALUES ('a', ?, ?, ?, ?, ?)", rows)
        count += len(rows)
    database.close()


def as_xml(batch):
    from html import escape

    return "".join(
        f"<{row.type}><id>{escape(row.id)}</id><amount>{row.amount}</amount>"
        f"<time>{row.time:.17g}</time></{row.type}>\n"
        for row in batch
    ).encode()


def as_evt(batch):
    escapes = str.maketrans({'"': '\\"', "\\": "\\\\", "\n": "\\n"})
    return "".join(
        f'&TIME({row.time})\n{row.type}("{row.id.translate(escapes)}",{row.amount})\n'
        for row in batch
    ).encode()


ENCODERS = {
    ".xml": as_xml,
    ".evt": as_evt,
    ".msgpack": lambda batch: b"".join(map(msgspec.msgpack.encode, batch)),
}


def write(path, batches):
    suffix = Path(path).suffix
    if writer := {".csv": write_csv, ".db": write_table}.get(suffix):
        writer(path, batches)
        return
    with gzip.open(path, "wb", 6) if suffix == ".gz" else open(path, "wb") as file:
        file.writelines(map(ENCODERS.get(suffix, msgspec.json.Encoder().encode_lines), batches))
