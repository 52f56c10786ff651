"""None and NaN are no key: the event is correlated with nothing, and the error table has it."""

import math

import pytest

from correlator import Event, Session, count, every, match, on, one_of, other_than, stream, wait
from correlator.testing import Harness
from support.streaming import Row, watcher, watching


class Visit(Event):
    user: float | None
    site: str | None = "a"


first, ALL = match(Visit), stream(Visit)


def sessions(key):
    class Visits(Session):
        correlate_by = key

        @on(match(Visit) >> match(Visit))
        def again(self, *visits):
            self.emit(Row(visits))

    return Visits


def twice(window):
    return watcher(window.aggregate(count()).having(lambda _, n: n == 2))


EARLY, LATE = stream(Visit, time=one_of(0, 2)), stream(Visit, time=one_of(1, 3))
SECOND_VISITS = {
    "session": sessions("user"),
    "session of two fields": sessions(("site", "user")),
    "by": twice(ALL.by("user").within(9)),
    "by two fields": twice(ALL.by("site", "user").last(9)),
    "by a function": twice(ALL.by(lambda visit: visit.user).tumbling(9).on_arrival()),
    "join by": watcher(EARLY.by("user").last(9).join(LATE.by("user"))),
    "join on": watcher(EARLY.last(9).join(LATE, on="user")),
    "template": watcher(every(first) >> match(Visit, user=first.user)),
    "one_of": watcher(every(first) >> match(Visit, user=one_of(first.user))),
}


@pytest.mark.parametrize("missing", [None, math.nan])
@pytest.mark.parametrize("way", SECOND_VISITS)
def test_every_way_to_correlate_has_the_same_rule(way, missing):
    harness = Harness(SECOND_VISITS[way])
    for time, user in enumerate([missing, missing, 0, 0]):
        harness.send(Visit(user, time=float(time)))
        harness.restart()
    assert [row.time for row in harness.emitted] == [3]
    assert [failure.event["time"] for failure in harness.errors] == [0, 1]
    word = "None" if missing is None else "NaN"
    assert all(f"is {word}, so " in failure.cause for failure in harness.errors)


@pytest.mark.parametrize("rows", [ALL.by("user").once_per(9), ALL.unique("user").on_arrival()])
def test_a_row_with_no_key_suppresses_no_other(rows):
    harness = watching(rows)
    harness.send(Visit(None), Visit(None), Visit(1))
    assert (len(harness.emitted), len(harness.errors)) == (1, 2)


@pytest.mark.parametrize(
    "rows",
    [
        stream(Visit, user=other_than(None)).by("user"),
        ALL.by("user").where(lambda visit: visit.user is not None),
    ],
)
def test_rows_that_are_left_out_on_purpose_are_no_error(rows):
    harness = watching(rows.within(9).aggregate(count()))
    harness.send(Visit(None), Visit(1))
    assert (len(harness.emitted), harness.errors) == (1, [])


def test_a_missing_value_among_several_is_passed_over():
    harness = watching(first >> every(match(Visit, site=one_of(first.site, "b"))))
    harness.send(Visit(1, None), Visit(2, None), Visit(3, "b"))
    assert ([row.values[1].user for row in harness.emitted], harness.errors) == ([3], [])


def test_another_event_with_no_key_cancels_no_deadline():
    harness = watching(first >> (wait(5) & ~match(Visit, user=first.user)))
    harness.send(Visit(None, time=0), Visit(None, time=1))
    harness.advance(9)
    assert (len(harness.emitted), len(harness.errors)) == (1, 1)
