"""Memory for each session and listener, and on long inputs."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import CORRELATOR, HERE, ours, report, workload

FEW, MANY = 1000, 1_000_000


def peak_bytes(app: str, events: Path, rules: Path | str = "") -> int:
    """Of the largest process, which is the context's."""
    command = [CORRELATOR, "run", HERE / "apps" / app, "--input", events]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env={**os.environ, "RULES": str(rules)}, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{app} failed")
    return usage.ru_maxrss * 1024


def with_sessions(count: int, folder: Path) -> int:
    rows = ({"type": "ProcessStarted", "time": n / 8, "id": f"p{n}"} for n in range(count))
    with (folder / "in.jsonl").open("w") as lines:
        lines.writelines(json.dumps(row) + "\n" for row in rows)
    return peak_bytes("cycle.py", folder / "in.jsonl")


def with_listeners(count: int) -> int:
    data = workload("filters", MANY + 100_000, rules=count)  # the index is then copied flat
    return peak_bytes("filters.py", data / "events.jsonl", data / "rules.jsonl")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="*", default=[1_000_000, 10_000_000])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        few, many = (with_sessions(count, Path(scratch)) for count in (FEW, MANY))
    report("a session, with its key and a float", (many - few) / (MANY - FEW), "B", at_most=400)
    few, many = map(with_listeners, (FEW, MANY))
    report("a listener, with its five values", (many - few) / (MANY - FEW), "B", at_most=800)
    for name in ("cycle", "sequence", "window"):
        for events in arguments.events:
            peak = ours(workload(name, events)).mib
            report(f"{name}, {events:,} events: all processes", peak, "MiB", at_most=150)


if __name__ == "__main__":
    main()
