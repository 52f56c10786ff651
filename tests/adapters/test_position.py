import gzip
import json
import random

import msgpack
import pytest

from correlator.runtime.errors import StateError
from correlator.runtime.events import Event


class Item(Event, tag="position.Item"):
    number: int


def json_rows(times, first=0):
    rows = (
        {"type": "position.Item", "time": time, "number": "bad" if n % 7 == 6 else n}
        for n, time in enumerate(times, first)
    )
    return "".join(json.dumps(row) + "\n" for row in rows)


def csv_rows(times, first=0):
    rows = (f"{time},{'bad' if n % 7 == 6 else n}\n" for n, time in enumerate(times, first))
    return ("" if first else "Title\ntime,number\n") + "".join(rows)


TIED = random.Random(2).choices(range(12), k=60)
FILES = {
    "ordered.jsonl": (json_rows(range(60)), json_rows([3, 4, 5], 60)),
    "unordered.jsonl": (json_rows(TIED), json_rows([4, 3, 5], 60)),
    "unordered.csv": (csv_rows(TIED), csv_rows([4, 3, 5], 60)),
}


@pytest.mark.parametrize("name", FILES)
def test_a_restore_at_any_batch_gives_the_batches_that_were_left(run, source, name):
    settings = source(name, FILES[name][0])
    whole = run(settings, Item, batch_bytes=300)
    assert len(whole.batches) > 5
    assert len(whole.failures) == 8
    for taken, saved in enumerate(whole.saved):
        assert run(settings, Item, saved=saved, batch_bytes=300).batches == whole.batches[taken:]


@pytest.mark.parametrize("name", FILES)
def test_appended_rows_follow_the_old_ones(run, source, name):
    old, added = FILES[name]
    first = run(source(name, old), Item, batch_bytes=300)
    grown = source(name, old + added)
    second = run(grown, Item, saved=first.saved[-1])
    assert [event.time for event in second.events] == [3, 4]
    assert second.failed_lines == [(old + added).count("\n")]
    assert second.positions[0] > first.positions[-1]
    both = run(grown, Item, saved=first.saved[2], batch_bytes=300)
    assert both.batches[: len(first.batches) - 2] == first.batches[2:]
    assert (both.events[-2:], both.positions[-2:]) == (second.events, second.positions)
    for taken, saved in enumerate(both.saved):
        assert run(grown, Item, saved=saved, batch_bytes=300).batches == both.batches[taken:]


def test_gzip_may_be_appended_to_or_packed_again(run, source):
    old, added = (text.encode() for text in FILES["unordered.csv"])
    saved = run(source("a.csv.gz", gzip.compress(old)), Item).saved[-1]
    for content in gzip.compress(old) + gzip.compress(added), gzip.compress(old + added):
        assert len(run(source("a.csv.gz", content), Item, saved=saved).events) == 2


@pytest.mark.parametrize(("times", "message"), [([1], "is shorter"), ([1, 3, 4], "differs")])
def test_any_other_change_is_refused(run, source, times, message):
    saved = run(source("a.jsonl", json_rows([1, 2])), Item).saved[-1]
    with pytest.raises(StateError, match=rf"a\.jsonl {message}"):
        run(source("a.jsonl", json_rows(times)), Item, saved=saved)


@pytest.mark.parametrize(("cut", "times"), [(1, [3]), (9, [2, 3])])
def test_a_last_line_of_json_may_be_continued(run, source, cut, times):
    saved = run(source("a.jsonl", json_rows([1, 2])[:-cut]), Item).saved[-1]
    result = run(source("a.jsonl", json_rows([1, 2, 3])), Item, saved=saved)
    assert ([event.time for event in result.events], result.failures) == (times, [])


def test_a_last_row_of_csv_may_be_ended_and_is_reported_if_it_grows(run, source):
    saved = run(source("a.csv", "time,number\n1,2"), Item).saved[-1]
    result = run(source("a.csv", "time,number\n1,2\r\n2,3\r\n"), Item, saved=saved)
    assert result.events == [Item(3, time=2)]
    result = run(source("a.csv", "time,number\n1,25\n2,3\n"), Item, saved=saved)
    assert (result.events, result.failed_lines) == ([Item(3, time=2)], [2])
    assert "only written in part" in result.failures[0].cause and result.failures[0].text == "1,25"


@pytest.mark.parametrize(
    ("name", "whole", "cut"),
    [
        ("a.csv", b"time,number\n1,1\n2,2\n3,3\n", 6),
        ("a.logfmt", b"time=1 number=1\ntime=2 number=2\ntime=3 number=3\n", 21),
        ("a.msgpack", b"".join(msgpack.packb({"time": n, "number": n}) for n in (1, 2, 3)), 20),
    ],
)
def test_a_half_row_that_gave_no_event_is_read_once_it_is_whole(run, source, name, whole, cut):
    first = run(source(name, whole[:-cut]), Item)
    second = run(source(name, whole), Item, saved=first.saved[-1])
    assert [event.number for event in first.events + second.events] == [1, 2, 3]
    assert (first.failed_lines != [], second.failures) == (True, [])


@pytest.fixture
def folder(source):
    def folder(**files):
        names = {name.replace("_", "."): text.encode() for name, text in files.items()}
        return {
            f"in/{name}": source(name, gzip.compress(data) if name.endswith(".gz") else data)
            for name, data in sorted(names.items())
        }

    return folder


@pytest.mark.parametrize("has_heads", [True, False])
@pytest.mark.parametrize("taken", [0, 3, -1])
def test_a_file_is_known_under_any_name(run, folder, taken, has_heads):
    a, b, more = csv_rows(TIED[:5]), csv_rows(TIED[5:9]), csv_rows([20], 70)
    first = run(folder(a_csv=a, b_csv=b), Item, batch_bytes=1)
    saved = msgpack.unpackb(first.saved[taken])
    for extent in () if has_heads else saved["sources"].values():  # as release 0.1 stored them
        del extent["head"], extent["half"]
    moved = folder(z_csv_gz=a, a_csv=b + more, copy_csv=a, b_csv=csv_rows([30]))
    second = run(moved, Item, saved=msgpack.packb(saved), batch_bytes=1)
    left = [] if taken < 0 else first.events[taken:]
    assert second.events == [*left, Item(70, time=20), Item(0, time=30)]
    assert run(moved, Item, saved=second.saved[-1]).events == []


def test_rotation_may_drop_the_oldest_file_and_fill_one_that_was_empty(run, folder):
    one, two, three = (json_rows([n]) for n in (1, 2, 3))
    saved = run(folder(a_jsonl="", b_jsonl=two, c_jsonl=one), Item).saved[-1]
    result = run(folder(a_jsonl=two, b_jsonl=three, c_jsonl=two), Item, saved=saved)
    assert [event.time for event in result.events] == [3]


def test_sources_may_come_and_go_unless_partly_read(run, source):
    a, b = source("a.csv", csv_rows([1, 2])), source("b.csv", csv_rows([0]))
    first = run({"a": a}, Item, batch_bytes=1)
    with pytest.raises(StateError, match="'a' is gone"):
        run({"b": b}, Item, saved=first.saved[1])
    second = run({"b": b}, Item, saved=first.saved[-1])
    assert second.events == [Item(0, time=0)]
    assert run({"a": a, "b": b}, Item, saved=second.saved[-1]).batches == []


def test_a_sorted_file_cannot_change_its_times_halfway(run, source):
    settings = source("a.csv", csv_rows([2, 1]))
    saved = run(settings, Item, batch_bytes=1).saved[1]
    settings.time_format = "milliseconds"
    with pytest.raises(StateError, match="time settings"):
        run(settings, Item, saved=saved)


def test_an_edited_event_class_does_not_shift_the_position(run, source):
    class Lenient(Event, tag="position.Lenient"):
        number: str

    settings = source("a.csv", csv_rows(range(20)))
    first = run(settings, Item, batch_bytes=1)
    at_ten = [batch.closing for batch in first.batches].index(10) + 1
    rest = run(settings, Lenient, saved=first.saved[at_ten])
    assert [event.time for event in rest.events] == list(range(11, 20))


def test_a_damaged_position_is_refused(run, source):
    with pytest.raises(StateError, match="damaged"):
        run(source("a.csv", ""), Item, saved=b"\x01")
