"""Case durations from XES beside pm4py, and cycle times from workflow XML on one core."""

import argparse
import json
import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone
from functools import partial
from pathlib import Path

from measuring import CACHE, CORRELATOR, HERE, Timing, Word, environment, median_of, report, timed

Durations = dict[str, float]

START = 1_600_000_000
ZONES = [timezone(timedelta(hours=hours)) for hours in (1, 2)]
ACTIVITIES = ["Register", "Check & approve", "Prüfen", "Send invoice", "Remind", "Pay", "Archive"]

XES_EVENT = """\
\t\t<event>
\t\t\t<string key="concept:name" value="{}"/>
\t\t\t<string key="org:resource" value="Resource{}"/>
\t\t\t<string key="lifecycle:transition" value="complete"/>
\t\t\t<date key="time:timestamp" value="{}"/>
{}\t\t</event>
"""
WORKFLOW_EVENT = """\
<event>
  <event-ID>{}</event-ID>
  <time-created>{:%Y-%m-%dT%H:%M:%S}</time-created>
  <event-source>
    <source-ID>Workflow engine</source-ID>
  </event-source>
  <business-process-event>
    <process-ID>Order Process</process-ID>
    <process-instance-ID>{}</process-instance-ID>
  </business-process-event>
</event>
"""


def xes_log(events: int, rng: random.Random, durations: Durations) -> Iterator[str]:
    """Grouped by case, as exports are, with cases that overlap across two years."""
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<log xmlns="http://www.xes-standard.org/">\n'
    while events:
        case, length = f"case-{len(durations)}", min(events, rng.randint(2, 18))
        yield f'\t<trace>\n\t\t<string key="concept:name" value="{case}"/>\n'
        yield f'\t\t<int key="priority" value="{rng.randint(1, 5)}"/>\n'
        began = START + rng.randrange(730 * 86_400)
        times = sorted(began + rng.randrange(30 * 86_400_000) / 1000 for _ in range(length))
        for time in times:
            stamp = datetime.fromtimestamp(time, rng.choice(ZONES)).isoformat("T", "milliseconds")
            cost = f'\t\t\t<float key="cost" value="{rng.random() * 99:.2f}"/>\n'
            activity = rng.choice(ACTIVITIES).replace("&", "&amp;")
            yield XES_EVENT.format(activity, rng.randrange(50), stamp, cost * rng.randrange(2))
        yield "\t</trace>\n"
        durations[case] = times[-1] - times[0]
        events -= length
    yield "</log>\n"


def workflow_log(events: int, rng: random.Random, durations: Durations) -> Iterator[str]:
    """Starts and ends in time order, with no root."""
    rows = []
    for case in map(str, range(events // 2)):
        began, durations[case] = START + rng.randrange(events * 30), rng.randint(1, 300_000)
        rows += (
            (began, "PROCESS_STARTED", case),
            (began + durations[case], "PROCESS_COMPLETED", case),
        )
    for time, kind, case in sorted(rows):
        yield WORKFLOW_EVENT.format(kind, datetime.fromtimestamp(time, UTC), case)


def generated(make: Callable[..., Iterator[str]], name: str, events: int, seed: int) -> Path:
    """The file, with the right durations beside it."""
    path = CACHE / f"{events}-{seed}-{name}"
    if not path.with_suffix(".json").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        durations: Durations = {}
        with path.open("w", encoding="utf-8") as file:
            file.writelines(make(events, random.Random(seed), durations))
        path.with_suffix(".json").write_text(json.dumps(durations))
    return path


def checked(log: Path, *command: Word) -> Timing:
    """Runs `command OUTPUT`, and exits unless it wrote each case's duration once."""
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "out.jsonl")
        timing = timed([*command, output])
        rows = list(map(json.loads, output.read_text().splitlines()))
    expected = json.loads(log.with_suffix(".json").read_text())
    found = {row.get("labels", row)["case"]: row.get("value", row.get("seconds")) for row in rows}
    if not (len(rows) == len(expected) and found.keys() == expected.keys()) or any(
        abs(found[case] - seconds) > 0.002 for case, seconds in expected.items()
    ):
        sys.exit(f"wrong durations from {' '.join(map(str, command))}")
    return timing


def ours(app: str, log: Path) -> Timing:
    return checked(log, CORRELATOR, "run", HERE / "apps" / app, "--input", log, "--output")


def beside_pm4py(events: int, seed: int, repeats: int) -> None:
    log = generated(xes_log, "cases.xes", events, seed)
    peer = [environment("pm4py", "pm4py==2.7.23.11"), HERE / "peers" / "pm4py_durations.py", log]
    own, theirs = median_of(
        repeats, partial(ours, "case_durations.py", log), partial(checked, log, *peer)
    )
    for system, timing in ("correlator", own), ("pm4py", theirs):
        usage = f"{timing.mib:.0f} MiB, {timing.cpu:.1f} s of CPU"
        report(f"XES, {events:,} events: {system} ({usage})", timing.seconds, "s")
    report("XES: speed over pm4py's", theirs.seconds / own.seconds, "x", at_least=2)
    report("XES: memory over pm4py's", own.mib / theirs.mib, "x", at_most=0.25)


def on_one_core(events: int, seed: int, repeats: int) -> None:
    log = generated(workflow_log, "workflow.xml", events, seed)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for kind in ("classes", "records"):
        [timing] = median_of(repeats, partial(ours, f"xml_{kind}.py", log))
        label = f"XML as {kind}, one core ({timing.mib:.0f} MiB, {timing.cpu:.1f} s of CPU)"
        report(label, events / timing.seconds, "events/s", at_least=60_000)


def main() -> None:
    parts = {"xes": beside_pm4py, "xml": on_one_core}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    arguments = parser.parse_args()
    for name, measure in parts.items():
        if arguments.only in (None, name):
            measure(arguments.events, arguments.seed, arguments.repeats)


if __name__ == "__main__":
    main()
