"""Hand-written loops for the jobs of the matrix: plain_jobs.py JOB INPUT OUTPUT."""

import heapq
import sys
from collections import deque

import msgspec
from plain_formats import read, write


class Found(msgspec.Struct, gc=False, tag=True):
    id: str
    time: float


def large(batches):
    for batch in batches:
        yield [Found(row.id, row.time) for row in batch if row.amount > 990]


def orders(batches):
    for batch in batches:
        yield [Found(row.id, row.time) for row in batch if row.type == "Order"]


def paid(batches):
    waiting = set()
    for batch in batches:
        found = []
        for row in batch:
            if row.type == "Order":
                waiting.add(row.id)
            elif row.id in waiting:
                waiting.remove(row.id)
                found.append(Found(row.id, row.time))
        yield found


def timed(batches, span, on_payment, on_deadline):
    waiting, deadlines = set(), deque()
    for batch in batches:
        found = []
        for row in batch:
            while deadlines and deadlines[0][0] <= row.time:
                due, id = deadlines.popleft()
                if id in waiting:
                    waiting.remove(id)
                    if on_deadline:
                        found.append(Found(id, due))
            if row.type == "Order":
                waiting.add(row.id)
                deadlines.append((row.time + span, row.id))
            elif on_payment is not None and row.id in waiting:
                waiting.remove(row.id)
                if on_payment:
                    found.append(Found(row.id, row.time))
        yield found


def hot_key(batches):
    waiting = []
    for batch in batches:
        found = []
        for row in batch:
            if row.type == "Order":
                heapq.heappush(waiting, (row.amount + 990, row.time + 200_000, row.id))
            while row.type != "Order" and waiting and waiting[0][0] <= row.amount:
                _, due, id = heapq.heappop(waiting)
                if row.time < due:
                    found.append(Found(id, row.time))
        yield found


JOBS = {
    "large": large,
    "echo": lambda batches: batches,
    "orders": orders,
    "paid": paid,
    "paid in time": lambda batches: timed(batches, 2000, True, False),
    "unpaid": lambda batches: timed(batches, 2000, False, True),
    "timers": lambda batches: timed(batches, 1_000_000, None, True),
    "hot key": hot_key,
}


if __name__ == "__main__":
    job, source, output = sys.argv[1:]
    write(output, JOBS[job](read(source)))
