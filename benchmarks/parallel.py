"""Two partitions beside one and beside Bytewax, a hop between contexts, and the MemoryStore."""

import argparse
import json
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

from measuring import (
    CORRELATOR,
    HERE,
    Timing,
    Word,
    bytewax,
    check,
    median_of,
    ours,
    report,
    timed,
    workload,
)

APPS = HERE / "apps"
KEYS = {"cycle": "id", "sequence": "symbol", "window": "symbol"}
WORK_SECONDS = 20e-6
STORE_TARGETS = {"get": 500_000, "mutate": 100_000}


def run(app: str, data: Path, *options: Word, rounds: int = 0) -> Timing:
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "out.jsonl")
        command = [CORRELATOR, "run", APPS / app, "--input", data / "events.jsonl"]
        timing = timed([*command, "--output", output, *options], {"ROUNDS": rounds})
        check(data, output)
    return timing


def rounds_of_work() -> int:
    sys.path.append(str(APPS))
    from heavy import work

    a_round = min(timeit.repeat(partial(work, 300), number=100, repeat=30)) / 30_000
    return round(WORK_SECONDS / a_round)


def heavy(arguments: argparse.Namespace) -> None:
    rounds = rounds_of_work()
    data = workload("cycle", arguments.events // 3, arguments.seed)
    runs = (partial(run, "heavy.py", data, "--partitions", n, rounds=rounds) for n in (1, 2))
    one, two = median_of(arguments.repeats, *runs)
    report("20 microseconds of work: one partition", one.seconds, "s")
    report("20 microseconds of work: two partitions", two.seconds, "s")
    ratio = one.seconds / two.seconds
    report("20 microseconds of work: speed of two over one", ratio, "x", at_least=1.7)


def light(name: str, arguments: argparse.Namespace) -> None:
    data = workload(name, arguments.events, arguments.seed)
    one, two, peer = median_of(
        arguments.repeats,
        partial(ours, data),
        partial(ours, data, "--partitions", 2, "--partition-by", KEYS[name]),
        partial(bytewax, data, processes=2),
    )
    report(f"{name}: one partition", one.seconds, "s")
    report(f"{name}: two partitions ({two.mib:.0f} MiB)", two.seconds, "s")
    report(f"{name}: Bytewax, two processes", peer.seconds, "s")
    report(f"{name}: speed of two over one", one.seconds / two.seconds, "x", at_least=1)
    report(f"{name}: speed of two over Bytewax's two", peer.seconds / two.seconds, "x", at_least=3)


def hop(arguments: argparse.Namespace) -> None:
    data = workload("window", arguments.events, arguments.seed)
    [timing] = median_of(arguments.repeats, partial(run, "hop.toml", data))
    rate = arguments.events / timing.seconds
    report("a hop, then the window workload", rate, "events/s", at_least=500_000)


def store(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        empty, output = Path(scratch, "empty.jsonl"), Path(scratch, "out.jsonl")
        empty.touch()
        command = [CORRELATOR, "run", APPS / "store.py", "--memstore", "--input", empty]
        timed([*command, "--output", output])
        for row in map(json.loads, output.read_text().splitlines()):
            name = row["operation"]
            report(f"store: {name}", row["per_second"], "calls/s", at_least=STORE_TARGETS.get(name))


def main() -> None:
    parts = {"heavy": heavy, **{n: partial(light, n) for n in KEYS}, "hop": hop, "store": store}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--events", type=int, default=3_000_000, help="heavy has a third as many")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    arguments = parser.parse_args()
    for name in arguments.only:
        parts[name](arguments)


if __name__ == "__main__":
    main()
