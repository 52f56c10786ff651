from datetime import datetime

import pandas
import pytest

from correlator import Event, Monitor, on
from correlator.testing import Harness


class Opened(Event, tag="harness.Opened"):
    id: int


class Closed(Event, tag="harness.Closed"):
    reason: str


class Echo(Monitor):
    @on(Opened, Closed)
    def echo(self, event):
        self.emit(event)


def test_it_takes_lists_dicts_and_dates():
    harness = Harness(Echo)
    harness.send([Opened(1, time=datetime(1970, 1, 2))], Opened(2, time="1970-01-03T01:00+01:00"))
    harness.send({"id": 3}, event=Opened)
    assert harness.emitted == [Opened(1, time=86400), *(Opened(n, time=172800) for n in (2, 3))]


def test_a_frame_of_several_types_keeps_its_order():
    events = [Opened(1, time=1), Closed("a", time=2), Opened(2, time=3), Closed("b", time=4)]
    frame = pandas.DataFrame(
        {
            "type": ["harness.Opened", "harness.Closed"] * 2,
            "time": [1, 2, 3, 4],
            "id": [1, None, 2, None],
            "reason": [None, "a", None, "b"],
        }
    )
    harness = Harness(Echo)
    harness.send(frame)
    assert harness.emitted == events


def test_milliseconds_are_not_taken_for_seconds():
    with pytest.raises(ValueError, match="out of range"):
        Harness(Echo).send({"time": 1_798_000_000_000, "id": 1}, event=Opened)


@pytest.mark.parametrize("wrong", ["Opened", 5, Opened])
def test_what_is_no_event_is_refused(wrong):
    with pytest.raises(TypeError, match=f"takes events.*{wrong!r}"):
        Harness(Echo).send(wrong)
