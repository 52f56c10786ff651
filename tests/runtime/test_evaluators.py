"""Threshold and Sla, from config and as base classes."""

import math

import pytest

from correlator import (
    DefinitionError,
    Metric,
    Monitor,
    Notification,
    Operation,
    Sla,
    Threshold,
    on,
)
from correlator.testing import Harness
from support.running import correlator, rows, write


def judge(cls, **params):
    return Harness(cls, params={"metric": "Load", **params})


def findings(harness, *values, **labels):
    """The status, value and limit of each notification that these values lead to."""
    harness.emitted.clear()
    harness.send(*[Metric("Load", value, labels) for value in values])
    assert harness.errors == []
    return [(each.status, each.value, each.limit) for each in harness.emitted]


def test_each_value_beyond_a_limit_is_a_breach_and_one_on_it_is_not():
    harness = judge(Threshold, above=10, below=-5)
    assert findings(harness, 10, 11, 12, -5, -6, math.nan) == [
        ("breach", 11, 10),
        ("breach", 12, 10),
        ("breach", -6, -5),
    ]
    assert harness.emitted[-1].message == "Load is -6, below -5"


def test_a_limit_of_zero_counts():
    assert findings(judge(Threshold, above=0), 0, 1) == [("breach", 1, 0)]
    assert findings(judge(Threshold, below=0), 0, -1) == [("breach", -1, 0)]


@pytest.mark.parametrize("cls", [Threshold, Sla])
def test_only_the_named_metric_with_the_wanted_labels_is_judged(cls):
    harness = judge(cls, above="1m", labels={"host": "a"})
    harness.send(Metric("Other", 99, {"host": "a"}))
    assert harness.emitted == []
    assert findings(harness, 99, host="b") == findings(harness, 99) == []
    assert len(findings(harness, 61, host="a", disks=[1, 2])) == 1


def test_changes_only_follows_each_series_across_a_restart():
    harness = judge(Threshold, above=10, below=0, changes_only=True, margin=2)
    assert findings(harness, 11, 12, 9, 11, host="a", disk=1) == [("breach", 11, 10)]
    assert findings(harness, 5, 13, host="b") == [("breach", 13, 10)]
    harness.restart()
    assert findings(harness, 14, math.nan, 8, 7, disk=1, host="a") == [("recovery", 8, 10)]
    assert findings(harness, -1, 2, host="b") == [("breach", -1, 0), ("recovery", 2, 0)]


def test_a_message_takes_labels_as_text_and_outlives_a_missing_one():
    harness = judge(Threshold, above=1, message="{host}: {metric} {value:.1f} > {limit:g} {rack}")
    findings(harness, 2.25, host="{value}")
    assert harness.emitted[0].message == "{value}: Load 2.2 > 1 {rack}"


def test_an_operation_is_emitted_and_other_monitors_hear_it():
    heard = []

    class Operator(Monitor):
        @on(Notification, Operation)
        def hear(self, event):
            heard.append(event)

    params = {"metric": "Load", "above": 1, "operation": "scale", "arguments": {"by": 2}}
    harness = Harness(Threshold, Operator, params=params)
    harness.send(Metric("Load", 5, {"host": "a"}, time=7))
    assert heard == harness.emitted
    assert heard[1] == Operation("scale", {"host": "a", "by": 2}, time=7)


def test_an_sla_breaks_below_its_target_and_recovers_as_bad_values_age():
    harness = judge(Sla, above=10, target=75, window="1h", min_count=4, by=["region"])
    assert findings(harness, 99, 1, 1, 1, region="north", order=1) == []
    assert findings(harness, 99, 99, 99, region="south") == []
    assert findings(harness, 99, 99, region="north", order=2) == [("breach", 60, 75)]
    assert harness.emitted[0].labels == {"region": "north"}
    harness.restart()
    assert findings(harness, 1, region="north") == []
    harness.advance("1h")
    assert findings(harness, 1, 1, 1, 1, 1, region="north") == [("recovery", 100, 75)]


def test_a_share_equal_to_a_fractional_target_meets_it():
    harness = judge(Sla, above=1, target=99.9)
    assert findings(harness, *[0] * 999, 2) == []
    assert len(findings(harness, 2)) == 1


def test_a_subclass_sets_defaults_that_a_config_overrides():
    class Strict(Sla):
        metric = "Load"
        above = 10
        target = 100

        def on_breach(self, notification):
            self.emit(Operation("page", {"share": notification.value}))

    for params, expected in ({}, [{"share": 50}]), ({"above": 20}, []):
        harness = Harness(Strict, params=params)
        harness.send(Metric("Load", 1), Metric("Load", 11))
        assert [each.arguments for each in harness.emitted] == expected


@pytest.mark.parametrize(
    ("cls", "params", "cause"),
    [
        (Threshold, {"metric": "", "above": 1}, "set the parameter metric"),
        (Threshold, {}, "set the parameter above"),
        (Threshold, {"above": "soon"}, "'soon' is not a duration"),
        (Threshold, {"above": 1, "below": 2}, "swap the two"),
        (Threshold, {"above": 1, "margin": 2}, "needs changes_only"),
        (Threshold, {"above": 1, "message": "{value"}, "cannot be filled in"),
        (Sla, {"above": 1, "target": 0.95}, "target is a percentage"),
        (Sla, {"above": 1, "window": "a week"}, "'a week' is not a duration"),
        (Sla, {"above": 1, "by": "region"}, "'by' of monitor Sla is list"),
    ],
)
def test_wrong_parameters_are_refused_at_load(cls, params, cause):
    with pytest.raises(DefinitionError, match=cause):
        judge(cls, **params)


def test_an_app_of_config_alone_resumes_and_checks_edited_parameters(tmp_path):
    app = """
        [[contexts.judge.monitors]]
        class = "correlator:Sla"
        params = { metric = "Load", above = 10, target = %s, channel = "pager" }
        [sources.metrics]
        path = "metrics.jsonl"
        [sinks.pager]
        path = "pager.jsonl"
        channels = ["pager"]
        [persistence]
        path = "state"
    """
    metrics = [
        {"type": "Metric", "time": time, "name": "Load", "value": value}
        for time, value in enumerate([1, 11, 11, 1, 1])
    ]
    for count in (2, 4):
        write(tmp_path, app_toml=app % 50, metrics_jsonl=metrics[:count])
        correlator(tmp_path, "run", "app.toml")
    found = [(row["status"], row["time"]) for row in rows(tmp_path / "pager.jsonl")]
    assert found == [("breach", 2), ("recovery", 3)]
    write(tmp_path, app_toml=app % 500, metrics_jsonl=metrics)
    assert "target is a percentage" in correlator(tmp_path, "run", "app.toml", status=1).stderr
