import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import closing
from importlib import import_module
from itertools import count, islice
from pathlib import Path

import msgpack
import pytest

from correlator import ConfigError, StateError
from correlator.adapters.live.rotation import CODECS, rotated_from
from correlator.adapters.live.transport import make_transport
from correlator.adapters.settings import SourceSettings
from support.live import append


class Follower:
    def __init__(self, path):
        self.path, self.positions, self.transport = path, {}, None

    def start(self):
        self.close()
        self.transport = make_transport(SourceSettings(path=str(self.path), follow=True))
        self.transport.check(self.positions)
        self.transport.open(self.positions)

    def read(self):
        """All that is there, with < where a file begins and > where it ends."""
        text = ""
        while (received := self.transport.read(0)) is not None:
            self.positions = {"": msgpack.unpackb(msgpack.packb(received.position))}
            text += "<" * received.begins + received.data.decode() + ">" * received.ends
        return text

    def close(self):
        if self.transport:
            self.transport.close()


@pytest.fixture
def follower(tmp_path):
    append(tmp_path / "app.jsonl", "one\n")
    with closing(Follower(tmp_path / "app.jsonl")) as follower:
        follower.start()
        assert follower.read() == "<one\n"
        yield follower


def rotate(path, age):
    """As logrotate does. The file that is moved away was last written `age` seconds ago."""
    first = path.with_name(path.name + ".1")
    if first.exists():
        first.rename(path.with_name(path.name + ".2"))
    path.rename(first)
    os.utime(first, (1e9 - age, 1e9 - age))
    return first


def test_the_old_file_is_read_until_the_writer_turns_to_the_new(follower):
    old = rotate(follower.path, 0)
    follower.path.touch()
    assert follower.read() == ""
    append(old, "two\n")
    assert follower.read() == "two\n"
    append(old, "three")
    append(follower.path, "four\n")
    assert follower.read() == "three><four\n"


@pytest.mark.parametrize("restart", [False, True])
def test_two_rotations_between_looks_lose_nothing(follower, restart):
    append(follower.path, "two\n")
    rotate(follower.path, 20)
    append(follower.path, "three\n")
    rotate(follower.path, 10)
    append(follower.path, "four\n")
    append(follower.path.with_name("app.jsonl.out"), "not a rotated file\n")
    if restart:
        follower.start()
    assert follower.read() == "two\n><three\n><four\n"


@pytest.mark.parametrize("new", ["a\n", "longer than before\n"])
def test_a_truncated_file_is_read_from_its_start(follower, new):
    follower.path.write_text(new)
    assert follower.read() == "<" + new


@pytest.mark.parametrize("restart", [False, True])
def test_rows_that_were_copied_away_before_a_truncation_are_found(follower, restart):
    append(follower.path, "two\n")
    shutil.copy(follower.path, follower.path.with_name("app.jsonl.1"))
    follower.path.write_text("three\n")
    if restart:
        follower.start()
    assert follower.read() == "two\n><three\n"


def test_a_restart_goes_on_in_the_same_file_or_in_a_restored_copy(follower):
    follower.path.rename(follower.path.with_name("elsewhere"))
    append(follower.path, "one\ntwo\n")
    follower.start()
    assert follower.read() == "two\n"


def test_a_longer_copy_in_place_of_the_file_gives_only_its_new_rows(follower):
    append(follower.path.with_name("draft"), "one\ntwo\n")
    follower.path.with_name("draft").rename(follower.path)
    assert follower.read() == "two\n"


def test_an_older_file_that_starts_alike_is_not_taken_for_a_copy(follower):
    older = follower.path.with_name("app.jsonl.1")
    append(older, "one\nread long ago\n")
    os.utime(older, (1e9, 1e9))
    follower.path.write_text("new\n")
    assert follower.read() == "<new\n"


def test_a_file_that_changed_while_no_run_followed_it_is_refused(follower):
    follower.path.write_text("One\ntwo\n")
    with pytest.raises(StateError, match="differs from the input"):
        follower.start()


def test_a_path_in_no_folder_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="there is no folder"):
        Follower(tmp_path / "typo" / "app.jsonl").start()


def test_the_rotated_file_of_another_writer_is_left_alone(tmp_path):
    append(tmp_path / "worker1.jsonl", "one\n")
    with closing(Follower(tmp_path / "worker1.jsonl")) as follower:
        follower.start()
        follower.read()
        rotate(follower.path, 20)
        append(tmp_path / "worker10.jsonl.1", "not ours\n")
        append(follower.path, "two\n")
        assert follower.read() == "><two\n"


def test_a_file_that_is_compressed_while_it_is_read_leads_on_to_the_next_rotated_one(follower):
    old = rotate(follower.path, 20)
    old.rename(old.with_name("app.jsonl.2"))
    old.with_name("app.jsonl.2").unlink()
    append(follower.path.with_name("app.jsonl.2.gz"), "not text\n")
    append(follower.path, "two\n")
    rotate(follower.path, 10)
    append(follower.path, "three\n")
    assert follower.read() == "><two\n><three\n"


def test_files_that_were_rotated_within_one_tick_of_the_file_system_are_all_read(follower):
    for text in "two\n", "three\n":
        rotate(follower.path, 0)
        append(follower.path, text)
    assert follower.read() == "><two\n><three\n"


def test_a_file_that_stays_away_is_not_said_to_be_back(follower, monkeypatch):
    monkeypatch.setattr("correlator.adapters.live.followed_file._MISSING_FOR", 0.05)
    rotate(follower.path, 0)
    with pytest.raises(FileNotFoundError):
        follower.transport.read(10)
    follower.transport.close()
    follower.transport.open(follower.positions)
    with pytest.raises(FileNotFoundError):
        follower.transport.read(0)


def test_no_file_is_passed_over_while_the_writer_is_renaming_them(follower):
    writer = f"""if True:
        import logging.handlers
        log = logging.handlers.RotatingFileHandler({str(follower.path)!r}, "a", 100, 100)
        for n in range(2000):
            log.emit(logging.makeLogRecord({{"msg": n}}))
    """
    text = ""
    with subprocess.Popen([sys.executable, "-c", writer]) as process:
        while process.poll() is None:
            text += follower.read()
    assert re.findall(r"\d+", text + follower.read()) == [str(n) for n in range(2000)]


def rollover(path, text, modified):
    """As RotatingFileHandler does, a step at a time. All are rotated within one tick."""
    for number in range(9, -1, -1):
        if (old := path.with_name(f"{path.name}.{number}") if number else path).exists():
            os.utime(old, (modified, modified))
            yield old.rename(path.with_name(f"{path.name}.{number + 1}"))
    yield append(path, text)


def read_with_renames(folder, patch, at, first, rotated, restart, renames):
    """The writer takes `renames` steps just before the follower's use of a name numbered `at`."""
    folder.mkdir()
    append(path := folder / "app.jsonl", first)
    with closing(Follower(path)) as follower:
        follower.start()
        text = follower.read()
        append(path, "2\n")
        modified = time.time() + 60
        for row in rotated:
            list(rollover(path, f"{row}\n", modified))
        uses, steps = count(), rollover(path, "6\n", modified)

        def interrupted(call):
            def use(*args, **kwargs):
                if next(uses) == at:
                    list(islice(steps, renames))
                return call(*args, **kwargs)

            return use

        with patch.context() as during:
            for owner, name in (os, "stat"), (Path, "open"), (Path, "iterdir"):
                during.setattr(owner, name, interrupted(getattr(owner, name)))
            if restart:
                follower.start()
            text += follower.read()
        list(steps)
        return text + follower.read(), next(uses) > at


@pytest.mark.parametrize(
    ("first", "rotated", "restart", "renames"),
    [
        ("1\n", "345", False, 1),
        ("1\n", "345", False, 3),
        ("1\n", "3", True, 1),
        ("", "3", True, 3),
        ("", "", True, 2),
    ],
)
def test_a_rotation_at_any_step_of_the_follower_loses_nothing(
    tmp_path, monkeypatch, first, rotated, restart, renames
):
    for at in count():
        text, was_reached = read_with_renames(
            tmp_path / str(at), monkeypatch, at, first, rotated, restart, renames
        )
        assert text.lstrip(">") == f"<{first}" + "><".join(f"{n}\n" for n in f"2{rotated}6"), at
        if not was_reached:
            break
    assert at > 5


def test_the_names_of_rotated_files():
    for name in (
        "a.log.1.gz",
        "a.12.log",
        "a.log-20260302",
        "a-2026-03-02.log",
        "a.log.2026-03-02_10",
    ):
        assert Path("a.log") in rotated_from(Path(name))
    for name in "a-2.log", "a1.log", "a.log.gz", "a-2026.log", "a.log.out":
        assert Path("a.log") not in rotated_from(Path(name))


def compress(path, suffix=".gz"):
    codec, status = import_module(f"compression.{CODECS[suffix]}"), path.stat()
    packed = path.with_name(path.name + suffix)
    packed.write_bytes(codec.compress(path.read_bytes()))
    os.utime(packed, ns=(status.st_mtime_ns,) * 2)
    path.unlink()


def rotate_away(path, number, suffix=".gz"):
    """Each is a second newer than the one before it."""
    old = path.rename(path.with_name(f"{path.name}.{number}"))
    os.utime(old, (old.stat().st_mtime + 10 - number,) * 2)
    path.touch()
    compress(old, suffix)


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
@pytest.mark.parametrize("restart", [False, True])
def test_rotated_files_that_are_compressed_are_read_in_order(follower, restart, suffix):
    for number, text in (3, "two\n"), (2, ""), (1, "three\n"):
        append(follower.path, text)
        rotate_away(follower.path, number, suffix)
    append(follower.path, "four\n")
    if restart:
        follower.start()
    assert follower.read() == "two\n><three\n><four\n"


def test_a_file_that_is_being_compressed_is_read_once(follower):
    old = rotate(follower.path, 20)
    append(follower.path, "two\n")
    newer = rotate(follower.path, 10)
    shutil.copy2(newer, old.with_name("spare"))
    compress(newer)
    old.with_name("spare").rename(newer)
    append(follower.path, "three\n")
    assert follower.read() == "><two\n><three\n"


@pytest.mark.parametrize("truncates", [False, True])
def test_a_file_that_was_seen_to_go_does_not_block_a_restart(follower, truncates):
    if not truncates:
        follower.path.unlink()
    follower.path.write_text("")
    assert follower.read() == ""
    follower.start()
    assert follower.read() == ""
    follower.close()
    append(follower.path, "two\n")
    follower.start()
    assert follower.read() == "<two\n"


def test_a_file_that_was_empty_when_the_run_ended_may_be_filled_and_rotated(tmp_path):
    append(tmp_path / "app.jsonl", "before the first run\n")
    rotate(tmp_path / "app.jsonl", 0).with_name("app.jsonl").touch()
    with closing(Follower(tmp_path / "app.jsonl")) as follower:
        follower.start()
        assert follower.read() == ""
        append(follower.path, "one\n")
        rotate_away(follower.path, 2)
        append(follower.path, "two\n")
        follower.start()
        assert follower.read() == "<one\n><two\n"


@pytest.mark.parametrize("how", ["truncated", "deleted", "backed up"])
def test_a_file_that_is_written_again_bit_by_bit_gives_only_its_new_rows(follower, how):
    append(follower.path, "".join(f"{n}\n" for n in range(3000)))
    follower.read()
    content = follower.path.read_text()
    if how != "truncated":
        follower.path.rename(backup := follower.path.with_name("app.jsonl~"))
        backup.unlink() if how == "deleted" else None
    for size in 0, 2, 5000, len(content):
        follower.path.write_text(content[:size])
        assert follower.read() == ""
    append(follower.path, "new\n")
    assert follower.read() == "new\n"


def test_a_rewrite_that_stays_shorter_is_read_from_its_start(follower):
    append(follower.path, "two\n" * 2000)
    follower.read()
    os.truncate(follower.path, 6000)
    assert follower.read() == ""
    os.utime(follower.path, (1e9, 1e9))
    assert follower.read() == "<" + follower.path.read_text()


def test_the_rows_after_a_rotation_are_new_however_alike(follower):
    rotate(follower.path, 0)
    append(follower.path, "one\n")
    assert follower.read() == "><one\n"


def test_the_hole_that_a_truncation_leaves_is_passed_over(follower):
    follower.path.write_bytes(bytes(300_000) + b"two\n")
    assert follower.read() == "<two\n"


def test_a_position_of_release_0_1_goes_on(follower):
    inode, modified, *rest = follower.positions[""][:5]
    follower.positions = {"": [inode, int(modified), *rest]}
    append(follower.path, "two\n")
    follower.start()
    assert follower.read() == "two\n"
