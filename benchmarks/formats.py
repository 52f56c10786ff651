"""What ISO timestamps and CSV cost on three workloads, whole process, beside JSON Lines."""

import argparse
import csv
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import msgspec
from measuring import WORKLOADS, median_of, ours, report, workload

AT_MOST = {"iso.jsonl": ("ISO timestamps", 1.5), "events.csv": ("CSV", 2.5)}


def rows_of(data: Path) -> Iterator[dict]:
    with (data / "events.jsonl").open("rb") as lines:
        yield from map(msgspec.json.decode, lines)


def write_copy(data: Path, name: str) -> None:
    """The same events in another form. A CSV row leaves empty the columns of the other types."""
    unfinished = data / f"{name}.part"
    with unfinished.open("w", newline="") as file:
        if name.endswith(".csv"):
            writer = csv.DictWriter(file, {key: None for row in rows_of(data) for key in row})
            writer.writeheader()
            writer.writerows(rows_of(data))
        else:
            for row in rows_of(data):
                moment = datetime.fromtimestamp(row["time"], UTC)
                row["time"] = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
                file.write(msgspec.json.encode(row).decode() + "\n")
    unfinished.rename(data / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS[:3])
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    arguments = parser.parse_args()
    for name in arguments.only:
        data = workload(name, arguments.events, arguments.seed)
        for file in AT_MOST:
            if not (data / file).exists():
                write_copy(data, file)
        runs = (partial(ours, data, file=file) for file in ("events.jsonl", *AT_MOST))
        numeric, *others = median_of(arguments.repeats, *runs)
        report(f"{name}: JSON Lines, numeric times ({numeric.mib:.0f} MiB)", numeric.seconds, "s")
        for (form, target), timing in zip(AT_MOST.values(), others, strict=True):
            label = f"{name}: {form} ({timing.seconds:.2f} s, {timing.mib:.0f} MiB)"
            report(label, timing.seconds / numeric.seconds, "x", at_most=target)


if __name__ == "__main__":
    main()
