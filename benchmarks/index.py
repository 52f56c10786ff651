"""The cost per event from 1,000 to 1,000,000 templates, and the time of an empty run."""

import json
import random
import sys
import tempfile
from pathlib import Path

from apps.templates import PRICES, SHAPES, rules
from measuring import CORRELATOR, HERE, median_of, report, timed

LAPS = (15_000, 45_000, 1_100_000, 1_300_000)
SPANS = {"at first": LAPS[:2], "at last": LAPS[2:], "all through": LAPS[::3]}
"""By the last, a table that does not change has been copied flat."""
CHECKED = 30


def microseconds(shape: str, count: int, ticks: list[dict], folder: Path) -> list[float]:
    command = [CORRELATOR, "run", HERE / "apps/templates.py"]
    command += ["--input", folder / "in.jsonl", "--output", folder / "out.jsonl"]
    timed(command, {"SHAPE": shape, "RULES": count})
    rows = list(map(json.loads, (folder / "out.jsonl").read_text().splitlines()))
    hits = [row for row in rows if row["type"] == "Hit"]
    clocks = {row["time"]: row["seconds"] for row in rows if row["type"] == "Reading"}
    last = [(t["time"], t["symbol"], t["price"], t["volume"]) for t in ticks[-CHECKED - 1 : -1]]
    expected = {
        (time, number)
        for number, (key, low, high, least) in enumerate(rules(shape, count))
        for time, symbol, price, volume in last
        if low <= price <= high and volume > least and key in (None, symbol)
    }
    if expected != {(hit["time"], hit["rule"]) for hit in hits if hit["time"] >= last[0][0]}:
        sys.exit(f"wrong output for {count} templates with {shape}")
    return [(clocks[end] - clocks[start]) / (end - start) * 1e6 for start, end in SPANS.values()]


def main() -> None:
    rng = random.Random(2)
    ticks = [
        {
            "type": "Lap" if time in LAPS else "Tick",
            "time": time,
            "symbol": f"S{rng.randrange(100)}",
            "price": rng.randrange(PRICES),
            "volume": rng.randrange(1000),
        }
        for time in range(LAPS[-1] + 1)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "empty.jsonl").touch()
        empty = [CORRELATOR, "run", HERE / "apps/cycle.py", "--input", folder / "empty.jsonl"]
        report("an empty run", median_of(9, lambda: timed(empty))[0].seconds, "s", at_most=0.4)
        (folder / "in.jsonl").write_text("".join(json.dumps(tick) + "\n" for tick in ticks))
        for shape in SHAPES:
            costs = (microseconds(shape, n, ticks, folder) for n in (1000, 1_000_000))
            for when, few, many in zip(SPANS, *costs, strict=True):
                report(f"{shape}, {when}: 1,000 templates", few, "us/event")
                report(f"{shape}, {when}: 1,000,000 templates", many, "us/event")
                report(f"{shape}, {when}: growth", many / few, "x", at_most=3)


if __name__ == "__main__":
    main()
