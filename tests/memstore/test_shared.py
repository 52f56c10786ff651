"""The coordinator's part: snapshots, a `path`, and a kill between any two of its steps."""

import itertools
import os
import signal
import subprocess
import sys
from contextlib import closing

import lmdb
import msgspec
import pytest

from correlator import Monitor, StateError
from correlator.memstore.database import Database
from correlator.memstore.layout import pack_record
from correlator.memstore.settings import Settings
from correlator.memstore.shared import SharedStore
from correlator.persistence.snapshots import MemorySnapshots, Update
from correlator.runtime.storing.codec import Codec
from correlator.testing import Harness

KEY = b"t\0n"


def count_in(database):
    record = database.read(KEY)
    return Codec.unpack(record)[2] if record else 0


def add(database, amount, key=KEY):
    with database.transaction():
        database.write(key, pack_record(Codec(), key, "", count_in(database) + amount, None))


class Runs:
    """Runs over one `path`. Closing one without finishing it leaves what a kill would."""

    def __init__(self, folder):
        self.folder, self.numbers = folder, itertools.count()

    def start(self, snapshots, path="store"):
        scratch = self.folder / f"scratch{next(self.numbers)}"
        scratch.mkdir()
        saved = snapshots and (snapshots.rows("") or None)
        return closing(SharedStore(Settings(path), self.folder, scratch, saved, bool(snapshots)))

    def kept(self):
        return Database.open(self.folder / "store", 1 << 30, sync=False)


@pytest.fixture
def runs(tmp_path):
    return Runs(tmp_path)


def snapshot(shared, snapshots):
    snapshots.commit({"": Update(*shared.changes())})


def test_a_snapshot_takes_only_the_rows_that_changed(runs):
    with runs.start(MemorySnapshots(), path=None) as shared:
        for number in range(100):
            add(shared.live, 1, b"t\0%d" % number)
        shared.changes()
        assert shared.changes() == ([], [])
        add(shared.live, 1)
        with shared.live.transaction():
            shared.live.write(b"t\0005", None)
        delete, put = shared.changes()
        assert (delete, [key for key, _ in put if key]) == ([b"t\0005"], [KEY])


@pytest.mark.parametrize("kills", list(itertools.product(range(4), repeat=2)), ids=str)
def test_no_write_or_edit_is_lost_or_doubled_wherever_a_run_is_killed(runs, kills):
    snapshots, expected = MemorySnapshots(), 0
    for steps in (*kills, 3):
        with runs.start(snapshots) as shared:
            assert count_in(shared.live) == expected
            if steps >= 1:
                add(shared.live, 1)
            if steps >= 2:
                snapshot(shared, snapshots)
                expected += 1
            if steps >= 3:
                shared.finish()
        if steps >= 3 or not snapshots.rows(""):
            with runs.kept() as kept:
                add(kept, 100)
            expected += 100
    for _ in range(2):  # with no new input
        with runs.start(snapshots) as shared:
            shared.finish()
    with runs.kept() as kept:
        assert count_in(kept) == expected


def test_two_state_directories_take_turns_with_a_path(runs):
    one, other = MemorySnapshots(), MemorySnapshots()
    for snapshots in (one, other, None, one, other):
        with runs.start(snapshots) as shared:
            add(shared.live, 1)
            if snapshots:
                snapshot(shared, snapshots)
            shared.finish()
    with runs.kept() as kept:
        assert count_in(kept) == 5


def test_a_path_that_changed_under_an_unfinished_run_is_refused(runs):
    snapshots = MemorySnapshots()
    with runs.start(snapshots) as shared:
        add(shared.live, 1)
        snapshot(shared, snapshots)
    with runs.kept() as kept:
        add(kept, 100)
    with pytest.raises(StateError, match=r"was changed while .* move .*store away"):
        runs.start(snapshots)
    (runs.folder / "store").rename(runs.folder / "aside")
    with runs.start(snapshots) as shared:
        assert count_in(shared.live) == 1


def test_a_path_serves_one_run_at_a_time(runs):
    with runs.start(None), pytest.raises(StateError, match="in use by another run"):
        runs.start(None)


def test_other_formats_are_refused(runs):
    with runs.start(None) as shared:
        shared.live.write_local(b"\xffformat", b"2")
    with pytest.raises(StateError, match="format 2, and this release reads up to 1"):
        runs.start(None)
    file = str(runs.folder / "store/memstore.mdb")
    with lmdb.open(file, subdir=False) as environment, environment.begin(write=True) as transaction:
        transaction.delete(b"\xffformat")
    with pytest.raises(StateError, match="is not a MemoryStore"):
        runs.start(None)
    (runs.folder / "store/memstore.mdb").write_bytes(b"x" * 10_000)
    with pytest.raises(StateError, match="cannot use"):
        runs.start(None)
    snapshots = MemorySnapshots()
    snapshots.commit({"": Update([], [(b"", msgspec.msgpack.encode({"format": 2}))])})
    with pytest.raises(StateError, match="the snapshot has MemoryStore format 2"):
        runs.start(snapshots, path=None)


def killed_while(shared, doing):
    code = f"""if True:
        import os, pathlib, sys
        from correlator.memstore.database import Database
        database = Database.open(pathlib.Path(sys.argv[1]), 1 << 30, False)
        {doing}
        os.kill(os.getpid(), 9)
    """
    ended = subprocess.run([sys.executable, "-c", code, shared.live.path.parent])
    assert ended.returncode == -signal.SIGKILL


def test_a_killed_writer_leaves_no_lock_and_no_write(runs):
    with runs.start(None) as shared:
        add(shared.live, 1)
        killed_while(shared, f"database.begin(); database.write({KEY}, None)")
        add(shared.live, 1)
        assert count_in(shared.live) == 2


def test_a_killed_reader_does_not_make_the_file_grow(runs):
    with runs.start(None) as shared:
        add(shared.live, 1)
        killed_while(shared, "rows = database.rows(); next(rows)")
        for epoch in range(2000):
            shared.advance(epoch)
            add(shared.live, 1)
        assert os.path.getsize(shared.live.path) < 100 * os.sysconf("SC_PAGESIZE")


class Idle(Monitor):
    pass


def test_a_backup_serves_as_a_path(store, table, tmp_path):
    for table["k"] in (1, 2):
        store.backup(tmp_path / "copy")
    with pytest.raises(RuntimeError, match="inside a transaction"), store.transaction():
        store.backup(tmp_path / "copy")
    with closing(Harness(Idle, plugins={"memstore": {"path": str(tmp_path / "copy")}})) as other:
        assert other.store.table("t") == {"k": 2}
        with pytest.raises(FileExistsError, match="has been used as a store"):
            store.backup(tmp_path / "copy")
