"""Dotted paths, lists of records, the names of times, and what `drop` keeps out of the state."""

import gzip
import json
import resource
from decimal import Decimal

import msgspec
import pytest

from correlator import ConfigError, Event, Monitor, Record, field, on
from correlator.adapters.formats.reader import Progress
from correlator.testing import Harness
from support.decoding import NOW, Result, as_messages, as_stream
from support.running import correlator, write


class Login(Event, tag="nested.Login"):
    ip: str = field(name="source.ip")
    city: str = field(name="source.geo.city", default="?")


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


NESTED = {"source": {"ip": "a", "geo": {"city": "Oslo"}}}
SHAPES = {
    "nested.jsonl": lines({"time": 1, **NESTED}),
    "typed.jsonl": lines({"type": "nested.Login", "time": 1, **NESTED}),
    "flat.jsonl": lines({"time": 1, "source.ip": "a", "source.geo.city": "Oslo"}),
    "half.jsonl": lines({"time": 1, "source": {"ip": "a", "geo.city": "Oslo"}}),
    "both.jsonl": lines({"time": 1, "source.ip": "a", "source": {**NESTED["source"], "ip": "b"}}),
    "in.csv": "time,Source.IP,source.geo.city\n1,a,Oslo\n",
    "in.xml": "<e><time>1</time><source><ip>a</ip><geo><city>Oslo</city></geo></source></e>",
    "in.msgpack": msgspec.msgpack.encode({"time": 1, **NESTED}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_one_class_reads_every_shape(run, source, name):
    assert run(source(name, SHAPES[name]), Login).events == [Login("a", "Oslo", time=1)]


def test_a_path_that_ends_early_gives_the_default_or_fails_its_row(run, source):
    sources = [NESTED["source"], {"ip": "b", "geo": None}, {"ip": "c", "geo": 7}, "x", {"ip": 5}]
    text = lines(*({"time": 1, "source": each} for each in sources))
    result = run(source("in.jsonl", text), Login)
    assert [(each.ip, each.city) for each in result.events] == [
        ("a", "Oslo"),
        ("b", "?"),
        ("c", "?"),
    ]
    assert result.failed_lines == [4, 5]
    assert result.failures[1].cause == "Expected `str`, got `int` - at `$.source.ip`"


def test_a_subclass_with_paths_is_read_from_a_file_that_goes_as_it_stands(run, source):
    class Base(Event, tag="nested.Base"):
        pass

    class Located(Base, tag="nested.Located"):
        city: str = field(name="source.geo.city", default="?")

    text = lines(*({"type": "nested.Located", "time": n, **NESTED} for n in range(200)))
    result = run(source("in.jsonl", text), Base)
    assert result.is_direct and {event.city for event in result.events} == {"Oslo"}
    assert run(source("in.jsonl", text, zone="UTC"), Base).events == result.events


@pytest.mark.parametrize("flat", [False, True])
def test_every_setting_takes_a_path(run, source, flat):
    row = {
        "meta": {"at": 5, "kind": "Sale"},
        "card": {"no": "4111", "bank": " b "},
        "who": {"id": 7, "keys": {"pin": 1}},
    }
    if flat:
        row = {f"{key}.{part}": value for key, own in row.items() for part, value in own.items()}
    settings = source(
        "in.jsonl",
        lines(row),
        time="meta.at",
        type_field="meta.kind",
        rename={"who.id": "id"},
        convert={"card.bank": ["strip", "upper"]},
        default={"card.land": "NO"},
        drop=["card.no", "who"],
    )
    [record] = run(settings, Record).events
    assert (record.type, record.time, record["id"]) == ("Sale", 5, 7)
    assert (record["card.bank"], record["card.land"]) == ("B", "NO")
    assert not any(text in repr(record.fields) for text in ("4111", "who", "pin"))


@pytest.mark.parametrize(
    "settings",
    [
        {"time": "source.at"},
        {"type_field": "source.at"},
        {"rename": {"source.at": "at"}},
        {"convert": {"source.at": "int"}},
        {"drop": ["source.at"]},
        {"records": "source.at"},
    ],
)
def test_a_setting_whose_path_fits_no_row_is_refused(run, source, settings):
    with pytest.raises(ConfigError, match=r"in\.jsonl:1: .*'source\.at'"):
        run(source("in.jsonl", SHAPES["nested.jsonl"], **settings), Login)


def test_a_field_whose_path_fits_no_row_is_refused_but_a_message_is_not(run, source):
    text = lines({"time": 1, "source": {"ip": "a", "geo": {"citty": "Oslo"}}})
    settings, hint = source("in.jsonl", text), "fits none.*did you mean 'source.geo.citty'"
    with pytest.raises(ConfigError, match=hint):
        run(settings, Login)
    with pytest.raises(ConfigError, match=hint):
        as_stream(settings, text.encode(), Login)
    result = as_messages(settings, [text.encode()], Login)
    assert result.events == [Login("a", time=1)] and "fits none" in result.warnings[0]
    settings.default = {"source.geo.city": "none"}
    assert run(settings, Login).events == [Login("a", "none", time=1)]


class Quote(Event, tag="nested.Quote"):
    bid: float


@pytest.mark.parametrize("order", [1, -1])
def test_another_letter_case_is_never_taken_where_a_source_has_both(run, source, order):
    rows = [{"time": 1, "b": 25, "B": 31}, {"time": 2, "B": 40}][::order]
    settings = source("in.jsonl", lines(*rows), rename={"b": "bid"})
    streamed = as_stream(settings, lines(*rows).encode(), Quote, size=30 if order == 1 else 99)
    for result in run(settings, Quote), streamed:
        assert (result.events, len(result.failures)) == ([Quote(25, time=1)], 1)


def test_the_exact_name_after_many_rows_with_another_case_stops_the_run(run, source):
    rows = [{"time": 2, "B": 40}] * 5000
    assert len(run(source("in.jsonl", lines(*rows), rename={"b": "bid"}), Quote).events) == 5000
    with pytest.raises(ConfigError, match="some rows have 'B' and others 'b'"):
        run(source("in.jsonl", lines(*rows, {"time": 1, "b": 1}), rename={"b": "bid"}), Quote)


class Call(Event, tag="nested.Call"):
    name: str
    region: str = ""
    cost: Decimal = Decimal(0)


def test_records_take_the_keys_around_them_as_defaults(run, source):
    calls = [{"time": 2, "name": "b", "region": "own"}, 7, {"time": 1, "name": "a"}, {"time": 3}]
    message = {"region": "top", "body": {"sets": [{"calls": calls, "cost": 1.10}, {}]}}
    text = lines(message, {"body": {"sets": []}}, {"other": 1}).replace("1.1", "1.10")
    result = run(source("in.jsonl", text, records="body.sets[].calls"), Call)
    assert repr(result.events) == repr(
        [Call("a", "top", Decimal("1.10"), time=1.0), Call("b", "own", Decimal("1.10"), time=2.0)]
    )
    assert result.failed_lines == [1, 1, 3]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_object_whose_only_key_holds_objects_needs_no_setting(run, source, indent):
    text = json.dumps({"Records": [{"time": n, "name": "a"} for n in (2, 1)]}, indent=indent)
    settings = source("in.json", text)
    assert run(settings, Call).events == [Call("a", time=1), Call("a", time=2)]
    messages = [b'{"time":3,"name":"b"}', text.encode(), b'{"Records":[]}']
    result = as_messages(settings, messages, Call)
    assert ([event.time for event in result.events], result.failures) == ([3, 2, 1], [])


def test_a_list_that_is_a_field_is_not_taken_apart(run, source):
    class Basket(Event, tag="nested.Basket"):
        items: list[dict]

    found = run(source("in.jsonl", '{"items": [{"a": 1}]}'), Basket).events
    assert found == [Basket([{"a": 1}], time=0)]


@pytest.mark.parametrize("key", ["@timestamp", "ts", "TS", "eventTime", "_time", "Date_Time"])
def test_usual_names_of_the_time(run, source, key):
    files = {"in.jsonl": lines({key: 7, "bid": 1}), "in.csv": f"{key},bid\n7,1\n"}
    for name, text in files.items():
        assert run(source(name, text), Quote).events == [Quote(1, time=7)]


@pytest.mark.parametrize(
    ("name", "extra"),
    [
        ("seen", {"seen": "2026-03-02T09:00:00Z"}),
        ("created_at", {"created_at": 1772442000123}),
        ("Date", {"Date": "02.03.2026"}),
        ("meta.sentAt", {"meta": {"sentAt": "1772442000"}}),
    ],
)
def test_rows_with_what_looks_like_a_time_are_not_put_at_time_zero(run, source, name, extra):
    text = lines({"bid": 1, **extra})
    with pytest.raises(ConfigError, match=f'looks like one; .* time = "{name}"'):
        run(source("in.jsonl", text), Quote)
    assert run(source("in.jsonl", text, time=False), Quote).events == [Quote(1, time=0)]


def test_times_that_are_all_null_are_not_zero(run, source):
    result = run(source("in.jsonl", lines({"time": None, "bid": 1})), Quote)
    assert (result.events, result.failures[0].cause) == ([], "the row has no time")


def test_other_numbers_do_not_look_like_a_time(run, source):
    text = lines({"bid": 1, "id": 1772442000, "time_taken": 12, "host": "10.1.20.30", "at": "home"})
    assert run(source("in.jsonl", text), Quote).untimed == ["main"]


def test_a_message_with_no_time_among_others_gets_that_of_its_arrival(source):
    rows = [{"ts": 7, "bid": 1}, {"bid": 2}, {"Timestamp": 8, "bid": 3}]
    result = as_messages(source("in.jsonl", ""), [lines(row).encode() for row in rows], Quote)
    assert [event.time for event in result.events] == [7, NOW, 8]


class Echo(Monitor):
    @on(Login)
    def echo(self, login):
        self.emit(login)


def test_dicts_and_frames_are_read_by_path():
    pandas = pytest.importorskip("pandas")
    row, harness = {"@timestamp": "1970-01-01T00:00:01Z", **NESTED}, Harness(Echo)
    with pytest.raises(ValueError, match=r"'source\.geo\.city' of Login fits none"):
        harness.send([{"source": {"ip": "a"}}] * 2, event=Login)
    harness.send(row, pandas.DataFrame([row]), pandas.json_normalize(row), event=Login)
    assert harness.emitted == [Login("a", "Oslo", time=1)] * 3


SECRETS = {
    "in.jsonl": '{"time":1,"bid":1,"PAN":"4111"}\n{"time":2,"bid":"x","PAN":"4111"}\n'
    '{"PAN":"4111\n',
    "in.csv": 'time,bid,PAN\n1,1,4111\n2,x,4111\n3,"x"y,4111\n',
    "in.xml": "<a><q time='1' bid='1'><PAN>4111</PAN></q><q time='2' bid='x'><PAN>4111</PAN></q>"
    "<q><PAN>4111</q></a>",
}


@pytest.mark.parametrize("name", SECRETS)
def test_what_is_dropped_is_in_no_failure_and_no_saved_progress(run, source, name):
    settings = source(name, SECRETS[name], rename={"PAN": "card"}, drop=["card"])
    live = as_stream(settings, SECRETS[name].encode(), Quote)
    for result in run(settings, Quote), live:
        assert (result.events, len(result.failures)) == ([Quote(1, time=1)], 2)
        assert "4111" not in repr(result.failures) and '"x"' in result.failures[0].text
    assert b"4111" not in b"".join(live.saved)


@pytest.mark.parametrize(
    ("name", "head", "rest", "more"),
    [
        ("in.jsonl", b'{"ts":1,"bid":1}\n', b'{"ts":2,', b'"bid":2}\n'),
        ("in.csv", b"Title\ntime;bid\n1;1\n", b"2;", b"2\n"),
        ("in.xml", b"<all><q time='1' bid='1'/>", b"<q time='2' ", b"bid='2'/>"),
        ("in.msgpack", b"\x91\x82\xa4time\x01\xa3bid\x01", b"\x82\xa4time\x02", b"\xa3bid\x02"),
    ],
)
def test_a_stream_goes_on_from_the_rows_that_the_first_version_saved(
    source, name, head, rest, more
):
    progress = Progress(head, rest, 4, opening=b"<all>" * name.endswith("xml"))
    result = Result(saved=[msgspec.msgpack.encode(progress)])
    as_stream(source(name, ""), more + b"</all>" * name.endswith("xml"), Quote, result=result)
    assert (result.events, result.failures) == ([Quote(2, time=2)], [])


ECHO = """
    from correlator import Monitor, Record, on

    class Echo(Monitor):
        @on(Record)
        def echo(self, record):
            self.emit(record)
"""


def test_a_line_over_the_limit_is_refused_as_it_is_unpacked(run, source):
    with pytest.raises(ConfigError, match="a line is longer than the limit of 16 MiB"):
        run(source("in.jsonl.gz", gzip.compress(b"x" * (1 << 20)) * 4000), Quote)


@pytest.mark.parametrize(("name", "step"), [("in.csv.gz", "unpack"), ("in.csv", "sort")])
def test_a_full_scratch_disk_is_a_clear_error(tmp_path, name, step):
    data = b"time,bid\n" + b"1,%b\n" % (b"x" * 999) * 3000
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    write(tmp_path, monitors_py=ECHO)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    log = correlator(tmp_path, "run", "monitors.py", "--input", name, status=1, preexec_fn=limit)
    assert f"cannot {step}" in log.stderr and "TMPDIR" in log.stderr
    assert "Traceback" not in log.stderr
