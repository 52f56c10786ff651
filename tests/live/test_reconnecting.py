"""How far the clock may go while a source loses its connection and gets it back."""

from queue import Queue

import pytest

from correlator.adapters.live import receiver
from correlator.adapters.live.receiver import Receiver
from correlator.adapters.live.transport import Received, Transport
from correlator.adapters.settings import SourceSettings

GRACE = 5


class Scripted(Transport):
    """Each read waits to be told its outcome. The clock is the test's."""

    def __init__(self):
        super().__init__(SourceSettings(url="scripted://", grace=GRACE), None)
        self.now, self.reading, self.outcomes = 0.0, Queue(), Queue()
        self.receiver = Receiver("scripted", self, lambda: None)

    def read(self, timeout):
        self.reading.put(None)
        if isinstance(outcome := self.outcomes.get(), Exception):
            raise outcome
        return outcome

    def answer(self, at, outcome):
        """Returns once the next read has begun."""
        self.now = at
        self.outcomes.put(outcome)
        self.reading.get()


@pytest.fixture
def source(monkeypatch):
    source = Scripted()
    monkeypatch.setattr(receiver, "steady", lambda: source.now)
    source.receiver.start({}, recovering=False)
    source.reading.get()
    source.answer(100, None)
    yield source
    source.outcomes.put(EOFError())
    source.receiver.stop()


def test_a_server_that_is_back_has_time_to_begin_on_its_backlog(source):
    source.answer(100, ConnectionError())
    source.answer(102, None)
    assert source.receiver.is_resending
    source.answer(102.1, Received(b"paid in time"))
    assert source.receiver.waiting[-1].is_backlog
    source.answer(103 + GRACE, None)
    assert not source.receiver.is_resending
    assert source.receiver.quiet_until() == 103 + GRACE


def test_the_clock_waits_while_a_backlog_is_being_fetched(source):
    source.answer(100, ConnectionError())
    source.now = 200
    assert source.receiver.quiet_until() == 100


def test_a_read_that_hangs_and_then_fails_does_not_move_the_clock(source):
    source.answer(130, ConnectionError())
    assert [each.is_backlog for each in source.receiver.waiting] == [True]
