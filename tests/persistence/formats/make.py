"""Makes the folder of the present format version, if there is none: python make.py

It holds the apps, each killed part of the way, and what they give if they go on. Such a folder
is never changed: every later release must resume it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from correlator.persistence.snapshots import FORMAT_VERSION

HERE = Path(__file__).absolute().parent
sys.path.insert(0, str(HERE.parents[1]))

from support import soak_app, stored_runs  # noqa: E402
from support.live import append  # noqa: E402
from support.operating import listening  # noqa: E402
from support.running import correlator, wait_until  # noqa: E402

_LEFT_OUT = ("log.txt", "home", "__pycache__", "errors.jsonl", "*-shm")

_KILLED_AFTER_A_COMMIT = """
import os, runpy
from correlator.contexts.coordinating.outputs import Outputs

def release(self, release=Outputs.release):
    waiting = [parcel for each in self._ledger.feedback.values() for _, parcel in each.parcels]
    kinds = {kind for parcel in waiting for kind in parcel.kinds}
    has_all = {"correlator:event.spawned", "correlator:event.expired"} <= kinds
    if has_all and self._ledger.clock > 1080:
        os.killpg(0, 9)
    release(self)

Outputs.release = release
runpy.run_module("correlator", run_name="__main__")
"""

_INJECTED = """
from correlator import Monitor, on
from monitors import Note, Payment

class Till(Monitor):
    @on(Payment)
    def paid(self, payment):
        self.emit(Note("paid", payment.id))
"""


def make_files(folder):
    """What is expected of it is the output of a run that was left alone."""
    shutil.copy(Path(soak_app.__file__).with_name("monitors.py"), folder)
    soak_app.write_input(folder, seed=1, events=200)
    settings = {"batch_bytes": 400, "interval": 0.001, "sessions_in_memory": 5}
    config = soak_app.write_config(folder, desk=True, partitions=(2, 1), **settings)
    more = folder / "more.toml"
    config.write_text(config.read_text().replace(f"{soak_app.__name__}.", "") + more.read_text())
    more.unlink()
    whole = shutil.copytree(folder, folder.with_name("whole"))
    (whole / "printed.jsonl").touch()
    (folder / "expected.txt").write_text(stored_runs.resumed(whole)[0])
    with (folder / "printed.jsonl").open("w") as printed:
        command = [sys.executable, "-c", _KILLED_AFTER_A_COMMIT, "run", "app.toml"]
        run = subprocess.run(command, cwd=folder, stdout=printed, start_new_session=True)
    assert run.returncode == -9


def make_live(folder):
    """What is expected of it is what this release gives, as no run is like it."""
    file = folder / "in.csv"
    append(file, "type,time,id,units\n", "Order,1,a,1\nOrder,2,b,0\nOrder,3,c,0\nOrder,x,d,1\n")
    append(file, "Payment,7,a,\nOrder,9,e,2\n")
    with listening(folder, "app.toml", "--follow") as run:
        wait_until(lambda: run.get("/status")["errors"] == 3)
        run.inject("till.py", _INJECTED)
        run.call("PATCH", "/monitors/Shop", {"params": {"label": "placed"}})
        run.call("DELETE", "/monitors/Threshold")
        run.call("POST", "/snapshot")
        append(file, "Order,16,f,4\nPayment,15,e,\nOrder,y,g,1\n")
        run.send({"type": "Order", "id": "sent", "units": 5})
        wait_until(lambda: run.get("/status")["errors"] == 4)
    append(file, "Payment,20,f,\nOrder,40,h,8\n")
    entry = '{"type": "Order", "id": "mended", "units": 10}'
    correlator(folder, "errors", "resubmit", "app.toml", "2", "--as", entry)
    (folder / "printed.jsonl").touch()
    whole = shutil.copytree(folder, folder.with_name("whole"))
    (folder / "expected.txt").write_text(stored_runs.resumed(whole)[0])


def make_servers(folder):
    """Each source has one order in the snapshot, and one in the input log."""
    stored_runs.add_order(folder, 1)
    with listening(folder, "app.toml") as run:
        wait_until(lambda: run.get("/status")["events"] == 1)
        stored_runs.post_order(folder, 2)
        run.call("POST", "/snapshot")
        stored_runs.add_order(folder, 3)
        wait_until(lambda: run.get("/status")["events"] == 3)
        stored_runs.post_order(folder, 4)


def main():
    target = HERE / str(FORMAT_VERSION)
    if target.exists():
        sys.exit(f"{target} exists already")
    for name, make in (("files", make_files), ("live", make_live), ("servers", make_servers)):
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(HERE / "apps" / name, Path(scratch, "app"))
            make(folder)
            correlator(folder, "state", "backup", "state", "compact")
            shutil.rmtree(folder / "state")
            os.rename(folder / "compact", folder / "state")
            shutil.copytree(folder, target / name, ignore=shutil.ignore_patterns(*_LEFT_OUT))


if __name__ == "__main__":
    main()
