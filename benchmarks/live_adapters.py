"""HTTP, MQTT and Kafka: rates beside their bare clients', and the delay from input to alert.

It needs Debian's mosquitto and `make kafka`. The sender, the broker and the correlator all share
this machine.
"""

import argparse
import json
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path

import confluent_kafka
from measuring import CORRELATOR, HERE, report
from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

sys.path.insert(0, str(HERE.parent / "tests"))
from support.brokers import Mosquitto, connected, delivery
from support.kafka_cluster import FULL_SPEED, Kafka

JUMP_EVERY = 1000
PARTITIONS = 32
LIVE_RATE = 10_000
Send = Callable[[list[bytes]], object]


def tick(n: int, sent: float, jump_every: int = JUMP_EVERY, timed: bool = True) -> bytes:
    price = 100 + n % 7 if n % jump_every else 200
    stamp = b'"time":%r,' % sent if timed else b""
    return b'{"type":"Tick",%b"symbol":"S%d","price":%d,"sent":%r}' % (stamp, n % 997, price, sent)


def ticks(count: int, timed: bool = True) -> list[bytes]:
    """The first and the last cause an alert."""
    return [tick(n, n, timed=timed) for n in range(count + 1)]


@contextmanager
def running(source: str, persistence: bool) -> Iterator[tuple[subprocess.Popen, str]]:
    """The run, and the line in which its source said that it was ready."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "prices.py").write_text((HERE / "apps/live_prices.py").read_text())
        state = 'persistence.path = "state"' if persistence else ""
        app = f'contexts.main.monitors = ["prices:Watch"]\n{state}\n[sources.feed]\n{source}'
        Path(folder, "app.toml").write_text(app)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([CORRELATOR, "run", "app.toml"], cwd=folder, **pipes) as process:
            try:
                ready = (
                    each for each in process.stderr if re.search("listening|subscr|reading", each)
                )
                yield process, next(ready, None) or sys.exit("the run ended before it was ready")
            finally:
                process.send_signal(signal.SIGTERM)
                rest, log = process.communicate()
        if rest or process.returncode:
            sys.exit(f"the run failed, or gave alerts to spare:\n{log}")


def alerts(process: subprocess.Popen, count: int) -> list[tuple[float, float]]:
    """When each came, and the `sent` of its tick."""
    lines = [(process.stdout.readline(), time.time()) for _ in range(count)]
    return [(at, json.loads(line)["sent"]) for line, at in lines]


def drained(source: str, count: int, persistence: bool) -> float:
    """Events a second, from when the source is ready until the last alert."""
    with running(source, persistence) as (process, _):
        began = time.time()
        return count / (last_alert(process, count) - began)


def last_alert(process: subprocess.Popen, count: int) -> float:
    found = alerts(process, count // JUMP_EVERY + 1)
    if sorted(sent for _, sent in found) != list(range(0, count + 1, JUMP_EVERY)):
        sys.exit("wrong alerts")
    return found[-1][0]


def poster(ready: str) -> Send:
    connection = HTTPConnection("127.0.0.1", int(re.findall(r"127.0.0.1:(\d+)", ready)[0]))

    def post(lines: list[bytes]) -> None:
        key, status = {"Idempotency-Key": f"{id(connection)} {time.time_ns()}"}, 429
        while status == 429:
            connection.request("POST", "/", b"\n".join(lines), key)
            answer = connection.getresponse()
            answer.read()
            status = answer.status
        assert status == 202

    return post


def http_rate(count: int, timed: bool) -> float:
    lines = ticks(count, timed)
    with (
        running('url = "http://127.0.0.1:0"', True) as (process, ready),
        ThreadPoolExecutor() as pool,
    ):

        def send(first: int) -> None:
            post = poster(ready)
            for at in range(first, len(lines), 2000):
                post(lines[at : at + 1000])

        began, senders = time.time(), [pool.submit(send, first) for first in (0, 1000)]
        rate = count / (last_alert(process, count) - began)
        for sender in senders:
            sender.result()
    return rate


def kafka_rates(count: int, repeats: int) -> None:
    with Kafka(java_options=FULL_SPEED) as kafka:
        topic, lines = kafka.new_topic(PARTITIONS), ticks(count)
        for n in range(PARTITIONS):
            kafka.publish(topic, *lines[n::PARTITIONS], partition=n)

        def bare(decode: Callable[[bytes], object]) -> float:
            tuning = {"enable.partition.eof": False, "fetch.queue.backoff.ms": 5}
            with kafka.consumer(**tuning) as consumer:
                consumer.list_topics(topic)
                consumer.assign(
                    [confluent_kafka.TopicPartition(topic, n, 0) for n in range(PARTITIONS)]
                )
                began, left = time.time(), len(lines)
                while left:
                    for message in consumer.consume(min(left, 2000), 1):
                        decode(message.value())
                        left -= 1
                return count / (time.time() - began)

        ours = partial(drained, f'url = "{kafka.url}"\ntopic = "{topic}"', count)
        compare("Kafka source", repeats, bare, ours)

        def bare_sink(events: list) -> None:
            for n, event in enumerate(events):
                kafka.producer.produce(topic, event, headers=[("id", b"run-%d" % n)])
            kafka.producer.flush()

        compare_sinks("Kafka sink", count // 4, repeats, bare_sink, kafka.url, topic)


def subscriber(broker: Mosquitto, name: str) -> mqtt.Client:
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, name, protocol=mqtt.MQTTv5)
    wishes = Properties(PacketTypes.CONNECT)
    wishes.SessionExpiryInterval, wishes.ReceiveMaximum = 600, 2000
    client.connect("127.0.0.1", broker.port, clean_start=False, properties=wishes)
    return client


def publish(client: mqtt.Client, topic: str, payloads: list[bytes]) -> None:
    """With as many in flight as Mosquitto allows."""
    flying = set()
    client.on_publish = lambda _client, _data, number, *_: flying.discard(number)
    for payload in payloads:
        while len(flying) >= 20:
            client.loop()
        flying.add(client.publish(topic, payload, 1).mid)
    while flying:
        client.loop()


@contextmanager
def backlog(lines: list[bytes]) -> Iterator[Mosquitto]:
    """A broker that holds these for the session "reader"."""
    with Mosquitto("persistence false") as broker:
        reader = subscriber(broker, "reader")
        reader.subscribe("ticks", 1)
        publish(reader, "unread", [b""])
        reader.disconnect()
        publish(subscriber(broker, "writer"), "ticks", lines)
        yield broker


def mqtt_rates(count: int, repeats: int) -> None:
    lines = ticks(count)

    def bare(decode: Callable[[bytes], object]) -> float:
        with backlog(lines) as broker:
            client, got, began = subscriber(broker, "reader"), [], time.time()
            client.on_message = lambda _client, _data, message: got.append(decode(message.payload))
            while len(got) < len(lines):
                client.loop()
            return count / (time.time() - began)

    def ours(persistence: bool) -> float:
        with backlog(lines) as broker:
            source = f'url = "{broker.url}"\ntopic = "ticks"\nclient_id = "reader"'
            return drained(source, count, persistence)

    compare("MQTT source", repeats, bare, ours)
    with Mosquitto() as broker:
        bare_sink = partial(publish, subscriber(broker, "writer"), "out")
        compare_sinks("MQTT sink", count, repeats, bare_sink, broker.url, "out")


def compare(name: str, repeats: int, bare: Callable, ours: Callable) -> None:
    runs = partial(bare, len), partial(bare, json.loads), partial(ours, False), partial(ours, True)
    rounds = [[run() for run in runs] for _ in range(repeats)]
    idle, parsing, *own = map(statistics.median, zip(*rounds, strict=True))
    report(f"{name}: the bare client, only counting", idle, "events/s")
    report(f"{name}: the bare client, with json.loads", parsing, "events/s")
    for label, rate in zip((name, f"{name} with persistence"), own, strict=True):
        report(f"{label}: correlator", rate, "events/s")
        report(f"{label}: of the counting client's", 100 * rate / idle, "%", at_least=70)
        report(f"{label}: of the parsing client's", 100 * rate / parsing, "%")


def compare_sinks(
    name: str, count: int, repeats: int, bare: Callable, url: str, topic: str
) -> None:
    """The sink alone, given events that are encoded already, as is the bare client."""
    from apps.live_prices import Jump

    def seconds(action: Callable, *arguments: object) -> float:
        began = time.time()
        if action(*arguments):
            sys.exit("events were refused")
        return time.time() - began

    with connected(url, topic=topic) as sink:
        events, run, ratios = [Jump(n, time=n) for n in range(count)], f"{time.time_ns():x}", []
        sink.send(delivery(sink, events[0], run=run))
        for n in range(repeats):
            whole = delivery(sink, *events, first=2 + n * count, run=run)
            own = peer = 0.0
            for at in range(0, count, 20_000):  # about as much as a run hands over at a time
                part = whole._replace(
                    first=whole.first + at, records=whole.records[at : at + 20_000]
                )
                own += seconds(sink.send, part)
                peer += seconds(bare, part.records)
            ratios.append((peer / own, count / own))
    ratio, rate = sorted(ratios)[repeats // 2]
    report(f"{name}: correlator", rate, "events/s")
    report(f"{name}: of the bare client's", 100 * ratio, "%", at_least=70)


@contextmanager
def http_way() -> Iterator[tuple[str, Callable[[str], Send]]]:
    yield 'url = "http://127.0.0.1:0"', poster


@contextmanager
def mqtt_way() -> Iterator[tuple[str, Callable[[str], Send]]]:
    with Mosquitto() as broker:
        writer, numbers = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2), cycle(range(1, 65536))
        writer.connect("127.0.0.1", broker.port, keepalive=0)
        wire = writer.socket()
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        wire.setblocking(True)

        def send(lines: list[bytes]) -> None:
            """Publishes with QoS 1 by hand, as paho would take most of a core at this rate."""
            bodies = [b"\0\5ticks%b%b" % (next(numbers).to_bytes(2), line) for line in lines]
            wire.sendall(b"".join([b"\x32%c%b" % (len(body), body) for body in bodies]))
            with suppress(BlockingIOError):
                wire.recv(1 << 16, socket.MSG_DONTWAIT)

        yield f'url = "{broker.url}"\ntopic = "ticks"', lambda _: send


@contextmanager
def kafka_way() -> Iterator[tuple[str, Callable[[str], Send]]]:
    with Kafka(java_options=FULL_SPEED) as kafka:
        topic = kafka.new_topic()
        source = f'url = "{kafka.url}"\ntopic = "{topic}"'
        yield source, lambda _: lambda lines: kafka.publish(topic, *lines)


def delays(way: Callable, persistence: bool, seconds: float) -> list[float]:
    """In milliseconds, from when a tick is due to be sent until its alert is read from a pipe.

    Ten are due each millisecond, and a sender that is late sends all that are due together.
    """
    total, warm_up = int((seconds + 1) * 1000), 1000
    with ExitStack() as stack:
        source, connect = stack.enter_context(way())
        process, ready = stack.enter_context(running(source, persistence))
        send, each = connect(ready), LIVE_RATE // 1000
        reader = stack.enter_context(ThreadPoolExecutor()).submit(alerts, process, total)
        began, step = time.time(), 0
        while step < total:
            time.sleep(max(0, began + step / 1000 - time.time()))
            due = range(step, min(total, max(step, int((time.time() - began) * 1000)) + 1))
            send([tick(s * each + n, began + s / 1000, each) for s in due for n in range(each)])
            step = due.stop
        found = reader.result()
    if len({sent for _, sent in found}) != total:
        sys.exit("wrong alerts")
    return [1000 * (at - sent) for at, sent in found[warm_up:]]


def main() -> None:
    parts = ["http", "kafka", "mqtt", "delay-http", "delay-kafka", "delay-mqtt"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--events", type=int, default=1_000_000, help="MQTT gets a twentieth")
    parser.add_argument("--seconds", type=float, default=10, help="of each measure of delay")
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    arguments = parser.parse_args()
    count, repeats = arguments.events // 20_000 * 20_000, arguments.repeats
    for timed in (True, False) if "http" in arguments.only else ():
        rate = statistics.median(http_rate(count, timed) for _ in range(repeats))
        label = f"HTTP with keys and persistence, rows {'with' if timed else 'without'} a time"
        report(label, rate, "events/s", at_least=200_000)
    if "kafka" in arguments.only:
        kafka_rates(count, repeats)
    if "mqtt" in arguments.only:
        mqtt_rates(count // 20, repeats)
    for name, way in ("HTTP", http_way), ("Kafka", kafka_way), ("MQTT", mqtt_way):
        for persistence in (False, True) if f"delay-{name.lower()}" in arguments.only else ():
            cuts = statistics.quantiles(delays(way, persistence, arguments.seconds), n=100)
            label = f"{name} to alert{', with persistence' * persistence}"
            report(f"{label}: median", cuts[49], "ms")
            report(f"{label}: 99th percentile", cuts[98], "ms", at_most=25 if persistence else 5)


if __name__ == "__main__":
    main()
