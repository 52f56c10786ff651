"""State and the store under `ulimit -v`."""

import resource
import subprocess
import sys

import pytest

from support.running import correlator, rows, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs a limit that is enforced")

MONITORS = """
from correlator import Event, Session, on

class Sale(Event):
    shop: str

class Shop(Session):
    correlate_by = "shop"
    sales: int = 0

    @on(Sale)
    def count(self, sale):
        self.sales += 1
        total = self.store.table("t").mutate("all", lambda n: n + 1, default=0)
        self.emit(Sale(f"{self.sales} of {total}"))
"""
# With 400 MB to spare a map starts at some 65 MB, so each of these outgrows its first.
LIMITED = """
import pathlib, resource, subprocess, sys
from correlator.memstore.database import Database
from correlator.persistence.lmdb_snapshots import LmdbSnapshots
from correlator.persistence.snapshots import Update
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20), resource.RLIM_INFINITY))
here, value = pathlib.Path(), bytes(100_000)
"""
SNAPSHOTS = """
store = LmdbSnapshots(here, writable=True, sync=False)
store.commit({"a": Update([], [(b"1", b"x"), (b"2", b"y")])})
begun = store.rows("a")
assert next(begun) == (b"1", b"x")
store.commit({"b": Update([], ((n.to_bytes(2), value) for n in range(900)))})
assert list(begun) == [(b"2", b"y")]
assert sum(row == value for _, row in store.rows("b")) == 900
"""
STORE = """
from correlator.memstore.layout import pack_record
from correlator.runtime.storing.codec import Codec
record = pack_record(Codec(), b"t\\0", "", value, None)
store = Database.open(here, 64 << 30, sync=False)
if sys.argv[1:]:
    for n in range(900):
        store.fill([(b"t\\0%d" % n, record)])
else:
    subprocess.run([sys.executable, __file__, "as the writer"], check=True)
    assert value in store.read(b"t\\0" b"899")
    assert len([key for key, _ in store.rows(b"t\\0")]) == 900
"""


@pytest.mark.parametrize("state", ["state", "sqlite:///state.db"])
def test_a_run_and_its_recovery_need_only_a_few_gigabytes(tmp_path, state):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))

    command = ["run", "shop.py", "--input", "in.jsonl", "--output", "out.jsonl", "--memstore"]
    for count in 1, 2:
        sales = [{"type": "Sale", "time": n, "shop": "a"} for n in range(count)]
        write(tmp_path, shop_py=MONITORS, in_jsonl=sales)
        correlator(tmp_path, *command, "--state", state, preexec_fn=limit)
    assert [row["shop"] for row in rows(tmp_path / "out.jsonl")] == ["1 of 1", "2 of 2"]


@pytest.mark.parametrize("script", [SNAPSHOTS, STORE], ids=["snapshots", "store"])
def test_a_map_grows_with_its_file(tmp_path, script):
    write(tmp_path, limited_py=LIMITED + script)
    subprocess.run([sys.executable, "limited.py"], cwd=tmp_path, check=True)
