"""The SQL sink and source, each storage mode, and a standby's takeover, on servers it starts."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import CORRELATOR, HERE, ours, report, timed, workload

sys.path.insert(0, str(HERE.parent / "tests"))
from support.running import kill_all, started, wait_until, write
from support.servers import Postgres, Redis, count_rows, query

MONITORS = """
    from correlator import Event, Monitor, Session, on

    class Reading(Event):
        n: int
        sensor: str
        value: float

    class Start(Event):
        n: int

    class End(Event):
        n: int

    class Echo(Monitor):
        @on(Reading)
        def echo(self, reading):
            self.emit(reading)

    class Measure(Monitor):
        @on(Reading)
        def measure(self, reading):
            self.publish("level", reading.n, sensor=reading.sensor)

    class Case(Session):
        correlate_by = "n"
        began = None

        @on(Start)
        def start(self, event):
            self.began = event.time

        @on(End)
        def end(self, event):
            self.publish("CycleTime", event.time - self.began)
            self.invalidate()
"""


def check(found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"wrong output: expected {expected}, got {found}")


def run_app(folder: Path, monitor: str, *lines: str) -> float:
    text = "\n".join([f'contexts.main.monitors = ["monitors:{monitor}"]', *lines])
    write(folder, app_toml=text)
    return timed([CORRELATOR, "run", folder / "app.toml"]).seconds


def sink_and_source(folder: Path, name: str, urls: list[str], count: int) -> None:
    source, total = 'sources.in.path = "readings.jsonl"', count * (count - 1) // 2
    cases = [
        ("events", "Echo", "", "n) FROM reading"),
        ("metrics", "Measure", "", "value) FROM metrics"),
        (
            "metrics, with snapshots",
            "Measure",
            f'persistence.path = "{name}"',
            "value) FROM metrics",
        ),
    ]
    for url, (what, monitor, state, rest) in zip(urls, cases, strict=True):
        seconds = run_app(folder, monitor, source, f'sinks.out.url = "{url}"', state)
        check(query(url, f"SELECT count(*), sum({rest}"), [(count, total)])
        report(f"{name} sink: {what}", count / seconds, "rows/s", at_least=50_000)
    table = f'sources.in = {{ url = "{urls[0]}", table = "reading", cursor = "n", follow = false }}'
    query(urls[0], "CREATE INDEX by_n ON reading (n)")
    seconds = run_app(folder, "Echo", table, 'sinks.out.path = "out.jsonl"')
    with (folder / "out.jsonl").open() as lines:
        check([json.loads(line)["n"] for line in lines] == list(range(count)), True)
    report(f"{name} source", count / seconds, "rows/s")


def takeover(folder: Path, state: str, sink: str, sessions: int) -> float:
    """From the kill until the standby's first metric is in the table."""

    def add(kind: str, when: int, numbers: range) -> None:
        with (folder / "cases.jsonl").open("a") as file:
            file.writelines(f'{{"type":"{kind}","time":{when},"n":{n}}}\n' for n in numbers)

    app = f"""
        contexts.main.monitors = ["monitors:Case"]
        sources.in = {{ path = "cases.jsonl", follow = true }}
        sinks.out.url = "{sink}"
        persistence.url = "{state}"
    """
    write(folder, app_toml=app, cases_jsonl="")
    add("Start", 1, range(sessions))
    add("End", 2, range(1))
    with started(folder, "run", "app.toml") as primary:
        check(wait_until(lambda: count_rows(sink, "metrics"), primary), True)
        with started(folder, "run", "app.toml", "--standby", stderr=subprocess.PIPE) as standby:
            standby.stderr.readline()
            time.sleep(5)  # for its copy to be warm
            kill_all(primary)
            began = time.perf_counter()
            add("End", 2, range(1, 2))
            while count_rows(sink, "metrics") < 2 and standby.poll() is None:
                time.sleep(0.05)
            seconds = time.perf_counter() - began
            add("End", 2, range(2, sessions))
            wait_until(lambda: time.sleep(0.5) or count_rows(sink, "metrics") >= sessions, standby)
    check(query(sink, "SELECT count(*), sum(value) FROM metrics"), [(sessions, sessions)])
    return seconds


def main() -> None:
    parts = ("tables", "modes", "standby")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--sessions", type=int, default=200_000)
    arguments = parser.parse_args()
    count = arguments.rows
    with tempfile.TemporaryDirectory() as name, Postgres() as postgres, Redis() as redis:
        write(folder := Path(name), monitors_py=MONITORS)
        if "tables" in arguments.only:
            readings = (
                {"type": "Reading", "time": n / 8, "n": n, "sensor": f"s{n % 997}", "value": n / 7}
                for n in range(count)
            )
            write(folder, readings_jsonl=list(readings))
            sink_and_source(folder, "SQLite", [f"sqlite:///{folder}/{n}.db" for n in "abc"], count)
            sink_and_source(folder, "PostgreSQL", [postgres.new_url() for _ in "abc"], count)
        if "modes" in arguments.only:
            places = {
                "memory": [],
                "a directory": ["--state", folder / "state"],
                "SQLite": ["--state", f"sqlite:///{folder}/state.db"],
                "PostgreSQL": ["--state", postgres.new_url()],
                "Redis": ["--state", redis.new_url()],
            }
            for mode, options in places.items():
                seconds = ours(workload("cycle", count), *options).seconds
                report(f"cycle workload, state in {mode}", count / seconds, "events/s")
        if "standby" in arguments.only:
            seconds = takeover(folder, redis.new_url(), postgres.new_url(), arguments.sessions)
            label = f"takeover with {arguments.sessions:,} sessions, from kill to first row"
            report(label, seconds, "s", at_most=5)


if __name__ == "__main__":
    main()
