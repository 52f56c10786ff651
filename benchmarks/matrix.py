"""Formats, operators and interfaces, each beside a hand-written loop for the same job.

For each size the table has microseconds for each event, their multiple of the loop's, and MiB.
Times are of whole processes, less that of the same command on a few events. Below 100,000 events
that difference would be noise, so there it has the seconds of the whole process. Both outputs must
hold the same rows. The table is sorted by the distance from the loop at the largest size.
"""

import argparse
import gzip
import json
import random
import sqlite3
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from matrix_inputs import write_input
from measuring import CORRELATOR, HERE, Timing, timed

_FEW = 2000
_MANY = 100_000
_FIELDS = r"id=(?P<id>\S+) amount=(?P<amount>\d+)"
_SOURCE_SETTINGS = {
    "in.log": rf"pattern = '(?P<time>\S+) (?P<type>\S+) {_FIELDS}'",
    "in.syslog": f"format = 'syslog'\ntypes.Order = '^Order {_FIELDS}'\n"
    f"types.Payment = '^Payment {_FIELDS}'",
    "nested.jsonl": "event = 'jobs:Nested'",
    "in.xes": "type_field = 'type'",
    "renamed.csv": "rename = { KIND = 'type', AT = 'time', NUMBER = 'id' }",
    "in.db": "table = 'events'\ncursor = 'time'\nfollow = false\nclock = 'event'",
}


class Case(NamedTuple):
    monitor: str
    job: str
    source: str = "in.jsonl"
    sink: str = "out.jsonl"
    options: tuple[str, ...] = ()
    settings: str = ""
    through: str = "command"


_SPLIT = ("--partitions", "2", "--partition-by", "id")
_SNAPSHOTS = "persistence.path = 'state'"
_reading, _writing = partial(Case, "Large", "large"), partial(Case, "Echo", "echo", "in.jsonl")
CASES = {
    "read JSON Lines": _reading(),
    "read ISO times": _reading("iso.jsonl"),
    "read wide, nested events": _reading("wide.jsonl"),
    "read nested JSON by dotted paths": Case("LargeNested", "large", "nested.jsonl"),
    "read a shuffled file": _reading("shuffled.jsonl"),
    "read gzip": _reading("in.jsonl.gz"),
    "read CSV": _reading("in.csv"),
    "read CSV, quoted and with ISO times": _reading("quoted.csv"),
    "read CSV, with columns renamed": _reading("renamed.csv"),
    "read MessagePack": _reading("in.msgpack"),
    "read log lines": _reading("in.log"),
    "read syslog": _reading("in.syslog"),
    "read .evt": _reading("in.evt"),
    "read XML": _reading("in.xml"),
    "read XES": _reading("in.xes"),
    "read a pipe": _reading(through="pipe"),
    "read a pipe, with snapshots": _reading(through="pipe", settings=_SNAPSHOTS),
    "read a followed file": _reading(through="follow"),
    "read SQLite": _reading("in.db"),
    "write JSON Lines": _writing(),
    "write gzip": _writing("out.jsonl.gz"),
    "write CSV": _writing("out.csv"),
    "write MessagePack": _writing("out.msgpack"),
    "write .evt": _writing("out.evt"),
    "write XML": _writing("out.xml"),
    "write a pipe": _writing(through="output pipe"),
    "write SQLite": _writing("out.db"),
    "a >> b": Case("Then", "paid"),
    "a >> within(t, b)": Case("Within", "paid in time"),
    "a >> (wait(t) & ~b)": Case("Absence", "unpaid"),
    "absence, with snapshots": Case("Absence", "unpaid", settings=_SNAPSHOTS),
    "absence, in two partitions": Case("Absence", "unpaid", options=_SPLIT),
    "absence, in sessions": Case("InSession", "unpaid"),
    "a >> (b & c)": Case("Both", "paid"),
    "a >> (b | c)": Case("Either", "paid"),
    "a >> (b ^ c)": Case("Exactly", "paid"),
    "a >> repeat(n, b)": Case("Repeat", "paid"),
    "unmatched(a)": Case("Unmatched", "orders"),
    "completed(a)": Case("Completed", "orders"),
    "100,000 partial matches, no key": Case("HotKey", "hot key"),
    "a timer for each order": Case("Timers", "timers"),
    "1,000 monitors": Case("OneOfMany", "orders"),
    "the Harness": Case("Large", "large", through="harness"),
    "the embedded Correlator": Case("Large", "large", through="embedded"),
}


class Loop(NamedTuple):
    timing: Timing
    checksum: int
    output_bytes: int


class Bench:
    """One size of input. Files and the loops' results serve all the cases that share them."""

    def __init__(self, folder: Path, count: int, seed: int) -> None:
        self.count, self._seed, self._folder = count, seed, folder / str(count)
        self._loops: dict[tuple[str, str, str], Loop] = {}
        self._folder.mkdir(exist_ok=True)

    def run(self, case: Case) -> tuple[Timing, Timing]:
        """Ours and the loop's."""
        source = self._folder / case.source
        if not source.exists():
            write_input(source, self.count, self._seed)
        loop = self._loop(case, source)
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            sink = Path(scratch, case.sink)
            command = _command(case, source, sink, loop.output_bytes)
            own = timed(command, {"PYTHONPATH": HERE / "apps"})
            if _checksum(sink) != loop.checksum:
                sys.exit(f"{case} and its hand-written loop disagree")
        if case.source != "in.jsonl" and self.count >= _MANY:
            source.unlink()
        return own, loop.timing

    def _loop(self, case: Case, source: Path) -> Loop:
        if (key := (case.job, case.source, case.sink)) not in self._loops:
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                sink = Path(scratch, case.sink)
                timing = timed(
                    [sys.executable, HERE / "peers/plain_jobs.py", case.job, source, sink]
                )
                self._loops[key] = Loop(timing, _checksum(sink), sink.stat().st_size)
        return self._loops[key]


def _command(case: Case, source: Path, sink: Path, output_bytes: int) -> list:
    if case.through in ("harness", "embedded"):
        return [sys.executable, HERE / "apps/in_a_program.py", case.through, source, sink]
    entry = '{{ class = "jobs:{0}", name = "m{1}", params = {{ amount = {1} }} }}'
    many = ", ".join(entry.format(case.monitor, n) for n in range(1000))
    monitors = many if case.monitor == "OneOfMany" else f'"jobs:{case.monitor}"'
    app = sink.with_name("app.toml")
    lines = [
        case.settings,
        f"contexts.main.monitors = [{monitors}]",
        "[sources.in]",
        _place(source, is_pipe=case.through == "pipe"),
        _SOURCE_SETTINGS.get(case.source, ""),
        "[sinks.out]",
        _place(sink, is_pipe=case.through == "output pipe"),
        "table = 'events'" if sink.suffix == ".db" else "",
        "ids = false" if case.through != "command" else "",
    ]
    app.write_text("\n".join(lines))
    run = [CORRELATOR, "run", app, *case.options]
    follow = [sys.executable, HERE / "apps/until_written.py", sink, output_bytes]
    return {
        "command": run,
        "pipe": ["bash", "-o", "pipefail", "-c", 'cat "$0" | "$@"', source, *run],
        "output pipe": ["bash", "-o", "pipefail", "-c", '"$@" | cat > "$0"', sink, *run],
        "follow": [*follow, *run, "--follow"],
    }[case.through]


def _place(file: Path, is_pipe: bool) -> str:
    if file.suffix == ".db":
        return f"url = {json.dumps(f'sqlite:///{file}')}"
    return f"path = {json.dumps('-' if is_pipe else str(file))}"


def _checksum(file: Path) -> int:
    """The same for any order of the rows, since those of one instant may come in any."""
    if file.suffix == ".db":
        with closing(sqlite3.connect(file)) as database:
            return sum(map(hash, database.execute("SELECT type, time, id, amount FROM events")))
    with gzip.open(file) if file.suffix == ".gz" else file.open("rb") as lines:
        return sum(map(hash, lines))


def measure(case: Case, few: Bench, benches: list[Bench], longest: float) -> tuple[float, str]:
    """The last multiple of the loop's time, and the cells of the table's row."""
    start_up, cells, ratio, each = few.run(case), "", 0.0, 0.0
    for bench in benches:
        if each * bench.count > longest:
            cells += f"{'too long':>22}"
            continue
        own, _ = timings = bench.run(case)
        if bench.count < _MANY:
            cells += f"{own.seconds:>8.2f} s"
            continue
        each, by_hand = (
            max(1e-3, whole.seconds - first.seconds) / (bench.count - _FEW)
            for first, whole in zip(start_up, timings, strict=True)
        )
        ratio = each / by_hand
        cells += f"{each * 1e6:>10.2f}{ratio:>6.1f}x{own.mib:>5.0f}"
    return ratio, cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--events", type=int, nargs="+", default=[10_000, 1_000_000, 10_000_000])
    add("--seed", type=int, default=random.randrange(1 << 30))
    add("--only", nargs="+", default=[""], help="the cases whose names hold any of these")
    add(
        "--longest",
        type=float,
        default=float("inf"),
        metavar="SECONDS",
        help="leave out a run that the size before shows would take longer",
    )
    arguments = parser.parse_args()
    counts, table = sorted(arguments.events), []
    with tempfile.TemporaryDirectory() as scratch:
        few, *benches = (Bench(Path(scratch), n, arguments.seed) for n in (_FEW, *counts))
        for name, case in CASES.items():
            if any(part in name for part in arguments.only):
                ratio, cells = measure(case, few, benches, arguments.longest)
                table.append((ratio, f"{name:<36}{cells}"))
                print(table[-1][1], file=sys.stderr, flush=True)
    sizes = (f"{n:>{10 if n < _MANY else 22},}" for n in counts)
    units = (f"{'whole':>10}" if n < _MANY else f"{'us/event':>10}{'loop':>7}  MiB" for n in counts)
    print(f"\n{f'seed {arguments.seed}':<36}{''.join(sizes)}\n{'':<36}{''.join(units)}")
    print("\n".join(row for _, row in sorted(table, reverse=True)))


if __name__ == "__main__":
    main()
