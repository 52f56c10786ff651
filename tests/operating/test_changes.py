"""inject, replace, set and remove, on real runs."""

import json
import threading
from contextlib import contextmanager
from itertools import groupby
from textwrap import dedent

import pytest

from support.operating import listening
from support.running import correlator, hosts_of, kill, kill_all, rows, wait_until, write
from support.shop import order, write_shop

MONITORS = dedent("""
    from correlator import *

    VERSION = "old"

    class Step(Event):
        n: int
        key: int = 0
        before: int = -1

    class Out(Event):
        by: str
        n: int
        note: object = None

    class Echo(Session):
        correlate_by = "key"
        label = param("first")
        seen: int = 0

        @on(Step)
        def echo(self, step):
            self.seen += 1
            self.emit(Out("echo", step.n, [VERSION, self.label, self.seen]))

    class Pairs(Monitor):
        first = match(Step)

        @on(every(first) >> match(Step, key=first.key, before=first.n))
        def pair(self, first, second):
            self.emit(Out("pair", first.n))

        @on(stream(Step).by("key").last(3).aggregate(count()))
        def window(self, step, size):
            self.emit(Out("window", step.n, size))
""")
NEW = MONITORS.replace('"old"', '"new"')
EXTRA = dedent("""
    from correlator import *
    from monitors import Out, Step

    class Extra(Monitor):
        limit = param(0)

        @on(Step, n=at_least(limit))
        def extra(self, step):
            self.emit(Out("extra", step.n))

        def on_die(self):
            self.emit(Out("died", 0))
""")
APP = ["monitors.py", "--output", "out.jsonl"]
KEYS = 7


def step(n):
    return {"type": "Step", "n": n, "key": n % KEYS, "before": n - KEYS}


def output(folder, by):
    return [row for row in rows(folder / "out.jsonl") if row["by"] == by]


def check_nothing_was_lost(folder, count):
    echoes = output(folder, "echo")
    assert [row["n"] for row in echoes] == list(range(count))
    assert [row["note"][2] for row in echoes] == [n // KEYS + 1 for n in range(count)]
    assert [row["n"] for row in output(folder, "pair")] == list(range(count - KEYS))
    sizes = [row["note"] for row in output(folder, "window")]
    assert sizes == [min(3, n // KEYS + 1) for n in range(count)]


@contextmanager
def growing(file):
    """Appends steps for as long as the block lasts. Gives a list that has their number."""
    done, count = threading.Event(), [0]

    def append():
        with file.open("a") as out:
            while not done.wait(0.01):
                numbers = range(count[0], count[0] + 10)
                out.write("".join(json.dumps(step(n) | {"time": n}) + "\n" for n in numbers))
                out.flush()
                count[0] += 10

    file.touch()
    thread = threading.Thread(target=append)
    thread.start()
    try:
        yield count
    finally:
        done.set()
        thread.join()


@pytest.mark.parametrize("partitions", [1, 2])
def test_changes_under_load_lose_nothing_and_hold_after_kills(tmp_path, partitions):
    write(tmp_path, monitors_py=MONITORS)
    (tmp_path / "elsewhere").mkdir()
    write(tmp_path / "elsewhere", monitors_py=NEW, extra_py=EXTRA)
    app = [*APP, "--input", "in.jsonl", "--follow", "--state", "state"]
    app += ["--partitions", partitions, "--partition-by", "key"]

    def let_events_pass(run):
        target = count[0] + 30
        assert wait_until(lambda: run.get("/status")["events"] >= target, run.process), run.log()

    with growing(tmp_path / "in.jsonl") as count:
        for command in (
            ["inject", "elsewhere/extra.py"],
            ["set", "Echo", "label=second"],
            ["replace", "elsewhere/monitors.py"],
            ["remove", "Extra"],
        ):
            with listening(tmp_path, *app) as run:
                let_events_pass(run)
                run.command(*command)
                if command[0] == "inject":
                    (tmp_path / "elsewhere/extra.py").unlink()
                elif command[0] == "replace":  # the new processes run for a while, then one dies
                    let_events_pass(run)
                    kill(hosts_of(run.process)[0])
                    let_events_pass(run)
                kill_all(run.process)
    correlator(tmp_path, "run", *[each for each in app if each != "--follow"])

    check_nothing_was_lost(tmp_path, count[0])
    phases = [tuple(row["note"][:2]) for row in output(tmp_path, "echo")]
    order = [("old", "first"), ("old", "second"), ("new", "second")]
    assert [phase for phase, _ in groupby(phases)] == order
    extra = [row["n"] for row in output(tmp_path, "extra")]
    assert extra == list(range(extra[0], extra[-1] + 1))
    assert 0 < extra[0] < phases.index(order[1]) < phases.index(order[2]) < extra[-1] < count[0] - 1
    assert len(output(tmp_path, "died")) == partitions


def test_sent_events_survive_a_kill_and_a_change_that_it_cuts_short_is_not_made(tmp_path):
    write(tmp_path, monitors_py=MONITORS)
    toml = '[contexts.main]\nmonitors = ["monitors:*"]\n[persistence]\npath = "s"\ninterval = "1h"'
    write(tmp_path, app_toml=toml)
    app = ["app.toml", "--output", "out.jsonl"]
    hangs = (
        NEW
        + "    def on_begin_recovery(self):\n        open('begun', 'w')\n        while True: pass"
    )
    with listening(tmp_path, *app) as run:
        run.send(*map(step, range(20)))
        link = run.open("PUT", "/files", {"files": {"monitors.py": hangs}})
        assert wait_until((tmp_path / "begun").exists, run.process)
        kill_all(run.process)
        link.close()
    with listening(tmp_path, *app) as run:
        assert run.send(*map(step, range(20, 40)))["events"] == 20
        kill_all(run.process)
    with listening(tmp_path, *app) as run:
        run.stop()
    check_nothing_was_lost(tmp_path, 40)
    assert {row["note"][0] for row in output(tmp_path, "echo")} == {"old"}


BAD_REPLACEMENTS = {
    "SyntaxError": NEW + "def (",
    "partial matches, but was changed": NEW.replace("before=first.n", "before=first.n + 1"),
    "`correlator remove Pairs`": NEW.partition("class Pairs")[0],
    "ZeroDivisionError": NEW + "class Third(Monitor):\n    def on_load(self): 1 / 0",
    "exited with status 7": NEW
    + "class Third(Monitor):\n  def on_load(self): __import__('os')._exit(7)",
}


@pytest.mark.parametrize("state", [[], ["--state", "state"]], ids=["no state", "state"])
def test_a_bad_change_leaves_the_old_code_running(tmp_path, state):
    write(tmp_path, monitors_py=MONITORS)
    half_loaded = (
        EXTRA + "    def on_load(self):\n        self.emit(Out('loaded', 0))\n        1 / 0"
    )
    with listening(tmp_path, *APP, *state) as run:
        for number, (cause, text) in enumerate(BAD_REPLACEMENTS.items()):
            run.send(*map(step, range(10 * number, 10 * number + 10)))
            assert cause in run.replace("monitors.py", text, status=400)["error"]
        assert "1 / 0" in run.inject("extra.py", half_loaded, status=400)["error"]
        assert "use replace" in run.inject("monitors.py", NEW, status=400)["error"]
        own_class = EXTRA.replace("import Out, Step", "import Out\nclass Step(Event):\n    n: int")
        assert "two event classes" in run.inject("extra.py", own_class, status=400)["error"]
        assert "not a module's path" in run.inject("../extra.py", EXTRA, status=400)["error"]
        assert "did you mean 'label'" in run.command("set", "Echo", "lable=x", status=2).stderr
        assert "did you mean 'Echo'" in run.command("remove", "Ecoh", status=2).stderr
        run.send(*map(step, range(50, 60)))
        run.inject("extra.py", EXTRA, params={"limit": 65})
        error = run.call("PATCH", "/monitors/Extra", {"params": {"limit": "high"}}, 400)["error"]
        assert "cannot be 'high'" in error
        run.send(*map(step, range(60, 70)))
        for number, text in (70, NEW), (80, NEW + "\n"):
            assert run.replace("monitors.py", text)["monitors"] == ["Echo", "Pairs"]
            run.send(*map(step, range(number, number + 10)))
        run.stop()
    check_nothing_was_lost(tmp_path, 90)
    assert [row["note"][0] for row in output(tmp_path, "echo")] == ["old"] * 70 + ["new"] * 20
    assert [row["n"] for row in output(tmp_path, "extra")] == list(range(65, 90))
    assert not output(tmp_path, "loaded") + output(tmp_path, "died")


def test_only_replace_disturbs_a_monitor_that_is_not_persistent(tmp_path):
    volatile = """
class Volatile(Monitor):
    persistent = False
    limit = param(5)
    total: int = 0

    def on_load(self):
        self.listen(every(match(Step)), lambda step: setattr(self, "total", self.total + 1))
"""
    write(tmp_path, monitors_py=MONITORS + volatile)
    migrating = NEW.replace(
        "    seen: int = 0",
        "    seen: int = 0\n    version = 2\n"
        "    def on_migrate(self, state, version): state['seen'] += 100",
    )
    with listening(tmp_path, *APP, "--state", "state") as run:
        run.send(step(0))
        run.inject("extra.py", EXTRA)
        run.call("PATCH", "/monitors/Volatile", {"params": {"limit": 9}})
        run.call("DELETE", "/monitors/Extra")
        assert run.get("/monitors/Volatile/instances")[0]["state"] == {"limit": 9, "total": 1}
        assert run.replace("monitors.py", migrating + volatile)["restarted"] == ["Volatile"]
        assert run.get("/monitors/Volatile/instances")[0]["state"] == {"limit": 9}
        assert run.get("/monitors/Echo/instances?key=0")[0]["state"]["seen"] == 101


def test_a_later_edit_on_disk_wins_over_a_change(tmp_path):
    toml = '[contexts.main]\nmonitors = [{class = "monitors:Echo", params = {label = "%s"}}]'
    write(tmp_path, monitors_py=MONITORS, app_toml=toml % "configured")
    app = ["app.toml", "--output", "out.jsonl", "--state", "state"]
    with listening(tmp_path, *app) as run:
        run.replace("monitors.py", NEW)
        run.call("PATCH", "/monitors/Echo", {"params": {"label": "set"}})
        run.inject("extra.py", EXTRA)
        run.send(step(0))
        run.stop()
    assert "monitor Extra" in correlator(tmp_path, "check", *app).stdout
    write(tmp_path, monitors_py=MONITORS.replace('"old"', '"edited"'), app_toml=toml % "edited")
    with listening(tmp_path, *app) as run:
        run.send(step(0))
        assert run.get("/status")["changes"] == ["injected extra.py into main"]
        run.stop()
    notes = [row["note"] for row in output(tmp_path, "echo")]
    assert notes == [["new", "set", 1], ["edited", "edited", 2]]


def test_a_run_may_start_with_nothing_and_keeps_the_wall_clock(tmp_path):
    ticker = dedent("""
        from correlator import *

        class Rang(Event):
            after: float

        class Ticker(Monitor):
            def on_load(self):
                self.listen(wait(0.05), self.ring, self.now)

            def ring(self, began):
                self.emit(Rang(self.now - began))
    """)
    with listening(tmp_path, "--output", "out.jsonl") as run:
        began = run.get("/status")["now"]
        run.inject("ticker.py", ticker)
        assert wait_until(lambda: rows(tmp_path / "out.jsonl"), run.process)
        run.call("DELETE", "/monitors/Ticker")
        assert run.get("/status")["changes"] == []
        run.inject("ticker.py", ticker.replace("0.05", "0.1"))
        assert wait_until(lambda: len(rows(tmp_path / "out.jsonl")) == 2, run.process)
        run.stop()
    rung = rows(tmp_path / "out.jsonl")
    assert [row["after"] for row in rung] == pytest.approx([0.05, 0.1], abs=1e-4)
    assert rung[0]["time"] >= began + 0.05


def test_a_live_source_learns_the_types_of_an_injected_monitor(tmp_path):
    write(tmp_path, monitors_py=MONITORS, in_csv="type,time,n,word\nStep,1,0,\n")
    words = EXTRA.replace("import Out, Step", "import Out\nclass Step2(Event):\n    n: int")
    with listening(tmp_path, *APP, "--input", "in.csv", "--follow") as run:
        assert wait_until(lambda: run.get("/status")["events"] == 1, run.process)
        run.inject("words.py", words.replace("@on(Step,", "@on(Step2,"))
        with (tmp_path / "in.csv").open("a") as file:
            file.write("Step2,2,41,\n")
        assert wait_until(lambda: output(tmp_path, "extra"), run.process)
    assert output(tmp_path, "extra")[0]["n"] == 41


def test_reload_replaces_a_file_as_it_is_saved(tmp_path):
    write(tmp_path, monitors_py=MONITORS)
    with listening(tmp_path, *APP, "--reload") as run:
        run.send(*map(step, range(10)))
        write(tmp_path, monitors_py=NEW + "def (")
        assert wait_until(lambda: "the old code runs on" in run.log(), run.process)
        run.send(*map(step, range(10, 20)))
        write(tmp_path, monitors_py=NEW)
        assert wait_until(lambda: "replaced monitors.py" in run.log(), run.process)
        run.send(*map(step, range(20, 30)))
        run.stop()
    check_nothing_was_lost(tmp_path, 30)
    assert [row["note"][0] for row in output(tmp_path, "echo")] == ["old"] * 20 + ["new"] * 10


@pytest.mark.parametrize("state", [[], ["--state", "state"]], ids=["no state", "state"])
def test_sent_events_go_on_where_a_file_ends(tmp_path, state):
    write(tmp_path, monitors_py=MONITORS, in_jsonl=[step(n) | {"time": n} for n in range(10)])
    app = [*APP, "--input", "in.jsonl", *state]
    with listening(tmp_path, *app) as run:
        run.send(step(10), step(11) | {"time": 50}, step(12) | {"time": 9e9})
        if not state:
            run.stop()
    if state:
        correlator(tmp_path, "run", *app)
    check_nothing_was_lost(tmp_path, 13)
    assert [row["time"] for row in output(tmp_path, "echo")][9:] == [9, 9, 50, 50]


def test_replace_spans_contexts_and_keeps_scenarios_and_the_store(tmp_path):
    write_shop(tmp_path)
    text = (tmp_path / "monitors.py").read_text()
    with listening(tmp_path, "app.toml") as run:
        run.call("POST", "/scenarios/Watcher/instances/w", {"params": {"limit": 7}})
        run.send(order(1, note="kept"))
        error = run.replace("monitors.py", text.replace("waiting", "idle"), status=400)["error"]
        assert "no longer exists" in error
        run.replace("monitors.py", text.replace("emit(settled)", "emit(Noted('booked'))"))
        run.send({"type": "Paid", "id": 1}, order(2, amount=8))
        assert run.get("/scenarios")[0]["instances"][0]["state"] == "seen"
        assert run.get("/store/notes")[0] == {"key": "order 1", "value": "kept"}
        run.stop()
    assert "booked" in [row.get("note") for row in rows(tmp_path / "out.jsonl")]


SLOW = """
import pathlib, time
from correlator import *

class Step(Event):
    n: int

class Out(Event):
    by: str
    n: int

class Slow(Monitor):
    @on(Step)
    def step(self, step):
        self.emit(Out("step", step.n))
        time.sleep(0 if pathlib.Path("injected").exists() else 0.02)
"""
NEW_TYPE = """
from correlator import *
from monitors import Out

class Leap(Event):
    n: int

class Leaps(Monitor):
    @on(Leap)
    def leap(self, leap):
        self.emit(Out("leap", leap.n))
"""


@pytest.mark.parametrize("beside", ["nothing", "a followed file"])
def test_an_injected_monitor_gets_a_new_type_from_the_rest_of_a_sorted_file(tmp_path, beside):
    lines = [f"{kind},{n},{n}\n" for n in range(1, 3000) for kind in ("Step", "Leap")]
    (tmp_path / "in.csv").write_text("".join(["type,time,n\n", *lines, "Leap,3000,many\n"]))
    app = """
    contexts.main.monitors = ["monitors:Slow"]
    sources.history.path = "in.csv"
    sinks.out.path = "out.jsonl"
    engine.batch_bytes = 200
    """
    if beside != "nothing":  # which holds the file's rows back until it gives a later time
        app = app.replace("200", "256000")
        app += 'sources.live = { path = "live.jsonl", follow = true, idle_after = "1h" }'
    write(tmp_path, monitors_py=SLOW, app_toml=app, live_jsonl=[{"type": "Other", "time": 3}])
    with listening(tmp_path, "app.toml") as run:
        assert wait_until(lambda: run.get("/status")["emitted"] >= 3, run.process)
        run.inject("leaps.py", NEW_TYPE)
        (tmp_path / "injected").touch()
        with (tmp_path / "live.jsonl").open("a") as file:
            file.write('{"type": "Other", "time": 4000}\n')
        assert wait_until(lambda: run.get("/status")["events"] >= 2 * 2999, run.process)
        run.stop(status=3)
    assert [row["n"] for row in output(tmp_path, "step")] == list(range(1, 3000))
    leaps = [row["n"] for row in output(tmp_path, "leap")]
    assert leaps == list(range(leaps[0], 3000)) and leaps[0] < 2000
    assert run.log().count("in.csv:6000") == 1


def test_set_and_remove_reach_the_sessions_that_are_on_disk(tmp_path):
    app = """
    contexts.main.monitors = ["monitors:Echo"]
    sinks.out.path = "out.jsonl"
    persistence = { path = "state", sessions_in_memory = 8 }
    """
    write(tmp_path, monitors_py=MONITORS, app_toml=app)
    steps = [{"type": "Step", "n": n, "key": n} for n in range(100)]
    with listening(tmp_path, "app.toml") as run:
        run.send(*steps)
        for _ in range(2):  # they leave as the second begins
            run.call("POST", "/snapshot")
        run.call("PATCH", "/monitors/Echo", {"params": {"label": "second"}})
        run.send(*steps)
        for _ in range(2):
            run.call("POST", "/snapshot")
        run.call("DELETE", "/monitors/Echo")
        run.stop()
    assert [row["note"][1:] for row in output(tmp_path, "echo")[100:]] == [["second", 2]] * 100
    assert correlator(tmp_path, "state", "dump", "state").stdout == ""
