"""The scalars of numpy and pandas are ordinary values, and the Harness refuses what a run would."""

import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd
import pytest

import correlator as c
from correlator.runtime.errors import StateError
from correlator.runtime.hashing import stable_hash
from correlator.testing import Harness
from support.running import correlator, rows, write
from support.streaming import Reading, at_times, rows_of

NOON = datetime(2024, 5, 1, 12)
PAIRS = [
    (np.True_, True),
    (np.int8(-3), -3),
    (np.uint64(2**63), 2**63),
    (np.float32(0.5), 0.5),
    (np.float64(0.1), 0.1),
    (np.longdouble(1.5), 1.5),
    (np.str_("text"), "text"),
    (np.str_(""), ""),
    (np.datetime64("2024-05-01T12:00", "ns"), NOON),
    (np.datetime64("2024-05-01"), date(2024, 5, 1)),
    (np.datetime64("NaT", "s"), None),
    (np.timedelta64(90, "s"), timedelta(seconds=90)),
    (pd.Timestamp(NOON), NOON),
    (pd.Timestamp("2024-05-01T14:00", tz="Europe/Paris"), NOON.replace(tzinfo=UTC)),
    (pd.Timedelta("90s"), timedelta(seconds=90)),
    (pd.NA, None),
    (pd.NaT, None),
]


class Holds(c.Event):
    value: Any


@dataclass(frozen=True)
class Box:
    value: Any


@pytest.mark.parametrize(("scalar", "plain"), PAIRS, ids=lambda value: repr(value))
def test_it_leaves_as_pythons_own_value_and_stays_itself_in_state(scalar, plain):
    class Keeper(c.Monitor):
        @c.on(Reading, value=0)
        def give(self, reading):
            self.kept = [scalar]
            self.emit(Holds([{"in": Box(scalar)}]))
            self.send(Holds(scalar), "out")
            self.route(Holds(scalar))
            self.store.table("t").put("k", {"cell": scalar})

        @c.on(Holds)
        def routed(self, event):
            self.emit(Holds(type(event.value).__name__))

        @c.on(Reading, value=1)
        def show(self, reading):
            self.emit(Holds(repr(self.kept)))

    harness = Harness(Keeper, outputs=["out"], plugins={"memstore": {}})
    harness.send(Reading(0), Holds(scalar))
    harness.restart()
    harness.send(Reading(1))
    name = type(plain).__name__
    assert harness.errors == []
    assert [e.value for e in harness.emitted] == [[{"in": Box(plain)}], name, name, repr([scalar])]
    found = harness.emitted[0].value[0]["in"].value, harness.sent["out"][0].value
    for value in *found, harness.store.table("t")["k"]["cell"]:
        assert (type(value), value) == (type(plain), plain)
    assert stable_hash((scalar, 1)) == stable_hash((plain, 1))


def test_conditions_durations_counts_and_parameters():
    class Watch(c.Monitor):
        most = c.param(np.int64(9))

        @c.on(Reading, value=c.between(np.int64(2), most), key=c.one_of(np.array(["a"])))
        def see(self, reading):
            self.most = np.int32(self.most - 5)
            again = c.repeat(np.int64(1), c.match(Reading, value=c.above(np.float32(4))))
            self.listen(c.within(np.timedelta64(2, "s"), again), self.note)

        def note(self, readings):
            self.emit(Holds(readings[0].value, time=pd.Timestamp("1970-01-02")))

    harness = Harness(Watch)
    harness.send(*at_times(1, 3, 4, 5))
    assert harness.errors == [] and harness.emitted == [Holds(5, time=86400)]


def test_aggregates_and_keys_of_windows():
    value, missing = (lambda each: np.int64(each.value)), (lambda each: pd.NA)
    window = c.stream(Reading).by(lambda each: np.bool_(True)).last(np.int64(2))
    sums = c.total(value), c.weighted_mean(value, value), c.maximum(value), c.mean(missing)
    assert rows_of(window.aggregate(*sums), at_times(1, 1, 3))[-1] == (3, 3, 4, 2.5, 3, None)


SINKS = ["jsonl", "json", "csv", "xml", "evt", "msgpack"]
MONITORS = """
    import numpy as np
    from correlator import Event, Monitor, Session, on

    class Ping(Event):
        n: int

    class Stats(Event):
        key: int
        mean: float
        large: bool
        name: str

    class Make(Monitor):
        @on(Ping)
        def make(self, ping):
            self.send(Stats(INT(ping.n), FLOAT(0.5), BOOL(True), STR("a")), "stats")

    class Keep(Session):
        correlate_by = "key"

        @on(Stats)
        def keep(self, stats):
            self.mean = FLOAT(stats.mean)
            self.emit(Stats(INT(self.key), self.mean, BOOL(False), STR("b")))
"""
APP = """
    contexts.make = { monitors = ["monitors:Make"], outputs = ["stats"] }
    contexts.keep = { monitors = ["monitors:Keep"], inputs = ["stats"], partitions = 2 }
    sources.in.path = "in.jsonl"
    persistence.path = "state"
""" + "".join(f'    sinks.{name}.path = "out.{name}"\n' for name in SINKS)


def test_a_run_writes_the_same_bytes_in_every_format(tmp_path):
    outputs = []
    for names in "int float bool str", "np.int64 np.float32 np.bool_ np.str_":
        (folder := tmp_path / names[:2]).mkdir()
        monitors = MONITORS
        for mark, name in zip(["INT", "FLOAT", "BOOL", "STR"], names.split(), strict=True):
            monitors = monitors.replace(mark, name)
        pings = [{"type": "Ping", "n": n, "time": n} for n in range(4)]
        write(folder, monitors_py=monitors, app_toml=APP, in_jsonl=pings)
        correlator(folder, "run", "app.toml")
        outputs.append([(folder / f"out.{name}").read_bytes() for name in SINKS])
        outputs[-1].append(correlator(folder, "state", "dump", "state").stdout)
    assert outputs[0] == outputs[1] and len(rows(outputs[0][0].decode())) == 4


def test_numpy_is_not_imported_for_those_who_do_not_use_it():
    code = (
        "import sys, correlator as c; from correlator.testing import Harness\n"
        "class M(c.Monitor):\n"
        "    @c.on(c.Metric)\n"
        "    def see(self, event): self.emit(event)\n"
        "h = Harness(M); h.send(c.Metric('m', 1)); h.restart()\n"
        "assert h.emitted and 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_harness_refuses_what_a_run_could_not_give_out():
    class Odd(c.Monitor):
        @c.on(Reading)
        def give(self, reading):
            self.emit(Holds(object()))
            self.emit(Holds(1))
            self.send(Holds(object()), "out")

    harness = Harness(Odd, outputs=["out"])
    harness.send(Reading(0))
    assert harness.emitted == [Holds(1, time=0)]
    assert [each.action for each in harness.errors] == ["emit", "send"]
    harness = Harness(Odd, outputs=["out"], format=None)
    harness.send(Reading(0))
    assert len(harness.emitted) == 2


def test_and_state_that_a_run_of_its_app_could_not_save(tmp_path):
    monitors = """
        from correlator import Metric, Monitor, on

        class Odd(Monitor):
            @on(Metric)
            def keep(self, metric):
                self.kept = object()
    """
    app = 'contexts.main.monitors = ["unsaved:Odd"]\npersistence.path = "state"'
    write(tmp_path, unsaved_py=monitors, app_toml=app)
    with pytest.raises(StateError, match="cannot save the attribute 'kept'"):
        Harness.from_app(tmp_path / "app.toml").send(c.Metric("m", 1))
