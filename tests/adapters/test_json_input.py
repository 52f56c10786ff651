import gzip
import io
import json
import os
import random
import sys
import threading
from decimal import Decimal
from typing import Any

import msgspec
import pytest

from correlator.adapters.files import order
from correlator.adapters.files.input import FileInput
from correlator.adapters.formats.reader import LINE_LIMIT
from correlator.adapters.schema.blocks import Block, BlockDecoder
from correlator.adapters.settings import SourceSettings
from correlator.runtime.errors import ConfigError
from correlator.runtime.events import Event, EventTypes


class Quote(Event, tag="json.Quote"):
    symbol: str
    price: int


class Halt(Event, tag="json.Halt"):
    reason: str


class Sale(Event, tag="json.Sale"):
    amount: Decimal
    extra: Any = None


class Bid(Event, tag="json.Bid", tag_field="kind"):
    type: str


QUOTES = [Quote(f"é{n % 3}", n, time=n / 2) for n in range(300)]
encode = msgspec.json.Encoder().encode_lines


def line(time, **fields):
    row = {"type": "json.Quote", "time": time, "symbol": "A", "price": 1} | fields
    return json.dumps({key: value for key, value in row.items() if value is not ...}) + "\n"


@pytest.fixture(params=["direct", "sorted"])
def either_way(request, run, source):
    """Reads an ordered file as it stands, or sorts it because of a second source."""

    def read(content, *kinds, **options):
        sources = {"main": source("a.jsonl", content)}
        if request.param == "sorted":
            sources["other"] = source("b.jsonl", "\n")
        result = run(sources, *kinds, **options)
        assert result.is_direct == (request.param == "direct")
        return result

    return read


@pytest.mark.parametrize("batch_bytes", [1, 700, 1 << 20])
def test_batch_size_changes_neither_events_nor_positions(either_way, batch_bytes):
    result = either_way(encode(QUOTES), Quote, batch_bytes=batch_bytes)
    assert result.events == QUOTES
    assert result.positions == list(range(300))
    assert sum(batch.count for batch in result.batches) == 300
    assert (result.batches[0].opening, result.batches[-1].closing) == (0, 149.5)


def test_bad_lines_are_reported_and_do_not_move_the_clock(either_way):
    content = [
        line(0, price="high"),
        line(1),
        '{"type": "json.Quote", "time": 2, "sym\n',
        "\n",
        "[1, 2]\n",
        line(3).strip() + line(3),
        line(4),
        line(5, symbol=...),
        "x" * 9000,
    ]
    result = either_way("".join(content), Quote, batch_bytes=1 << 20)
    assert [event.time for event in result.events] == [1, 4]
    assert result.failed_lines == [1, 3, 5, 6, 8, 9]
    assert "`$.price`" in result.failures[0].cause
    assert "symbol" in result.failures[4].cause
    assert result.failures[0].file.endswith("a.jsonl")
    assert len(result.failures[-1].text) < 600
    assert [(batch.opening, batch.closing) for batch in result.batches] == [(1, 4)]


def test_unknown_types_are_counted_and_unheard_ones_also_delivered(either_way):
    rows = [
        line(1),
        line(2, type="Nobody"),
        line(3, type="json.Halt", reason="x"),
        line(4, type="json.Halt"),
    ]
    content = "".join(row * 50 for row in rows)
    result = either_way(content, Quote, batch_bytes=500)
    assert result.events == [Quote("A", 1, time=1)] * 50 + [Halt("x", time=3)] * 50
    assert result.ignored == {"Nobody": 50, "json.Halt": 100}
    assert result.failures == []
    assert result.batches[-1].closing == 4


def test_endless_new_type_names_are_all_counted(either_way):
    result = either_way("".join(line(n, type=f"T{n}") for n in range(400)) + line(400), Quote)
    assert result.ignored == {f"T{n}": 1 for n in range(400)}
    assert result.positions == [400]


def test_a_type_that_gains_a_listener_is_no_longer_counted():
    types = EventTypes([Quote])
    decoder = BlockDecoder(types)
    block = Block("", encode([Halt("x", time=1)]), 1, 0, first_line=1)
    assert decoder.decode(block).ignored == {"json.Halt": 1}
    types.add(Halt)
    assert decoder.decode(block)[:4] == ([Halt("x", time=1)], range(1), [], {})


def test_large_numbers_keep_their_digits(either_way):
    content = (
        line(1, price=10**30) + '{"type":"json.Sale","time":2,"amount":0.12345678901234567890}'
    )
    quote, sale = either_way(content, Quote, Sale).events
    assert (quote.price, str(sale.amount)) == (10**30, "0.12345678901234567890")


def test_deep_nesting_and_stray_bytes_fail_one_line(either_way):
    deep = '{"type":"json.Sale","time":1,"amount":1,"extra":' + "[" * 10**5 + "]" * 10**5 + "}\n"
    stray = line(2, symbol="?").encode().replace(b"?", b"\xe9")
    result = either_way(deep.encode() + stray + line(3).encode(), Quote, Sale)
    assert len(result.events) == 1
    assert "nested too deeply" in result.failures[0].cause
    assert "not UTF-8" in result.failures[1].cause


def test_a_check_in_the_event_class_fails_one_line(either_way):
    class Checked(Event, tag="json.Checked"):
        price: int

        def __post_init__(self):
            assert self.price > 0, "free"

    content = line(1, type="json.Checked", price=0) + line(2, type="json.Checked")
    result = either_way(content, Checked)
    assert result.events == [Checked(1, time=2)]
    assert result.failures[0].cause.startswith("AssertionError: free")


@pytest.mark.parametrize("swap", [None, 1, 19, 20, 21, 150, 299])
def test_shared_order_check_finds_disorder_anywhere(run, source, monkeypatch, swap):
    monkeypatch.setattr(order, "_JOB_BYTES", 1200)
    quotes, jobs = list(QUOTES), []
    if swap:
        quotes[swap - 1], quotes[swap] = quotes[swap], quotes[swap - 1]

    def share(given):
        jobs.extend(given)
        return [order.run_job(job) for job in given]

    settings = source("a.jsonl", encode(quotes))
    result = run(settings, Quote, batch_bytes=300, share=share)
    assert result.events == QUOTES
    assert result.is_direct == (swap is None)
    assert result.batches == run(settings, Quote, batch_bytes=300).batches
    assert bool(jobs) == (swap != 1)


@pytest.mark.parametrize("offset", ["", "Z", "+02:00"])
def test_iso_times_in_order_go_as_they_stand_and_give_what_sorting_gives(run, source, offset):
    lines = [line(f"2026-03-02T09:{n // 60:02}:{n % 60:02}.1234567{offset}") for n in range(400)]
    lines[100] = lines[100].replace('"price": 1', '"price": "much"')
    lines[200] = lines[200].replace("json.Quote", "Unknown")
    lines[300] = line(1772442300 - 7200 * (offset == "+02:00"))
    direct = run(source("in.jsonl", "".join(lines)), Quote, Sale)
    through_sort = run(source("in.jsonl", "".join(lines), zone="UTC"), Quote, Sale)
    assert direct.is_direct and not through_sort.is_direct
    assert len(direct.events) == 398 and direct.events == through_sort.events
    assert (direct.failed_lines, direct.ignored) == ([101], {"Unknown": 1})
    assert direct.batches[-1].closing == direct.events[-1].time


def test_a_malformed_line_with_an_iso_time_is_called_malformed(either_way):
    content = line("2024-01-31").replace("1}", "1,}") + line("2024-01-31")
    assert "malformed" in either_way(content, Quote).failures[0].cause


class Stamped(Event, tag="json.Stamped"):
    symbol: str

    def __post_init__(self):
        assert self.time > 0


def test_an_iso_time_changes_no_other_text_and_is_there_for_post_init(either_way):
    day = "1970-01-02T00:00:00Z"
    for extra in ({"time": day}, "time", ["time", 1]):
        content = line(day, type="json.Sale", amount=1, extra=extra) + line(day)
        sale = Sale(Decimal(1), extra, time=86400)
        assert either_way(content, Sale, Quote).events == [sale, Quote("A", 1, time=86400)]
    assert either_way(line(day, type="json.Stamped"), Stamped).events == [Stamped("A", time=86400)]


def test_disorder_between_chunks_is_found(run, source):
    result = run(source("a.jsonl", line(1) + line(3) + line(2)), Quote, batch_bytes=1)
    assert [event.time for event in result.events] == [1, 2, 3]


def test_sources_merge_by_time_then_config_order_then_line(run, source):
    sources = {
        "z": source("z.jsonl", line(2, price=1) + line(1, price=2) + line(2, price=3), channel="z"),
        "a": source("a.csv", "time,symbol,price\n2,A,4\n0,A,5\n"),
    }
    result = run(sources, Quote)
    assert [event.price for event in result.events] == [5, 2, 1, 3, 4]
    assert result.channels == ["", "z", "z", "z", ""]
    assert result.positions == [0, 1, 2, 3, 4]


ROWS = msgspec.to_builtins(QUOTES)
SAVED_AS = {
    "shuffled.jsonl": encode(random.Random(1).sample(QUOTES, 300)),
    "windows.NDJSON": b"\xef\xbb\xbf" + encode(QUOTES).replace(b"\n", b"\r\n"),
    "mac.jsonl": encode(QUOTES).replace(b"\n", b"\r"),
    "packed.jsonl.GZ": gzip.compress(encode(QUOTES)),
    "array.json": json.dumps(ROWS, ensure_ascii=False),
    "indented.json": json.dumps(ROWS, indent=120, ensure_ascii=False),
    "objects.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "timestamp.jsonl": encode(QUOTES).replace(b'"time"', b'"TimeStamp"'),
    "untyped.jsonl": encode(QUOTES).replace(b'"type":"json.Quote",', b""),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_other_ways_to_save_a_file_give_the_same_events(run, source, name):
    result = run(source(name, SAVED_AS[name]), Quote, Halt)
    assert (result.events, result.failures) == (QUOTES, [])


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.csv.gz"])
def test_an_empty_file_is_an_empty_run(run, source, name):
    result = run(source(name, ""), Quote)
    assert (result.batches, result.untimed) == ([], [])


def test_faults_in_an_array_name_their_line(run, source):
    result = run(source("a.json", f"[\n{line(1)},\n{line(2, price=None)},\n{line(3)}"), Quote)
    assert (len(result.events), result.failed_lines) == (2, [4, 7])
    assert "array is closed" in result.failures[1].cause
    with pytest.raises(ConfigError, match=r"a\.json:3: .* malformed"):
        run(source("a.json", f'[{line(1)},\n{{"a" 1}}]'), Quote)


def test_untyped_rows_are_decided_by_their_keys(run, source):
    content = line(1, type=...) + '{"time":2,"reason":"x"}\n{"time":3,"symbol":"A"}\n'
    result = run(source("a.jsonl", content), Quote, Halt)
    assert result.events == [Quote("A", 1, time=1), Halt("x", time=2)]
    assert "json.Quote needs 'price'" in result.failures[0].cause


def test_a_row_that_fits_two_types_stops_only_an_untyped_file(run, source):
    both = line(2, type=..., reason="x")
    with pytest.raises(ConfigError, match=r"a\.jsonl:2: .*json\.Quote and json\.Halt; set"):
        run(source("a.jsonl", line(1, type=...) + both), Quote, Halt)
    assert run(source("a.jsonl", line(1) + both), Quote, Halt).failed_lines == [2]
    declared = run(source("a.jsonl", both, event="m:Halt"), Quote, Halt, declared=Halt)
    assert declared.events == [Halt("x", time=2)]


def test_type_field_names_the_type(run, source):
    content = line(1, type="limit", activity="json.Quote")
    assert run(source("a.jsonl", content, type_field="activity"), Quote).events == [
        Quote("A", 1, time=1)
    ]
    with pytest.raises(ConfigError, match="did you mean 'activity'"):
        run(source("a.jsonl", content, type_field="activty"), Quote)


def test_a_type_key_is_data_to_a_class_that_has_the_field(run, source):
    result = run(source("a.jsonl", '{"type":"buy","time":1}\n' + line(2)), Bid, Quote)
    assert result.events == [Bid("buy", time=1), Quote("A", 1, time=2)]


def test_a_row_without_a_time_fails_in_a_timed_file(run, source):
    result = run(source("a.jsonl", line(...) + line(1) + line(None) + line(True)), Quote)
    assert (len(result.events), result.failed_lines, result.untimed) == (1, [1, 3, 4], [])


def test_untimed_rows_keep_their_order(run, source):
    result = run(source("a.jsonl", line(..., price=2) + line(...)), Quote)
    assert result.events == [Quote("A", 2, time=0), Quote("A", 1, time=0)]
    assert result.untimed == ["main"]
    told = run(source("a.jsonl", line(9, price=2) + line(1), time=False), Quote)
    assert (told.events, told.untimed) == (result.events, [])
    with pytest.raises(ConfigError, match=":151: this row has a time"):
        run(source("a.jsonl", line(...) * 150 + line(1)), Quote)


def test_standard_input_and_pipes_are_read_to_their_end(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(encode(QUOTES) + b"x")))
    result = run(SourceSettings(path="-"), Quote)
    assert (result.events, result.failures[0].file) == (QUOTES, "standard input")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[encode(QUOTES)], daemon=True).start()
    assert run(SourceSettings(path=str(pipe)), Quote).events == QUOTES
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.mark.parametrize("damage", [lambda z: z[:-30], lambda z: z[:40] + z[50:], lambda z: b"{}"])
def test_damaged_gzip_is_refused(run, source, damage):
    with pytest.raises(ConfigError, match=r"a\.jsonl\.gz is cut short, damaged"):
        run(source("a.jsonl.gz", damage(gzip.compress(encode(QUOTES)))), Quote)


def test_a_long_line_is_read_and_an_endless_one_refused(run, source):
    assert len(run(source("a.jsonl", line(1, symbol="x" * (2 << 20)).strip()), Quote).events) == 1
    with pytest.raises(ConfigError, match=":2: the line is longer than"):
        run(source("a.jsonl", line(1) + "x" * (LINE_LIMIT + (1 << 20))), Quote)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"path": "missing.csv"}, "cannot read missing.csv"),
        ({"path": "."}, "is a folder"),
        ({"path": "a.xlsx"}, "does not show the format"),
        ({"format": "cvs"}, "did you mean 'csv'"),
        ({"zone": "Mars/Base"}, "unknown zone"),
        ({"encoding": "utf-9"}, "unknown encoding"),
        ({"delimiter": ";;"}, "one character"),
        ({"time": True}, "time is the name"),
        ({"time_format": "millisecond"}, "did you mean 'milliseconds'"),
        ({"time_format": "%Q"}, "cannot be used"),
    ],
)
def test_unusable_settings_are_refused_before_reading(settings, message):
    with pytest.raises(ConfigError, match=message):
        FileInput({"main": SourceSettings(**{"path": "-"} | settings)}, None, None)
