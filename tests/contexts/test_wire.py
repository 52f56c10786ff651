import random

import multiprocess
import pytest

from correlator.contexts.wire import Wire


def test_posting_never_waits_and_keeps_the_order_of_messages_of_any_size():
    ours, theirs = map(Wire, multiprocess.Pipe())
    chance = random.Random(1)
    messages = [chance.randbytes(size) for size in (0, 1, 20 << 20, 5, 100_000, 9 << 20, 7)]
    for _ in range(2):
        for message in messages:
            ours.post(message)
        assert [theirs.receive() for _ in messages] == messages
    ours.close()
    with pytest.raises(EOFError):
        theirs.receive()
    theirs.post(b"to nobody")
    theirs.close()
