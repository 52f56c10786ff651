"""Cycles, sending and spawning to a context, contexts made at run time, and subscriptions."""

import pytest

from correlator.testing import Harness
from support.running import correlator, rows, write

HEADER = """
import os, signal
from correlator import *

class Job(Event):
    n: int

class Ball(Event):
    n: int
    left: int

class Note(Event):
    text: str

def crash_once(place):
    if os.environ.get("CRASH") and not os.path.exists(f"crashed {place}"):
        open(f"crashed {place}", "x").close()
        os.kill(os.getppid() if place == "all" else os.getpid(), signal.SIGKILL)
        signal.pause()
"""
TOUR = f"""{HEADER}
class Front(Monitor):
    seen: list[int] = []

    @on(Job)
    def take(self, job):
        self.seen.append(job.n)
        self.send(Ball(job.n, 3), "out")
        if job.n % 10 == 0:
            self.request_snapshot()
        if job.n == 5:
            self.spawn(self.count, "private", Note, to=self.create_context("private"))
            self.spawn(self.count, "public", Job, to=self.create_context("public", public=True))
            self.spawn(self.count, "back", Note, to="back")
        if job.n > 5:
            self.send(Note("by name"), "private")
            self.send(Note("by name"), "back")
        if job.n == 65:
            crash_once("front")

    @on(Ball)
    def hit(self, ball):
        self.emit(ball)
        if ball.left:
            self.send(Ball(ball.n, ball.left - 1), "out")

    def count(self, name, kind):
        self.name, self.heard = name, 0
        self.listen(every(match(kind)), self.hear)

    def hear(self, event):
        self.heard += 1
        if self.heard == 25 and self.name == "private":
            crash_once("private")

    def on_end(self):
        if hasattr(self, "name"):
            self.emit(Note(f"{{self.name}} copied {{len(self.seen)}} and heard {{self.heard}}"))

class Back(Monitor):
    @on(Ball)
    def hit(self, ball):
        self.send(ball, "in")
        if (ball.n, ball.left) == (95, 1):
            crash_once("all")

class Listening(Monitor):
    heard: list[int] = []

    @on(Job)
    def switch(self, job):
        if job.n == 20:
            self.subscribe("out")
        elif job.n == 60:
            self.unsubscribe("out")

    @on(Ball, left=3)
    def hear(self, ball):
        self.heard.append(ball.n)

    def on_end(self):
        self.emit(Note(f"subscribed for {{self.heard}}"))
"""
TOUR_APP = """
engine.batch_bytes = 120
sources.jobs.path = "jobs.jsonl"
sinks.out.path = "out.jsonl"
contexts.front = { monitors = ["monitors:Front"], inputs = ["", "in"], outputs = ["out"] }
contexts.back = { monitors = ["monitors:Back"], inputs = ["out"], outputs = ["in"] }
contexts.listening = { monitors = ["monitors:Listening"], subscriptions = ["out"] }
"""


def jobs(count):
    return [{"type": "Job", "time": n, "n": n} for n in range(count)]


@pytest.fixture(scope="module")
def tour(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    write(folder, app_toml=TOUR_APP, monitors_py=TOUR, jobs_jsonl=jobs(100))
    correlator(folder, "run", "app.toml")
    return folder / "out.jsonl"


def notes(path):
    return [row["text"] for row in rows(path) if row["type"] == "Note"]


def test_feedback_goes_round_a_cycle_until_it_settles(tour):
    balls = [(row["n"], row["left"]) for row in rows(tour) if row["type"] == "Ball"]
    assert sorted(balls) == [(n, left) for n in range(100) for left in range(4)]
    assert [n for n, left in balls if left == 0] == list(range(100))


def test_a_spawned_copy_hears_all_that_is_sent_to_its_context_afterwards(tour):
    assert {"private copied 6 and heard 94", "back copied 6 and heard 94"} <= set(notes(tour))


def test_a_public_context_reads_the_input_once_it_has_started(tour):
    [heard] = [int(text.split()[-1]) for text in notes(tour) if text.startswith("public")]
    assert 75 < heard < 94


def test_a_subscription_holds_from_the_next_event(tour):
    assert f"subscribed for {list(range(20, 60))}" in notes(tour)


def test_all_of_that_survives_kills(tour, tmp_path):
    write(tmp_path, app_toml=TOUR_APP, monitors_py=TOUR, jobs_jsonl=jobs(100))
    command = ["run", "app.toml", "--state", "state"]
    log = correlator(tmp_path, *command, env={"CRASH": "1"}, status=-9).stderr
    assert "context private was killed" in log
    assert "context front was killed" in log
    assert "recovered from the last snapshot" in correlator(tmp_path, *command).stderr
    assert (tmp_path / "out.jsonl").read_bytes() == tour.read_bytes()


FLOOD = f"""{HEADER}
class Flood(Monitor):
    to = param("")
    hits: int = 0

    @on(Job)
    def serve(self, job):
        for _ in range(10):
            self.send(Ball(job.n, 4), self.to)

    @on(Ball)
    def hit(self, ball):
        self.hits += 1
        self.backlog = max(getattr(self, "backlog", 0), self.now - ball.n)
        if ball.left:
            self.send(Ball(ball.n, ball.left - 1), self.to)

    def on_end(self):
        self.emit(Ball(self.hits, int(self.backlog)))
"""
FLOOD_APP = """
engine.batch_bytes = 32768
sources.jobs.path = "jobs.jsonl"

[contexts.a]
monitors = [{ class = "monitors:Flood", params.to = "to b" }]
inputs = ["", "to a"]
outputs = ["to b"]

[contexts.b]
monitors = [{ class = "monitors:Flood", params.to = "to a" }]
inputs = ["", "to b"]
outputs = ["to a"]
"""


def test_two_contexts_that_flood_each_other_finish_and_hold_back_the_input(tmp_path):
    write(tmp_path, app_toml=FLOOD_APP, monitors_py=FLOOD, jobs_jsonl=jobs(12_000))
    ends = rows(correlator(tmp_path, "run", "app.toml").stdout)
    assert [end["n"] for end in ends] == [12_000 * 50] * 2
    assert max(end["left"] for end in ends) < 8000  # the jobs whose balls were in play at once


def harness_of(folder, action, settings=""):
    app = f"""
        contexts.main = {{ monitors = ["acting:Acts"], outputs = ["out"] }}
        contexts.reader = {{ inputs = ["out"] }}
        contexts.wide = {{ partitions = 2, partition_by = "n" }}
        {settings}
    """
    body = f"class Acts(Monitor):\n    @on(Job)\n    def act(self, job):\n        {action}\n"
    write(folder, app_toml=app, acting_py=HEADER + body)
    return Harness.from_app(folder / "app.toml"), __import__("acting").Job


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ('self.send(job, "ot")', "did you mean 'out'"),
        ('self.spawn(self.act, job, to="readr")', "did you mean 'reader'"),
        ('self.spawn(self.act, job, to="wide")', "which is partitioned"),
        ('self.subscribe("out")', "give it subscriptions = ['out']"),
        ('self.create_context("a b")', "cannot name a context"),
        ('self.create_context("a", inputs="out")', "a list of names"),
        ('self.create_context("out")', "is a channel"),
    ],
)
def test_mistakes_go_to_the_error_table(tmp_path, action, message):
    harness, Job = harness_of(tmp_path, action)
    harness.send(Job(1))
    [error] = harness.errors
    assert message in error.cause


def test_an_app_has_at_most_64_processes(tmp_path):
    harness, Job = harness_of(tmp_path, 'self.create_context(f"c{job.n}")')
    harness.send(*map(Job, range(60)), Job(0))
    assert harness.errors == []
    harness.restart()
    harness.send(Job(60))
    assert ["at most 64 processes" in error.cause for error in harness.errors] == [True]


def test_contexts_that_pass_the_cap_together_do_not_end_the_run(tmp_path):
    action = 'self.send(Note(""), self.create_context(f"c{id(self)}-{job.n}"))'
    harness, Job = harness_of(tmp_path, action, 'contexts.second.monitors = ["acting:Acts"]')
    harness.send(*map(Job, range(30)))
    [error] = harness.errors
    assert "at most 64 processes" in error.cause
    harness.restart()
