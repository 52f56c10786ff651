"""Processes that die, hang or are told to stop, and back pressure."""

import fcntl
import os
import signal
import subprocess

import pytest

from support.running import correlator, group_of, hosts_of, kill, rows, started, wait_until, write

MONITORS = """
import ctypes, os, signal, sys, time
from pathlib import Path
from correlator import *

class Job(Event):
    n: int
    does: str = ""

class Sum(Event):
    n: int
    total: int

def hold():
    Path("holding").touch()
    while not os.path.exists("go on"):
        time.sleep(0.005)

def once():
    if not os.path.exists("died"):
        Path("died").touch()
        os.kill(os.getpid(), signal.SIGKILL)

class Adder(Session):
    correlate_by = "n"
    total: int = 0

    @on(Job)
    def add(self, job):
        exec(job.does)
        self.total += 1
        self.emit(Sum(job.n, self.total))

    def abort(self):
        os.abort()

class Reader(Monitor):
    @on(Job)
    def read(self, job):
        self.send(job, "jobs")
        with open("read", "a") as file:
            file.write(".")
"""
APP = """
engine = { batch_bytes = 500, stuck_after = 60 }
sources.jobs.path = "jobs.jsonl"
sinks.out.path = "out.jsonl"
contexts.sums = { monitors = ["monitors:Adder"], partitions = 2 }
"""
RUN, DURABLE = ("run", "app.toml"), ("run", "app.toml", "--state", "state")


def prepare(folder, does, app=APP, count=200):
    jobs = [{"type": "Job", "time": n, "n": n % 9, "does": does.get(n, "")} for n in range(count)]
    write(folder, app_toml=app, monitors_py=MONITORS, jobs_jsonl=jobs)


def sums(skipped=(), count=200):
    kept = [n for n in range(count) if n not in skipped]
    return [(n, sum(m % 9 == n % 9 for m in kept if m <= n)) for n in kept]


def output(folder):
    return [(row["time"], row["total"]) for row in rows(folder / "out.jsonl")]


def log(folder):
    return (folder / "log.txt").read_text()


def test_a_process_that_dies_rolls_the_run_back(tmp_path):
    prepare(tmp_path, {20: "self.request_snapshot()", 150: "once()"})
    said = correlator(tmp_path, *DURABLE).stderr
    assert "of 2) was killed by signal 9" in said
    assert "recovered from the last snapshot" in said
    assert output(tmp_path) == sums()


def test_without_persistence_it_is_a_clear_failure(tmp_path):
    prepare(tmp_path, {150: "os._exit(7)"})
    with started(tmp_path, *RUN) as process:
        assert process.wait() == 1
        assert group_of(process) == []
    assert "exited with status 7, so the output is incomplete" in log(tmp_path)
    assert "Traceback" not in log(tmp_path)


def test_events_that_kill_their_process_are_found_and_skipped(tmp_path):
    prepare(tmp_path, {100: "ctypes.string_at(0)", 109: "sys.exit(0)"})
    correlator(tmp_path, *DURABLE, status=3)
    errors = rows(tmp_path / "state/errors.jsonl")
    assert [error["event"]["time"] for error in errors] == [100, 109]
    assert "ended its process each time" in errors[0]["cause"]
    assert output(tmp_path) == sums(skipped={100, 109})


def test_a_timer_that_kills_its_process_ends_the_run(tmp_path):
    prepare(tmp_path, {100: "self.listen(wait(0.5), self.abort)"}, APP.replace("= 2", "= 1"))
    assert "again and again, in a timer's action" in correlator(tmp_path, *DURABLE, status=1).stderr


def test_a_stuck_action_is_reported_and_may_still_finish(tmp_path):
    prepare(tmp_path, {100: "hold()"}, APP.replace("60", "0.1"))
    with started(tmp_path, *RUN) as process:
        assert wait_until(lambda: "in hold" in log(tmp_path), process)
        (tmp_path / "go on").touch()
        assert process.wait() == 0
    assert "the action add seems stuck" in log(tmp_path)
    assert "Adder" in log(tmp_path)
    assert output(tmp_path) == sums()


def test_a_frozen_process_is_reported_and_may_still_finish(tmp_path):
    prepare(tmp_path, {100: "hold()"}, APP.replace("60", "0.1"))
    with started(tmp_path, *RUN) as process:
        assert wait_until((tmp_path / "holding").exists, process)
        for pid in hosts_of(process):
            os.kill(pid, signal.SIGSTOP)
        (tmp_path / "go on").touch()
        assert wait_until(lambda: "its process does not answer" in log(tmp_path), process)
        os.killpg(process.pid, signal.SIGCONT)
        assert process.wait() == 0
    assert "its process answers again" in log(tmp_path)
    assert output(tmp_path) == sums()


def test_an_action_that_is_stuck_in_c_code_is_reported(tmp_path):
    prepare(tmp_path, {100: "sum(range(10**15))"}, APP.replace("60", "0.1"))
    with started(tmp_path, *RUN) as process:
        assert wait_until(lambda: "in add" in log(tmp_path), process)
        kill(process.pid)
        wait_until(lambda: not group_of(process))
    assert "context=sums" in log(tmp_path)


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill)]
)
def test_a_signal_stops_the_run_with_a_last_snapshot(tmp_path, number, send):
    prepare(tmp_path, {50: "hold()"})
    with started(tmp_path, *DURABLE) as process:
        assert wait_until((tmp_path / "holding").exists, process)
        send(process.pid, number)
        (tmp_path / "go on").touch()
        assert process.wait() == 0
        assert group_of(process) == []
    assert "stopped" in log(tmp_path)
    assert 50 < len(output(tmp_path)) < 200
    (tmp_path / "holding").unlink()
    correlator(tmp_path, *DURABLE)
    assert not (tmp_path / "holding").exists()
    assert output(tmp_path) == sums()


def test_a_signal_stops_a_run_whose_action_never_returns(tmp_path):
    prepare(tmp_path, {50: "hold()"}, APP.replace("60", "0.2"))
    with started(tmp_path, *DURABLE) as process:
        assert wait_until((tmp_path / "holding").exists, process)
        process.terminate()
        assert process.wait() == 1
        assert group_of(process) == []
    assert "context sums did not stop in time" in log(tmp_path)


def test_a_slow_context_holds_back_the_input(tmp_path):
    app = APP.replace("partitions = 2", 'inputs = ["jobs"]').replace("60", "0.1")
    app += 'contexts.reader = { monitors = ["monitors:Reader"], outputs = ["jobs"] }'
    prepare(tmp_path, {0: "hold()"}, app)
    with started(tmp_path, *RUN) as process:
        assert wait_until(lambda: "in hold" in log(tmp_path), process)
        assert len((tmp_path / "read").read_text()) < 50
        (tmp_path / "go on").touch()
        assert process.wait() == 0
    assert output(tmp_path) == sums()


def test_a_slow_sink_holds_back_the_input(tmp_path):
    app = APP.replace("out.jsonl", "-") + 'contexts.reader.monitors = ["monitors:Reader"]\n'
    prepare(tmp_path, {}, app + 'contexts.reader.outputs = ["jobs"]', count=2000)
    with started(tmp_path, *RUN, stdout=subprocess.PIPE) as process:
        fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, 4096)
        room, taken = fcntl.fcntl(process.stdout, fcntl.F_GETPIPE_SZ), b""
        while data := os.read(process.stdout.fileno(), 64):
            taken += data
            ahead = (tmp_path / "read").stat().st_size - taken.count(b"\n")
            assert ahead < room / 40 + 50
        assert process.wait() == 0
    assert taken.count(b"\n") == 2000


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_host_that_was_started_early_ends_with_a_run_that_never_used_it(tmp_path, is_killed):
    os.mkfifo(tmp_path / "gate")
    write(tmp_path, broken_py='open("gate").read()\nraise ValueError("no")', in_jsonl="")
    with started(tmp_path, "run", "broken.py", "--input", "in.jsonl") as process:
        with open(tmp_path / "gate", "w"):  # so the coordinator is importing the app
            assert len(group_of(process)) == 2
            if is_killed:
                kill(process.pid)
        assert process.wait() == (-signal.SIGKILL if is_killed else 2)
        wait_until(lambda: not group_of(process))
