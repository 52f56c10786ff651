"""Syslog in its dialects, logs with a #fields line, and key=value lines."""

import gzip
import random
from datetime import UTC, datetime

import pytest

from correlator import ConfigError, Event, Record, field
from correlator.adapters.files import stretches
from correlator.adapters.formats.format import make_format
from correlator.adapters.settings import SourceSettings
from correlator.contexts.app.config import App
from correlator.contexts.app.globs import expand_sources

NINE = datetime(2026, 3, 2, 9, tzinfo=UTC).timestamp()


@pytest.fixture
def read(run, source):
    def read(name, content, kind=Record, **settings):
        return run(expanded(source(name, content, **settings)), kind)

    return read


def expanded(source):
    app = App({}, sources={"in": source})
    expand_sources(app)
    return app.sources


def column(result, name):
    return [event.get(name) for event in result.events]


def days(result):
    return [f"{datetime.fromtimestamp(event.time, UTC):%F}" for event in result.events]


@pytest.mark.parametrize(
    "stamp",
    [
        "Mar  2 10:00:00",
        "Mar 2 10:00:00.000",
        "MAR 02 10:00:00",
        "Mar 02 2026 10:00:00",
        "Mar  2 2026 17:00:00+08:00",
        "2026 Mar  2 10:00:00",
        "Mar  2 10:00:00 2026",
        "Mon Mar  2 10:00:00 2026",
        "Mar  2 10:00:00 CET 2026",
        "Mar  2 09:00:00 UTC",
        "Mon 2026-03-02 10:00:00 CET",
        "Mon 2026-03-02 12:00:00 +03",
        "2026-03-02T11:00:00+0200",
        "2026-03-02 10:00:00,000",
        "2026-03-02 01:00:00.000000-0800 ",
        "2026/03/02 10:00:00",
        "2026:03:02-10:00:00",
        "1772442000.000000",
    ],
)
@pytest.mark.parametrize("priority", ["", "<38>"])
def test_the_spellings_of_a_stamp(read, priority, stamp):
    line = f"{priority}{stamp} gw sshd[7]: hello\n"
    [event] = read("a.syslog", line, year=2026, zone="Europe/Berlin").events
    assert event.time == NINE
    assert [event[key] for key in ("host", "program", "pid", "message")] == [
        "gw",
        "sshd",
        "7",
        "hello",
    ]


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ("@ sshd[7]: a b", "-|sshd|7|a b"),
        ("@ CRON: a: b", "-|CRON|-|a: b"),
        ("@ su:a b", "-|su|-|a b"),
        ("@ gw a b: c", "gw|-|-|a b: c"),
        ("@ gw see https://a.example", "gw|-|-|see https://a.example"),
        ("@ gw -- MARK --", "gw|-|-|-- MARK --"),
        ("@ 2001:db8::1 su: a", "2001:db8::1|su|-|a"),
        ("@ gw kernel: [ 1.5] a[1]: b", "gw|kernel|-|[ 1.5] a[1]: b"),
        ("@ gw app:web[7]: a", "gw|app:web|7|a"),
        ("@ gw app[main]: a", "gw|app|main|a"),
        ("@ gw app[7] a", "gw|app|7|a"),
        ("@ example.info su: a", "example.info|su|-|a"),
        ("@ -- MARK --", "-|-|-|-- MARK --"),
        ("<166>:@ UTC: %ASA-6-1: a", "-|%ASA-6-1|-|a|20|6"),
        ("@\tLocal7.Info\t192.0.2.1\tsu: a", "192.0.2.1|su|-|a|23|6"),
        ("<14>1 2026-03-02 09:00:00 h p 7 - - a", "h|p|7|a|1|6"),
        ("@ gw su:", "gw|su|-|"),
        ("@ mac Sync Helper (GPU)[7]: a", "mac|Sync Helper (GPU)|7|a"),
        ("@ mac launchd[1] (a.b[9]): c", "mac|launchd|1|(a.b[9]): c"),
        ("@ mac Sync Helper[7] <Notice>: a", "mac|Sync Helper|7|a|-|5"),
        ("@ box authpriv.warn dropbear[7]: a", "box|dropbear|7|a|10|4"),
        ("@ daemon.err dnsmasq[7]: a", "-|dnsmasq|7|a|3|3"),
        ("@ <local1.info> bsd su: a", "bsd|su|-|a|17|6"),
        ("@ aix auth|security:info sshd[7]: a", "aix|sshd|7|a|4|6"),
        ("<188>45: *@.000: %SEC-4-X: a", "-|%SEC-4-X|-|a|23|4"),
        ("<188>45: r1: 000046: .@ UTC: %SEC-4-X: a", "r1|%SEC-4-X|-|a|23|4"),
        ("<188>45: 000046: @: %SEC-4-X: a", "-|%SEC-4-X|-|a|23|4"),
        ("<188>45: r1: @: no tag", "r1|-|-|no tag|23|4"),
        ("<188>: 2026 @ UTC: %PORT-5-X: a", "-|%PORT-5-X|-|a|23|4"),
        ("<188>45: xr RP/0/RP0/CPU0:@ UTC: ifmgr[7]: %X: a", "xr|ifmgr|7|%X: a|23|4"),
        ("@ fw1 : %ASA-6-1: a", "fw1|%ASA-6-1|-|a"),
        ("@ fw1: %ASA-6-1: a", "fw1|%ASA-6-1|-|a"),
        ('<14>1 2026-03-02T09:00:00Z h p 7 - [a b="c[d] e"][f] g', "h|p|7|g|1|6"),
        ("<14>1 2026-03-02T09:00:00Z h p web.1 - -5 degrees", "h|p|web.1|-5 degrees|1|6"),
        ("\0\0\0@ gw su: a\0", "gw|su|-|a"),
    ],
)
def test_the_parts_of_a_header(read, line, parts):
    [event] = read("a.syslog", line.replace("@", "Mar  2 09:00:00"), year=2026).events
    keys = ("host", "program", "pid", "message", "facility", "severity")
    found = ["-" if event.get(key) is None else event[key] for key in keys]
    assert (event.time, "|".join(found).removesuffix("|-|-")) == (NINE, parts)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2026-03-02 gw su: a", "not syslog"),
        ("Mar  2 09:00:00 PM gw su: a", "not syslog"),
        ("<14>1 2026-03-02 h p - - - a", "not syslog"),
        ("<14>no time", "not syslog"),
        ('<14>1 2026-03-02T09:00:00Z h p 7 - [a b="c] d', "not syslog"),
        ("Mar  2 09:00:00 EST gw su: a", "set the source's zone"),
        ("Mar 32 09:00:00 gw su: a", "cannot read the time"),
        ("Mar  2 09:00:00 gw su: a\0\0\0Mar  2 09:00:01 gw su: b", "NUL"),
        ("Mar  2 09:00:00 db last message repeated 2 times", "not among those before"),
        ("Mar  2 09:00:00 gw su: message repeated 100001 times: [ a]", "limit of 100,000"),
    ],
)
def test_a_line_is_never_half_read(read, line, cause):
    good = "Mar  2 09:00:00 gw su: ok\n"
    result = read("a.syslog", f"{good}{line}\n-- Boot 5c --\n{good}")
    assert (column(result, "message"), result.failed_lines) == (["ok", "ok"], [2])
    assert cause in result.failures[0].cause


@pytest.mark.parametrize("message", ["no [luck]", "no " + "x" * 900])
@pytest.mark.parametrize(
    "fold",
    [
        "gw sshd[7]: message repeated 3 times: [ {:.799}]",
        "gw last message repeated 3 times",
        "gw syslogd: last message repeated 3 times",
        "gw sshd[7]: Last message '{:.20}' repeated 3 times, suppressed by syslog-ng on gw",
        "--- last message repeated 3 times ---",
    ],
)
def test_a_folded_line_gives_each_repeat(read, fold, message):
    other = "Mar  2 09:00:01 db su: other\n" * fold.startswith("gw")
    content = f"Mar  2 09:00:00 gw sshd[7]: {message}\n{other}Mar  2 09:00:09 {fold}\n"
    content = content.format(message) + "Mar  2 09:00:10 gw last message repeated 1 time\n"
    result = read("a.syslog", content, year=2026, types={"Failed": "^no (?P<what>.*)"})
    found = [(e.time - NINE, e["pid"], e["what"]) for e in result.events if e.type == "Failed"]
    assert found == [(second, "7", message[3:]) for second in (0, 9, 9, 9, 10)]
    assert set(column(read("a.syslog", content, skip="no "), "message")) <= {"other"}


def test_many_folds_cannot_fill_the_memory(read, monkeypatch):
    monkeypatch.setattr("correlator.adapters.formats.syslog_format._MOST_AT_ONCE", 10)
    result = read("a.syslog", "Mar  2 09:00:00 gw su: message repeated 4 times: [ a]\n" * 3)
    assert (len(result.events), result.failed_lines) == (8, [3])


def test_a_large_log_is_unfolded_alike_in_stretches(run, source, monkeypatch):
    monkeypatch.setattr(stretches, "_STRETCH_BYTES", 1000)
    pair = (
        "<14>1 2026-03-02T09:00:00Z h p - - - {}\n<14>1 - h - - - - last message repeated 2 times\n"
    )
    log = source("a.syslog", "".join(map(pair.format, range(100))))
    shared = run(log, Record, helper=lambda jobs: map(stretches.run_job, jobs))
    assert column(shared, "message") == [str(n // 3) for n in range(300)]


def test_a_line_with_no_time_takes_that_of_its_neighbour(read):
    stamps = "-", "2026-03-02T09:00:00Z", "-", "2026-03-02T09:00:05Z"
    result = read("a.syslog", "".join(f"<14>1 {stamp} h p - - - m\n" for stamp in stamps))
    assert [event.time - NINE for event in result.events] == [0, 0, 0, 5]


@pytest.mark.parametrize("between", [b"", b"\n", b"\r\n"])
def test_counted_frames_however_they_are_cut(read, between):
    messages = [f"é {n}\n12 <1>and on" for n in range(3000)]
    lines = [f"<14>1 2026-03-02T09:00:00Z h p - - - {each}".encode() for each in messages]
    data = b"".join(b"%d %b%b" % (len(line), line, between) for line in lines)
    result = read("a.syslog", data + data[:20])
    assert (column(result, "message"), result.failed_lines) == (messages, [3001])
    form, rest, rows, rng = make_format(SourceSettings(format="syslog")), b"", [], random.Random(1)
    while data:
        rest, data = rest + data[: (size := rng.randrange(1, 150))], data[size:]
        records = form.cut(rest, not data)
        rest = rest[sum(map(len, records)) :]
        rows += filter(None, map(form.decode, records))
    assert [row["message"] for row in rows] == messages


def test_the_year_that_release_0_1_stored_is_counted_on():
    form = make_format(SourceSettings(format="syslog", year=2020))
    form.state = [2025, 12]
    assert form.decode(b"Jan  1 00:00:00 gw su: a")["time"] == "2026-01-01T00:00:00"


@pytest.mark.parametrize(
    "names", [("a.log.10.gz", "a.log.2", "a.log"), ("a.log-20251231.gz", "a.log-20260109", "a.log")]
)
def test_the_year_is_counted_on_through_rotated_files(run, source, tmp_path, names):
    for name, day in zip(names, ("Dec 30", "Jan  2", "Feb  1"), strict=True):
        line = f"{day} 09:00:00 gw su: a\n".encode()
        source(name, gzip.compress(line) if name.endswith(".gz") else line)
    files = expanded(SourceSettings(path=f"{tmp_path}/a.log*", format="syslog", year=2025))
    assert days(run(files, Record)) == ["2025-12-30", "2026-01-02", "2026-02-01"]


def test_a_log_with_29_february_is_in_a_leap_year_as_a_whole(read):
    content = "".join(
        f"{day} 09:00:00 gw su: a\n" for day in ("Dec 31", "Feb 28", "Feb 29", "Mar  1")
    )
    times = [event.time for event in read("a.syslog", content).events]
    assert [(time - times[0]) / 86400 for time in times] == [0, 59, 60, 61]


@pytest.mark.parametrize("name", ["a.syslog", "a.jsonl"])
def test_a_hole_at_the_start_of_a_file_is_passed_over(read, name):
    line = b'{"time": 5}\n' if name == "a.jsonl" else b"Mar  2 09:00:00 gw su: a\n"
    result = read(name, bytes(17 << 20) + line * 2)
    assert (len(result.events), result.failures) == (2, [])


class Query(Event, tag="logs.Query"):
    client: str = field(name="id.orig_h")
    name: str
    answers: list[str]
    rejected: bool
    delay: float | None


ZEEK = """#separator \\x09
#set_separator\t,
#empty_field\t(empty)
#unset_field\t-
#fields\tts\tid.orig_h\tname\tanswers\trejected\tdelay
#types\ttime\taddr\tstring\tvector[string]\tbool\tinterval
1772442000.5\t192.0.2.1\t"a\\x09b\tx,y\\x2cz\tF\t0.25
1772442001\t192.0.2.2\t(empty)\t(empty)\tT\t-
1772442002\t192.0.2.3
#close\t2026-03-02-10-00-00
"""


@pytest.mark.parametrize("form", [None, "zeek", "tsv"])
def test_a_zeek_log(read, form):
    result = read("dns.log.gz", gzip.compress(ZEEK.encode()), Query, format=form, time="ts")
    assert result.events == [
        Query("192.0.2.1", '"a\tb', ["x", "y,z"], False, 0.25, time=NINE + 0.5),
        Query("192.0.2.2", "", [], True, None, time=NINE + 1),
    ]
    assert result.failed_lines == [9]


def test_a_fields_line_is_never_taken_for_a_header_of_tsv(run, source):
    with pytest.raises(ConfigError, match='format = "w3c"'):
        run(source("a.tsv", ZEEK, time="ts"), Query)


@pytest.mark.parametrize("settings", [{}, {"time": ["date", "time"]}])
def test_a_w3c_log_whose_fields_change(read, settings):
    content = (
        "#Software: Server 1.0\r\n#Fields: date time c-ip cs(User-Agent)\r\n"
        "2026-03-02 09:00:00 192.0.2.1 A+B \r\n"
        '2026-03-02 09:00:01 192.0.2.2 "A ""B"""\r\n'
        "#Fields: date time cs(User-Agent) c-ip\r\n"
        "2026-03-02\t09:00:02\t-\t192.0.2.3\r\n"
    )
    result = read("u_ex.log", content, **settings)
    assert [event.time - NINE for event in result.events] == [0, 1, 2]
    assert column(result, "c-ip") == ["192.0.2.1", "192.0.2.2", "192.0.2.3"]
    assert column(result, "cs(User-Agent)") == ["A+B", 'A "B"', None]


def test_key_value_lines(read):
    content = r"""time=2026-03-02T09:00:00Z msg="a \"b\"\n\u00e9" url=/a?b=c none= it='x y'
<189>date=2026-03-02 time=10:00:01 tz="+0100" msg="C:\Users"
time=5 msg=two words
time=5 msg="open
time=5 msg=a msg=b
"""
    result = read("a.logfmt", content)
    assert [event.time - NINE for event in result.events] == [0, 1]
    assert column(result, "msg") == ['a "b"\né', "C:\\Users"]
    assert [result.events[0][key] for key in ("url", "none", "it")] == ["/a?b=c", "", "x y"]
    assert result.failed_lines == [3, 4, 5]
