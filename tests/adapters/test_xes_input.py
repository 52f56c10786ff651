import csv
import gzip
from datetime import datetime

import pytest

from correlator import ConfigError, Event, Record, field
from support.running import SHARED, correlator, needs_shared, rows


class Step(Event):
    case: str = field(name="case:concept:name")
    activity: str = field(name="concept:name")
    cost: float | None = None


def event(activity, second, more=""):
    return (
        f'<event><string key="concept:name" value="{activity}"/>{more}'
        f'<date key="time:timestamp" value="1970-01-01T01:00:{second:02}.000+01:00"/></event>\n'
    )


def trace(case, *events):
    return f'<trace><string key="concept:name" value="{case}"/>\n{"".join(events)}</trace>\n'


def log(*traces, attributes=""):
    dummy = '<global scope="event"><float key="cost" value="99"/></global>'
    name = '<string key="concept:name" value="the log"/>'
    return f'<?xml version="1.0"?>\n<log{attributes}>{dummy}{name}\n{"".join(traces)}</log>\n'


TRACES = (
    trace("a", event("open", 1, '<float key="cost" value="2.5"/>'), event("close", 9)),
    trace("empty"),
    trace("b", event("open &amp; sort", 5)),
)
STEPS = [
    Step("a", "open", 2.5, time=1),
    Step("b", "open & sort", time=5),
    Step("a", "close", time=9),
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.xes", log(*TRACES)),
        ("log.xes", log(*TRACES, attributes=' xmlns="http://www.xes-standard.org/"')),
        ("log.XES.gz", gzip.compress(log(*TRACES).encode())),
        ("log.xes.gz", gzip.compress(log(*TRACES).encode("utf-16"))),
    ],
    ids=["plain", "namespace", "gzip", "utf-16"],
)
def test_events_come_in_time_order_with_their_case(run, source, name, content):
    result = run(source(name, content), Step)
    assert (result.events, result.failures) == (STEPS, [])


def test_a_record_has_the_types_that_the_log_states(run, source):
    more = (
        '<int key="n" value="7"><string key="about" value="n"/></int>'
        '<boolean key="ok" value="true"/><string key="type" value="007"/>'
        '<list key="tags"><values><string key="tag" value="x"/></values></list>'
        '<container key="at"><float key="x" value="1.5"/></container>'
    )
    [record] = run(source("log.xes", log(trace("a", event("open", 1, more)))), Record).events
    assert (record.type, record.time, record["case:concept:name"]) == ("Record", 1, "a")
    assert [record[key] for key in ("n", "ok", "type", "tags")] == [7, True, "007", ["x"]]
    assert record["at/x"] == 1.5


def test_the_activity_can_name_the_type(run, source):
    class Closed(Event, tag="close"):
        case: str = field(name="case:concept:name")

    result = run(source("log.xes", log(*TRACES), type_field="concept:name"), Closed)
    assert result.events == [Closed("a", time=9)]
    assert result.ignored == {"open": 1, "open & sort": 1}


def test_trace_attributes_may_follow_the_events_and_dates_convert(run, source):
    class Due(Event):
        due: datetime = field(name="case:due")

    text = log(f'<trace>{event("a", 1)}<date key="due" value="2024-01-02T00:00:00"/></trace>')
    assert run(source("log.xes", text), Due).events == [Due(datetime(2024, 1, 2), time=1)]


def test_a_bad_event_and_a_broken_trace_cost_no_other(run, source):
    good = [trace(n, event("x", 1)) for n in range(1000)]
    bad = trace("c", event("x", 2, '<float key="cost" value="much"/>'), event("y", 3))
    text = log(*good, bad, trace("d", event("a & b", 4)), *good)
    result = run(source("log.xes", text), Step)
    assert len(result.events) == 2001
    assert result.failed_lines == [3004, 3008]
    assert "'cost' has 'much'" in result.failures[0].cause


def test_a_log_that_is_cut_short_says_so(run, source):
    result = run(source("log.xes", log(*TRACES)[:-40]), Step)
    assert [step.case for step in result.events] == ["a", "a"]
    assert "ends before </log>" in result.failures[-1].cause


def test_other_xml_is_refused(run, source):
    with pytest.raises(ConfigError, match="the root is <events>"):
        run(source("log.xes", "<events><event/></events>"), Step)


@needs_shared
@pytest.mark.parametrize(
    "answer", sorted(SHARED.glob("data/process/*.durations.csv")), ids=lambda path: path.stem
)
def test_real_logs_give_the_reference_durations(answer, tmp_path):
    app, given = SHARED / "acceptance/case_durations.py", str(answer).removesuffix(".durations.csv")
    found = rows(correlator(tmp_path, "run", app, "--input", given).stdout)
    expected = {row["case"]: float(row["seconds"]) for row in csv.DictReader(answer.open())}
    assert len(found) == len(expected)
    assert {row["case"]: row["seconds"] for row in found} == pytest.approx(expected, abs=1e-3)
