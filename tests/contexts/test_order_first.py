"""No action runs until the order of a file is known."""

import pytest

from support.running import correlator, rows, write

MONITORS = """
from correlator import Event, Monitor, on

class Step(Event):
    number: int

class Echo(Monitor):
    @on(Step)
    def echo(self, step):
        self.emit(step)
        {action}
"""
APP = """
[contexts.main]
monitors = ["monitors:Echo"]
[sources.steps]
path = "{path}"
follow = false
[sinks.out]
path = "out.jsonl"
[engine]
batch_bytes = 200
"""


def steps(count):
    """The last row is the earliest."""
    return [{"type": "Step", "time": n, "number": n} for n in [*range(1, count), 0]]


@pytest.mark.parametrize("path", ["in.jsonl", "-"])
def test_a_file_that_proves_unordered_at_its_end_gives_every_row(tmp_path, path):
    monitors = MONITORS.format(action="")
    write(tmp_path, app_toml=APP.format(path=path), monitors_py=monitors, in_jsonl=steps(20_000))
    with open(tmp_path / "in.jsonl") as stdin:
        correlator(tmp_path, "run", "app.toml", stdin=stdin)
    assert [row["number"] for row in rows(tmp_path / "out.jsonl")] == list(range(20_000))


def test_an_action_with_side_effects_sees_each_event_once_and_in_order(tmp_path):
    monitors = MONITORS.format(action="with open('seen', 'a') as f: print(step.number, file=f)")
    write(tmp_path, app_toml=APP.format(path="in.jsonl"), monitors_py=monitors, in_jsonl=steps(500))
    correlator(tmp_path, "run", "app.toml")
    assert rows(tmp_path / "seen") == list(range(500))
