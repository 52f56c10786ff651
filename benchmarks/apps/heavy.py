"""The cycle workload, with the number of rounds of arithmetic in ROUNDS added to each event."""

import os

from cycle import Process, ProcessCanceled, ProcessCompleted, ProcessStarted

ROUNDS = int(os.environ.get("ROUNDS", 0))


def work(rounds: int) -> int:
    value = 1
    for number in range(rounds):
        value = (value * 31 + number) % 1_000_003
    return value


class Heavy(Process):
    def begin(self, start: ProcessStarted) -> None:
        work(ROUNDS)
        super().begin(start)

    def end(self, end: ProcessCompleted | ProcessCanceled) -> None:
        work(ROUNDS)
        super().end(end)
