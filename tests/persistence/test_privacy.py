"""What a run stores is for its owner alone, and holds no secret of the config."""

import os

import pytest

from support.live import append, line, live, shop
from support.operating import listening
from support.running import correlator, rows, wait_until, write

SECRET = "hunter2-4c1f"
MONITORS = """
from correlator import Event, Monitor, on, param

class Call(Event):
    id: str

class Caller(Monitor):
    token = param("")
    pin = param(0)
    headers = param({})
    limit = param(1)

    @on(Call)
    def call(self, call):
        self.emit(Call(f"{len(self.token)} {self.pin}"))
        raise OSError(f"the service refused ?key={self.token}")
"""
APP = """
sources.calls = { path = "${FOLDER}/in.jsonl", follow = true }
sinks.out.path = "${OUT:-out.jsonl}"
persistence = { path = "state", interval = "1h" }
[[contexts.main.monitors]]
class = "monitors:Caller"
params = { token = "${TOKEN}", pin = "${PIN}", headers.auth = "Bearer ${TOKEN}", limit = 5 }
"""


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def open_to_others(*folders):
    entries = [entry for folder in folders for entry in (folder, *folder.rglob("*"))]
    return [entry for entry in entries if entry.stat().st_mode & 0o077]


def files_with(folder, text):
    return [f for f in folder.rglob("*") if f.is_file() and text.encode() in f.read_bytes()]


def test_state_backups_recordings_and_the_store_are_private(tmp_path):
    shop(tmp_path, interval="1h", more='[memstore]\npath = "store"')
    folders = [tmp_path / name for name in ("state", "recording", "store")]
    with live(tmp_path, "--record", "recording") as run:
        run.send("{bad\n", line("Order", "a", 1))
        run.expect("order a")
        assert open_to_others(*folders) == []
        run.stop(status=3)
    correlator(tmp_path, "state", "backup", "state", "backup")
    assert open_to_others(tmp_path / "backup") == []
    for entry in [entry for folder in folders for entry in (folder, *folder.rglob("*"))]:
        entry.chmod(0o755)  # as the first release left some
    correlator(tmp_path, "run", "app.toml", input=line("Order", "b", 2), status=3)
    assert open_to_others(tmp_path / "state", tmp_path / "store") == []
    assert (tmp_path / "out.jsonl").stat().st_mode & 0o777 == 0o666


def test_a_folder_that_has_other_uses_keeps_its_mode(tmp_path):
    shop(tmp_path, 'path = "in.jsonl"')
    append(tmp_path / "in.jsonl", line("Order", "a", 1))
    tmp_path.chmod(0o755)
    correlator(tmp_path, "run", "app.toml", "--state", ".")
    correlator(tmp_path, "run", "app.toml", "--state", "sqlite:///state.db")
    names = {entry.name for entry in open_to_others(tmp_path)}
    assert {tmp_path.name, "in.jsonl"} <= names
    assert names.isdisjoint({"snapshot.mdb", "errors.jsonl", "state.db"})


def test_values_of_the_environment_are_neither_stored_nor_shown(tmp_path):
    write(tmp_path, monitors_py=MONITORS, app_toml=APP)
    (inbox := tmp_path / "inbox-77e2").mkdir()
    append(inbox / "in.jsonl", line("Call", "a", 1), "{bad\n")
    env = {"TOKEN": SECRET, "PIN": "739", "FOLDER": inbox.name}
    with listening(tmp_path, "app.toml", env=env) as run:
        assert wait_until(lambda: len(run.get("/recent")["errors"]) == 2, run.process)
        assert run.monitors()["Caller"]["params"] == {
            "token": "${TOKEN}",
            "pin": "${PIN}",
            "headers": {"auth": "Bearer ${TOKEN}"},
            "limit": 5,
        }
        paths = "/status", "/recent", "/metrics", "/monitors/Caller/instances"
        shown = "".join(run.request("GET", path)[1] for path in paths)
        assert SECRET not in shown
        assert inbox.name not in shown
        assert files_with(tmp_path / "state", inbox.name) == []  # the input log is still there
        run.call("PATCH", "/monitors/Caller", {"params": {"token": "set by hand"}})
        run.stop(status=3)
    assert files_with(tmp_path / "state", SECRET) == files_with(tmp_path / "state", "'739'") == []
    assert files_with(tmp_path / "state", inbox.name) == []
    append(inbox / "in.jsonl", line("Call", "b", 2))
    with listening(tmp_path, "app.toml", env=env | {"TOKEN": "new"}) as run:  # the later edit wins
        assert wait_until(lambda: len(rows(tmp_path / "out.jsonl")) == 2, run.process)
    assert [row["id"] for row in rows(tmp_path / "out.jsonl")] == ["12 739", "3 739"]
