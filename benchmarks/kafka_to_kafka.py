"""Kafka to Kafka, exactly once, beside Quix Streams: throughput, and the delay to an alert.

Both keep the last price of each symbol and report a jump, which one tick in ten is. A
read_committed consumer checks the alerts. The broker, which `make kafka` fetches, the sender and
that consumer share this machine with them.
"""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from measuring import CORRELATOR, HERE, environment, report

sys.path.insert(0, str(HERE.parent / "tests"))
from support.kafka_cluster import FULL_SPEED, Kafka

PARTITIONS, SYMBOLS, JUMP_EVERY = 4, 997, 10
QUIX_INTERVALS = 0.02, 0.1, 0.5
"""Between its commits, for the delay. The best counts. For throughput both have a second."""

System = Callable[[Kafka, str, str, Path], list]
"""Gives the command that runs the job from one topic to another, with state in a folder."""


def correlator(kafka: Kafka, inbound: str, outbound: str, folder: Path) -> list:
    (folder / "prices.py").write_text((HERE / "apps/live_prices.py").read_text())
    (folder / "app.toml").write_text(
        f"""
        contexts.main.monitors = ["prices:Watch"]
        persistence.path = "state"
        sources.ticks = {{ url = "{kafka.url}", topic = "{inbound}" }}
        sinks.jumps = {{ url = "{kafka.url}", topic = "{outbound}" }}
        """
    )
    return [CORRELATOR, "run", folder / "app.toml"]


def quix(interval: float, kafka: Kafka, inbound: str, outbound: str, folder: Path) -> list:
    # It needs an older confluent-kafka, which has no build for 3.15.
    python = environment("quix", "quixstreams==3.28.1", python="python3.14")
    program = HERE / "peers/quix_prices.py"
    return [python, program, kafka.address, inbound, outbound, folder / "state", str(interval)]


class Job:
    """A system that is running, with the means to feed it and to read its alerts."""

    def __init__(self, topic: str, consumer, process: subprocess.Popen) -> None:
        self._topic, self._consumer, self._process = topic, consumer, process

    def send(self, producer, n: int, sent: float) -> None:
        price, symbol = 100 + n % 7 if n % JUMP_EVERY else 200, b"S%d" % (n % SYMBOLS)
        tick = b'{"type":"Tick","time":%r,"symbol":"%b","price":%d,"sent":%r}'
        producer.produce(self._topic, tick % (time.time(), symbol, price, sent), symbol)

    def alerts(self, count: int, seconds: float = 120) -> list[tuple[float, float]]:
        """When each came, and the `sent` of its tick. Fewer, if they take longer than that."""
        found, deadline = [], time.time() + seconds
        while len(found) < count and time.time() < deadline:
            if self._process.poll() is not None:
                sys.exit(f"{self._process.args} ended")
            if first := self._consumer.poll(0.5):
                messages, now = [first, *self._consumer.consume(10_000, 0)], time.time()
                found += [(now, each.value()) for each in messages]
        return [(at, json.loads(value)["sent"]) for at, value in found]

    def cpu(self) -> float:
        top = psutil.Process(self._process.pid)
        return sum(sum(each.cpu_times()[:2]) for each in [top, *top.children(recursive=True)])


@contextmanager
def running(kafka: Kafka, system: System) -> Iterator[Job]:
    """It has started, and seen each symbol."""
    inbound, outbound = kafka.new_topic(PARTITIONS), kafka.new_topic(PARTITIONS)
    settings = {"enable.partition.eof": False, "fetch.wait.max.ms": 100}
    with tempfile.TemporaryDirectory() as folder, kafka.consumer(**settings) as consumer:
        consumer.assign([TopicPartition(outbound, n, OFFSET_BEGINNING) for n in range(PARTITIONS)])
        command = system(kafka, inbound, outbound, Path(folder))
        with subprocess.Popen(command, stderr=subprocess.PIPE, process_group=0) as process:
            try:
                job = Job(inbound, consumer, process)
                for n in range(1000):
                    job.send(kafka.producer, n, -1)
                if len(job.alerts(1000 // JUMP_EVERY)) < 1000 // JUMP_EVERY:
                    sys.exit("it did not start")
                yield job
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                sys.stderr.write(process.stderr.read().decode())
                raise
            os.killpg(process.pid, signal.SIGKILL)


def throughput(kafka: Kafka, system: System, count: int) -> tuple[float, float]:
    """Ticks a second, and microseconds of CPU for each. One commit makes the backlog appear."""
    producer = kafka.new_producer(
        **{"transactional.id": "ticks", "queue.buffering.max.messages": count}
    )
    producer.init_transactions(60)
    with running(kafka, system) as job:
        producer.begin_transaction()
        for n in range(count):
            job.send(producer, n, n)
        producer.flush()
        began, cpu = time.time(), job.cpu()
        producer.commit_transaction(60)
        found = job.alerts(len(expected := range(0, count, JUMP_EVERY)))
        cpu = job.cpu() - cpu
    if sorted(sent for _, sent in found) != list(expected):
        sys.exit("wrong alerts")
    return count / (found[-1][0] - began), 1e6 * cpu / count


def delay(kafka: Kafka, system: System, rate: int, seconds: float) -> tuple[float, float]:
    """The 99th and the 50th percentile, in milliseconds from when a tick was due to be sent.

    They are infinite for a system that falls ten seconds behind.
    """
    count, warm_up = int((seconds + 2) * rate), 2 * rate // JUMP_EVERY
    producer = kafka.new_producer(**{"linger.ms": 1, "socket.nagle.disable": True})
    with running(kafka, system) as job, ThreadPoolExecutor() as pool:
        reading = pool.submit(job.alerts, len(jumps := range(0, count, JUMP_EVERY)), seconds + 12)
        began = time.time()
        for n in range(count + rate // 2):
            if (early := began + n / rate - time.time()) > 0:
                time.sleep(early + 0.001)
                producer.poll(0)
            job.send(producer, n if n < count else n | 1, began + n / rate)
        found = reading.result()
    if len(found) < len(jumps):
        return math.inf, math.inf
    if sorted(sent for _, sent in found) != [began + n / rate for n in jumps]:
        sys.exit("wrong alerts")
    cuts = statistics.quantiles([1000 * (at - sent) for at, sent in found[warm_up:]], n=100)
    return cuts[98], cuts[49]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=500_000, help="in the backlog")
    parser.add_argument("--rate", type=int, default=5000, help="ticks a second, for the delay")
    parser.add_argument("--seconds", type=float, default=12, help="of each measure of delay")
    arguments = parser.parse_args()
    backlog = partial(throughput, count=arguments.events)
    flow = partial(delay, rate=arguments.rate, seconds=arguments.seconds)
    with Kafka(java_options=FULL_SPEED) as kafka:
        backlog(kafka, correlator)  # so that neither has a broker that is still compiling
        rates = backlog(kafka, correlator), backlog(kafka, partial(quix, 1))
        for name, (rate, cpu) in zip(("correlator", "Quix Streams"), rates, strict=True):
            report(f"throughput: {name}", rate, "events/s")
            report(f"CPU for an event: {name}", cpu, "us")
        report("throughput over Quix Streams'", rates[0][0] / rates[1][0], "x", at_least=2)
        delay(kafka, correlator, arguments.rate, 5)
        delays = {
            f"Quix Streams, commits each {every} s": flow(kafka, partial(quix, every))
            for every in QUIX_INTERVALS
        }
        best, delays["correlator"] = min(delays.values()), flow(kafka, correlator)
        for name, (worst, median) in delays.items():
            report(f"median delay: {name}", median, "ms")
            report(f"99th percentile: {name}", worst, "ms")
        ratio = best[0] / delays["correlator"][0]
        report("Quix Streams' best 99th percentile over ours", ratio, "x", at_least=2)


if __name__ == "__main__":
    main()
