"""The report as one HTML page. It is built as a tree, so text from the log cannot become markup."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, tostring

from ..adapters.formats.problems import shorten
from .report_figures import DAY, HOUR, MINUTE, Findings, Process, Spread, histogram, spread
from .report_log import ProcessLog
from .report_style import STYLE

Node = Element | str

_SHOWN, _LISTED = 10, 200  # rows of a table: at first, and once it is unfolded
_NOTHING = "\N{EN DASH}"
_UNITS = {"d": DAY, "h": HOUR, "min": MINUTE, "s": 1, "ms": 0.001}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class Column(NamedTuple):
    title: str
    kind: str = "number"  # its class in the style sheet


_TYPICAL = [Column("Median"), Column("Mean"), Column("90th percentile")]
_SHARE = Column("Share of all time", "share")


def page(name: str, process: Process, findings: Findings, log: ProcessLog) -> str:
    cases = process.cases.values()
    first, last = min(case.first for case in cases), max(case.last for case in cases)
    cycle = spread(case.seconds for case in findings.finished)
    assert cycle is not None  # an end is an activity that some case has
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", **{"http-equiv": "Content-Security-Policy"}, content=_POLICY),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", f"{name}: process report"),
        _tag("style", STYLE),
    )
    scope = f"{process.events:,} events from {_moment(first)} to {_moment(last)} UTC"
    used = ", ".join(f"{role} from {column!r}" for role, column in log.columns_used.items())
    main = _tag(
        "main",
        _tag("header", _tag("p.kicker", "Process report"), _tag("h1", name), _tag("p", scope)),
        *_skipped_rows(log),
        _tiles(process, findings, cycle),
        _cycle_times(findings, cycle),
        _activities(process),
        _transitions(process),
        _slowest(findings),
        _open(findings, cycle, last),
        _tag("footer", "Made by correlator report." + f" Columns: {used}." * bool(used)),
    )
    root = _tag("html", head, _tag("body", main), lang="en")
    return f"<!doctype html>\n{tostring(root, 'unicode', 'html')}\n"


def duration(seconds: float) -> str:
    """To three figures."""
    unit = next(
        (name for name, size in _UNITS.items() if seconds >= size), "ms" if seconds else "s"
    )
    number = seconds / _UNITS[unit]
    return f"{number:,.0f} {unit}" if number >= 999 else f"{number:.3g} {unit}"


def _edge(seconds: float) -> str:
    """In the largest unit that it is a whole number of."""
    milliseconds = round(seconds * 1000)
    unit = next(name for name, size in _UNITS.items() if milliseconds % (size * 1000) == 0)
    return f"{seconds / _UNITS[unit]:,.0f} {unit}" if seconds else "0"


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(seconds))


def _skipped_rows(log: ProcessLog) -> list[Element]:
    if not log.failed:
        return []
    causes = [_tag("li", f"Line {each.line}: {each.cause}") for each in log.first_failures]
    title = f"Rows that could not be read, and are in no figure: {log.failed:,}"
    return [_tag("details.notice", _tag("summary", title), _tag("ul", *causes))]


def _tiles(process: Process, findings: Findings, cycle: Spread) -> Element:
    count, unfinished = len(process.cases), len(findings.open)
    tiles = [
        ("Cases", f"{count:,}", f"{len(process.activities):,} activities"),
        (
            "Open",
            f"{unfinished:,}",
            f"{unfinished / count:.1%} of cases" + ", inferred" * findings.inferred,
        ),
        ("Median cycle time", duration(cycle.median), f"mean {duration(cycle.mean)}"),
        (
            "90th percentile",
            duration(cycle.high),
            f"longest {duration(findings.finished[-1].seconds)}",
        ),
    ]
    parts = [_tag("div", _tag("dt", a), _tag("dd", b), _tag("dd.aside", c)) for a, b, c in tiles]
    return _tag("dl.tiles", *parts)


def _cycle_times(findings: Findings, cycle: Spread) -> Element:
    bins = histogram([case.seconds for case in findings.finished])
    tallest, bars = max(each.cases for each in bins), []
    for start, end, cases in bins:
        span = f"from {_edge(start)}" + (f" to under {_edge(end)}" if end < math.inf else "")
        is_median = start <= cycle.median < end
        bars.append(
            _tag(
                "li.median" if is_median else "li",
                _tag("b", f"{cases:,}" if cases else ""),
                _tag("i", style=f"height:{max(cases / tallest * 11, 0.12) * bool(cases):.2f}rem"),
                _tag("span", _edge(start) + "+" * (end == math.inf)),
                title=f"{cases:,} ({cases / cycle.size:.1%}) {span}",
            )
        )
    widths = {round(end - start, 6) for start, end, _ in bins if end < math.inf}
    words = "From the first event of each finished case to its last."
    words += " The highlighted bar holds the median."
    words += " Bins widen to the right." * (len(widths) > 1)
    return _section("Cycle time", words, _tag("div.scroll", _tag("ol.bars", *bars)))


def _activities(process: Process) -> Element:
    found = [(each, spread(each.elapsed)) for each in process.activities.values()]
    found.sort(key=lambda pair: -pair[1].total if pair[1] else 0)
    totals = [elapsed.total for _, elapsed in found if elapsed]
    whole = sum(totals)
    has_starts = any(each.working for each, _ in found)
    rows: list[list[Node]] = []
    for each, elapsed in found[:_LISTED]:
        working = spread(each.working)
        work = [duration(working.median) if working else _NOTHING] * has_starts
        figures = [*work, *_typical(elapsed), _share(elapsed, totals, whole)]
        rows.append([_name(each.name), f"{each.count:,}", *figures])
    columns = [Column("Activity", "name"), Column("Count"), *[Column("Median work")] * has_starts]
    words = (
        "From the completion of a case's previous activity to that of this one, waiting included."
    )
    words += " Work counts from the activity's own start." * has_starts
    table = _table([*columns, *_TYPICAL, _SHARE], rows, len(found))
    return _section("Time per activity", words, *table)


def _transitions(process: Process) -> Element:
    found = [
        (before.name, activity.name, waited)
        for activity in process.activities.values()
        for before, waits in activity.after.items()
        if (waited := spread(waits))
    ]
    found.sort(key=lambda each: -each[2].total)
    totals = [waited.total for *_, waited in found]
    whole = sum(totals)
    rows: list[list[Node]] = [
        [_name(a), _name(b), f"{waited.size:,}", *_typical(waited), _share(waited, totals, whole)]
        for a, b, waited in found[:_LISTED]
    ]
    columns = [Column("From", "name"), Column("To", "name"), Column("Count"), *_TYPICAL, _SHARE]
    words = "From the completion of one activity to the next: to its start, where the log has that."
    return _section("Time per transition", words, *_table(columns, rows, len(found)))


def _slowest(findings: Findings) -> Element:
    rows: list[list[Node]] = [
        [
            _name(case.name),
            _moment(case.first),
            _name(case.longest.name if case.longest else _NOTHING),
            duration(case.longest_seconds),
            f"{case.events:,}",
            _tag("strong", duration(case.seconds)),
        ]
        for case in findings.finished[: -_LISTED - 1 : -1]
    ]
    columns = [Column("Case", "id"), Column("Started", "date"), Column("Longest activity", "name")]
    columns += [Column("It took"), Column("Events"), Column("Cycle time")]
    table = _table(columns, rows, len(findings.finished))
    return _section("Slowest cases", "Finished cases, the longest first.", *table)


def _open(findings: Findings, cycle: Spread, now: float) -> Element:
    if not findings.ends:
        words = (
            "No activity comes last in half of its cases, so every case counts as finished."
            " Name the activities that finish one with --end."
        )
        return _section("Open cases", words)
    ends = [_tag("li", _name(name)) for name in findings.ends[:_LISTED]]
    ends += [_tag("li", "and more")] * (len(findings.ends) > _LISTED)
    words = "A case is open until it has had one of these activities."
    if findings.inferred:
        words += (
            " They are inferred: each comes last in half its cases or more. Set them with --end."
        )
    rows: list[list[Node]] = [
        [
            _name(case.name),
            _moment(case.first),
            _name(case.latest.name if case.latest else _NOTHING),
            duration(now - case.last),
            f"{case.events:,}",
            _tag(
                "strong.late" if now - case.first > cycle.high else "strong",
                duration(now - case.first),
            ),
        ]
        for case in findings.open[:_LISTED]
    ]
    columns = [Column("Case", "id"), Column("Started", "date"), Column("Last activity", "name")]
    columns += [Column("Idle for"), Column("Events"), Column("Age")]
    late = sum(now - case.first > cycle.high for case in findings.open)
    note = (
        f"At the log's last event, {late:,} of the {len(findings.open):,} were already older than"
        " the 90th percentile of cycle time."
    )
    notes = [_tag("p.note", note)] * bool(rows)
    table = _table(columns, rows, len(findings.open))
    return _section("Open cases", words, _tag("ul.chips", *ends), *table, *notes)


def _typical(found: Spread | None) -> list[str]:
    return [*map(duration, (found.median, found.mean, found.high))] if found else [_NOTHING] * 3


def _share(found: Spread | None, totals: list[float], whole: float) -> Node:
    """`totals` has the largest first, whose bar is full."""
    if not (found and whole):
        return _NOTHING
    bar = _tag("span", _tag("i", style=f"width:{found.total / totals[0]:.1%}"))
    return _tag("div.meter", bar, _tag("b", f"{found.total / whole:.1%}"))


def _name(text: str) -> Element:
    return _tag("bdi", shorten(text, 200))


def _table(columns: Sequence[Column], rows: Sequence[Sequence[Node]], count: int) -> list[Element]:
    """`count` is how many rows there would be with no limit. Most are folded away."""
    if not rows:
        return [_tag("p.note", "There are none.")]
    titles = [_tag(f"th.{column.kind}", column.title, scope="col") for column in columns]
    lines = [
        _tag("tr", *[_tag(f"td.{c.kind}", cell) for c, cell in zip(columns, row, strict=True)])
        for row in rows
    ]
    bodies = [_tag("tbody", *lines[:_SHOWN]), _tag("tbody.rest", *lines[_SHOWN:])]
    table = _tag("div.scroll", _tag("table", _tag("thead", _tag("tr", *titles)), *bodies))
    if len(rows) <= _SHOWN:
        return [table]
    more = f"Show all {count:,}" if count == len(rows) else f"Show {len(rows):,} of {count:,}"
    return [table, _tag("label.more", _tag("input", type="checkbox"), _tag("span", more))]


def _section(title: str, words: str, *parts: Element) -> Element:
    return _tag("section", _tag("h2", title), _tag("p", words), *parts)


def _tag(selector: str, /, *content: Node, **attributes: str) -> Element:
    """`selector` is a name, or name.class. The content is one text, or elements."""
    name, _, style = selector.partition(".")
    element = Element(name, attributes | ({"class": style} if style else {}))
    for each in content:
        if isinstance(each, str):
            element.text = each
        else:
            element.append(each)
    return element
