"""Times whole processes, checks their output, and prints figures beside their targets.

Inputs and the peers' environments are kept in .bench, or in the folder named by BENCH_CACHE.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from generate import summarize

HERE = Path(__file__).absolute().parent
CACHE = Path(os.environ.get("BENCH_CACHE", HERE.parent / ".bench"))
CORRELATOR = Path(sys.executable).with_name("correlator")
OLD_PYTHON = os.environ.get("OLD_PYTHON", "python3.11")
"""For the peers that have no build for ours."""
WORKLOADS = ("cycle", "sequence", "window", "filters")

Word = str | int | Path


class Timing(NamedTuple):
    seconds: float
    cpu: float
    mib: float
    """The peak of resident memory, summed over its processes, sampled five times a second."""


def timed(command: Sequence[Word], env: Mapping[str, Word] | None = None) -> Timing:
    """Run to the end. Its log is shown only if it fails."""
    peak, over = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not over.wait(0.2):
            with suppress(psutil.Error):
                top = psutil.Process(process.pid)
                family = [top, *top.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))

    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    cpu, start = _cpu_of_children(), time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    threading.Thread(target=watch, daemon=True).start()
    log = process.communicate()[1]
    seconds = time.perf_counter() - start
    over.set()
    if process.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{log.decode()}")
    return Timing(seconds, _cpu_of_children() - cpu, peak / 2**20)


def median_of(repeats: int, *runs: Callable[[], Timing]) -> list[Timing]:
    """The runs take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [[run() for run in runs] for _ in range(repeats)]
    return [sorted(timings)[repeats // 2] for timings in zip(*rounds, strict=True)]


def workload(name: str, events: int, seed: int = 1, rules: int = 100_000) -> Path:
    """A folder with events.jsonl and expected.json; for filters, also rules.jsonl."""
    folder = CACHE / f"{name}-{events}-{seed}{f'-{rules}' if name == 'filters' else ''}"
    if not (folder / "expected.json").exists():
        timed([sys.executable, HERE / "generate.py", name, events, seed, folder, "--rules", rules])
    return folder


def ours(data: Path, *options: Word, snapshots: bool = False, file: str = "events.jsonl") -> Timing:
    """`correlator run` on a workload, with `options` added."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "out.jsonl")
        command = [CORRELATOR, "run", HERE / "apps" / f"{_expected(data)['workload']}.py"]
        command += ["--input", data / file, "--output", output, *options]
        command += ["--state", Path(scratch, "state")] if snapshots else []
        timing = timed(command, {"RULES": data / "rules.jsonl"})
        check(data, output)
    return timing


def bytewax(data: Path, snapshots: bool = False, processes: int = 1) -> Timing:
    python = environment("bytewax", "bytewax==0.21.1", "msgspec", python=OLD_PYTHON)
    return _peer(python, "bytewax", data, {"SNAPSHOTS": "1" * snapshots, "PROCESSES": processes})


def flink(data: Path) -> Timing:
    """Flink SQL, which needs Java 17."""
    return _peer(environment("flink", "apache-flink==2.3.0", python=OLD_PYTHON), "flink", data, {})


def plain(data: Path) -> Timing:
    """The hand-written loop."""
    return _peer(Path(sys.executable), "plain", data, {})


def environment(name: str, *packages: str, python: str = sys.executable) -> Path:
    """The Python of a peer's own environment."""
    folder = CACHE / name
    if not (folder / "installed").exists():
        timed([python, "-m", "venv", folder])
        timed([folder / "bin/pip", "install", *packages])
        (folder / "installed").touch()
    return folder / "bin/python"


def check(data: Path, output: Path) -> None:
    """Exit unless `output` has the workload's expected rows, in any order."""
    expected = _expected(data)
    with output.open() as lines:
        got = summarize([row[f] for f in expected["fields"]] for row in map(json.loads, lines))
    if any(expected[key] != value for key, value in got.items()):
        sys.exit(f"wrong output for {data}: expected {expected}, got {got}")


def report(
    label: str,
    value: float,
    unit: str = "",
    *,
    at_least: float | None = None,
    at_most: float | None = None,
) -> None:
    verdict = ""
    if at_least is not None:
        verdict = f"{'met' if value >= at_least else 'MISSED'}: at least {at_least:,}"
    elif at_most is not None:
        verdict = f"{'met' if value <= at_most else 'MISSED'}: at most {at_most:,}"
    figure = f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
    print(f"{label:<62}{figure:>11} {unit:<10}{verdict}".rstrip(), flush=True)


def _peer(python: Path, peer: str, data: Path, env: Mapping[str, Word]) -> Timing:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "out.jsonl")
        program = HERE / "peers" / f"{peer}_{_expected(data)['workload']}.py"
        timing = timed([python, program, data, output], env)
        check(data, output)
    return timing


def _expected(data: Path) -> dict:
    return json.loads((data / "expected.json").read_text())


def _cpu_of_children() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
