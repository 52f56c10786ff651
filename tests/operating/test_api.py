"""The HTTP API and the commands that look, on real runs."""

import gzip
import json
import re
import stat
import subprocess
from contextlib import closing

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.operating import listening
from support.running import ROOT, correlator, rows, started, wait_until, write
from support.shop import order, write_shop


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """It has read a file, and takes no more."""
    folder = tmp_path_factory.mktemp("shop")
    write_shop(folder, '[sources.history]\npath = "in.jsonl"\n[persistence]\npath = "state"')
    orders = [order(1, 5, "a", time=10), order(2, 0, time=20), order(3, 500, "\x1b[2J", time=30)]
    write(folder, in_jsonl=[*orders, {"type": "Paid", "id": 1, "time": 70}])
    with listening(folder, "app.toml", "--allow-host", "engine.test") as run:
        assert wait_until(lambda: run.get("/status")["sources"][0]["ended"], run.process)
        yield run


def test_every_call_but_health_needs_the_token(shop):
    calls = [(m.upper(), p) for p, own in shop.get("/openapi.json")["paths"].items() for m in own]
    assert len(calls) > 15
    for method, path in calls:
        for authorization in (None, "Bearer wrong", shop.token, "Bearer é"):
            status, _ = shop.request(method, re.sub("[{}]", "", path), Authorization=authorization)
            assert status == (200 if path == "/health" else 401), path
    assert stat.S_IMODE(shop.token_file.stat().st_mode) == 0o600
    assert shop.token not in shop.log()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.test"}, 421),
        ({"Host": "localhost.rebound.test:80"}, 421),
        ({"Host": "rebound.test@localhost"}, 421),
        ({"Host": "[:"}, 421),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Sec_Fetch_Site": "same-site"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "Engine.test:443"}, 200),
    ],
)
def test_other_sites_and_foreign_hosts_are_refused(shop, headers, status):
    assert shop.request("POST", "/snapshot", **headers)[0] == status


def test_the_manual_lists_every_call(shop):
    manual = (ROOT / "docs/operations.md").read_text()
    listed = set(re.findall(r"^\| `([A-Z]+) (/\S*)`", manual, re.MULTILINE))
    paths = shop.get("/openapi.json")["paths"]
    assert listed == {(method.upper(), path) for path, own in paths.items() for method in own}


def test_bad_requests_say_what_is_wrong(shop):
    for method, path, body, status, words in [
        ("POST", "/monitors", "{", 400, "the body"),
        ("POST", "/monitors", {"file": "a.py", "text": ""}, 400, "one of shop, books"),
        ("POST", "/monitors", " " * (5 << 20), 413, "limit of 4 MiB"),
        ("GET", "/store/notes?limit=0", None, 400, "limit"),
        ("GET", "/store/notes?prefx=a", None, 400, "did you mean 'prefix'"),
        ("GET", "/monitors/Order/instances", None, 404, "did you mean 'Orders'"),
        ("POST", "/events?channel=setled", "{}", 404, "did you mean 'settled'"),
        ("GET", "/nothing", None, 404, "Not Found"),
    ]:
        assert words in shop.call(method, path, body, status)["error"]


def test_counts(shop):
    monitors = shop.monitors()
    listeners = {name: own for each in monitors.values() for name, own in each["listeners"].items()}
    fields = ("events", "matches", "partial_matches", "oldest_seconds", "errors")
    counts = {name: tuple(each[field] for field in fields) for name, each in listeners.items()}
    assert counts["take"] == (3, 2, 0, None, 0)
    assert counts["settle"] == (4, 1, 2, 50, 0)
    assert counts["large"] == (3, 1, 0, None, 1)
    assert counts["usual"] == (3, 1, 1, None, 0)
    assert counts["book"] == (1, 1, 0, None, 0)
    assert [monitors["Orders"][each] for each in ("instances", *fields)] == [3, 4, 3, 2, 50, 0]
    shop.command("snapshot")
    status = shop.get("/status")
    assert (status["events"], status["errors"], status["clock"]) == (4, 1, 70)
    assert status["clock_lag_seconds"] == pytest.approx(status["now"] - 70)
    assert 0 <= status["snapshot_age_seconds"] < status["now"] - status["started_at"]
    assert status["contexts"][0]["sent"] == {"settled": 1}


def test_prometheus(shop):
    families = text_string_to_metric_families(shop.request("GET", "/metrics")[1])
    samples = [sample for family in families for sample in family.samples]

    def value(name, **labels):
        [found] = [s for s in samples if s.name == name and labels.items() <= s.labels.items()]
        return found.value

    assert value("correlator_events_total") == 4
    assert value("correlator_listener_matches_total", monitor="Orders", listener="take") == 2
    assert value("correlator_monitor_oldest_partial_match_seconds", monitor="Orders") == 50
    assert value("correlator_published", metric="usual", note="\x1b[2J") == 250


def test_the_commands_that_look(shop):
    assert "4 in, 4 out, 0 late, 1 errors" in shop.command("status").stdout
    assert re.search(
        r"settle +2 +4 +1 +2 +50.0s +0 .* monitors.py:", shop.command("inspect").stdout
    )
    session = shop.command("inspect", "Orders", "3").stdout
    assert 'after {"type": "Order"' in session and "\x1b" not in session
    assert "no session" in shop.command("inspect", "Orders", "9", status=1).stderr
    assert shop.command("inspect", "--store").stdout == "notes\n"
    found = shop.command("inspect", "--store", "notes", "--prefix", "order 1", "--json").stdout
    assert json.loads(found) == [{"key": "order 1", "value": "a"}]
    watched = shop.command("watch", "--count", 2, "--interval", 0).stdout.splitlines()
    assert [line.split()[1:4] for line in watched[1:]] == [["-", "-", "1"], ["0", "0", "1"]]
    by_name = shop.command("page", "--print", "--url", f"localhost:{shop.port}")
    assert by_name.stdout == f"{shop.url}/#token={shop.token}\n"


def test_send_takes_the_formats_that_a_run_does(tmp_path):
    write(
        tmp_path,
        echo_py="""
            from correlator import Event, Monitor, on

            class Tick(Event):
                n: int

            class Echo(Monitor):
                @on(Tick)
                def echo(self, tick):
                    self.emit(tick)
            """,
        APP_TOML='contexts.main.monitors = ["echo:Echo"]\nsinks.out.path = "out.jsonl"',
    )
    xes = '<event><int key="n" value="{}"/><date key="time:timestamp" value="{}"/></event>'
    files = {
        "a.xml": "<all><Tick><n>1</n></Tick>\n<Tick><n>x</n></Tick></all>".encode("utf-16"),
        "a.xes": f"<log>{xes.format(3, '2024-01-02')}{xes.format(2, '2024-01-01')}</log>".encode(),
        "a.EVT.gz": gzip.compress(b"Tick(4)"),
        "a.msgpack": msgspec.msgpack.encode({"type": "Tick", "n": 5}),
    }
    with listening(tmp_path, "APP.TOML") as run:
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
            sent = run.command("send", name, status=3 * (name == "a.xml")).stdout
            assert ("a.xml:2: the field 'n' has 'x'" in sent) == (name == "a.xml")
        assert run.request("POST", "/events?format=echo:Echo")[0] == 400
        run.command("stop")
        run.process.wait()
    assert [row["n"] for row in rows(tmp_path / "out.jsonl")] == [1, 2, 3, 4, 5]


def test_send_receive_scenarios_and_stop(tmp_path):
    write_shop(tmp_path, '[persistence]\npath = "state"')
    write(
        tmp_path, in_csv='Type;ID;Amount;Note\nOrder;1;5;"two\nlines"\nOrder;x;1;\nOrder;2;20;b\n'
    )
    with listening(tmp_path, "app.toml", token="given") as run:
        assert run.token_file.read_text() == ""
        run.command("scenario", "create", "Watcher", "a/b", "limit=50")
        assert "already has" in run.command("scenario", "create", "Watcher", "a/b", status=2).stderr
        run.command("scenario", "edit", "Watcher", "a/b", "limit=15")
        receive = ["receive", "--channel", "notes", "--count", 2, "--url", run.url]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with started(tmp_path, *receive, env=run.env, **pipes) as receiver:
            assert "receiving" in receiver.stderr.readline()
            sent = run.command("send", "in.csv", status=3).stdout
            assert [row["note"] for row in rows(receiver.stdout.read())] == ["two\nlines", "b"]
        assert "in.csv:4: " in sent and "sent 2 event(s); 1 row(s)" in sent
        assert re.search(r"a/b +seen +limit=15", run.command("scenario").stdout)
    with listening(tmp_path, "app.toml") as run:
        assert run.get("/scenarios")[0]["instances"][0]["params"]["limit"] == 15
        run.command("scenario", "delete", "Watcher", "a/b")
        assert run.get("/scenarios")[0]["count"] == 0
        wrong = correlator(tmp_path, "stop", env=run.env | {"CORRELATOR_TOKEN": "given"}, status=2)
        assert "token is missing or wrong" in wrong.stderr
        run.command("stop")
        assert run.process.wait() == 3
        assert "no run is listening" in run.command("status", status=2).stderr


BUSY = """
import os
from correlator import *

class Go(Event):
    what: str
    n: int = 0

class Bulk(Event):
    text: str

class Busy(Monitor):
    opened = match(Go, what="open")

    @on(Go, what="flood")
    def flood(self, go):
        self.emit(Bulk("x" * 500_000), "bulk")

    @on(Go, what="spin")
    def spin(self, go):
        while not os.path.exists("release"):
            pass

    @on(every(opened) >> within("1d", match(Go, what="close", n=opened.n)))
    def close(self, opened, closed):
        pass
"""


@pytest.fixture
def busy(tmp_path):
    toml = '[contexts.main]\nmonitors = ["monitors:Busy"]\n[sinks.out]\npath = "o"\nchannels = [""]'
    write(
        tmp_path,
        monitors_py=BUSY,
        app_toml=toml + '\n[sources.feed]\npath = "in"\nfollow = true\nidle_after = "1h"',
    )
    (tmp_path / "in").write_text('{"type": "Go", "what": "open", "n": -1, "time": 5}\n')
    with listening(tmp_path, "app.toml") as run:
        assert wait_until(lambda: run.get("/status")["events"], run.process)
        yield run


def test_a_receiver_that_does_not_read_stalls_nothing_and_learns_what_it_missed(busy):
    with closing(busy.open("GET", "/events")) as link:
        response = link.getresponse()
        for _ in range(80):
            busy.send({"type": "Go", "what": "flood"})
        assert wait_until(lambda: busy.get("/status")["emitted"] == 80, busy.process)
        received = missed = 0
        while received + missed < 80:
            row = json.loads(response.readline())
            missed += row["count"] if row["type"] == "correlator.Dropped" else 0
            received += row["type"] == "Bulk"
    assert received and missed and received + missed == 80


def test_status_answers_while_an_action_is_stuck_and_then_says_where_the_time_went(busy):
    with (busy.folder / "in").open("a") as file:
        file.write('{"type": "Go", "what": "open", "n": -2, "time": 65}\n')
    assert wait_until(lambda: busy.get("/status")["events"] == 2, busy.process)
    busy.send(*({"type": "Go", "what": "open", "n": n} for n in range(5000)))
    assert busy.get("/status")["clock_held_by"] == "feed"
    monitor = busy.monitors()["Busy"]
    assert monitor["estimated"] and (monitor["partial_matches"], monitor["oldest_seconds"]) == (
        5002,
        60,
    )
    busy.send({"type": "Go", "what": "spin"})
    status = busy.get("/status")
    (busy.folder / "release").touch()
    assert status["stale"] and status["contexts"][0]["queued_events"] == 1
    seconds = {name: each["seconds"] for name, each in busy.monitors()["Busy"]["listeners"].items()}
    assert seconds["spin"] > 0.05 and seconds["close"] == 0


def test_counts_are_exact_over_many_batches_and_types(tmp_path):
    """More types than the batch loop has branches, and a timer that makes the loop out of date."""
    lines = ["from correlator import *", *(f"class E{n}(Event): pass" for n in range(9))]
    lines += ["class Many(Monitor):", "  @on(wait(100))", "  def later(self):"]
    lines += [
        "    self.listen(every(match(E0, time=above(0))), self.late)",
        "  def late(s, e): pass",
    ]
    lines += [f"  @on(E{n})\n  def on{n}(self, event): pass" for n in range(8)]
    lines += ["  @on(E8)\n  def on8(self, event): self.route(E0())"]
    kinds = [n * n % 11 % 9 if n % 5 else 8 - n % 9 for n in range(20_000)]
    events = [{"type": f"E{kind}", "time": n} for n, kind in enumerate(kinds)]
    write(tmp_path, monitors_py="\n".join(lines), in_jsonl=events)
    with listening(tmp_path, "monitors.py", "--input", "in.jsonl") as run:
        run.send()  # which waits for the file
        listeners = run.monitors()["Many"]["listeners"]
    for n in range(9):
        expected = kinds.count(n) + (0 if n else kinds.count(8))
        assert (listeners[f"on{n}"]["events"], listeners[f"on{n}"]["matches"]) == (
            expected,
            expected,
        )
    assert listeners["late"]["matches"] == kinds[100:].count(0) + kinds[100:].count(8)
