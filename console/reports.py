"""The answers of the HTTP API, as lines for a terminal."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ..runtime.errors import printable

Data = dict[str, Any]
Lines = Iterator[str]

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_WATCHED = ["time", "events/s", "emitted/s", "errors", "queued", "partial", "lag", "snapshot"]


def change(changed: Data, what: str) -> Lines:
    yield f"{what}: {', '.join(changed['monitors'])}" if changed["monitors"] else what
    for name in changed["restarted"]:
        yield f"{name} is not persistent, so it has started afresh"


def taken(counts: Data) -> Lines:
    yield from counts["problems"]
    errors = f"; {counts['errors']:,} row(s) went to the error table" if counts["errors"] else ""
    yield f"sent {counts['events']:,} event(s){errors}"


def status(run: Data) -> Lines:
    yield f"{run['app'] or 'a run with no app'}, up for {_span(run['now'] - run['started_at'])}"
    if run["stale"]:
        yield "the run is starting, or a context does not answer: some figures are old"
    held = f", held by {run['clock_held_by']}" if run["clock_held_by"] else ""
    held += f": {run['clock_held_because']}" if run.get("clock_held_because") else ""
    lag = f", {_span(run['clock_lag_seconds'])} behind" if run["clock"] is not None else ""
    age, none = run["snapshot_age_seconds"], "none yet" if run["persistent"] else "none is taken"
    facts = [
        [
            "events",
            "{events:,} in, {emitted:,} out, {late:,} late, {errors:,} errors".format(**run),
        ],
        ["clock", f"{_moment(run['clock'])}{lag}{held}"],
        [
            "waiting",
            f"{run['held_events']:,} held back, {run['feedback_events']:,} as feedback,"
            f" {run['outbox_bytes']:,} bytes of output",
        ],
        ["snapshot", none if age is None else f"{_span(age)} old"],
        *(["unheard", f"{count:,} {name}"] for name, count in run["ignored"].items()),
        *(["changed", each] for each in run["changes"]),
    ]
    yield from (f"{name:<10}{text}" for name, text in facts)
    if run["sources"]:
        yield ""
        yield from _table(
            ["source", "place", "reached", "queued bytes"],
            [
                [
                    s["name"],
                    s["place"],
                    "its end" if s["ended"] else _moment(s["reached"], "-"),
                    s["queued_bytes"],
                ]
                for s in run["sources"]
            ],
        )
    yield ""
    yield from _table(
        ["context", "partitions", "monitors", "events", "emitted", "queued", "cpu"],
        [
            [
                *(each["name"], each["partitions"], len(each["monitors"]), each["events"]),
                *(each["emitted"], each["queued_events"], _span(each["cpu_seconds"])),
            ]
            for each in run["contexts"]
        ],
    )


def monitors(contexts: list[Data]) -> Lines:
    rows: list[list[Any]] = []
    for context in contexts:
        rows.append([f"context {context['name']}"])
        for each in context["monitors"]:
            mark = "~" if each["estimated"] else ""
            rows.append([f"  {each['name']}", each["instances"], *_activity(each, mark)])
            rows[-1].append(_pairs(each["params"]))
            rows += [
                [f"    {own['name']}", own["listening"], *_activity(own, mark), own["place"]]
                for own in each["listeners"]
            ]
    return _table(
        ["", "running", "events", "matches", "partial", "oldest", "errors", "cpu", ""], rows
    )


def instances(found: list[Data]) -> Lines:
    for each in found:
        name = "instance" if each["key"] is None else f"session {_json(each['key'])}"
        yield f"{name} in {each['context']}"
        yield from (f"  {name} = {_json(value)}" for name, value in each["state"].items())
        for listener in each["listeners"]:
            yield f"  listening for {listener['action']}"
            for events in listener["partial_matches"]:
                yield f"    after {', '.join(map(_json, events))}"


def rows(found: list[Data]) -> Lines:
    return _table(["key", "value"], [[each["key"], _json(each["value"])] for each in found])


def scenarios(found: list[Data]) -> Lines:
    for each in found:
        yield f"{each['name']} in {each['context']}: {each['count']:,} instance(s)"
        yield f"  defaults: {_pairs(each['params'])}"
        listed = [
            [own["name"], own["state"], _pairs(own["params"]), _pairs(own["outputs"])]
            for own in each["instances"]
        ]
        table = _table(["instance", "state", "parameters", "outputs"], listed) if listed else ()
        yield from (f"  {line}" for line in table)


def watched(run: Data, before: Data | None) -> Lines:
    if before is None:
        yield "".join(f"{each:>11}" for each in _WATCHED)
    rates = [
        f"{max(0, run[name] - before[name]) / (run['now'] - before['now']):,.0f}" if before else "-"
        for name in ("events", "emitted")
    ]
    queued = run["held_events"] + max((c["queued_events"] for c in run["contexts"]), default=0)
    partial = sum(m["partial_matches"] for each in run["contexts"] for m in each["monitors"])
    cells = [f"{datetime.fromtimestamp(run['now'], UTC):%H:%M:%S}", *rates]
    cells += [f"{each:,}" for each in (run["errors"], queued, partial)]
    cells += [_span(run["clock_lag_seconds"]), _span(run["snapshot_age_seconds"])]
    yield "".join(f"{each:>11}" for each in cells) + "  stale" * run["stale"]


def _activity(each: Data, mark: str) -> list[Any]:
    partial = f"{mark}{each['partial_matches']:,}"
    oldest, cpu = _span(each["oldest_seconds"]), _span(each["seconds"])
    return [each["events"], each["matches"], partial, oldest, each["errors"], cpu]


def _table(headings: list[str], rows: list[list[Any]]) -> Lines:
    """A column of figures is set to the right."""
    cells = [[f"{c:,}" if type(c) is int else printable(c) for c in r] for r in [headings, *rows]]
    columns = [[row[n] for row in cells if n < len(row)] for n in range(len(headings))]
    widths = [max(map(len, column)) for column in columns]
    right = [
        n > 0 and all(c[:1] in "-~0123456789" for c in own[1:]) for n, own in enumerate(columns)
    ]
    for row in cells:
        padded = (
            c.rjust(w) if r else c.ljust(w) for c, w, r in zip(row, widths, right, strict=False)
        )
        yield "  ".join(padded).rstrip()


def _pairs(values: Data) -> str:
    return " ".join(f"{name}={_json(value)}" for name, value in values.items())


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _span(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return f"{seconds / size:,.1f}{unit}"


def _moment(time: float | None, absent: str = "not started") -> str:
    if time is None:
        return absent
    with suppress(ValueError, OverflowError, OSError):
        return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S} UTC"
    return str(time)
