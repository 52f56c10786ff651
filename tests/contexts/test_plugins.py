"""Plug-ins: config, entry points, life cycle, snapshots and slow work."""

import json
import subprocess

import pytest

from support.running import (
    correlator,
    group_of,
    kill_all,
    rows,
    size_of,
    started,
    wait_until,
    write,
)

PLUGINS = """
import os, signal, time
from pathlib import Path
import msgspec
from correlator import *

class Ask(Event):
    text: str

class Told(Event):
    text: str

def trace(what):
    with open("trace", "a") as file:
        print(what, file=file)

class Tally(SharedPart):
    def __init__(self, settings, folder, scratch, saved, durable):
        self.runs = int(dict(saved or ()).get(b"runs", 0)) + 1
        self.handle = self.runs

    def changes(self):
        return [], [(b"runs", b"%d" % self.runs)]

    def finish(self):
        trace("finish")

    def close(self):
        trace("close")

class Tickets(Plugin):
    class Settings(msgspec.Struct, forbid_unknown_fields=True):
        first: int

    shared = Tally
    channels = ("issued",)
    number = None

    def restore(self, state):
        trace(f"restore {state}")
        self.number = state

    def start(self):
        trace(f"start {self.name} in run {self.handle}")
        self.number = self.number or self.settings.first
        assert self.number > 0, "no tickets"

    def start_clock(self, time):
        trace(f"clock {time}")

    def save(self):
        return self.number

    def stop(self):
        trace("stop")

    def issue(self):
        self.number += 1
        self.host.announce(Told(str(self.number - 1)), "issued")

class Oracle(Plugin):
    def ask(self, text):
        self.host.submit(self.answer, text)

    def answer(self, text):
        Path(f"asked {text}").touch()
        while text.startswith("slow") and not os.path.exists("go on"):
            time.sleep(0.005)
        if text == "opener":
            Path("go on").touch()
        if text == "bad":
            raise OSError("no answer")
        return 7 if text == "odd" else Told(text.upper())

class Clerk(Monitor):
    @on(Ask)
    def ask(self, ask):
        if ask.text == "ticket":
            self.plugin("tickets").issue()
        elif ask.text == "now":
            self.emit(Told("now"))
        else:
            self.plugin("oracle").ask(ask.text)

    @on(Told)
    def hear(self, told):
        self.emit(told)
"""
TICKETS = 'plugins.tickets = { class = "extras:Tickets", first = 100 }\n'
ORACLE = 'plugins.oracle.class = "extras:Oracle"\n'
RUN = ("run", "app.toml", "--input", "in.jsonl")


def asks(*texts):
    return [{"type": "Ask", "time": time, "text": text} for time, text in enumerate(texts, 5)]


def prepare(folder, config, *texts):
    config += 'sinks.out.path = "out.jsonl"\ncontexts.main.monitors = ["extras:Clerk"]\n'
    config += 'contexts.main.inputs = ["", "issued"]\n' * ("tickets" in config)
    write(folder, app_toml=config, extras_py=PLUGINS, in_jsonl=asks(*texts))


def told(folder):
    return [row["text"] for row in rows(folder / "out.jsonl")]


def test_the_life_cycle_and_the_state_of_a_plugin(tmp_path):
    for count in (2, 3):
        prepare(tmp_path, TICKETS, *["ticket"] * count)
        correlator(tmp_path, *RUN, "--state", "state")
    assert told(tmp_path) == ["100", "101", "102"]
    assert (tmp_path / "trace").read_text().splitlines() == [
        *("start tickets in run 1", "clock 5.0", "stop", "finish", "close"),
        *("restore 102", "start tickets in run 2", "stop", "finish", "close"),
    ]
    prepare(tmp_path, "", *["ticket"] * 4)
    said = correlator(tmp_path, *RUN, "--state", "state", status=1).stderr
    assert "the plug-in tickets, which the app no longer has" in said


def test_an_installed_plugin_is_found_by_its_entry_point(tmp_path):
    prepare(tmp_path, "plugins.tickets.first = 7\n", "ticket")
    (info := tmp_path / "site/extras-1.dist-info").mkdir(parents=True)
    (tmp_path / "extras.py").rename(tmp_path / "site/extras.py")
    (info / "METADATA").write_text("Name: extras\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[correlator.plugins]\ntickets = extras:Tickets\n")
    correlator(tmp_path, *RUN, env={"PYTHONPATH": str(tmp_path / "site")})
    assert told(tmp_path) == ["7"]


@pytest.mark.parametrize(
    ("config", "message", "status"),
    [
        (TICKETS.replace("first", "frist"), "did you mean 'first'", 2),
        (TICKETS.replace("100", "-1"), "plug-in tickets failed to start", 2),
        (TICKETS.replace("Tickets", "Clerk"), "not a subclass of Plugin", 2),
        ("plugins.time_formt = {}\n", "'time_format'", 2),
        ("", "add [plugins.tickets] to its config", 3),
    ],
)
def test_mistakes_are_explained(tmp_path, config, message, status):
    prepare(tmp_path, config, "ticket")
    assert message in correlator(tmp_path, *RUN, status=status).stderr


def test_on_a_file_slow_work_overlaps_and_is_answered_in_order(tmp_path):
    config = ORACLE + 'engine.batch_bytes = 1\nerrors.path = "errors.jsonl"\n'
    prepare(tmp_path, config, "slow", "now", "opener", "bad", "odd", "last")
    correlator(tmp_path, *RUN, status=3)
    assert told(tmp_path) == ["now", "SLOW", "OPENER", "LAST"]
    bad, odd = (row["cause"] for row in rows(tmp_path / "errors.jsonl"))
    assert bad == "OSError: no answer"
    assert "returns an event or None" in odd


def feed(process, *texts):
    process.stdin.write("".join(json.dumps(ask) + "\n" for ask in asks(*texts)).encode())
    process.stdin.flush()


def test_on_live_input_the_context_goes_on_and_the_end_waits(tmp_path):
    prepare(tmp_path, ORACLE)
    with started(tmp_path, "run", "app.toml", "--input", "-", stdin=subprocess.PIPE) as process:
        feed(process, "slow", "quick")
        assert wait_until(lambda: size_of(tmp_path / "out.jsonl"), process)
        feed(process, "now")
        process.stdin.close()
        assert wait_until(lambda: told(tmp_path) == ["QUICK", "now"], process)
        (tmp_path / "go on").touch()
        assert process.wait() == 0
    assert told(tmp_path) == ["QUICK", "now", "SLOW"]


def test_a_snapshot_does_not_wait_for_slow_work_which_is_begun_again(tmp_path):
    config = 'persistence.path = "state"\nsources.in = { path = "in.jsonl", follow = true }\n'
    prepare(tmp_path, ORACLE + config, "slow", "now")
    # With persistence, output to a pipe is held until a snapshot has it.
    with started(tmp_path, "run", "app.toml", "--output", "-", stdout=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["text"] == "now"
        kill_all(process)
        wait_until(lambda: not group_of(process))
    (tmp_path / "go on").touch()
    with started(tmp_path, "run", "app.toml", "--output", "-", stdout=subprocess.PIPE) as process:
        answer = next(row for row in map(json.loads, process.stdout) if row["text"] != "now")
    assert (answer["text"], answer["_id"]) == ("SLOW", 2)


def test_work_that_cannot_be_saved_is_waited_for(tmp_path):
    prepare(tmp_path, ORACLE + "engine.batch_bytes = 1\n")
    extras = PLUGINS.replace("submit(self.answer, text)", "submit(lambda: self.answer(text))")
    extras = extras.replace("ask(ask.text)", "ask(ask.text); self.request_snapshot()")
    write(tmp_path, extras_py=extras, in_jsonl=asks(*"abcdefghij"))
    correlator(tmp_path, *RUN, "--state", "state")
    assert told(tmp_path) == list("ABCDEFGHIJ")


def test_a_stop_with_no_snapshot_lets_feedback_settle(tmp_path):
    prepare(tmp_path, ORACLE)
    with started(tmp_path, "run", "app.toml", "--input", "-", stdin=subprocess.PIPE) as process:
        feed(process, "slow")
        assert wait_until((tmp_path / "asked slow").exists, process)
        process.terminate()
        (tmp_path / "go on").touch()
        assert process.wait() == 0
    assert told(tmp_path) == ["SLOW"]
