"""Hand-written loops for the jobs of the matrix: plain_jobs.py JOB INPUT OUTPUT."""

import csv
import gzip
import heapq
import re
import sys
from collections import deque
from datetime import datetime
from itertools import islice
from operator import attrgetter

import msgspec


class Row(msgspec.Struct, gc=False):
    type: str
    id: str
    amount: int
    time: float


class DatedRow(Row):
    time: datetime


class Found(msgspec.Struct, gc=False, tag=True):
    id: str
    time: float


def json_batches(path, kind=Row):
    decode = msgspec.json.Decoder(kind).decode_lines
    with (gzip.open if path.endswith(".gz") else open)(path, "rb") as lines:
        while chunk := lines.read(1 << 16):
            yield decode(chunk + lines.readline())


def in_batches(rows):
    while batch := list(islice(rows, 2000)):
        yield batch


def read(path):
    if "iso" in path:
        for batch in json_batches(path, DatedRow):
            for row in batch:
                row.time = row.time.timestamp()
            yield batch
    elif "shuffled" in path:
        yield sorted((row for batch in json_batches(path) for row in batch), key=attrgetter("time"))
    elif path.endswith(".csv"):
        with open(path, newline="") as file:
            rows = islice(csv.reader(file), 1, None)
            yield from in_batches(Row(k, id, int(n), float(time)) for k, time, id, n in rows)
    elif path.endswith(".msgpack"):
        import msgpack

        with open(path, "rb") as file:
            for batch in in_batches(msgpack.Unpacker(file)):
                yield msgspec.convert(batch, list[Row])
    elif path.endswith(".log"):
        fields = re.compile(r"(\S+) (\S+) id=(\S+) amount=(\d+)").match
        with open(path) as file:
            rows = (fields(line).groups() for line in file)
            yield from in_batches(Row(k, id, int(n), float(time)) for time, k, id, n in rows)
    else:
        yield from json_batches(path)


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


def main(job, source, output):
    found = JOBS[job](read(source))
    if output.endswith(".csv"):
        with open(output, "w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["type", "time", "id", "amount"])
            for batch in found:
                writer.writerows([(row.type, row.time, row.id, row.amount) for row in batch])
        return
    encode = msgspec.json.Encoder().encode_lines
    with gzip.open(output, "wb", 6) if output.endswith(".gz") else open(output, "wb") as file:
        for batch in found:
            if output.endswith(".msgpack"):
                file.write(b"".join(map(msgspec.msgpack.encode, batch)))
            else:
                file.write(encode(batch))


if __name__ == "__main__":
    main(*sys.argv[1:])
