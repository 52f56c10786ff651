"""Whatever is damaged in a snapshot file, each row comes back as it was, or the file is refused."""

import random
from contextlib import closing

import pytest

from correlator import StateError
from correlator.persistence.directory import StateDirectory
from correlator.persistence.lmdb_pages import looks_sound
from correlator.persistence.lmdb_snapshots import FILE_NAME, LmdbSnapshots
from correlator.persistence.snapshots import Update

PAGE = 4096
ROWS = {b"key-%05d" % n: b"v" * (70_000 if n == 200 else 60 + n % 7) for n in range(1500)}


def some_rows(chance):
    return {"space": Update([], chance.sample(sorted(ROWS.items()), 20))}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    with closing(LmdbSnapshots(folder, writable=True)) as snapshots:
        snapshots.commit({"space": Update([], ROWS.items())})
        for seed in range(5):
            snapshots.commit(some_rows(random.Random(seed)))
    return folder / FILE_NAME


def damaged(data, chance):
    data = bytearray(data)
    page = PAGE * chance.randrange(2, len(data) // PAGE)
    node = page + int.from_bytes(data[page + 16 : page + 18], "little") % (PAGE - 24)
    if size := chance.choice([PAGE, 512, 0, 0, 0, 0]):
        at = page + size * chance.randrange(PAGE // size)
        data[at : at + size] = chance.choice([bytes(size), chance.randbytes(size)])
    else:  # in the page's head, its first offsets, or a row's sizes and key
        data[chance.choice([page, node]) + chance.randrange(24)] ^= 1 << chance.randrange(8)
    return data


def test_a_sound_file_needs_no_more_than_the_quick_look(sound):
    assert looks_sound(sound, PAGE)


def test_no_row_is_hidden_or_changed(sound, tmp_path):
    refusals = 0
    for seed in range(250):
        chance, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        (folder / FILE_NAME).write_bytes(damaged(sound.read_bytes(), chance))
        try:
            with closing(StateDirectory(folder)) as state:
                assert all(state.snapshots.get("space", key) == ROWS[key] for key in ROWS), seed
                state.snapshots.commit(some_rows(chance))
                assert dict(state.snapshots.rows("space")) == ROWS, seed
        except StateError as error:
            assert "is damaged" in str(error), seed
            refusals += 1
        (folder / FILE_NAME).unlink()
    assert 100 < refusals < 250


def test_a_row_with_a_damaged_key_is_not_taken_to_be_absent(sound, tmp_path):
    (tmp_path / FILE_NAME).write_bytes(sound.read_bytes().replace(b"key-00700", b"key-0070/"))
    with closing(StateDirectory(tmp_path)) as state:
        assert state.snapshots.get("space", b"key-00300a") is None
        with pytest.raises(StateError, match="fails its checksum"):
            state.snapshots.get("space", b"key-00700")
    with pytest.raises(StateError, match="fails its checksum"):
        LmdbSnapshots(tmp_path, writable=False, check="rows")
