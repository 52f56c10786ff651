"""Formats, operators and interfaces, each beside a hand-written loop for the same job.

Times are of whole processes, less that of the same command on a few events. Both outputs must hold
the same rows. The table is sorted by the distance from the loop.
"""

import argparse
import gzip
import heapq
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from measuring import CORRELATOR, HERE, Timing, timed

_LOG_PATTERN = r"(?P<time>\S+) (?P<type>\S+) id=(?P<id>\S+) amount=(?P<amount>\d+)"
_FEW = 10


class Case(NamedTuple):
    monitor: str
    job: str
    source: str = "in.jsonl"
    sink: str = "out.jsonl"
    options: tuple[str, ...] = ()
    through: str = "command"


_SPLIT = ("--partitions", "2", "--partition-by", "id")
CASES = {
    "read JSON Lines": Case("Large", "large"),
    "read ISO times": Case("Large", "large", "iso.jsonl"),
    "read wide, nested events": Case("Large", "large", "wide.jsonl"),
    "read a shuffled file": Case("Large", "large", "shuffled.jsonl"),
    "read gzip": Case("Large", "large", "in.jsonl.gz"),
    "read CSV": Case("Large", "large", "in.csv"),
    "read MessagePack": Case("Large", "large", "in.msgpack"),
    "read log lines": Case("Large", "large", "in.log"),
    "write JSON Lines": Case("Echo", "echo"),
    "write gzip": Case("Echo", "echo", sink="out.jsonl.gz"),
    "write CSV": Case("Echo", "echo", sink="out.csv"),
    "write MessagePack": Case("Echo", "echo", sink="out.msgpack"),
    "a >> b": Case("Then", "paid"),
    "a >> within(t, b)": Case("Within", "paid in time"),
    "a >> (wait(t) & ~b)": Case("Absence", "unpaid"),
    "the same with snapshots": Case("Absence", "unpaid", options=("--state",)),
    "the same in two partitions": Case("Absence", "unpaid", options=_SPLIT),
    "the same in sessions": Case("InSession", "unpaid"),
    "a >> (b & c)": Case("Both", "paid"),
    "a >> (b | c)": Case("Either", "paid"),
    "a >> (b ^ c)": Case("Exactly", "paid"),
    "a >> repeat(n, b)": Case("Repeat", "paid"),
    "unmatched(a)": Case("Unmatched", "orders"),
    "completed(a)": Case("Completed", "orders"),
    "100,000 partial matches, no key": Case("HotKey", "hot key"),
    "a timer for each order, up to 500,000": Case("Timers", "timers"),
    "1,000 monitors": Case("OneOfMany", "orders"),
    "the Harness": Case("Large", "large", through="harness"),
    "the embedded Correlator": Case("Large", "large", through="embedded"),
}


def events(count: int, seed: int) -> Iterator[dict]:
    """One a second. Nineteen orders in twenty are paid, some of them after 2,000 s."""
    rng, unpaid = random.Random(seed), []
    for number in range(count):
        if unpaid and unpaid[0][0] <= number:
            kind, id = "Payment", heapq.heappop(unpaid)[1]
        else:
            kind, id = "Order", f"o{number}"
            if rng.random() < 0.95:
                heapq.heappush(unpaid, (number + rng.randrange(1, 2200), id))
        yield {"type": kind, "time": 1.7e9 + number, "id": id, "amount": rng.randrange(1000)}


def write_input(file: Path, count: int, seed: int) -> None:
    rows, encode = events(count, seed), msgspec.json.encode
    if file.name == "iso.jsonl":
        rows = ({**row, "time": datetime.fromtimestamp(row["time"], UTC)} for row in rows)
    elif file.name == "wide.jsonl":
        extra = {f"field{n}": n for n in range(20)} | {"address": {"lines": ["a", "b"], "zip": 1}}
        rows = (row | extra for row in rows)
    with gzip.open(file, "wb", 1) if file.suffix == ".gz" else file.open("wb") as out:
        if file.suffix == ".csv":
            out.write(b"type,time,id,amount\n")
            lines = ("{type},{time},{id},{amount}\n".format_map(row).encode() for row in rows)
        elif file.suffix == ".log":
            layout = "{time} {type} id={id} amount={amount}\n"
            lines = (layout.format_map(row).encode() for row in rows)
        elif file.suffix == ".msgpack":
            lines = map(msgspec.msgpack.encode, rows)
        else:
            lines = (encode(row) + b"\n" for row in rows)
        if file.name == "shuffled.jsonl":
            random.Random(seed).shuffle(lines := list(lines))
        out.writelines(lines)


def run_both(case: Case, folder: Path, count: int, seed: int) -> tuple[Timing, Timing]:
    source = folder / str(count) / case.source
    if not source.exists():
        source.parent.mkdir(exist_ok=True)
        write_input(source, count, seed)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        ours, theirs = Path(scratch, case.sink), Path(scratch, f"plain-{case.sink}")
        own = timed(_command(case, source, ours), {"PYTHONPATH": HERE / "apps"})
        loop = timed([sys.executable, HERE / "peers/plain_jobs.py", case.job, source, theirs])
        if _rows(ours) != _rows(theirs):
            sys.exit(f"{case} and its hand-written loop disagree")
    return own, loop


def _command(case: Case, source: Path, sink: Path) -> list:
    if case.through != "command":
        return [sys.executable, HERE / "apps/in_a_program.py", case.through, source, sink]
    entry = '{{ class = "jobs:{0}", name = "m{1}", params = {{ amount = {1} }} }}'
    many = ", ".join(entry.format(case.monitor, n) for n in range(1000))
    monitors = many if case.monitor == "OneOfMany" else f'"jobs:{case.monitor}"'
    app = sink.with_name("app.toml")
    app.write_text(
        f"[contexts.main]\nmonitors = [{monitors}]\n"
        f"[sources.in]\npath = {json.dumps(str(source))}\n"
        + f"pattern = '{_LOG_PATTERN}'\n"
        * (source.suffix == ".log")
    )
    state = [sink.with_name("state")] * ("--state" in case.options)
    return [CORRELATOR, "run", app, "--output", sink, *case.options, *state]


def _rows(file: Path) -> object:
    """Rows of one instant may come in any order."""
    data = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    return data if file.suffix == ".msgpack" else sorted(data.splitlines())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[1_000_000])
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 30))
    parser.add_argument("--only", default="", help="the cases whose name holds this text")
    arguments = parser.parse_args()
    for count in arguments.events:
        table = []
        with tempfile.TemporaryDirectory() as scratch:
            for name, case in CASES.items():
                if arguments.only in name:
                    few, many = (
                        run_both(case, Path(scratch), n, arguments.seed) for n in (_FEW, count)
                    )
                    own, loop = (
                        max(1e-3, b.seconds - a.seconds) / count * 1e6
                        for a, b in zip(few, many, strict=True)
                    )
                    table.append((own / loop, name, own, loop, many[0].mib))
        print(f"\n{count:,} events, seed {arguments.seed}")
        print(f"{'':<40}{'us/event':>9}{'the loop':>9}{'times':>7}{'MiB':>6}")
        for ratio, name, own, loop, mib in sorted(table, reverse=True):
            print(f"{name:<40}{own:>9.2f}{loop:>9.2f}{ratio:>7.1f}{mib:>6.0f}", flush=True)


if __name__ == "__main__":
    main()
