"""What snapshots cost, and how state that is larger than memory behaves."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

import psutil
from measuring import CORRELATOR, HERE, WORKLOADS, median_of, ours, report, workload

_APP = """
[contexts.cases]
monitors = ["large_state:{session}", "large_state:Stopwatch"]
[sources.events]
path = "in.jsonl"
[sinks.out]
path = "out.jsonl"
[persistence]
path = "state"
interval = "{interval}"
"""

_BEATS = 100_000  # more than fit in the epochs in flight, so that the snapshot falls among them

Row = tuple[str, str]
"""An event's type, and its other fields as JSON."""


class Outcome(NamedTuple):
    began: float
    seconds: float
    heaps: list[float]
    """Ten times a second, in MiB over all processes: the memory that no file backs."""
    states: list[float]
    """The size of the snapshot file at the same times."""

    @property
    def heap(self) -> float:
        return max(self.heaps)


class Run:
    """An app in a folder. Each `go` adds to its input and runs it again."""

    def __init__(self, folder: Path, session: str = "Case", interval: str = "1s") -> None:
        self.folder, self.clock = folder, 0
        (folder / "app.toml").write_text(_APP.format(session=session, interval=interval))
        (folder / "large_state.py").write_text((HERE / "apps/large_state.py").read_text())

    def go(self, rows: Iterable[Row], *options: str) -> Outcome:
        with (self.folder / "in.jsonl").open("a") as file:
            for kind, fields in rows:
                self.clock += 1
                file.write(f'{{"type":"{kind}","time":{self.clock}{fields}}}\n')
        command, began = [CORRELATOR, "run", "app.toml", *options], time.time()
        heaps, states = [], []
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(command, cwd=self.folder, stderr=log)
            while process.poll() is None:
                with suppress(psutil.Error, subprocess.TimeoutExpired):
                    top = psutil.Process(process.pid)
                    family = [each.memory_info() for each in (top, *top.children())]
                    heaps.append(sum(m.rss - getattr(m, "shared", 0) for m in family) / 2**20)
                    states.append(self.state_mib())
                    process.wait(0.1)
            if process.returncode:
                log.seek(0)
                sys.exit(f"the run failed:\n{log.read().decode()}")
        return Outcome(began, time.time() - began, heaps, states)

    def figures(self, what: str) -> list[float]:
        with (self.folder / "out.jsonl").open() as lines:
            return [row["value"] for row in map(json.loads, lines) if row["what"] == what]

    def expect_closed(self, values: list[float]) -> None:
        if (found := self.figures("closed")) != values:
            sys.exit(f"wrong output: {len(found)} sessions {found[:3]}, not {values[:3]}")

    def state_mib(self) -> float:
        file = self.folder / "state/snapshot.mdb"
        return file.stat().st_size / 2**20 if file.exists() else 0


def keyed(kind: str, numbers: Iterable[int]) -> Iterator[Row]:
    return ((kind, f',"id":"case-{number}"') for number in numbers)


def read(what: str) -> list[Row]:
    return [("Read", f',"what":"{what}"')]


def pause(folder: Path, arguments: argparse.Namespace) -> None:
    count, rounds, run = 1_000_000, 5, Run(folder, interval="1h")
    snapshot = [("Snapshot", ""), *repeat(("Beat", ""), _BEATS)]
    rows = [keyed("Opened", range(count)), snapshot, snapshot]
    for number in range(rounds):  # a different hundredth each time, from all over the keys
        rows += [keyed("Touched", range(number, count, 100)), snapshot, read("pause")]
    run.go(chain(*rows))
    pauses = [1000 * seconds for seconds in run.figures("pause")]
    label = "1,000,000 sessions, 1% changed"
    report(f"{label}: median pause", statistics.median(pauses), "ms", at_most=50)
    report(f"{label}: longest of {rounds} pauses", max(pauses), "ms", at_most=50)
    sample, clock = (1000, 2000, 3000), run.clock
    starts = [run.go([*keyed("Closed", [number]), *read("wall clock")]) for number in sample]
    run.expect_closed([clock + 2 * at - number + 1 for at, number in enumerate(sample)])
    waits = [at - each.began for each, at in zip(starts, run.figures("wall clock"), strict=True)]
    report("1,000,000 sessions: restart to first event", statistics.median(waits), "s", at_most=1)


def large(folder: Path, arguments: argparse.Namespace) -> None:
    count, run = arguments.sessions, Run(folder)
    sample = range(1000, count, 1000)
    rows = chain(keyed("Opened", range(count)), keyed("Touched", sample), keyed("Closed", sample))
    outcome = run.go(rows)
    run.expect_closed([count + len(sample) + at - n + 1 for at, n in enumerate(sample)])
    report(f"{count:,} sessions: heap", outcome.heap, "MiB", at_most=953)
    report(f"{count:,} sessions: state", run.state_mib(), "MiB")
    report(f"{count:,} sessions: time", outcome.seconds, "s")


def ending(folder: Path, arguments: argparse.Namespace) -> None:
    count = arguments.sessions // 5
    for name, options in ("on_end", []), ("--drain", ["--drain"]):
        (folder / name).mkdir()
        run = Run(folder / name, "EndingCase")
        outcome = run.go(keyed("Opened", range(count)), *options)
        run.expect_closed([1] * len(range(1000, count, 1000)))
        report(f"{count:,} sessions with timeouts, {name}: heap", outcome.heap, "MiB", at_most=953)
        report(f"{count:,} sessions with timeouts, {name}: time", outcome.seconds, "s")


def migration(folder: Path, arguments: argparse.Namespace) -> None:
    count, run = arguments.sessions // 5, Run(folder)
    run.go(keyed("Opened", range(count)))
    code = folder / "large_state.py"
    code.write_text(code.read_text().replace("touches: int = 0", "touches: int = 0; version = 2"))
    outcome = run.go(keyed("Closed", [1000]))
    run.expect_closed([count - 1000])
    report(f"{count:,} sessions, a new version: heap", outcome.heap, "MiB", at_most=953)
    report(f"{count:,} sessions, a new version: time", outcome.seconds, "s")


def churn(folder: Path, arguments: argparse.Namespace) -> None:
    """Each key ends once 100,000 more have begun."""
    count, span, run = arguments.sessions, 100_000, Run(folder)
    pairs = zip(keyed("Opened", range(span, count)), keyed("Closed", range(count)), strict=False)
    outcome = run.go(chain(keyed("Opened", range(span)), chain.from_iterable(pairs)))
    run.expect_closed([min(span + n, 2 * span) + 1 for n in range(1000, count - span, 1000)])
    for what, samples in ("heap", outcome.heaps), ("state", outcome.states):
        half, whole = max(samples[: len(samples) // 2]), max(samples)
        report(f"{count:,} keys that end: {what}", whole, "MiB")
        report(f"growth of that {what} in the run's second half", whole / half, "x", at_most=1.2)


def cost(folder: Path, arguments: argparse.Namespace) -> None:
    for name in arguments.workloads:
        data = workload(name, arguments.events)
        runs = partial(ours, data), partial(ours, data, snapshots=True)
        bare, saving = median_of(arguments.repeats, *runs)
        extra = 100 * (saving.seconds / bare.seconds - 1)
        report(f"{name}, {bare.seconds:.1f} s: a snapshot each second adds", extra, "%", at_most=15)


def main() -> None:
    parts = {each.__name__: each for each in (pause, large, ending, migration, churn, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sessions", type=int, default=10_000_000)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    arguments = parser.parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), arguments)


if __name__ == "__main__":
    main()
