"""`correlator state` and `correlator check --state`."""

import json
import os
import shutil

import pytest

from support.resuming import Installation
from support.running import ROOT, correlator, rows, size_of, started, wait_until

CODE = """
import os, signal

class Tally(Session):
    correlate_by = "n"
    timeout = 1000
    seen: list = []

    @on(A)
    def see(self, a):
        self.seen.append(a.time)
        self.same, self.odd = self.seen, {1: float("nan"), 2: b"\\xff"}

    @on(F)
    def show(self, f):
        self.emit(Note(self.seen))
        self.request_snapshot()
        if self.key == 99 and "STALL" in os.environ:
            signal.pause()

class Unpaid(Monitor):
    a = match(A)

    def on_load(self):
        self.emit(Note("loaded"))

    @on(every(a) >> (wait(500) & ~match(B, n=a.n)))
    def unpaid(self, a):
        self.emit(Note(f"unpaid {a.n}"))

    @on(every(match(C) & repeat(2, match(D))))
    def both(self, c, ds): ...
"""
ENV = {"PYTHONPATH": str(ROOT / "tests")}


@pytest.fixture
def app(tmp_path):
    app = Installation(tmp_path / "app", CODE, "Tally", "Unpaid")
    app.run("A1@1 A2@2 A2 C7 D8")
    return app


def command(app, *words, **options):
    return correlator(app.folder, *words, env=ENV, **options)


def test_show_counts_each_monitors_state_with_none_of_the_code(app):
    os.remove(app.folder / "resumed_monitors.py")
    assert "Tally: version 1, instances 2" in command(app, "state", "show", "state").stdout
    facts = json.loads(command(app, "state", "show", "app.toml", "--json").stdout)
    assert (facts["finished"], facts["events"], facts["clock"]) == (True, 5, 2)
    assert facts["contexts"]["main"]["monitors"]["Unpaid"]["instances"] == 1


def test_dump_gives_attributes_and_each_partial_match_once(app):
    first, _, unpaid = rows(command(app, "state", "dump", "state").stdout)
    odd = [[1, "NaN"], [2, {"$bytes": "/w=="}]]
    assert (first["key"], first["state"]) == (1, {"seen": [1], "same": [1], "odd": odd})
    absences, conjunction = (each["partial_matches"] for each in unpaid["listeners"])
    assert [[event["n"] for event in events] for events in absences] == [[1], [2], [2]]
    [[c], [d]] = conjunction
    assert (c["n"], d["n"], d["$class"]) == (7, 8, "support.letters:D")


def test_drop_starts_one_monitor_afresh_and_keeps_the_others(app):
    typo = command(app, "state", "drop", "state", "Unpayd", status=2)
    assert "did you mean 'Unpaid'" in typo.stderr
    command(app, "state", "drop", "state", "Unpaid")
    assert app.run("F2@600") == ["loaded", [2, 2]]
    command(app, "state", "drop", "state", "Tally")
    assert app.run("F2@601") == [[]]
    assert app.summary.sessions == 1


def test_a_backup_taken_while_running_is_resumed_with_nothing_lost_or_doubled(app, tmp_path):
    app.append(" ".join(f"A{n % 9}@{n} F{n % 9}" for n in range(3, 600)) + " F99 F1")
    calm = shutil.copytree(app.folder, tmp_path / "calm")
    correlator(calm, "run", "app.toml", env=ENV)
    with started(app.folder, "run", "app.toml", env=ENV | {"STALL": "1"}) as run:
        assert wait_until(lambda: size_of(app.folder / "out.jsonl") > 10_000, run)
        command(app, "state", "backup", "state", "backup")
        busy = command(app, "state", "restore", "state", "backup", "--replace", status=1)
        assert "in use by another run" in busy.stderr
    app.run()
    assert "--replace" in command(app, "state", "restore", "state", "backup", status=2).stderr
    (app.folder / "state/snapshot.mdb").write_bytes(b"damaged")
    command(app, "state", "restore", "state", "backup", "--replace")
    app.run()
    assert "recovered" in app.log
    assert (app.folder / "out.jsonl").read_bytes() == (calm / "out.jsonl").read_bytes()


def test_a_damaged_backup_replaces_nothing(app):
    command(app, "state", "backup", "state", "backup")
    file, before = app.folder / "backup/snapshot.mdb", app.snapshot
    file.write_bytes(file.read_bytes().replace(b"ledger", b"ledgez"))
    said = command(app, "state", "restore", "state", "backup", "--replace", status=1).stderr
    assert "is damaged" in said
    assert app.snapshot == before


def test_check_is_a_dry_run_of_the_recovery(app):
    before = app.snapshot, (app.folder / "out.jsonl").read_bytes()
    check = ("check", "app.toml", "--state", "state")
    assert "fits: 3 instance(s) can be restored" in command(app, *check).stdout
    app.edit(CODE.replace("wait(500)", "wait(400)"))
    assert "listener unpaid has partial matches" in command(app, *check, status=1).stderr
    assert (app.snapshot, (app.folder / "out.jsonl").read_bytes()) == before
