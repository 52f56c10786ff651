"""What the counts and an open page cost: each workload with no --listen, then with both.

The page is open in headless Chromium, on this machine. A run that listens does not end, so both
are timed from their first byte of output to their last.
"""

import argparse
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
from contextlib import contextmanager
from pathlib import Path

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


def seconds_of_output(process: subprocess.Popen[bytes], file: Path, size: int | None) -> float:
    """Until the process ends, or the file has `size` bytes."""
    seen, moments = 0, []
    while seen != size and process.poll() is None:
        time.sleep(0.005)
        if file.exists() and (length := file.stat().st_size) != seen:
            seen = length
            moments.append(time.perf_counter())
    if process.returncode:
        sys.exit(f"{process.args} failed:\n{process.communicate()[1].decode()}")
    return moments[-1] - moments[0]


def compare(name: str, data: Path, events: int, page: Page, address: str) -> tuple[float, float]:
    """The seconds without, and with."""
    with tempfile.TemporaryDirectory() as scratch:
        plain, watched = Path(scratch, "plain.jsonl"), Path(scratch, "watched.jsonl")
        app = [HERE / "apps" / f"{name}.py", "--input", data / "events.jsonl", "--output"]
        with running(*app, plain, RULES=data / "rules.jsonl") as process:
            before = seconds_of_output(process, plain, None)
        with running(*app, watched, "--listen", address, RULES=data / "rules.jsonl") as process:
            after = seconds_of_output(process, watched, plain.stat().st_size)
            expect(page.locator("#app")).to_contain_text(name)
            expect(page.locator(".tile").first).to_contain_text(f"{events:,} in all")
        check(data, plain)
        check(data, watched)
    return before, after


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
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        with running("--listen", address) as process:  # the page then finds each run by itself
            ask = [CORRELATOR, "status", "--url", address]
            while subprocess.run(ask, capture_output=True).returncode and process.poll() is None:
                pass
            page.goto(f"http://{address}/#token={token}")
        for name in arguments.only:
            data, events = workload(name, arguments.events), arguments.events
            pairs = [compare(name, data, events, page, address) for _ in range(arguments.repeats)]
            before, after = map(statistics.median, zip(*pairs, strict=True))
            report(f"{name}: with no --listen", events / before, "events/s")
            report(f"{name}: counting, with the page open", events / after, "events/s")
            report(
                f"{name}: throughput lost", 100 * (1 - before / after), "%", at_most=MOST_PERCENT
            )


if __name__ == "__main__":
    main()
