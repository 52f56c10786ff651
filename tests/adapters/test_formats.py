"""Logs, MessagePack and Apama event files, as files, as live input and as output."""

import math
import random
import re
import shutil
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from correlator import Event
from correlator.adapters.formats.evt_values import parse_values, written
from correlator.adapters.formats.format import from_lines, make_line_encoder
from correlator.adapters.formats.reader import Progress
from correlator.adapters.formats.values import with_floats
from correlator.adapters.live.decoder import LiveDecoder
from correlator.adapters.schema.kinds import Chooser
from correlator.adapters.settings import SinkSettings, SourceSettings
from correlator.runtime.events import EventTypes
from support.running import ROOT, SHARED, correlator, needs_shared, rows, started, wait_until, write

ECHO = """
    from correlator import Monitor, Record, on

    class Echo(Monitor):
        @on(Record)
        def echo(self, record):
            self.emit(record)
"""
APP = """
[contexts.main]
monitors = ["monitors:*"]
[sources.in]
"""


@dataclass
class Leg:
    size: int


class Deal(Event, tag="com.acme.Deal"):
    note: str
    price: Decimal
    ratio: float
    legs: list[Leg]
    by_size: dict[int, bool]
    area: tuple[float, float, float, float]
    limit: int | None
    extra: Any


DEAL = Deal(
    'a "b"\\\n\t', Decimal("0.1000000000000001"), -math.inf, [Leg(1)], {2: True},
    (0.0, 0.0, 2.0, 2.0), None, "x", time=1.5,
)  # fmt: skip


def echoed(folder, name, content, settings="", status=0):
    (folder / name).write_bytes(content if type(content) is bytes else content.encode())
    write(folder, monitors_py=ECHO, app_toml=f'{APP}path = "{name}"\n{settings}')
    result = correlator(folder, "run", "app.toml", status=status)
    return rows(result.stdout), result.stderr


def live(form, data, sizes, kind=Deal):
    """The events and failures of a stream that is cut at `sizes`, restarting at each cut."""
    source, events, failures = SourceSettings(path="-", format=form), [], []
    saved = msgspec.msgpack.encode(Progress())
    for size in [*sizes, len(data)]:
        part, data = data[:size], data[size:]
        chooser = Chooser(source, EventTypes([kind]), [kind], None)
        decoder = LiveDecoder(source, chooser, msgspec.msgpack.decode(saved, type=Progress), print)
        piece = decoder.stream(part, not data, 0.0, math.inf)
        saved = msgspec.msgpack.encode(decoder.progress)
        failures += piece.failures
        for record in piece.records:
            if msgspec.msgpack.decode(record)["type"] != "\0":
                events.append(msgspec.msgpack.decode(record, type=kind))
    return events, failures


@pytest.mark.parametrize("form", ["evt", "msgpack"])
def test_events_come_back_equal_however_a_stream_is_cut(form):
    deals = [msgspec.structs.replace(DEAL, limit=n or None, time=float(n)) for n in range(9)]
    data = from_lines(make_line_encoder(SinkSettings(format=form))(deals))
    rng = random.Random(1)
    assert live(form, data, [rng.randrange(1, 90) for _ in range(40)]) == (deals, [])


def test_an_event_is_written_as_apama_spells_it():
    assert written(DEAL) == (
        r'com.acme.Deal("a \"b\"\\\n\t",0.1000000000000001,-Infinity,[Leg(1)],{2:true},'
        '(0.0,0.0,2.0,2.0),optional(),any(string,"x"))'
    )


_scalars = st.one_of(st.booleans(), st.integers(), st.floats(allow_nan=False), st.text())


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(st.recursive(_scalars, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=8))
def test_any_value_of_an_event_file_is_parsed_as_it_was_written(value):
    assert with_floats(parse_values(written(value))) == [value]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("com.acme.Deal(1)", "has 1 value(s), not one each for: note, price"),
        ('A("x" 1)', "a comma is missing at column 6"),
        ("A([1,2)", "')' is not expected"),
        ("A(1", "ends before its ')'"),
        ("A(" + "[" * 200, "at most 100 deep"),
        ("&TIEM(1)", "is none of &TIME"),
        ("Control-C", "not an event"),
    ],
)
def test_a_bad_line_of_an_event_file_costs_only_itself(line, cause):
    good = written(DEAL)
    events, [failure] = live("evt", f"&TIME(1.5)\n{good}\n{line}\n{good}\n".encode(), [])
    assert events == [DEAL, DEAL]
    assert failure.line == 3 and cause in failure.cause


def tokens(line):
    """Of an event, by other means than the reader's. Its channel is left out."""
    found = re.findall(r'"(?:\\.|[^"\\])*"|[\w.+-]+|\S', re.sub(r'^"[^"]*",', "", line))
    return tuple(float(each) if re.match(r"-?\d", each) else each for each in found)


@needs_shared
def test_every_real_event_file_is_read_and_written_back(tmp_path):
    files = sorted((SHARED / "data/evt").glob("*.evt"))
    write(tmp_path, monitors_py=ECHO)

    def run(source, output, status=0):
        command = ("run", "monitors.py", "--input", source, "--output", output)
        return correlator(tmp_path, *command, status=status).stderr

    log = run(files[0].parent / "*.evt", "first.evt", status=3)
    run(files[0].parent / "*.evt", "first.msgpack", status=3)
    run("first.evt", "second.msgpack")
    assert (tmp_path / "first.msgpack").read_bytes() == (tmp_path / "second.msgpack").read_bytes()
    lines = [line.strip() for f in files for line in f.read_text("utf-8-sig").splitlines()]
    events = [line for line in lines if line.endswith(")") and line[0] not in "&/"]
    assert (tmp_path / "first.evt").read_text().count("\n") == 2 * len(events) > 12_000
    written_back = (tmp_path / "first.evt").read_text().splitlines()[1::2]
    assert Counter(map(tokens, written_back)) == Counter(map(tokens, events))
    assert "errors=2" in log and "Control-C to exit" in log  # what a terminal added to a capture


def test_a_time_after_the_last_event_moves_the_clock(tmp_path):
    shutil.copy(ROOT / "samples/unpaid_orders/monitors.py", tmp_path)
    (tmp_path / "in.evt").write_text('Order("a",1)\n&TIME(1000)\n&TIME(5000)\n')
    result = correlator(tmp_path, "run", "monitors.py", "--input", "in.evt")
    assert [(row["id"], row["time"]) for row in rows(result.stdout)] == [("a", 4600)]
    assert "warning" not in result.stderr and " events=1 " in result.stderr


def test_lines_added_to_an_event_file_keep_its_time(tmp_path):
    write(tmp_path, monitors_py=ECHO, in_evt="BATCH 2500\nA(1)\n")
    command = ("run", "monitors.py", "--input", "in.evt", "--output", "o.jsonl", "--state", "s")
    correlator(tmp_path, *command)
    write(tmp_path, in_evt="BATCH 2500\nA(1)\nA(2)\n")
    correlator(tmp_path, *command)
    assert [(r["values"], r["time"]) for r in rows(tmp_path / "o.jsonl")] == [
        ([1], 2.5),
        ([2], 2.5),
    ]


def test_message_pack_with_its_own_timestamps_and_a_cut_end(tmp_path):
    times = [datetime(2026, 3, 2, hour, tzinfo=UTC) for hour in (10, 9)]
    data = b"".join(msgspec.msgpack.encode({"type": "A", "time": time}) for time in times)
    found, log = echoed(tmp_path, "in.msgpack", data + data[:5], status=3)
    assert [row["time"] for row in found] == sorted(time.timestamp() for time in times)
    assert "in.msgpack:3" in log


def test_each_kind_of_syslog_line(tmp_path):
    lines = b"""<34>Dec 31 23:59:59 db su[7]: bad \xff byte
Jan  1 00:00:01 db kernel: up
2026-01-01T02:00:02.5+02:00 db no tag
<165>1 2026-01-01T00:00:03Z web app - ID47 [a b="\\]"] \xef\xbb\xbfhello
    at some.Frame
nonsense
"""
    found, log = echoed(tmp_path, "in.syslog", lines, "year = 2025\nskip = '^\\s'", status=3)
    assert [row["time"] - 1767225600 for row in found] == [-1, 1, 2.5, 3]
    assert [row["program"] for row in found] == ["su", "kernel", None, "app"]
    assert (found[0]["severity"], found[0]["message"]) == ("2", "bad \\xff byte")
    assert (found[3]["pid"], found[3]["message"]) == (None, "hello")
    assert "in.syslog:6: the line is not syslog" in log and "errors=1" in log


def test_lines_of_no_type_take_the_time_before_them(tmp_path):
    types = "types = { Start = '^(?P<time>\\d+:\\d+ \\S+) start' }\ntime_format = '%M:%S %Y'"
    found, _ = echoed(tmp_path, "in.log", "banner\n00:07 1970 start\nmore\n", types)
    assert [(row["type"], row["time"]) for row in found] == [("Start", 7), ("Line", 7)]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ("", 'format = "syslog"'),
        ("pattern = '('", "regular expression of pattern is wrong"),
        ("format = 'monitors:Echo'", "not a subclass of correlator.Format"),
        ("format = 'sylog'", "did you mean 'syslog'"),
        ("format = 'syslog'\n[sinks.out]\npath = 'out.syslog'", "cannot be written"),
    ],
)
def test_a_format_that_cannot_be_used_is_refused(tmp_path, settings, said):
    assert said in echoed(tmp_path, "in.log", "x\n", settings, status=2)[1]


def test_a_followed_log_gives_alerts_as_it_grows(tmp_path):
    folder = shutil.copytree(ROOT / "samples/ssh_brute_force", tmp_path / "sample")
    *before, last = (folder / "auth.log").read_text().splitlines(keepends=True)
    (folder / "auth.log").write_text("".join(before) + last[:30])
    out = folder / "out.jsonl"
    with started(folder, "run", "app.toml", "--follow", "--output", out) as run:
        assert wait_until(lambda: out.exists() and "Attack" in out.read_text(), run)
        with open(folder / "auth.log", "a") as log:
            log.write(last[30:])
        assert wait_until(lambda: out.read_text() == (folder / "expected.jsonl").read_text(), run)


def test_a_folder_is_merged_by_time_and_a_new_file_is_new_input(tmp_path):
    folder = tmp_path / "in [1]"
    folder.mkdir()
    write(tmp_path, monitors_py=ECHO)
    write(folder, b_csv="type,time\nA,1\nA,3\n", c_jsonl=[{"type": "A", "time": 2}], README_md="x")
    output = folder / "out.jsonl"
    command = ("run", "monitors.py", "--input", folder, "--output", output, "--state", "state")
    correlator(tmp_path, *command)
    write(folder, a_csv="type,time\nA,4\n")
    correlator(tmp_path, *command)
    assert [row["time"] for row in rows(output)] == [1, 2, 3, 4]
    nothing = correlator(tmp_path, "run", "monitors.py", "--input", folder / "*.tsv", status=2)
    assert "has no file" in nothing.stderr
