"""The input of the matrix, in each of its formats. A file's name says which."""

import gzip
import heapq
import random
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import msgspec

Row = tuple[str, int, str, int]
"""The type, time, id and amount."""

_START = 1_700_000_000
_JSON = '{{"type":"{0}","time":{1}.0,"id":"{2}","amount":{3}}}\n'
_WIDE = {f"field{n}": n for n in range(20)} | {"address": {"lines": ["a", "b"], "zip": 1}}
_EXTRA = msgspec.json.encode(_WIDE).decode()[1:].replace("{", "{{").replace("}", "}}")
_NESTED = (
    '{{"@timestamp":"{1}","type":"{0}","order":{{"id":"{2}","total":{{"amount":{3}}}}},'
    '"source":{{"ip":"192.0.2.7","port":443}}}}\n'
)
_XES = (
    '<event><string key="type" value="{0}"/><date key="time:timestamp" value="{1}"/>'
    '<string key="id" value="{2}"/><int key="amount" value="{3}"/></event>\n'
)
_TRACE_EVENTS = 10
_LAYOUTS = {
    "in.jsonl": ("", _JSON, ""),
    "in.jsonl.gz": ("", _JSON, ""),
    "shuffled.jsonl": ("", _JSON, ""),
    "wide.jsonl": ("", f"{_JSON[:-3]},{_EXTRA}\n", ""),
    "iso.jsonl": ("", _JSON.replace("{1}.0", '"{1}"'), ""),
    "nested.jsonl": ("", _NESTED, ""),
    "in.csv": ("type,time,id,amount\n", "{0},{1}.0,{2},{3}\n", ""),
    "quoted.csv": ("type,time,id,amount\n", '"{0}","{1}","{2}",{3}\r\n', ""),
    "renamed.csv": ("KIND,AT,NUMBER,amount\n", "{0},{1}.0,{2},{3}\n", ""),
    "in.log": ("", "{1}.0 {0} id={2} amount={3}\n", ""),
    "in.syslog": ("", "<14>{1} shop till[7]: {0} id={2} amount={3}\n", ""),
    "in.evt": ("", '&TIME({1})\n{0}("{2}",{3})\n', ""),
    "in.xml": (
        "<all>\n",
        "<{0}><time>{1}</time><id>{2}</id><amount>{3}</amount></{0}>\n",
        "</all>",
    ),
    "in.xes": ("<log><trace>\n", _XES, "</trace></log>\n"),
}
_DATED = ("iso.jsonl", "nested.jsonl", "quoted.csv", "in.syslog", "in.xes")


def events(count: int, seed: int) -> Iterator[Row]:
    """One a second. Nineteen orders in twenty are paid, some of them after 2,000 s."""
    chance, unpaid = random.Random(seed).random, []
    for number in range(count):
        if unpaid and unpaid[0][0] <= number:
            kind, id = "Payment", heapq.heappop(unpaid)[1]
        else:
            kind, id = "Order", f"o{number}"
            if chance() < 0.95:
                heapq.heappush(unpaid, (number + 1 + int(chance() * 2199), id))
        yield kind, _START + number, id, int(chance() * 1000)


def write_input(file: Path, count: int, seed: int) -> None:
    rows = events(count, seed)
    if file.suffix == ".db":
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("CREATE TABLE events (type, time INTEGER PRIMARY KEY, id, amount)")
            database.executemany("INSERT INTO events VALUES (?, ?, ?, ?)", rows)
        return
    with gzip.open(file, "wb", 1) if file.suffix == ".gz" else file.open("wb") as out:
        if file.suffix == ".msgpack":
            maps = ({"type": k, "time": float(at), "id": id, "amount": n} for k, at, id, n in rows)
            out.writelines(map(msgspec.msgpack.encode, maps))
            return
        head, layout, tail = _LAYOUTS[file.name]
        if file.name in _DATED:
            rows = ((kind, _iso(time), id, amount) for kind, time, id, amount in rows)
        lines = (layout.format(*row).encode() for row in rows)
        if file.name == "shuffled.jsonl":
            random.Random(seed).shuffle(lines := list(lines))
        if file.suffix == ".xes":
            between = b"</trace><trace>\n"
            lines = (line + between * (n % _TRACE_EVENTS == 0) for n, line in enumerate(lines, 1))
        out.write(head.encode())
        out.writelines(lines)
        out.write(tail.encode())


def _iso(time: int) -> str:
    return f"{_minute(time // 60)}:{time % 60:02}Z"


@lru_cache(maxsize=1)
def _minute(number: int) -> str:
    return f"{datetime.fromtimestamp(number * 60, UTC):%Y-%m-%dT%H:%M}"
