import csv
import gzip
import json
import os
import random
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from msgspec import field

from correlator.adapters.files.output import make_encoder, split_records
from correlator.adapters.files.output_file import OutputFiles, OutputInUse
from correlator.adapters.files.sink import FileSink, StreamSink, is_durable, resumption
from correlator.adapters.settings import SinkSettings, SourceSettings
from correlator.runtime.errors import ConfigError, CorrelatorError, StateError
from correlator.runtime.events import Event


class Note(Event, tag="output.Note"):
    text: str


class Full(Event, tag="output.Full"):
    text: str = field(name="the text")
    number: float
    flag: bool
    money: Decimal
    when: datetime
    nested: dict[str, list[int]]
    nothing: int | None


NAMES = ["out.jsonl", "out.csv", "out.tsv", "out.jsonl.gz", "out.csv.gz"]
TEXTS = ["=1+1", "'=1", "''-", "'tis", "@a", "+1", "\tx", "\rx", 'a,"b"\n\u2028c', "", " é "]


@contextmanager
def opened(path, saved=None, **options):
    settings = SinkSettings(path=str(path))
    with closing(OutputFiles()) as files:
        committed = resumption(settings, saved, files).committed
        yield FileSink(settings, files, committed, **options)


def encoded(path, *events):
    return make_encoder(SinkSettings(path=str(path)))(list(events))


def write(path, *epochs, saved=None):
    """Writes each epoch, and returns the position before the first and after each."""
    with opened(path, saved) as sink:
        commits = [sink.position()]
        for events in epochs:
            sink.write(encoded(path, *events))
            commits.append(sink.position())
        return commits


@pytest.mark.parametrize("name", NAMES)
def test_output_reads_back(run, tmp_path, name):
    when = datetime(2024, 1, 2, tzinfo=UTC)
    events = [
        Full(text, -1.234, n % 2 == 0, Decimal("-1.10"), when, {"a": [n]}, None, time=n + 0.125)
        for n, text in enumerate(TEXTS)
    ]
    write(path := tmp_path / "new" / "folder" / name, events[:4], events[4:])
    assert run(SourceSettings(path=str(path)), Full).events == events


def test_csv_has_one_header_and_no_formulas(tmp_path):
    write(tmp_path / "a.csv", [Note("=A1", time=-1.5)], [Note("-2", time=2.0)])
    assert list(csv.reader((tmp_path / "a.csv").read_text().splitlines())) == [
        ["type", "time", "text"],
        ["output.Note", "-1.5", "'=A1"],
        ["output.Note", "2.0", "'-2"],
    ]


def test_csv_refuses_a_type_with_other_columns(tmp_path):
    class Other(Event, tag="output.Other"):
        size: int

    with pytest.raises(CorrelatorError, match=r"a\.csv .*output\.Other.*events = "):
        write(tmp_path / "a.csv", [Note("a", time=1)], [Other(1, time=2)])


@pytest.mark.parametrize("name", NAMES)
def test_a_restore_at_any_commit_gives_the_same_bytes(tmp_path, name):
    path = tmp_path / name
    epochs = [[], [Note("a", time=1)], [], [Note("b", time=2), Note("c", time=3)]]
    commits = write(path, *epochs)
    whole = path.read_bytes()
    for done, saved in enumerate(commits):
        path.write_bytes(whole + b"never committed")
        write(path, *epochs[done:], saved=saved)
        assert path.read_bytes() == whole


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_records_of_several_encoders_can_be_reordered(run, tmp_path, name):
    settings = SinkSettings(path=str(tmp_path / name))
    events = [Note(text, time=1) for text in TEXTS]
    records = [
        record
        for part in (events[:5], events[5:])
        for record in split_records(make_encoder(settings)(part))
    ]
    with opened(settings.path) as sink:
        sink.write(b"".join(reversed(records)))
    assert run(SourceSettings(path=settings.path), Note).events == events[::-1]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
@pytest.mark.parametrize("value", [object(), "\ud800"])
def test_an_event_with_no_form_raises(name, value):
    with pytest.raises((TypeError, ValueError)):
        make_encoder(SinkSettings(path=name))([Note(value, time=1)])


@pytest.mark.parametrize(
    ("content", "message"), [(None, "is missing"), (b"{", "is shorter"), (b"x" * 99, "has changed")]
)
def test_a_file_that_is_not_as_committed_is_refused_untouched(tmp_path, content, message):
    saved = write(path := tmp_path / "a.jsonl", [Note("a", time=1)])[-1]
    path.unlink() if content is None else path.write_bytes(content)
    (tmp_path / "a.jsonl.1").write_text("an older archive" * 9)
    with pytest.raises(StateError, match=rf"a\.jsonl {message}"):
        write(path, saved=saved)
    assert (path.read_bytes() if path.exists() else None) == content


def test_a_fresh_run_replaces_the_file(tmp_path):
    (path := tmp_path / "a.jsonl.gz").write_text("old")
    resumption(SinkSettings(path=str(path)), None, OutputFiles())
    assert path.read_text() == "old"
    write(path)
    assert path.read_bytes().startswith(b"\x1f\x8b")
    assert gzip.decompress(path.read_bytes()) == b""


def test_streams_and_devices_are_not_durable(capsysbinary):
    for note in Note("a", time=1.0), Note("b", time=2.0):
        with closing(StreamSink(SinkSettings(path="-"))) as sink:
            sink.write(encoded("-", note))
    assert capsysbinary.readouterr().out.splitlines() == [
        b'{"type":"output.Note","text":"a","time":1.0}',
        b'{"type":"output.Note","text":"b","time":2.0}',
    ]
    assert not any(map(is_durable, ["-", os.devnull]))


def test_a_place_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for path, message in (tmp_path, "is a folder"), (tmp_path / "file" / "a.csv", "not a folder"):
        with pytest.raises(ConfigError, match=message):
            resumption(SinkSettings(path=str(path)), None, OutputFiles())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_names_the_file():
    with (
        closing(StreamSink(SinkSettings(path="/dev/full"))) as sink,
        pytest.raises(CorrelatorError, match="cannot write /dev/full: No space"),
    ):
        sink.write(encoded("-", Note("a", time=1)))


def rotate(path, number, how):
    archive = Path(f"{path}.{number:03}" + ".gz" * ("compress" in how))
    if how == "copytruncate":
        archive.write_bytes(path.read_bytes())
        os.truncate(path, 0)
    elif how == "compress":
        archive.write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    else:
        path.rename(archive)
        if how == "create":
            path.touch()


def texts_in(path):
    """Of the archives and then the file, each of which must stand alone."""
    texts = []
    for file in [*sorted(path.parent.glob(f"{path.name}.*")), path]:
        data = file.read_bytes()
        while data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        lines = data.decode().splitlines()
        rows = csv.DictReader(lines) if ".csv" in path.name else map(json.loads, lines)
        texts += [row["text"] for row in rows]
    return texts


WAYS = ["rename", "create", "copytruncate", "compress"]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.csv.gz"])
@pytest.mark.parametrize("how", WAYS)
def test_a_rotated_file_goes_on_at_its_path(tmp_path, name, how):
    path, changes = tmp_path / name, []
    with opened(path, rotated=changes.append) as sink:
        for number in range(3):
            sink.write(encoded(path, Note(str(number), time=1)))
            rotate(path, number, how)
        sink.follow()
    assert texts_in(path) == ["0", "1", "2"]
    assert changes == [{"copytruncate": "truncated", "compress": "deleted"}.get(how, "renamed")] * 3


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.csv.gz"])
@pytest.mark.parametrize("seed", range(15))
def test_rotations_and_crashes_in_any_order_give_each_event_once(tmp_path, name, seed):
    path, choose, rotations = tmp_path / name, random.Random(seed), 0
    saved, committed = write(path, [Note("0", time=1)])[-1], 1
    while committed < 40:
        with opened(path, saved, has_snapshots=True) as sink:
            count = committed
            for step in choose.choices(["write", "commit", "rotate"], [4, 2, 1], k=8):
                if step == "write":
                    numbers = range(count, count := count + choose.randint(1, 3))
                    sink.write(encoded(path, *(Note(str(n), time=1) for n in numbers)))
                elif step == "commit":
                    saved, committed = sink.position(), count
                    if choose.random() < 0.3:
                        break
                    sink.release()
                elif path.exists():
                    rotate(path, rotations := rotations + 1, choose.choice(WAYS))
    with opened(path, saved, has_snapshots=True) as sink:
        sink.write(encoded(path, *(Note(str(n), time=1) for n in range(committed, 99))))
        sink.release()
    assert texts_in(path) == list(map(str, range(99)))


def test_output_that_differs_from_the_archive_is_not_left_out(tmp_path):
    path = tmp_path / "out.jsonl"
    saved = write(path, [Note("a", time=1)], [Note("b", time=1), Note("c", time=1)])[1]
    rotate(path, 1, "rename")
    with opened(path, saved, has_snapshots=True) as sink:
        sink.write(encoded(path, *(Note(text, time=1) for text in "bdc")))
        sink.release()
    assert texts_in(path) == list("abcdc")


def test_an_archive_that_is_put_back_is_not_cut(tmp_path):
    with opened(path := tmp_path / "out.jsonl", has_snapshots=True) as sink:
        sink.write(encoded(path, Note("a", time=1)))
        rotate(path, 1, "rename")
        saved = sink.position()
    (tmp_path / "out.jsonl.001").replace(path)
    with pytest.raises(StateError, match="has changed"):
        write(path, saved=saved)
    assert texts_in(path) == ["a"]


def test_another_output_with_the_same_rows_is_no_archive(tmp_path):
    path, other = tmp_path / "out.jsonl", tmp_path / "out-2.jsonl"
    saved = write(path, [Note("a", time=1)])[-1]
    path.rename(other)
    settings = SinkSettings(path=str(path))
    assert resumption(settings, saved, OutputFiles()).archive == other
    with pytest.raises(StateError, match="is missing"):
        resumption(settings, saved, OutputFiles([str(other)]))


def test_a_file_that_was_cut_in_a_line_goes_on_in_a_new_line(tmp_path):
    with opened(path := tmp_path / "out.jsonl") as sink:
        sink.write(encoded(path, Note("a", time=1.0)))
        os.truncate(path, 3)
        sink.write(line := encoded(path, Note("b", time=1.0)))
    assert path.read_bytes() == b'{"t\n' + line


@pytest.mark.parametrize("how", ["copytruncate", "compress"])
def test_a_write_that_meets_a_rotation_is_reported_as_not_made(tmp_path, how):
    with closing(OutputFiles()) as files:
        file = files.open(str(path := tmp_path / "out.jsonl"))
        assert file.append(b"one\n")
        rotate(path, 1, how)
        assert not file.append(b"two\n")
        assert file.follow()
    assert path.read_bytes() == b""


def test_a_file_serves_one_run_at_a_time_also_once_rotated(tmp_path):
    with opened(path := tmp_path / "out.jsonl") as sink:
        for number in range(2):
            sink.write(encoded(path, Note(str(number), time=1)))
            with pytest.raises(OutputInUse):
                write(path)
            rotate(path, number, "rename")
        sink.follow()
    assert texts_in(path) == ["0", "1"]
