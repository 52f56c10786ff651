"""What the command does when the disk, its files or its state are not as it left them."""

import random
import resource
import shutil

import lmdb
import pytest

from support.running import correlator, kill_all, rows, started, wait_until, write

MONITORS = """
import os, pathlib, signal
from correlator import *

class Sale(Event):
    shop: str
    note: str = ""

class Total(Event):
    shop: str
    sales: int

class Shop(Session):
    correlate_by = "shop"
    sales: int = 0

    @on(Sale)
    def count(self, sale):
        self.sales += 1
        self.emit(Total(self.key, self.sales))
        if sale.note == "save":
            self.request_snapshot()
        elif sale.note == "bulky":
            self.bulk = "x" * 100_000
        elif sale.note == "stall" and "STALL" in os.environ:
            pathlib.Path("stalled").touch()
            signal.pause()

    def on_error(self, event, error):
        return True

class Scratch(Monitor):
    persistent = False
"""
APP = """
contexts.shops.monitors = ["monitors:Shop", "monitors:Scratch"]
sources.sales.path = "in.jsonl"
sinks.out.path = "out.jsonl"
persistence = { path = "state", interval = "1h" }
engine.batch_bytes = 1000
"""
RUN = ("run", "app.toml")


def sales(count, **notes):
    notes = {number: note for note, numbers in notes.items() for number in numbers}
    return [
        {"type": "Sale", "time": n, "shop": f"s{n % 100}", "note": notes.get(n, "")}
        for n in range(count)
    ]


def totals(count):
    return [
        {"type": "Total", "shop": f"s{n % 100}", "sales": n // 100 + 1, "time": n}
        for n in range(count)
    ]


def contents(folder):
    return [(folder / name).read_bytes() for name in ("out.jsonl", "state/snapshot.mdb")]


@pytest.fixture(scope="module")
def crashed_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashed")
    events = sales(1000, save=[300], stall=[800])
    write(folder, monitors_py=MONITORS, app_toml=APP, in_jsonl=events)
    with started(folder, *RUN, env={"STALL": "1"}) as run:
        assert wait_until((folder / "stalled").exists, run)
        wait_until(lambda: _holds_a_snapshot(folder))
        (folder / "second.txt").write_text(correlator(folder, *RUN, status=1).stderr)
        kill_all(run)
    return folder


def _holds_a_snapshot(folder):
    with lmdb.open(str(folder / "state/snapshot.mdb"), subdir=False, readonly=True) as store:
        return store.stat()["entries"] > 1


@pytest.fixture
def crashed(crashed_once, tmp_path):
    """Killed at its 800th event, with the snapshot that it asked for at the 300th."""
    return shutil.copytree(crashed_once, tmp_path / "copy")


def refused(folder):
    before = contents(folder)
    message = correlator(folder, *RUN, status=1).stderr
    assert contents(folder) == before
    assert "Traceback" not in message
    return message


def test_recovery_says_what_it_restored_and_what_it_cannot(crashed):
    assert len(rows(crashed / "out.jsonl")) > 700
    log = correlator(crashed, *RUN).stderr
    assert "recovered from the last snapshot events=3" in log
    assert "instances=100" in log
    assert "monitor Scratch is not persistent" in log
    assert rows(crashed / "out.jsonl") == totals(1000)


def test_a_second_run_is_refused_while_the_first_holds_the_state(crashed):
    assert "state is in use by another run (process " in (crashed / "second.txt").read_text()


def test_rows_appended_during_the_outage_are_taken(crashed):
    write(crashed, in_jsonl=sales(1200, save=[300], stall=[800]))
    correlator(crashed, *RUN)
    assert rows(crashed / "out.jsonl") == totals(1200)


def test_a_shortened_output_is_refused(crashed):
    (crashed / "out.jsonl").write_bytes((crashed / "out.jsonl").read_bytes()[:5000])
    assert "out.jsonl is shorter than when the state was saved" in refused(crashed)


def test_a_changed_input_is_refused(crashed):
    (crashed / "in.jsonl").write_text((crashed / "in.jsonl").read_text().replace("s7", "s8", 1))
    assert "in.jsonl differs from the input that the saved state was made from" in refused(crashed)


def test_state_of_a_newer_format_is_refused(crashed):
    store = lmdb.open(str(crashed / "state/snapshot.mdb"), subdir=False)
    with store, store.begin(write=True) as transaction:
        transaction.put(b"format", b"999")
    assert "has format version 999" in refused(crashed)


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: data[: len(data) // 2], "its end is missing"),
        (lambda data: random.Random(1).randbytes(len(data)), "not an LMDB file"),
        (lambda data: data[: len(data) // 2].ljust(len(data), b"\0"), "page"),
        (lambda data: data.replace(b"sales", b"salez"), "fails its checksum"),
        (lambda data: data.replace(b"run\0ledger", b"pun\0ledger"), "fails its checksum"),
    ],
    ids=["empty", "cut short", "rubbish", "wiped pages", "a value", "a key"],
)
def test_damaged_state_is_refused_with_the_cause(crashed, damage, said):
    file = crashed / "state/snapshot.mdb"
    file.write_bytes(damage(file.read_bytes()))
    message = refused(crashed)
    assert "snapshot.mdb is damaged" in message
    assert said in message


def test_a_deleted_snapshot_is_not_taken_for_a_first_run(crashed):
    (crashed / "state/snapshot.mdb").unlink()
    assert "snapshot.mdb is missing" in correlator(crashed, *RUN, status=1).stderr
    assert len(rows(crashed / "out.jsonl")) > 700


@pytest.mark.parametrize(
    ("events", "full"),
    [
        (sales(9000, save=[300]), "out.jsonl"),
        (sales(1000, save=[300, 700], bulky=range(600, 610)), "snapshot.mdb"),
    ],
    ids=["output", "state"],
)
def test_a_full_disk_ends_the_run_and_the_next_goes_on_from_the_snapshot(tmp_path, events, full):
    def limit_files():  # a write past the limit fails as it does on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    write(tmp_path, monitors_py=MONITORS, app_toml=APP, in_jsonl=events)
    message = correlator(tmp_path, *RUN, status=1, preexec_fn=limit_files).stderr
    assert message.splitlines()[-1].startswith("correlator: cannot write ")
    assert full in message.splitlines()[-1]
    assert "recovered from the last snapshot events=3" in correlator(tmp_path, *RUN).stderr
    assert rows(tmp_path / "out.jsonl") == totals(len(events))


def test_a_kill_before_the_first_snapshot_skips_nothing(tmp_path):
    app = APP + "contexts.shops.partitions = 2"
    write(tmp_path, monitors_py=MONITORS, app_toml=app, in_jsonl=sales(600, stall=[500]))
    with started(tmp_path, *RUN, env={"STALL": "1"}) as run:
        assert wait_until((tmp_path / "stalled").exists, run)
    assert rows(tmp_path / "out.jsonl")
    assert "recovered" not in correlator(tmp_path, *RUN).stderr
    assert rows(tmp_path / "out.jsonl") == totals(600)


def test_a_pipe_gets_only_committed_output_with_ids_that_go_on_after_a_crash(tmp_path):
    app, events = APP.replace("out.jsonl", "-"), sales(1000, save=[300], stall=[800])
    write(tmp_path, monitors_py=MONITORS, app_toml=app, in_jsonl=events)
    with (
        open(tmp_path / "piped", "w") as pipe,
        started(tmp_path, *RUN, env={"STALL": "1"}, stdout=pipe) as run,
    ):
        assert wait_until((tmp_path / "stalled").exists, run)
    before, after = rows(tmp_path / "piped"), correlator(tmp_path, *RUN)
    assert 300 < len(before) < 400
    assert before + rows(after.stdout) == [t | {"_id": n} for n, t in enumerate(totals(1000), 1)]
    assert "standard output cannot be cut back" in after.stderr
