"""Kafka to Kafka on three brokers, through random kills of the run and of a broker.

Orders and payments keep coming. A read_committed consumer must find each once in the output, with
one alert for each order that was never paid and none for one that was paid in time.
"""

import argparse
import json
import random
import tempfile
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from support.kafka_cluster import Kafka
from support.live import line, live, shop
from support.running import group_of, kill, wait_until

PARTITIONS, DEADLINE, RATE = 6, 3, 100


def forgetful(seconds):
    """Settings for brokers that forget an idle producer this soon, as others do after a week."""
    return {
        "transactional.id.expiration.ms": 1000 * seconds,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 500,
    }


class Customers:
    """Nine in ten pay within a second of their order, mostly in another partition."""

    def __init__(self, kafka, topic, seed):
        self.written, self.never_paid, self.paid_in_time = [], set(), set()
        self.is_over = threading.Event()
        self._producer, self._topic, self._random = kafka.new_producer(), topic, random.Random(seed)
        self._paying = deque()

    def work(self):
        numbers, due = count(), time.time()
        while not self.is_over.is_set() or self._paying or len(self._producer):
            while due < time.time() and not self.is_over.is_set():
                self._write("Order", str(next(numbers)), time.time())
                due += 1 / RATE
            while self._paying and self._paying[0][0] < time.time():
                self._write("Payment", *self._paying.popleft()[1:])
            self._producer.poll(0.005)

    def _write(self, kind, id, ordered_at):
        self._producer.produce(
            self._topic,
            line(kind, id, time.time()),
            partition=self._random.randrange(PARTITIONS),
            on_delivery=partial(self._written, kind, id, ordered_at),
        )

    def _written(self, kind, id, ordered_at, error, _):
        """A payment that an outage kept from the brokers for too long may count either way."""
        assert error is None, error
        self.written.append(f"{kind.lower()} {id}")
        if kind == "Payment":
            self.paid_in_time |= {id} if time.time() < ordered_at + DEADLINE else set()
        elif self._random.random() < 0.1:
            self.never_paid.add(id)
        else:
            self._paying.append((time.time() + self._random.random(), id, ordered_at))


def restart(kafka, broker, seconds):
    with broker.down():
        time.sleep(seconds)
    wait_until(kafka.is_in_sync)


def soak(kafka, folder, kills, broker_kills, seed):
    """Asserts, and gives a summary."""
    chance, found = random.Random(seed), Counter()
    inbound, outbound = kafka.new_topic(PARTITIONS), kafka.new_topic(PARTITIONS)
    kafka.new_topic(1, f"correlator-progress-{outbound}", cleanup_policy="compact", segment_ms=5000)
    place = f'url = "{kafka.url}"\ntopic = '
    more = f'clock = "event"\ngroup = "soak"\n[sinks.broker]\n{place}"{outbound}"\nkey = "{{id}}"'
    shop(folder, f'{place}"{inbound}"', f"{DEADLINE}s", interval="0.5s", more=more)
    customers, restarts = Customers(kafka, inbound, seed), []
    moments = [kills * (2 * n + 1) // (2 * broker_kills) for n in range(broker_kills)]

    def read():
        for message in consumer.consume(10_000, 0.02):
            if not message.error():
                found["{what} {id}".format_map(json.loads(message.value()))] += 1
        return found.total()

    with ThreadPoolExecutor() as pool, kafka.consumer() as consumer:
        consumer.assign([TopicPartition(outbound, n, OFFSET_BEGINNING) for n in range(PARTITIONS)])
        buying = pool.submit(customers.work)
        try:
            for n in range(kills):
                with live(folder) as run:
                    if n == 0 or chance.random() < 0.8:
                        before = read()
                        run.until(lambda before=before: read() > before)
                    for _ in range(moments.count(n)):
                        for each in restarts:
                            each.result()
                        victim = chance.choice(kafka.brokers)
                        restarts.append(pool.submit(restart, kafka, victim, chance.uniform(0, 6)))
                    time.sleep(chance.uniform(0, 2))
                    assert run.process.poll() is None, run.log()
                    if chance.random() < 0.3:  # one process, a moment before the rest
                        kill(chance.choice(group_of(run.process)))
                        time.sleep(chance.uniform(0, 0.5))
        finally:
            customers.is_over.set()
        with live(folder) as run:
            for each in [*restarts, buying]:
                each.result()
            wanted = {*customers.written, *(f"unpaid {id}" for id in customers.never_paid)}
            run.until(lambda: read() and wanted <= found.keys())
            run.stop()
    sent = (json.loads(each.value()) for each in kafka.messages(outbound))
    found = Counter("{what} {id}".format_map(row) for row in sent)
    found = {note: times for note, times in found.items() if not note.startswith("Source")}
    assert not wanted - found.keys(), "lost"
    assert not (doubled := [note for note, times in found.items() if times > 1]), doubled
    assert not (false := [id for id in customers.paid_in_time if f"unpaid {id}" in found]), false
    assert customers.paid_in_time and customers.never_paid
    aborted = len(kafka.messages(outbound, **{"isolation.level": "read_uncommitted"}))
    aborted -= len(kafka.messages(outbound))
    return (
        f"{kills} kills of the run and {len(restarts)} of a broker: {len(found):,} events came once"
        f" each, and {aborted:,} messages were aborted. {len(customers.never_paid):,} orders were"
        f" rightly reported, and none of the {len(customers.paid_in_time):,} paid in time."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--broker-kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="kafka-soak-"))
    print(f"The app, its state and its log are in {folder}", flush=True)
    with Kafka(3, settings=forgetful(15)) as kafka:
        print(soak(kafka, folder, arguments.kills, arguments.broker_kills, arguments.seed))


if __name__ == "__main__":
    main()
