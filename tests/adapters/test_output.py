import csv
import gzip
import os
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from msgspec import field

from correlator.adapters.files.output import FileSink, make_encoder, split_records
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


def write(path, *epochs, saved=None):
    """Writes each epoch, and returns the position before the first and after each."""
    settings = SinkSettings(path=str(path))
    sink, encode = FileSink(settings, saved), make_encoder(settings)
    try:
        commits = [sink.position()]
        for events in epochs:
            sink.write(encode(events))
            commits.append(sink.position())
        return commits
    finally:
        sink.close()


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
    sink = FileSink(settings, None)
    sink.write(b"".join(reversed(records)))
    sink.close()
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
    for attempt in FileSink.check, FileSink:
        with pytest.raises(StateError, match=rf"a\.jsonl {message}"):
            attempt(SinkSettings(path=str(path)), saved)
    assert (path.read_bytes() if path.exists() else None) == content


def test_a_fresh_run_replaces_the_file(tmp_path):
    (path := tmp_path / "a.jsonl.gz").write_text("old")
    FileSink.check(SinkSettings(path=str(path)), None)
    assert path.read_text() == "old"
    write(path)
    assert path.read_bytes().startswith(b"\x1f\x8b")
    assert gzip.decompress(path.read_bytes()) == b""


def test_streams_and_devices_are_not_durable(capsysbinary):
    saved = write("-", [Note("a", time=1.0)])[-1]
    write("-", [Note("b", time=2.0)], saved=saved)
    assert capsysbinary.readouterr().out.splitlines() == [
        b'{"type":"output.Note","text":"a","time":1.0}',
        b'{"type":"output.Note","text":"b","time":2.0}',
    ]
    for path in "-", os.devnull:
        sink = FileSink(SinkSettings(path=path), None)
        assert not sink.durable
        sink.close()


def test_a_place_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "file").touch()
    for path, message in (tmp_path, "is a folder"), (tmp_path / "file" / "a.csv", "not a folder"):
        with pytest.raises(ConfigError, match=message):
            FileSink.check(SinkSettings(path=str(path)), None)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_names_the_file():
    with pytest.raises(CorrelatorError, match="cannot write /dev/full: No space"):
        write("/dev/full", [Note("a", time=1)])
