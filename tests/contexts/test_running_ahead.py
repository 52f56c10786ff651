"""A host starts on a file while the rest of its order is checked, if nobody could tell."""

import sys

import pytest

from correlator.contexts.app.catalog import Catalog
from correlator.contexts.app.config_file import read_app
from correlator.contexts.app.containment import is_contained
from correlator.contexts.coordinating import outputs
from correlator.contexts.coordinating.launch import Launch
from correlator.contexts.coordinating.supervisor import supervise
from correlator.contexts.feeds import file_feed
from support.running import rows, write

MONITORS = """
from correlator import Event, Monitor, on
{imports}

class Step(Event):
    number: int

class Total(Event):
    number: int
    so_far: int

class Adding(Monitor):
    so_far: int = 0

    @on(Step)
    def add(self, step):
        self.so_far += step.number
        self.emit(Total(step.number, self.so_far))
        {action}
"""
APP = """
[contexts.main]
monitors = ["{module}:Adding"]
[sources.steps]
path = "in.jsonl"
[sinks.out]
path = "out.jsonl"
[engine]
batch_bytes = 200
"""
STEPS = [{"type": "Step", "time": n, "number": n} for n in range(1, 500)]
EARLIEST = {"type": "Step", "time": 0, "number": 1000}


@pytest.fixture
def app(tmp_path, monkeypatch):
    """Its hosts are ready before any of the file but its start has been checked."""
    monkeypatch.setattr(file_feed.FileFeed, "_check_while_busy", lambda *_: None)
    module = f"adding_{tmp_path.name}"

    def make(steps=STEPS, imports="", action="pass", more=""):
        files = {f"{module}_py": MONITORS.format(imports=imports, action=action)}
        write(tmp_path, app_toml=APP.format(module=module) + more, in_jsonl=steps, **files)
        return read_app(str(tmp_path / "app.toml"))

    yield make
    for name in (module, "beside"):
        sys.modules.pop(name, None)


def totals(steps):
    numbers = [step["number"] for step in sorted(steps, key=lambda step: step["time"])]
    return [(number, sum(numbers[: at + 1])) for at, number in enumerate(numbers)]


@pytest.mark.parametrize("more", ["", '[persistence]\npath = "state"'])
@pytest.mark.parametrize("room", [1, 1 << 20])
@pytest.mark.parametrize("last", [[], [EARLIEST]])
def test_output_is_that_of_the_sorted_file(app, tmp_path, monkeypatch, last, room, more):
    monkeypatch.setattr(outputs, "_EARLY_LIMIT", room)
    launch = Launch(app(STEPS + last, more=more))
    summary = supervise(launch)
    assert launch.is_disordered == bool(last)
    assert summary.totals.events == summary.totals.emitted == len(STEPS + last)
    found = [(row["number"], row["so_far"]) for row in rows(tmp_path / "out.jsonl")]
    assert found == totals(STEPS + last)


def test_an_action_with_side_effects_sees_each_event_once_and_in_order(app, tmp_path):
    action = f"open({str(tmp_path / 'seen')!r}, 'a').write(f'{{step.number}} ')"
    supervise(Launch(app([*STEPS, EARLIEST], action=action)))
    seen = list(map(int, (tmp_path / "seen").read_text().split()))
    assert seen == [1000, *range(1, 500)]


@pytest.mark.parametrize(
    ("parts", "beside", "expected"),
    [
        ({"imports": "import math\nfrom collections.abc import Sized"}, "", True),
        ({"imports": "import beside"}, "import decimal", True),
        ({"imports": "import beside"}, "import socket", False),
        ({"imports": "from beside import say"}, "say = print", False),
        ({"imports": "from pathlib import Path"}, "", False),
        ({"action": "import os"}, "", False),
        ({"action": "self.log.info('added')"}, "", False),
        ({"more": "[memstore]"}, "", False),
    ],
)
def test_only_code_with_no_way_out_is_contained(app, tmp_path, parts, beside, expected):
    write(tmp_path, beside_py=beside)
    assert is_contained(Catalog(app(**parts))) is expected
