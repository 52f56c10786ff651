"""The benchmark's workloads give their reference results, in whatever order the input is saved."""

import csv
import random
import runpy
import subprocess
import sys
from json import loads

import pytest

from support.running import ROOT, SHARED, correlator, needs_shared, rows

GENERATE = ROOT / "benchmarks/generate.py"
summarize = runpy.run_path(GENERATE)["summarize"]


@pytest.mark.parametrize(
    "apps",
    [ROOT / "benchmarks/apps", pytest.param(SHARED / "acceptance", marks=needs_shared)],
    ids=["own", "outside"],
)
@pytest.mark.parametrize("name", ["cycle", "sequence", "window", "filters"])
def test_a_workload_gives_the_reference_result_also_when_shuffled(name, apps, tmp_path):
    arguments = [name, "30000", "7", tmp_path, "--rules", "3000"]
    subprocess.run([sys.executable, GENERATE, *arguments], check=True)
    lines = (tmp_path / "events.jsonl").read_text().splitlines(keepends=True)
    random.Random(7).shuffle(lines)
    (tmp_path / "shuffled.jsonl").write_text("".join(lines))
    env = {"RULES": "rules.jsonl", "PYTHONDONTWRITEBYTECODE": "1"}
    ordered, shuffled = (
        correlator(tmp_path, "run", apps / f"{name}.py", "--input", file, env=env).stdout
        for file in ("events.jsonl", "shuffled.jsonl")
    )
    expected = loads((tmp_path / "expected.json").read_text())
    got = summarize([row[field] for field in expected["fields"]] for row in rows(ordered))
    assert got == {"count": expected["count"], "checksum": expected["checksum"]}
    assert got["count"] > 0
    assert shuffled == ordered


@needs_shared
@pytest.mark.parametrize("log", ["receipt.csv", "roadtraffic100traces.csv"])
def test_a_real_process_log_gives_the_reference_durations(log, tmp_path):
    log = SHARED / "data/process" / log
    app = SHARED / "acceptance/case_durations.py"
    result = correlator(tmp_path, "run", app, "--input", log, env={"PYTHONDONTWRITEBYTECODE": "1"})
    with open(f"{log}.durations.csv") as reference:
        expected = {row["case"]: float(row["seconds"]) for row in csv.DictReader(reference)}
    found = rows(result.stdout)
    assert len(found) == len(expected)
    assert {row["case"]: row["seconds"] for row in found} == pytest.approx(expected, abs=1e-3)
