"""What the counts and an open page cost: each workload with no --listen, then with both.

The page is open in headless Chromium, on this machine. A run that listens does not end, so both
are timed over the first nine tenths of their output.
"""

import argparse
import operator
import os
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import psutil
from measuring import CORRELATOR, HERE, WORKLOADS, Word, check, report, workload
from playwright.sync_api import Page, expect, sync_playwright

MOST_PERCENT = 5


@contextmanager
def running(*arguments: Word, **env: Word) -> Iterator[subprocess.Popen[bytes]]:
    command = list(map(str, [CORRELATOR, "run", *arguments]))
    environment = os.environ | {name: str(value) for name, value in env.items()}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(size: float, file: Path, process: subprocess.Popen[bytes]) -> tuple[int, float, float]:
    """Once the file has `size` bytes: its size, the time, and the CPU time of the run so far."""
    while not file.exists() or file.stat().st_size < size:
        if process.poll() is not None:
            sys.exit(f"{process.args} ended:\n{process.communicate()[1].decode()}")
        time.sleep(0.005)
    reached, moment, top = file.stat().st_size, time.perf_counter(), psutil.Process(process.pid)
    return reached, moment, sum(sum(each.cpu_times()[:2]) for each in [top, *top.children()])


class Workload:
    def __init__(self, name: str, events: int, output: Path) -> None:
        self.name, self.events, self.output = name, events, output
        self.data = workload(name, events)
        with self.run() as process:
            process.wait()
        check(self.data, output)
        self.expected = output.read_bytes()
        self.size = len(self.expected)

    def run(self, *options: Word) -> AbstractContextManager[subprocess.Popen[bytes]]:
        self.output.unlink(missing_ok=True)
        app, data = HERE / "apps" / f"{self.name}.py", self.data
        files = ["--input", data / "events.jsonl", "--output", self.output]
        # With a store, as with --listen, no event runs before the file's order is known.
        return running(app, *files, "--memstore", *options, RULES=data / "rules.jsonl")

    def measure(self, page: Page | None = None, *options: Word) -> tuple[float, float]:
        """Events for each second, and for each second of CPU."""
        with self.run(*options) as process:
            first, last = (wait_for(n, self.output, process) for n in (1, 0.9 * self.size))
            if page is None:
                process.wait()
            else:
                expect(page.locator("#app")).to_contain_text(self.name)
                expect(page.locator(".tile").first).to_contain_text(f"{self.events:,} in all")
        if self.output.read_bytes() != self.expected:
            sys.exit(f"wrong output for {self.data}")
        size, seconds, cpu = map(operator.sub, last, first)
        return self.events * size / self.size / seconds, self.events * size / self.size / cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--repeats", type=int, default=5, help="the median is shown")
    arguments = parser.parse_args()
    chromium = shutil.which("chromium") or sys.exit("chromium is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    token = os.environ["CORRELATOR_TOKEN"] = secrets.token_hex()
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as scratch:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        with running("--listen", address) as process:  # the page then finds each run by itself
            ask = [CORRELATOR, "status", "--url", address]
            while subprocess.run(ask, capture_output=True).returncode and process.poll() is None:
                pass
            page.goto(f"http://{address}/#token={token}")
        for name in arguments.only:
            load = Workload(name, arguments.events, Path(scratch, "out.jsonl"))
            rounds = [
                (*load.measure(), *load.measure(page, "--listen", address))
                for _ in range(arguments.repeats)
            ]
            plain, plain_cpu, watched, watched_cpu = map(
                statistics.median, zip(*rounds, strict=True)
            )
            report(f"{name}: with no --listen", plain, "events/s")
            report(f"{name}: counting, with the page open", watched, "events/s")
            report(
                f"{name}: throughput lost", 100 * (1 - watched / plain), "%", at_most=MOST_PERCENT
            )
            report(f"{name}: more CPU for each event", 100 * (plain_cpu / watched_cpu - 1), "%")


if __name__ == "__main__":
    main()
