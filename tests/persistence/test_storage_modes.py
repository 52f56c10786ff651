"""Real runs in each storage mode, with kills, pauses, outages and a standby."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from correlator import CorrelatorError
from correlator.console.state import find_state, reading
from correlator.contexts.snapshots.saved_state import instances
from correlator.contexts.snapshots.storage import last_snapshot
from support.running import correlator, kill_all, rows, started, wait_until, write
from support.servers import count_rows, query

MONITORS = """
    from correlator import Record, Session, on

    class CycleTime(Session):
        began: float | None = None
        ended: float | None = None

        @on(Record)
        def note(self, event):
            if event.type == "PROCESS_STARTED":
                self.began = event.time
            else:
                self.ended = event.time
            if None not in (self.began, self.ended):
                self.publish("CycleTime", self.ended - self.began, id=self.key)
                self.invalidate()
"""
APP = """
    sinks.metrics.url = "{sink}"
    sources.workflow = {{ {source} }}
    {persistence}

    [[contexts.main.monitors]]
    class = "monitors:CycleTime"
    expression = "//process-instance-ID"
"""
EVENT = (
    "<event><event-ID>{}</event-ID><time-created>{}</time-created>"
    "<event-source><source-ID>MQSeries WF</source-ID></event-source><business-process-event>"
    "<process-ID>Order Process</process-ID><process-instance-ID>221</process-instance-ID>"
    "</business-process-event></event>\n"
)
START = EVENT.format("PROCESS_STARTED", "2003-01-25T02:33:00")
END = EVENT.format("PROCESS_COMPLETED", "2003-01-27T05:03:00")
XML_FILE = 'path = "events.xml", type_field = "event-ID", time = "time-created"'
JSON_PIPE = 'path = "-"'


def make_app(folder, source, place, sink=None, interval=0.05, lease=0.3):
    """Gives the URL of the sink."""
    sink = sink or f"sqlite:///{folder}/metrics.db"
    key = "url" if "://" in (place or "") else "path"
    table = f'persistence = {{ {key} = "{place}", interval = {interval}, lease = {lease} }}'
    app = APP.format(sink=sink, source=source, persistence=table if place else "")
    write(folder, monitors_py=MONITORS, app_toml=app)
    return sink


def log_of(folder):
    return (folder / "log.txt").read_text()


def tell(run, kind, instances):
    time = 10 if kind == "COMPLETED" else 3
    for n in instances:
        event = {"type": f"PROCESS_{kind}", "time": time, "process-instance-ID": str(n)}
        run.stdin.write(json.dumps(event).encode() + b"\n")
    run.stdin.flush()


def check_each_once(sink, count):
    found = query(sink, "SELECT labels ->> 'id', value FROM metrics")
    assert sorted((int(n), value) for n, value in found) == [(n, 7) for n in range(count)]


@pytest.fixture(params=["memory", "file", "sqlite", "postgres", "redis"])
def place(request, tmp_path):
    if request.param in ("postgres", "redis"):
        return request.getfixturevalue(request.param).new_url()
    return {"file": "state", "sqlite": "sqlite:///state.db"}.get(request.param)


@pytest.mark.parametrize("events", [(START, END), (END, START)], ids=["in order", "end first"])
def test_the_worked_example_with_a_kill_between_its_events(place, events, tmp_path):
    sink = make_app(tmp_path, XML_FILE, place)
    with (tmp_path / "app.toml").open("a") as file:
        file.write('[sources.keeps_it_running]\npath = "-"\nidle_after = 0.01')
    write(tmp_path, events_xml=events[0])
    if place:
        with started(tmp_path, "run", "app.toml", stdin=subprocess.PIPE) as run:
            assert wait_until(lambda: '"221"' in saved_sessions(tmp_path), run)
            kill_all(run)
    write(tmp_path, events_xml="".join(events))
    log = correlator(tmp_path, "run", "app.toml", input="").stderr
    assert query(sink, "SELECT name, value FROM metrics") == [("CycleTime", 181_800)]
    assert ("instances=1" in log) == bool(place) and "hunter2" not in log


def saved_sessions(folder):
    """In this process, which is quicker than the command."""
    try:
        with reading(find_state(str(folder / "app.toml"))) as (snapshots, ledger):
            return json.dumps(list(instances(snapshots, ledger, None, None)))
    except CorrelatorError:
        return ""


def test_state_is_checked_backed_up_and_moved_to_another_mode(store_url, tmp_path):
    sink = make_app(tmp_path, XML_FILE, None)
    write(tmp_path, events_xml=START)
    correlator(tmp_path, "run", "app.toml", "--state", "folder")
    correlator(tmp_path, "state", "restore", store_url, "folder")
    said = correlator(tmp_path, "check", "app.toml", "--state", store_url).stdout
    assert "fits: 1 instance(s)" in said and "hunter2" not in said
    correlator(tmp_path, "state", "backup", store_url, "backup")
    correlator(tmp_path, "state", "drop", store_url, "CycleTime")
    assert rows(correlator(tmp_path, "state", "dump", store_url).stdout) == []
    correlator(tmp_path, "state", "restore", store_url, "backup", "--replace")
    write(tmp_path, events_xml=START + END)
    correlator(tmp_path, "run", "app.toml", "--state", store_url)
    assert query(sink, "SELECT value FROM metrics") == [(181_800,)]


@contextmanager
def pair(folder):
    """A primary that has 200 open sessions and has closed 100, and its standby."""
    (beside := folder / "standby").mkdir()
    with started(folder, "run", "app.toml", stdin=subprocess.PIPE) as primary:
        tell(primary, "STARTED", range(300))
        tell(primary, "COMPLETED", range(100))
        assert wait_until(lambda: "cannot be read again" in log_of(folder), primary)
        with started(beside, "run", "../app.toml", "--standby", stdin=subprocess.PIPE) as standby:
            assert wait_until(lambda: "standing by" in log_of(beside), standby)
            yield primary, standby


def test_a_standby_goes_on_from_the_input_log_of_a_killed_primary(redis, postgres, tmp_path):
    def is_logged():
        with last_snapshot(find_state(url)) as copy:
            return b"399" in b"".join(record for _, record in copy.rows("input log"))

    sink = make_app(tmp_path, JSON_PIPE, url := redis.new_url(), postgres.new_url(), 3600, 2)
    with pair(tmp_path) as (primary, standby):
        tell(primary, "STARTED", range(300, 400))
        assert wait_until(lambda: is_logged() or '"399"' in saved_sessions(tmp_path), primary)
        kill_all(primary)
        tell(standby, "COMPLETED", range(100, 400))
        standby.stdin.close()
        assert standby.wait() == 0
    check_each_once(sink, 400)


@pytest.mark.parametrize("server", ["redis", "postgres"])
def test_a_paused_primary_that_wakes_cannot_commit(server, request, postgres, tmp_path):
    url = request.getfixturevalue(server).new_url()
    sink = make_app(tmp_path, JSON_PIPE, url, postgres.new_url(), lease=2)
    with pair(tmp_path) as (primary, standby):
        assert wait_until(lambda: count_rows(sink, "metrics") == 100, primary)
        os.killpg(primary.pid, signal.SIGSTOP)
        for run in (primary, standby):
            tell(run, "COMPLETED", range(100, 200))
        assert wait_until(lambda: count_rows(sink, "metrics") == 200, standby)
        os.killpg(primary.pid, signal.SIGCONT)
        assert primary.wait() == 1 and "has taken over" in log_of(tmp_path)
        tell(standby, "COMPLETED", range(200, 300))
        standby.stdin.close()
        assert standby.wait() == 0
    check_each_once(sink, 300)


@pytest.mark.parametrize("kind", ["redis", "postgres"])
def test_an_outage_of_the_store_is_waited_out(kind, request, tmp_path):
    server = request.getfixturevalue(kind)
    url = server.new_url()
    sink = make_app(tmp_path, JSON_PIPE, url, url if kind == "postgres" else None)
    with started(tmp_path, "run", "app.toml", stdin=subprocess.PIPE) as run:
        tell(run, "STARTED", range(30))
        tell(run, "COMPLETED", range(10))
        assert wait_until(lambda: count_rows(sink, "metrics") == 10, run)
        with server.down():
            tell(run, "COMPLETED", range(10, 20))
            assert wait_until(lambda: "waiting for it" in log_of(tmp_path), run)
        assert wait_until(lambda: count_rows(sink, "metrics") == 20, run)
        kill_all(run)
    with started(tmp_path, "run", "app.toml", stdin=subprocess.PIPE) as run:
        tell(run, "COMPLETED", range(20, 30))
        run.stdin.close()
        assert run.wait() == 0
    check_each_once(sink, 30)


def test_a_standby_leaves_a_file_alone_until_a_paused_primary_has_ended(redis, tmp_path):
    make_app(tmp_path, JSON_PIPE, redis.new_url(), lease=2)
    app = (tmp_path / "app.toml").read_text()
    write(tmp_path, app_toml='sinks.file.path = "out.jsonl"\n' + app)
    with pair(tmp_path) as (primary, standby):
        assert wait_until(lambda: saved_sessions(tmp_path).count("began") == 200, primary)
        os.killpg(primary.pid, signal.SIGSTOP)
        for run in (primary, standby):
            tell(run, "COMPLETED", range(100, 300))
        standby.stdin.close()
        assert wait_until(lambda: "waiting for it to end" in log_of(tmp_path / "standby"), standby)
        os.killpg(primary.pid, signal.SIGCONT)
        assert (primary.wait(), standby.wait()) == (1, 0)
    assert [int(each["labels"]["id"]) for each in rows(tmp_path / "out.jsonl")] == list(range(300))
