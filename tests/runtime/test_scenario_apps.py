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


def test_partitions_share_the_instances_of_the_config_and_of_events(folder):
    settings = (
        '[contexts.trading]\npartitions = 2\npartition_by = "instance"\n'
        'broadcast = ["monitors:Tick", "monitors:Fill"]\n'
    )
    edit(folder / "app.toml", "[[", settings + "[[")
    options = ["--state", "state", "--output", "out.jsonl", "--partitions"]
    for count, partitions in (4, "2"), (7, "3"), (9, "1"), (len(ROWS), "2"):
        (folder / "market.jsonl").write_text("".join(ROWS[:count]))
        done = run(folder, "app.toml", *options, partitions)
        assert done.returncode == 0, done.stderr
    assert (folder / "out.jsonl").read_text() == EXPECTED


def test_instances_named_after_their_key_need_no_broadcast(folder):
    stocks = ["A", "B", "C", "D", "E"]
    (folder / "app.toml").write_text(
        '[contexts.trading]\npartitions = 3\npartition_by = { Tick = "symbol" }\n'
        'broadcast = ["monitors:Fill"]\n'
        '[[contexts.trading.monitors]]\nclass = "monitors:LimitOrder"\n'
        + "".join(f'params.instances.{s} = {{ symbol = "{s}", limit = 9 }}\n' for s in stocks)
    )
    (folder / "ticks.csv").write_text("time,symbol,price\n" + "".join(f"1,{s},8\n" for s in stocks))
    done = run(folder, "app.toml", "--input", "ticks.csv")
    assert done.returncode == 0, done.stderr
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted(row["instance"] for row in rows if row.get("change") == "created") == stocks
    assert [row["symbol"] for row in rows if row["type"] == "PlaceOrder"] == stocks


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [("symbol=symbol, ", "which another partition has"), ("", "is not tied to the partition key")],
)
def test_an_instance_cannot_wait_for_the_events_of_other_partitions(folder, conditions, cause):
    settings = '[contexts.trading]\npartitions = 2\npartition_by = "symbol"\n'
    edit(folder / "app.toml", "[[", settings + 'broadcast = ["monitors:Fill"]\n[[')
    others = "".join(f'params.instances.{n} = {{ symbol = "A", limit = 1 }}\n' for n in "bcdef")
    edit(folder / "app.toml", "[sources", others + "[sources")
    edit(folder / "monitors.py", "Tick, symbol=symbol, ", f"Tick, {conditions}")
    done = run(folder, "app.toml")
    assert done.returncode == 3
    assert cause in done.stderr


def test_a_command_for_a_scenario_that_no_reader_has_is_an_error(folder):
    entry = '[[contexts.%s.monitors]]\nclass = "monitors:LimitOrder"\nname = "%s"\n'
    placed = [("east", "Buy"), ("east", "Bid"), ("west", "Sell")]
    (folder / "app.toml").write_text("".join(entry % each for each in placed))
    command = {"type": "CreateScenario", "time": 1, "instance": "x"}
    command["params"] = {"symbol": "A", "limit": 1}
    (folder / "in.jsonl").write_text(
        "".join(json.dumps(command | {"scenario": name}) + "\n" for name in ("Bid", "Sell", "Sel"))
    )
    done = run(folder, "app.toml", "--input", "in.jsonl")
    assert done.returncode == 3
    assert [json.loads(line)["scenario"] for line in done.stdout.splitlines()] == ["Bid", "Sell"]
    assert "there is no scenario 'Sel'; did you mean 'Sell'?" in done.stderr
    assert "errors=2" in done.stderr  # one from each context
