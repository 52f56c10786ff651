"""A context that is partitioned by a dotted path gives the results of a single one."""

import random

import pytest

from correlator import DefinitionError
from correlator.testing import Harness
from support.running import correlator, rows, write

MONITORS = """
import msgspec
from correlator import Event, Monitor, Record, Session, every, match, on, stream, total, within

class Host(msgspec.Struct, frozen=True):
    ip: str
    port: int

class Login(Event):
    source: Host | None = None

class Note(Event):
    text: str

class Visits(Session):
    n: int = 0

    @on({kind})
    def add(self, event):
        self.n += 1
        self.emit(Note(f"visit {{self.key}} {{self.n}}"))

class Watch(Monitor):
    first = match({kind})

    @on(every(first) >> within(9, match({kind}, {tie})))
    def again(self, first, second):
        self.emit(Note(f"again {{first.time}}"))

    @on(stream({kind}).by("source.ip").within(30).aggregate(total("source.port")))
    def add(self, event, ports):
        self.emit(Note(f"ports {{ports}}"))
"""
APP = """
sources.logins.path = "in.jsonl"
persistence.path = "state{run}"
errors.path = "errors{run}.jsonl"
sinks.out.path = "out{run}.jsonl"

[contexts.main]
monitors = [{{ class = "monitors:Visits", correlate_by = "source.ip" }}, "monitors:Watch"]
partition_by = "source.ip"
partitions = {partitions}
"""


def logins():
    chance = random.Random(5)
    for time in range(200):
        source = {"ip": f"10.0.0.{chance.randrange(9)}", "port": chance.randrange(99)}
        yield {"type": "Login", "time": time, **({"source": source} if time % 25 else {})}


@pytest.mark.parametrize("kind", ["Login", "Record"])
def test_results_and_errors_are_the_same_as_the_partitions_change(kind, tmp_path):
    events = list(logins())
    write(tmp_path, monitors_py=MONITORS.format(kind=kind, tie="source__ip=first.source.ip"))
    for run, partitions, count in (1, 1, 200), (2, 2, 110), (2, 3, 200):
        write(tmp_path, in_jsonl=events[:count])
        write(tmp_path, app_toml=APP.format(run=run, partitions=partitions))
        correlator(tmp_path, "run", "app.toml", status=3)
    notes, other = (rows(tmp_path / f"out{run}.jsonl") for run in (1, 2))
    assert {note["text"].split()[0] for note in notes} == {"visit", "again", "ports"}
    assert sorted(other, key=str) == sorted(notes, key=str)
    for run in 1, 2:  # one for each listener
        times = [failure["time"] for failure in rows(tmp_path / f"errors{run}.jsonl")]
        assert times == sorted([*range(0, 200, 25)] * 3)


def test_the_text_key_of_a_record_is_not_tied_to_a_number(tmp_path):
    monitors = MONITORS.format(kind="Login", tie="source__port=first.source.port")
    monitors = monitors.replace("first = match(Login)", "first = match(Record)")
    write(tmp_path, app_toml=APP.format(run=1, partitions=2).replace(".ip", ".port"), in_jsonl=[])
    write(tmp_path, monitors_py=monitors)
    with pytest.raises(DefinitionError, match=r"the listener again .* is not tied"):
        Harness.from_app(tmp_path / "app.toml")


@pytest.mark.parametrize("kind", ["Login", "Record"])
def test_a_pattern_on_another_path_is_refused_with_the_right_one(kind, tmp_path):
    write(tmp_path, monitors_py=MONITORS.format(kind=kind, tie="source__port=first.source.port"))
    write(tmp_path, app_toml=APP.format(run=1, partitions=2), in_jsonl=[])
    with pytest.raises(DefinitionError, match=rf"match\({kind}, source__ip=first\.source\.ip\)"):
        Harness.from_app(tmp_path / "app.toml")
