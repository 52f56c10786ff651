"""Scenarios and apps as Mermaid text."""

import re
from datetime import timedelta

import pytest

from correlator import Scenario, State, match, param, transition, wait
from correlator.adapters.settings import SinkSettings, SourceSettings
from correlator.contexts.app.config import App, ContextSettings, MonitorSettings
from correlator.contexts.app.mermaid import app_diagram, scenario_diagram
from support.letters import A, B


def statements(diagram):
    return [line.strip() for line in diagram.splitlines()]


def unescaped(text):
    return re.sub(r"#(\d+);", lambda found: chr(int(found[1])), text)


def test_a_scenario():
    class Door(Scenario):
        delay = param(5)
        shut, wide_open, gone = State(), State(), State(final=True)
        push = transition(shut, wide_open, on=match(A) >> (match(B) | match(A)))
        swing = transition(wide_open, shut, after=delay)
        rot = transition([shut, wide_open], gone, after=timedelta(minutes=2))
        vanish = transition(shut, gone, when=lambda self: False)

        @transition(wide_open, on=wait(1))
        def creak(self):
            pass

    assert statements(scenario_diagram(Door)) == [
        "stateDiagram-v2",
        'state "shut" as s0',
        'state "wide_open" as s1',
        'state "gone" as s2',
        "[*] --> s0",
        "s0 --> s1 : push on A, B",
        "s0 --> s2 : rot after 120s",
        "s0 --> s2 : vanish when true",
        "s1 --> s0 : swing after delay",
        "s1 --> s2 : rot after 120s",
        "s1 --> s1 : creak on a timer and stay",
        "s2 --> [*]",
    ]


def test_an_app():
    app = App(
        contexts={
            "detect": ContextSettings(
                ["rules:Drop", MonitorSettings("rules:Limits", name="Cap")],
                inputs=["ticks", "tuning"],
                outputs=["alerts"],
                partitions=2,
            ),
            "review": ContextSettings(
                ["more.py:*"], inputs=["", "alerts", "metrics"], outputs=["tuning"]
            ),
        },
        sources={
            "feed": SourceSettings(path="/data/ticks.csv", channel="ticks"),
            "typed": SourceSettings(path="-"),
        },
        sinks={"out": SinkSettings(path="alerts.jsonl", events=["Alert"])},
        errors=SinkSettings(path="bad.jsonl"),
    )
    assert statements(app_diagram(app)) == [
        "flowchart LR",
        'in0(["feed<br>ticks.csv"])',
        'in1(["typed<br>standard input"])',
        'c0["detect, 2 partitions<br>Drop<br>Cap"]',
        'c1["review<br>more.py"]',
        'out0[("out<br>alerts.jsonl")]',
        'errors[("errors<br>bad.jsonl")]',
        'in0 -->|"ticks"| c0',
        "in1 --> c1",
        'c0 -->|"alerts"| c1',
        'c0 -->|"metrics"| c1',
        'c1 -.->|"tuning, feedback"| c0',
        'c0 -->|"Alert"| out0',
        'c1 -->|"Alert"| out0',
        "c0 --> errors",
        "c1 --> errors",
    ]


def test_an_app_with_no_sink_writes_to_standard_output():
    assert statements(app_diagram(App({"main": ContextSettings()})))[2:] == [
        'out0[("output<br>standard output")]',
        "c0 --> out0",
    ]


@pytest.mark.parametrize(
    "name",
    [
        'a"] --> b["c',
        "a\nend",
        "<b>&amp;",
        "`**a**`",
        "%%{init}%%",
        "#35;|:",
        "__a__",
        "direction TB",
    ],
)
def test_a_name_stays_text(name):
    app = App({name: ContextSettings()})
    scenario = type("Odd", (Scenario,), {name: State()})
    for line in (statements(app_diagram(app))[1], statements(scenario_diagram(scenario))[1]):
        _, label, _ = line.split('"')
        assert unescaped(label) == name
        assert re.fullmatch(r"([a-zA-Z0-9 -]|#\d+;)+", label)
        assert "direction " not in label
