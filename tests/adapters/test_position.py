import gzip
import json
import random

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


def test_a_last_row_of_csv_may_be_ended_but_not_changed(run, source):
    saved = run(source("a.csv", "time,number\n1,2"), Item).saved[-1]
    result = run(source("a.csv", "time,number\n1,2\r\n2,3\r\n"), Item, saved=saved)
    assert result.events == [Item(3, time=2)]
    with pytest.raises(StateError, match=r"a\.csv:2: .* has grown"):
        run(source("a.csv", "time,number\n1,25\n"), Item, saved=saved)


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
