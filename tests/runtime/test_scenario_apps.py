"""Scenarios under `correlator run`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parents[2] / "samples" / "limit_order"
EXPECTED = (SAMPLE / "expected.jsonl").read_text()
ROWS = (SAMPLE / "market.jsonl").read_text().splitlines(keepends=True)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "app")


def run(folder, *arguments):
    command = [sys.executable, "-m", "correlator", "run", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def test_instances_carry_on_when_rows_are_appended(folder):
    for count in (7, len(ROWS)):
        (folder / "market.jsonl").write_text("".join(ROWS[:count]))
        done = run(folder, "app.toml", "--state", "state", "--output", "out.jsonl")
        assert done.returncode == 0, done.stderr
    assert (folder / "out.jsonl").read_text() == EXPECTED


def test_rows_with_no_type_fit_a_transition_that_is_not_yet_waiting(folder):
    (folder / "fills.csv").write_text("time,order,quantity\n31,acme-30,100\n")
    (folder / "market.jsonl").write_text(ROWS[5])
    with (folder / "app.toml").open("a") as config:
        config.write('[sources.fills]\npath = "fills.csv"\n')
    done = run(folder, "app.toml")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["state"] == "done"


def test_a_wrong_instance_in_an_edited_config_stops_the_recovery(folder):
    (folder / "market.jsonl").write_text(ROWS[0])
    assert run(folder, "app.toml", "--state", "state").returncode == 0
    (folder / "market.jsonl").write_text("".join(ROWS))
    edit(folder / "app.toml", "limit =", "limt =")
    done = run(folder, "app.toml", "--state", "state")
    assert (done.returncode, done.stdout) == (1, "")
    assert "did you mean 'limit'" in done.stderr
    assert "Traceback" not in done.stderr


def test_partitions_share_the_instances_that_events_create(folder):
    (folder / "market.jsonl").write_text("".join(row for row in ROWS if "acme" not in row))
    (folder / "app.toml").write_text(
        '[contexts.trading]\nmonitors = ["monitors:LimitOrder"]\npartitions = 2\n'
        'partition_by = "instance"\nbroadcast = ["monitors:Tick", "monitors:Fill"]\n'
        '[sources.market]\npath = "market.jsonl"\n'
    )
    done = run(folder, "app.toml")
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == [row for row in EXPECTED.splitlines() if "acme" not in row]


def test_a_partitioned_context_refuses_instances_in_the_config(folder):
    settings = '[contexts.trading]\npartitions = 2\npartition_by = "instance"\n'
    edit(folder / "app.toml", "[[", settings + "[[")
    done = run(folder, "app.toml")
    assert done.returncode == 2
    assert "create them with CreateScenario events" in done.stderr
