import pytest

from correlator import StateError
from correlator.persistence.input_log import FOLDER_NAME, InputLog, copying


def filled(folder, records, marks=()):
    log = InputLog(folder)
    assert list(log.read(0)) == []
    for number, record in enumerate(records, 1):
        log.append(record)
        if number in marks:
            log.mark()
    log.close()
    return log


def records_of(folder, after=0):
    return [record for _, record in InputLog(folder).read(after)]


def test_a_tail_torn_at_any_byte_costs_only_its_record_and_the_log_goes_on(tmp_path):
    filled(tmp_path, [b"first", b"second"])
    [path] = tmp_path.iterdir()
    whole = path.read_bytes()
    start = whole.index(b"first") + 5
    for cut in range(start, len(whole)):
        for rubbish in (b"", b"\0" * 50):
            for each in tmp_path.iterdir():
                each.unlink()
            path.write_bytes(whole[:cut] + rubbish)
            log = InputLog(tmp_path)
            assert list(log.read(0)) == [(1, b"first")]
            log.append(b"again")
            log.close()
            assert records_of(tmp_path) == [b"first", b"again"]


def test_damage_at_any_byte_before_the_last_record_is_refused_and_left_alone(tmp_path):
    filled(tmp_path, [b"first", b"second", b"third"])
    [path] = tmp_path.iterdir()
    whole = path.read_bytes()
    for at in range(whole.index(b"second") + 6):
        damaged = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        path.write_bytes(damaged)
        with pytest.raises(StateError, match="fails its checksum"):
            records_of(tmp_path)
        assert path.read_bytes() == damaged


def test_only_the_last_file_may_be_short_and_none_may_be_missing(tmp_path):
    filled(tmp_path, [bytes(70_000)] * 3, marks=(1, 2))
    first, second, _ = sorted(tmp_path.iterdir())
    second.unlink()
    with pytest.raises(StateError, match="records from 2 to 2 are gone"):
        records_of(tmp_path)
    assert len(records_of(tmp_path, after=2)) == 1
    first.write_bytes(first.read_bytes()[:-1])
    with pytest.raises(StateError, match="fails its checksum"):
        records_of(tmp_path)


def test_trimming_keeps_what_no_snapshot_covers(tmp_path):
    records = [bytes([n]) * 40_000 for n in range(7)]
    log = filled(tmp_path, records, marks=(2, 4, 6))
    log.trim(5)
    assert len(list(tmp_path.iterdir())) == 2
    assert records_of(tmp_path, after=5) == records[5:]


def test_a_copy_has_the_files_that_are_trimmed_while_the_snapshot_is_copied(tmp_path):
    records = [bytes([n]) * 70_000 for n in range(3)]
    log = filled(tmp_path / "state" / FOLDER_NAME, records, marks=(1, 2))
    filled(tmp_path / "copy" / FOLDER_NAME, [b"of another run"] * 9, marks=(1,))
    with copying(tmp_path / "state", tmp_path / "copy"):
        log.trim(3)
    assert records_of(tmp_path / "copy" / FOLDER_NAME) == records
