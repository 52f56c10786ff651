"""A row gives the same event whatever its format, its transport and the order of its file."""

import gzip
import math
import random
from contextlib import closing
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated

import msgspec
import pytest
from msgspec.structs import force_setattr, replace

from correlator import Event, field
from correlator.adapters.files.output import make_encoder
from correlator.adapters.files.output_file import OutputFiles
from correlator.adapters.files.sink import FileSink
from correlator.adapters.settings import SinkSettings
from support.decoding import as_messages, as_stream


class Trade(Event, tag="ways.Trade"):
    note: str
    size: int
    price: float
    fee: Decimal
    is_open: bool
    settles: datetime
    legs: list[int]
    limit: int | None = None


class Routed(Trade, tag="ways.Routed"):
    venue: str = field(name="route.venue", default="")


def trades(kind, chance):
    def one(time):
        zone = timezone(timedelta(minutes=30 * chance.randrange(-20, 20)))
        trade = kind(
            "".join(chance.choices("a7é,;\"'=<&\\ \n日", k=chance.randrange(6))).strip(),
            chance.randrange(-(10**12), 10**12),
            chance.uniform(-1e6, 1e6),
            Decimal(chance.randrange(10**22)).scaleb(-20),
            chance.random() < 0.5,
            datetime(2026, 3, 2, chance.randrange(24), tzinfo=zone),
            chance.choices(range(9), k=chance.randrange(3)),
            chance.choice([None, 0, 7]),
            time=time,
        )
        return replace(trade, venue=chance.choice("xyz")) if kind is Routed else trade

    return [one(1_700_000_000 + n / 4) for n in range(chance.randrange(2, 40))]


def saved(folder, form, events):
    if form == "msgpack":  # A sink writes MessagePack's own timestamps, which have no offset.
        return b"".join(map(msgspec.msgpack.encode, msgspec.to_builtins(events)))
    (folder / f"out.{form}").unlink(missing_ok=True)
    sink = SinkSettings(path=str(folder / f"out.{form}"))
    with closing(OutputFiles()) as files, closing(FileSink(sink, files)) as file:
        file.write(make_encoder(sink)(events))
    return (folder / f"out.{form}").read_bytes()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("form", ["jsonl", "csv", "tsv", "xml", "msgpack", "evt"])
def test_equal_events_by_every_way(run, source, tmp_path, form, seed):
    chance, kind = random.Random(seed), [Trade, Routed][seed % 2]
    events = trades(kind, chance)
    for given in events, chance.sample(events, len(events)):
        data = saved(tmp_path, form, given)
        parts = [saved(tmp_path, form, given[at : at + 9]) for at in range(0, len(given), 9)]
        settings = source(f"in.{form}", data)
        ways = {
            "file": run(settings, kind),
            "gzip": run(source(f"in.{form}.gz", gzip.compress(data)), kind),
            "pipe": as_stream(settings, data, kind, chance=chance),
            "messages": as_messages(settings, parts, kind),
        }
        for way, result in ways.items():
            expected = events if way in ("file", "gzip") else given
            # As text, since equal datetimes may differ in offset and equal Decimals in digits.
            assert (repr(result.events), result.failures) == (repr(expected), []), way


class Ping(Event, tag="ways.Ping"):
    host: str
    count: int


READ_ONLY = {
    "in.log": ("{0} {1} {2}\n", {"pattern": r"(?P<time>\S+) (?P<host>\S+) (?P<count>\d+)"}),
    "in.syslog": ("{0} {1} ping: {2}\n", {"types": {"ways.Ping": r"(?P<count>\d+)"}}),
    "in.logfmt": ("ts={0} host={1} count={2}\n", {"format": "logfmt"}),
    "in.json": ('{{\n "@timestamp": "{0}",\n "host": "{1}",\n "count": {2}\n}}\n', {}),
    "in.xes": (
        '<log><event><date key="time:timestamp" value="{0}"/><string key="host" value="{1}"/>'
        '<int key="count" value="{2}"/></event></log>\n',
        {},
    ),
}


@pytest.mark.parametrize("name", READ_ONLY)
def test_so_do_the_formats_that_are_only_read(run, source, name):
    (layout, more), chance = READ_ONLY[name], random.Random(1)
    pings = [Ping(f"h{n % 3}", n, time=1772442000.0 + n) for n in range(50)]
    given = chance.sample(pings, 50)
    parts = [layout.format(f"2026-03-02T09:00:{p.count:02}Z", p.host, p.count) for p in given]
    settings, data = source(name, "".join(parts), **more), "".join(parts).encode()
    assert run(settings, Ping).events == pings
    assert run(source(f"{name}.gz", gzip.compress(data), **more), Ping).events == pings
    assert as_stream(settings, data, Ping, chance=chance).events == given
    assert as_messages(settings, list(map(str.encode, parts)), Ping).events == given


class Priced(Event, tag="ways.Priced"):
    cents: float
    agent: str = None

    def __post_init__(self):
        force_setattr(self, "cents", self.cents * 100)


@pytest.mark.parametrize("times", [(1, 2), (2, 1)])
def test_a_class_changes_its_values_once_and_keeps_its_defaults(run, source, times):
    text = "".join(f'{{"type":"ways.Priced","time":{time},"cents":2}}\n' for time in times)
    result = run(source("in.jsonl", text), Priced)
    assert [(event.cents, event.agent) for event in result.events] == [(200, None)] * 2


@pytest.mark.parametrize("form", ["iso", "counts"])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_nanoseconds_decide_the_order_and_where_a_run_goes_on(run, source, form, is_sorted):
    counts = list(range(0, 2100, 7))
    given = counts if is_sorted else random.Random(1).sample(counts, len(counts))
    spell = '"2026-03-02T09:00:00.{:09}Z"' if form == "iso" else "1772442000{:09}"
    row = '{{"type":"ways.Ping","time":{},"host":"h","count":{}}}\n'
    text = "".join(row.format(spell.format(n), n) for n in given)
    settings = source("in.jsonl", text, time_format=None if form == "iso" else "nanoseconds")
    whole = run(settings, Ping, batch_bytes=2000)
    assert [event.count for event in whole.events] == counts
    assert whole.is_direct == (is_sorted and form == "iso")
    for taken, position in enumerate(whole.saved):
        left = run(settings, Ping, saved=position, batch_bytes=2000)
        assert left.events == whole.events[sum(each.count for each in whole.batches[:taken]) :]


def test_two_rows_a_nanosecond_out_of_order_are_sorted(run, source):
    row = (
        '{{"type":"ways.Ping","time":"2026-03-02T09:00:00.00000000{0}Z","host":"h","count":{0}}}\n'
    )
    for size in (1, 4096):
        found = run(source("in.jsonl", row.format(2) + row.format(1)), Ping, batch_bytes=size)
        assert [event.count for event in found.events] == [1, 2]


@pytest.mark.parametrize("name", ["in.jsonl", "in.csv"])
def test_a_class_that_cannot_be_read_does_no_harm_if_it_does_not_come(run, source, name):
    class Local:
        pass

    class Inner(Event, tag="ways.Inner"):
        either: list[int] | set[int]

    class Unresolved(Event, tag="ways.Unresolved"):
        local: "Local"  # noqa: UP037

    class Described(Event, tag="ways.Described"):
        count: Annotated[int, {"unit": "pieces"}]

    text = '{"type":"ways.Described","time":1,"count":2}'
    text = "type,time,count\nways.Described,1,2" if name == "in.csv" else text
    assert run(source(name, text), Described, Inner, Unresolved).events == [Described(2, time=1)]


class Reading(Event, tag="ways.Reading"):
    value: float


def test_nan_and_infinity_are_read_from_json(run, source):
    row = '{{"type":"ways.Reading","time":{},"value":{}}}\n'
    text = (
        row.format(1, 1) + row.format(3, "NaN") + row.format(2, "-Infinity") + row.format("NaN", 1)
    )
    result = run(source("in.jsonl", text), Reading)
    assert repr([event.value for event in result.events]) == repr([1.0, -math.inf, math.nan])
    assert result.failed_lines == [4]


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("in.jsonl", "", '{{"type":"ways.Reading","time":{0},"value":{0}}}\n'),
        ("in.csv", "time,value\n", "{0},{0}\n"),
        ("in.evt", "", "&TIME ({0})\nways.Reading ( {0} ) ;\n"),
    ],
)
def test_nul_bytes_before_a_line_are_a_hole(run, source, name, head, row):
    hole = "\0" * 70_000
    data = f"{hole}{head}{row.format(1)}{hole}{row.format(2)}\0\0".encode()
    settings, expected = source(name, data), [Reading(1, time=1), Reading(2, time=2)]
    for result in run(settings, Reading), as_stream(settings, data, Reading, size=50_000):
        assert (result.events, result.failures) == (expected, [])


def test_a_file_that_the_first_version_began_goes_on_as_that_read_it(run, source):
    """It knew neither "ts" nor nanoseconds, and its position says nothing of them."""

    def as_it_saved(position, after):
        sources = msgspec.msgpack.decode(position)["sources"]
        return msgspec.msgpack.encode({"sources": sources, "after": after, "taken": 2})

    untimed = source("a.csv", "ts,value\n" + "".join(f"{9 - n},{n}\n" for n in range(6)))
    position = as_it_saved(run(untimed, Reading).saved[0], (0.0, 1))
    rest = run(untimed, Reading, saved=position, batch_bytes=1)
    assert rest.events == [Reading(n, time=0) for n in range(2, 6)]
    assert run(untimed, Reading, saved=rest.saved[1]).events == rest.events[1:]
    rows = "".join(f"1970-01-01T00:00:01.00000000{9 - n},{n}\n" for n in range(4))
    fine = source("b.csv", f"time,value\n{rows}")
    position = as_it_saved(run(fine, Reading).saved[0], (1.0, 1))
    assert [event.value for event in run(fine, Reading, saved=position).events] == [3, 2]
