"""Live input: the delay from input to alert, and the speed of a pipe beside that of a file."""

import argparse
import json
import os
import random
import shlex
import statistics
import subprocess
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

from measuring import CORRELATOR, HERE, Timing, check, median_of, ours, report, timed, workload

RATE = 10_000
READING = b'{"type":"Reading","time":%r,"sensor":%d,"value":%d,"sent":%r}\n'


def delays(followed: bool, persistent: bool, seconds: float) -> list[float]:
    """In milliseconds, from when each alert's reading was due to be written until it is read."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "in.jsonl")
        path.touch() if followed else os.mkfifo(path)
        command = [CORRELATOR, "run", HERE / "apps/alarm.py", "--input", path, "--follow"]
        command += ["--state", Path(scratch, "state")] if persistent else []
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            try:
                return _exchange(path, run, seconds)
            finally:
                run.terminate()


def _exchange(path: Path, run: subprocess.Popen, seconds: float) -> list[float]:
    chance, count = random.Random(1), int(seconds * RATE)
    values = [chance.randrange(100) for _ in range(count)]

    def write() -> None:
        began, done = time.monotonic(), 0
        while done < count:
            due = range(done, min(count, int((time.monotonic() - began) * RATE)))
            now = time.time()
            file.write(b"".join(READING % (now, n % 500, values[n], began + n / RATE) for n in due))
            done = due.stop
            time.sleep(0.0002)

    with path.open("ab", buffering=0) as file:
        file.write(READING % (time.time(), 0, 99, 0.0))
        run.stdout.readline()  # it has started
        writer = threading.Thread(target=write, daemon=True)
        writer.start()
        found = []
        for _ in range(sum(value > 97 for value in values)):
            sent = json.loads(run.stdout.readline())["sent"]
            found.append((time.monotonic() - sent) * 1000)
        writer.join()
    return found


def piped(data: Path, name: str, snapshots: bool) -> Timing:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "out.jsonl")
        command = [CORRELATOR, "run", HERE / f"apps/{name}.py", "--input", "-", "--output", output]
        command += ["--state", Path(scratch, "state")] if snapshots else []
        source = shlex.quote(str(data / "events.jsonl"))
        timing = timed(["sh", "-c", f"cat {source} | {shlex.join(map(str, command))}"])
        check(data, output)
    return timing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["delay", "pipe"])
    parser.add_argument("--seconds", type=float, default=10, help="of each measure of delay")
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    arguments = parser.parse_args()
    for persistent in (False, True) if arguments.only != "pipe" else ():
        for followed in (False, True):
            found = delays(followed, persistent, arguments.seconds)
            label = f"{'followed file' if followed else 'pipe'}{', persistent' * persistent}"
            report(f"{label}: input to alert, median", statistics.median(found), "ms")
            worst, limit = statistics.quantiles(found, n=100)[-1], 25 if persistent else 5
            report(f"{label}: input to alert, 99th percentile", worst, "ms", at_most=limit)
    for name in ("cycle", "sequence") if arguments.only != "delay" else ():
        data = workload(name, arguments.events)
        for snapshots in (False, True):
            runs = partial(ours, data, snapshots=snapshots), partial(piped, data, name, snapshots)
            file, pipe = median_of(arguments.repeats, *runs)
            label = f"{name}{', persistent' * snapshots}"
            report(f"{label}: through a pipe", arguments.events / pipe.seconds, "events/s")
            ratio = pipe.seconds / file.seconds
            report(f"{label}: a pipe's time over a file's", ratio, "x", at_most=1.25)


if __name__ == "__main__":
    main()
