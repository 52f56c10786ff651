"""The readers and writers of formats. Two ways to the same result must agree."""

import csv
import io
import json
import math
import tempfile
from contextlib import closing, contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import msgpack
import msgspec
from lxml import etree

from correlator import Event, Record, field
from correlator.adapters.files.content import Content
from correlator.adapters.files.input import FileInput
from correlator.adapters.files.output import make_encoder
from correlator.adapters.files.output_file import OutputFiles
from correlator.adapters.files.reading import FileReader
from correlator.adapters.files.sink import FileSink
from correlator.adapters.formats.evt_format import Evt
from correlator.adapters.formats.evt_values import NAME, VALUES, parse_values, written
from correlator.adapters.formats.format import make_format
from correlator.adapters.formats.reader import Progress
from correlator.adapters.formats.rows import Rows
from correlator.adapters.formats.values import unguard
from correlator.adapters.live.decoder import LiveDecoder
from correlator.adapters.schema.blocks import Block, BlockDecoder, join_records
from correlator.adapters.schema.kinds import Chooser
from correlator.adapters.settings import SinkSettings, SourceSettings
from correlator.runtime.errors import ConfigError
from correlator.runtime.events import EventTypes
from fuzzing.engine import target, text_of

_FOLDER = tempfile.TemporaryDirectory()


class Sale(Event, tag="Sale_"):
    item: str
    count: int
    price: float


class Note(Event, tag="Note_"):
    tags: list[str] = []
    cost: Decimal | None = None
    extra: Any = None


KINDS = [Sale, Note]


class Result(NamedTuple):
    events: list
    failed: list

    def shown(self):
        """In which NaN equals itself."""
        return sorted(map(repr, self.events))


def saved(data, name, **settings):
    path = Path(_FOLDER.name, name)
    path.write_bytes(data)
    return SourceSettings(path=str(path), **settings)


def read_file(source, kinds=KINDS):
    """None if it is refused."""
    types, result = EventTypes(kinds), Result([], [])
    with suppress(ConfigError), closing(FileInput({"in": source}, None, None)) as files:
        files.prepare(types, {"in": kinds}, {})
        decoder = BlockDecoder(types)
        while batch := files.next_batch():
            decoded = list(map(decoder.decode, batch.blocks))
            result.events.extend(event for each in decoded for event in each.events)
            result.failed.extend(batch.failures + [f for each in decoded for f in each.failures])
        times = [event.time for event in result.events]
        assert times == sorted(times) and all(map(math.isfinite, times))
        for failure in result.failed:  # which a bug of ours would give as its cause
            assert not failure.cause.startswith(_BUGS), failure
        return result
    return None


_BUGS = tuple(f"{name}Error" for name in ("Type", "Key", "Index", "Attribute", "Assertion", "Name"))


def read_live(source, data, kinds=KINDS):
    """As a stream that comes in a few pieces, and as one message."""
    source = msgspec.structs.replace(source, clock="wall")
    chooser = Chooser(source, EventTypes(kinds), kinds, None)
    stream, messages = (LiveDecoder(source, chooser, Progress(), str) for _ in "ab")
    messages.message(data, 0.0, math.inf)
    step = len(data) // 3 + 1
    with suppress(ConfigError):
        pieces = [
            stream.stream(data[at : at + step], at >= len(data), 0.0, math.inf)
            for at in range(0, len(data) + step, step)
        ]
        records = [record for piece in pieces for record in piece.records]
        block = Block("", join_records(records), len(records), 0)
        events = BlockDecoder(EventTypes(kinds)).decode(block).events
        return Result(events, [failure for piece in pieces for failure in piece.failures])
    return None


@contextmanager
def reader_of(source):
    with closing(Content(source)) as content:
        chooser = Chooser(source, EventTypes(KINDS), KINDS, None)
        yield FileReader(content, content.size, chooser)


def check_rows_stand_alone(source):
    """A row reads the same whichever others are decoded with it."""
    with suppress(ConfigError), reader_of(source) as reader:
        for rows, _ in reader.cut(0):
            if isinstance(rows, Rows):
                page = reader.schema.encode(rows)
                for at, one in zip(range(50), reader.schema.singles(rows), strict=False):
                    alone = reader.schema.encode(one)
                    assert (alone.times, alone.records) == ([page.times[at]], [page.records[at]])


def check_every_way(data, name, **settings):
    source = saved(data, name, **settings)
    whole, live = read_file(source), read_live(source, data)
    check_rows_stand_alone(source)
    if whole and live and not (whole.failed or live.failed):
        assert whole.shown() == live.shown()
    return whole


_CSV_ROWS = (
    'Sale_,1.5,pen,2,3.25,\r\nNote_,2024-01-31T12:00Z,,,,"[""a""]"\nSale_,3,"a,\nb",1,1e3,\n'
)


@target(_CSV_ROWS, "Sale_,1,a,1,2,\nSale_,2,'=b, 157.0,-.5,\n,,,,,\n")
def csv_rows(data):
    check_every_way(b"type,time,item,count,price,tags\n" + data, "a.csv")


@target(
    "Report\n\nTime;Item;Count;Price\n31.01.2024 12:00;pen;2;1.234,5\n",
    '\ufeffsep=|\n"time"|item|count|price\r1|a|2|3\r',
    "sep=|\n\na|b\n1|2\n",
    "time, item, count, price\n1, a, 2, 3\n",
)
def csv_header(data):
    source = saved(data, "a.csv")
    read_file(source, [Sale])
    read_file(source, [Record])
    read_live(source, data, [Sale])


@target('1,x,y\n2,"a ""b""","c\r\nd"\r\n', "a,b,c\nd,e,f\n")
def csv_cells(data):
    found = read_file(saved(b"a,b,c\n" + data, "a.csv", delimiter=","), [Record])
    with suppress(csv.Error, UnicodeError):
        rows = csv.reader(io.StringIO(data.decode(), newline=""), strict=True)
        rows = [list(map(unguard, row)) for row in rows if "".join(row).strip()]
        if all(len(row) == 3 for row in rows) and not any(w in data.lower() for w in _HEADINGS):
            assert [list(event.fields.values()) for event in found.events] == rows


_HEADINGS = (b"time", b"type", b"ts", b"@t", b"event", b"\0")
_SALE = '{"type":"Sale_","time":%s,"item":"time","count":1,"price":2.5}\n'
_NOTE = '{"type":"Note_","time":%s,"cost":1.10,"extra":{"time":[1,null]}}\n'


@target(
    _SALE % 1 + _NOTE % 2.5 + '{"type":"Other","time":3}',
    _SALE.replace(':"time"', ':"a"') % '"2024-01-31T12:00:00Z"' * 2,
    _SALE % '"2024-01-31 12:00+01:00"' + _NOTE % '"2024-01-31T12:00:00.123456789Z"',
)
def json_lines(data):
    direct = check_every_way(data, "a.jsonl")
    decoded = read_file(saved(data, "a.jsonl", zone="+00:00"))  # which rules out the quick way
    if direct and decoded and not (direct.failed or decoded.failed):
        assert direct.shown() == decoded.shown()


@target('[{"a":"x]\\"{","b":[1,{}]},\n {"a":-1.5e3}]', '{\n "a": 1\n}\n{\n "a": "é"\n}\n')
def json_document(data):
    source = saved(data, "a.json", time=False)
    found = read_file(source, [Record])
    read_live(source, data, [Record])
    with suppress(ValueError, RecursionError):
        rows = msgspec.json.decode(data, type=list[dict])
        if not any("type" in row for row in rows):
            assert [event.fields for event in found.events] == rows or found.failed


class Visit(Event, tag="Visit_"):
    address: str = field(name="a.b.c")
    cost: Decimal | None = field(name="a.d", default=None)


@target(
    '{"ts":1,"a":{"b":{"c":"x"},"d":1.10}}\n{"ts":2,"a.b":{"c":"y"},"a":null,"e":NaN}\n',
    '{"r":[{"s":[{"ts":1,"a.b.c":"x","k":{"pin":7}},3]},{}],"a":{"d":2}}\n',
    '{"all":[{"ts":"2024-01-31T12:00:00.123456789Z","a":{"b.c":"x","d":"1"}}]}',
)
def nested_json(data):
    """To pass over unused keys changes nothing, and what is dropped shows nowhere."""
    spared = read_file(saved(data, "a.jsonl"), [Visit])
    whole = read_file(saved(data, "a.jsonl", drop=["unused"]), [Visit])
    if spared and whole and not (spared.failed or whole.failed):
        assert spared.shown() == whole.shown()
    source = saved(data, "a.jsonl", records="r[].s", rename={"k.pin": "pin"}, drop=["pin"])
    read_live(source, data, [Visit])
    for record in (read_file(source, [Record]) or Result([], [])).events:
        assert "pin" not in record.fields


_MAPS = [json.loads(_SALE % 1), json.loads(_NOTE % '"2024-01-31"'), {"type": "Other", "time": 3}]


@target(b"".join(map(msgpack.packb, _MAPS)))
def message_pack(data):
    check_every_way(data, "a.msgpack")
    read_file(saved(data, "a.msgpack"), [Record])


@target(
    "<34>Oct 11 22:14:15 host su[7]: sold pen 2 1.5\nJan  1 00:00:00.5 host other\n",
    '<165>1 2003-10-11T22:14:15.003Z host app - ID47 [a b="c\\]"] \ufeffsold ink 1 2\r\n',
    "1.5 sold pen 2 1.5\n\n2 other\n",
    "<188>45: r1 RP/0/CPU0:*Mar  2 09:00:03.1 UTC: a b[1] <Error>: sold pen 2 1.5\n",
)
def log_lines(data):
    types = {"Sale_": r"^sold (?P<item>\S+) (?P<count>\S+) (?P<price>\S+)"}
    check_every_way(data, "a.syslog", types=types, format="syslog", year=2024)
    check_every_way(data, "a.log", types=types, pattern=r"(?P<time>\S+) (?P<message>.*)")


@target(
    "Mar  2 09:00:00 h auth.info su: a\nMar 2 2026 09:00:01 h last message repeated 2 times\n",
    "Mon 2026-03-02 09:00:00 CET h su[7]: message repeated 2 times: [ a]\n-- Boot --\n",
    "21 <14>1 - h p - - - a\nb\n19 <14>1 - h p - - - c",
    "#separator \\x09\n#fields\tts\ta\n#types\ttime\tset[int]\n1\t2,\\x33\n",
    '#Fields: date time a\n2026-03-02 09:00:00 "b ""c"""\n',
    '<1>time=1 a="b \\" c" d= e=\'f g\'\n',
)
def log_records(data):
    """Lines that depend on those before them give the same rows however they are cut."""
    for name in "syslog", "w3c", "logfmt":
        results = []
        for step in len(data) + 1, len(data) // 7 + 1:
            form, rest, found = make_format(SourceSettings(format=name, year=2026)), b"", []
            for at in range(0, len(data) + step, step):
                records = form.cut(rest := rest + data[at : at + step], at >= len(data))
                assert rest.startswith(b"".join(records))
                rest = rest[sum(map(len, records)) :]
                for record in records:
                    with suppress(ValueError, csv.Error):
                        found += filter(None, [form.decode(record)])
            assert not rest
            results.append(found)
        assert results[0] == results[1]


_EVT_LINES = 'Sale_("a\\"b",-2,1.5e3)', '"ch", Note_(["a"],optional(1.10),any(x.Y,{1:(2,true)}));'


@target(
    "&TIME(1.5)\n{}\n// c\nBATCH 7\n{}\n".format(*_EVT_LINES),
    f'&SETTIME("2024-01-31")\nX({"9" * 30})',
)
def evt_file(data):
    source = saved(data, "a.evt")
    read_file(source)
    read_file(source, [Record])
    read_live(source, data)
    check_rows_stand_alone(source)


@target(*_EVT_LINES, 'Sale_("pen", 2, 0.5,true)', f"A(1e{'9' * 30})")
def evt_values(data):
    line = text_of(data).strip().removesuffix(";")
    try:
        values = parse_values(line)
    except ValueError:
        values = None
    else:
        assert parse_values(",".join(map(written, values))) == values or "NaN" in line
    with suppress(ValueError):
        row = Evt(None, None).decode(text_of(data).encode())
        if row and "values" in row:
            assert repr({NAME: row["type"], VALUES: row["values"]}) == repr(values[-1])


_ELEMENTS = (
    '<e a=">"><n>1</n><!-- </e> --></e>\n<g><e><e/><![CDATA[</e>]]></e></g><?p <e>?><e n="&amp;"/>'
)


@target(_ELEMENTS, "<e><n>1</n><m>x</m></e>" * 10)
def xml_cutting(data):
    data = b"<all>" + data + b"</all>"
    source = saved(data, "a.xml", element="e", time=False)
    found = read_file(source, [Record])
    read_live(source, data, [Record])
    with suppress(etree.XMLSyntaxError):
        root = etree.fromstring(data, etree.XMLParser(resolve_entities=False))
        outermost = root.xpath("//*[local-name()='e'][not(ancestor::*[local-name()='e'])]")
        if outermost and b"type" not in data.lower() and len(data) < 600:
            assert len(found.events) == len(outermost) and not found.failed


_XML_SALE = '<Sale_ time="1"><item>a</item><count>1</count><price>2</price></Sale_>\n'


@target(
    '<?xml version="1.0" encoding="latin-1"?><!DOCTYPE a []>'
    f'<a xmlns="u"><h>t</h>{_XML_SALE * 2}</a>',
    f"{_XML_SALE}<event><type>Note_</type><time>2</time><tags>a</tags><extra b='c'/></event>",
    '<?xml version="1.0" encoding="\0"?><a/>',
    '<?xml version="1.0" encoding="unicode_escape"?><a>\\ud800</a>',
)
def xml_layout(data):
    source = saved(data, "a.xml")
    read_file(source)
    read_file(source, [Record])
    read_live(source, data)
    check_rows_stand_alone(source)


@target(
    '<log><global/><trace><string key="k" value="v"/><event><int key="cost" value="1"/>'
    '<date key="time:timestamp" value="2024-01-31"/><list key="tags"><values><id value="1"/>'
    '</values></list><container key="extra"/></event></trace></log>'
)
def xes(data):
    read_file(saved(data, "a.xes"))
    read_file(saved(data, "a.xes"), [Record])


@target("pen", '\'=a,"b"\t<c>&\\\r\nd')
def round_trips(data):
    item, number = text_of(data), int.from_bytes(data[:7], signed=True)
    events = [Sale(item, number, number / 7, time=1.5), Sale("", 0, 1e22, time=2.0)]
    for suffix in ("csv", "tsv", "evt", "msgpack", "xml"):
        sink = SinkSettings(path=f"{_FOLDER.name}/out.{suffix}")
        try:
            encoded = make_encoder(sink)(events)
        except ValueError:
            assert suffix == "xml" and not item.isprintable()
            continue
        with closing(OutputFiles()) as files, closing(FileSink(sink, files)) as file:
            file.write(encoded)
        found = read_file(SourceSettings(path=sink.path), [Sale])
        first = msgspec.structs.replace(events[0], item=item.strip() if suffix == "xml" else item)
        assert found.events == [first, events[1]] or item.count("\n") + item.count("\r") > 99_000
