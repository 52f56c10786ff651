"""State that any release has stored can be resumed. formats/make.py makes a version's folder."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgpack
import pytest

import correlator
from correlator.adapters.embedded_sink import Outlet
from correlator.persistence.lmdb_snapshots import LmdbSnapshots
from correlator.persistence.snapshots import FORMAT_VERSION
from correlator.runtime.conditions import Condition
from correlator.runtime.events import Event, descendants
from correlator.runtime.nodes import NODES
from correlator.runtime.storing.names import Names, stored_name
from correlator.runtime.storing.own_names import PLACES
from correlator.runtime.streams.operands import Operand
from support import stored_runs
from support.live import hours_later, live, notes
from support.running import ROOT, rows, started, wait_until

FORMATS = Path(__file__).with_name("formats")
VERSIONS = range(1, FORMAT_VERSION + 1)
PACKAGES = "|".join(path.parent.name for path in ROOT.glob("*/__init__.py"))
INNER_MODULE = re.compile(rf"\b(?:{PACKAGES})\.[a-z_.]+:|correlator\.(?:{PACKAGES})\b".encode())


def copied(version, app, tmp_path):
    return shutil.copytree(FORMATS / str(version) / app, tmp_path / app)


def parted(output):
    """The lines, the answers to slow work, and the ids.

    Version 1 let timers go ahead of those answers, so their places among the lines are not binding.
    """
    ids, lines = re.findall(r',"_id":\d+', output), re.sub(r',"_id":\d+', "", output).splitlines()
    answers = [line.partition(',"time"')[0] for line in lines if '"what":"rated"' in line]
    return [line for line in lines if '"what":"rated"' not in line], sorted(answers), ids


def stored(folder):
    """Every key and row of the snapshot, and the files of the input log."""
    with closing(LmdbSnapshots(folder / "state", writable=False)) as snapshots:
        found = dict(snapshots.stored())
    logs = folder.glob("state/input-log/*")
    return found | {b"log\0" + path.name.encode(): path.read_bytes() for path in logs}


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("app", ["files", "live"])
def test_a_stored_run_goes_on_to_the_expected_output(version, app, tmp_path):
    folder = copied(version, app, tmp_path)
    output, log = stored_runs.resumed(folder)
    assert "recovered from the last snapshot" in log
    found, expected = (parted(text) for text in (output, (folder / "expected.txt").read_text()))
    assert found == expected
    assert not INNER_MODULE.findall(b"".join(stored(folder).values()))


@pytest.mark.parametrize("version", VERSIONS)
def test_sources_with_a_url_go_on_from_their_stored_places(version, tmp_path):
    folder = copied(version, "servers", tmp_path)
    with started(folder, "run", "app.toml") as run:
        assert [stored_runs.post_order(folder, n) for n in (2, 4, 5)] == [True, True, False]
        stored_runs.add_order(folder, 6)
        assert wait_until(lambda: '"id":6' in (folder / "out.jsonl").read_text(), run)
    counted = [(row["id"], row["count"]) for row in rows(folder / "out.jsonl")]
    assert counted == [(n, n) for n in range(1, 7)]


@pytest.mark.parametrize("clock", ["", ', clock = "wall"'])
def test_deadlines_that_a_source_set_on_the_wall_clock_go_on(tmp_path, clock):
    """Version 1 ignored the times of a table. One order is in the snapshot, and one in the log."""
    folder = copied(1, "wall", tmp_path)
    config = folder / "app.toml"
    config.write_text(config.read_text().replace("poll = 0.05", f"poll = 0.05{clock}"))
    with closing(sqlite3.connect(folder / "in.db", isolation_level=None)) as database:
        database.execute("INSERT INTO log SELECT NULL, 'Payment', 'a', max(time) + 60 FROM log")
    with live(folder, env=hours_later(folder, 2)) as run:
        run.until(lambda: "unpaid b" in notes(folder) or "error" in run.log())
    assert notes(folder) == ["order a", "order b", "payment a", "unpaid b"]


def test_the_newest_folder_has_every_kind_of_thing_and_names_no_inner_module(tmp_path):
    apps = [stored(copied(FORMAT_VERSION, app, tmp_path)) for app in ("files", "live", "servers")]
    spaces = {key.partition(b"\0")[0].partition(b" ")[0].decode() for app in apps for key in app}
    owed = {"outbox", "deliveries", "errors"}
    assert spaces == {"run", "context", "plug-in", "receipts", "log", *owed}
    data = b"".join(row for app in apps for row in app.values())
    assert not INNER_MODULE.findall(data)
    unseen = ("sla.verdict", "event.internal", "event.notice")  # only in a digest; base classes
    names = [f"correlator:{key}" for key in PLACES if key not in unseen]
    steps = [name for name in vars(correlator.Stream) if name[0] != "_" and name != "having"]
    words = [*names, *steps, *NODES.keys() - {"now"}, "not", "unmatched", "completed", "till.py"]
    assert [word for word in words if msgpack.packb(word) not in data] == []


@pytest.mark.parametrize("key", PLACES)
def test_a_stored_name_leads_to_the_class_that_is_stored_under_it(key):
    name = f"correlator:{key}"
    assert Names().name(Names().find(name)) == name


def test_each_class_of_the_engine_that_a_monitor_can_hold_has_a_stored_name():
    Names().find("correlator:event.spawned")
    bases = (Event, correlator.Pattern, Operand)
    classes = [Condition, *(each for base in bases for each in descendants(base))]
    for cls in classes:
        if cls.__module__.startswith(("correlator.runtime", "correlator.contexts")):
            assert Names().find(stored_name(cls)) is cls


def test_an_inner_class_with_no_stored_name_is_refused():
    names = Names()
    names.allow_local = True
    with pytest.raises(TypeError, match="cannot be found again"):
        names.name(LmdbSnapshots)


@pytest.mark.parametrize(
    "record, event",
    [
        (
            b"correlator:SourceUp g6R0eXBlqFNvdXJjZVVwpnNvdXJjZaFhpHRpbWUB\n",
            correlator.SourceUp("a", time=1),
        ),
        (
            b"correlator:Metric =lKZyZWNvcmSxY29ycmVsYXRvcjpNZXRyaWOUpG5hbWWldmFsdWWmbGFiZWxzp"
            b"HRpbWWUoW0ClKRkaWN0wJGhYZGSpXR1cGxlkQEB\n",
            correlator.Metric("m", 2, {"a": (1,)}, time=1),
        ),
    ],
    ids=["typed", "exact"],
)
def test_stored_output_for_a_program_can_be_read(record, event):
    assert Outlet(print).event(record) == event
