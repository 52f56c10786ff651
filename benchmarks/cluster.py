"""Ray beside local processes, and the costs that docs/cluster.md builds its model on.

The coordinator is this process. It is timed from its first epoch to its last, which leaves out
start-up. The hosts are on the second node of a cluster on loopback.
"""

import argparse
import gc
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from live_adapters import JUMP_EVERY, PARTITIONS, Kafka, ticks
from measuring import HERE, check, report, workload
from parallel import rounds_of_work

from correlator.adapters.settings import SinkSettings, SourceSettings
from correlator.contexts.app.config import ActorSettings, App, ContextSettings, PersistenceSettings
from correlator.contexts.cluster.joining import joined
from correlator.contexts.cluster.loopback import LoopbackNode, private_environment
from correlator.contexts.coordinating.launch import Launch
from correlator.contexts.coordinating.links import Address
from correlator.contexts.coordinating.supervisor import supervise
from correlator.contexts.coordinating.suspects import Suspects
from correlator.contexts.messages import Epoch

BATCH = 128 << 10


class Run(NamedTuple):
    epochs: int
    seconds: float
    cpu: float
    """The coordinator's, with Ray's threads in it."""
    snapshots: int
    rows: list[dict]

    @property
    def per_epoch(self) -> float:
        return 1e6 * self.cpu / self.epochs

    @property
    def hosts_cpu(self) -> float:
        return sum({row["process"]: row["cpu"] for row in self.rows}.values())


class CountingSnapshots(Suspects):
    count = 0

    def progressed(self) -> None:
        self.count += 1


class TimedLaunch(Launch):
    def __init__(self, app: App) -> None:
        super().__init__(app)
        self.suspects = CountingSnapshots()
        self.readings: list[tuple[float, float]] = []

    def progress(self, done: int, total: int) -> None:
        self.readings.append((time.perf_counter(), time.process_time()))


class StoppingAt(Suspects):
    """Times a live run with one host, and stops it once that has been given `count` rows."""

    def __init__(self, launch: TimedLaunch, count: int) -> None:
        super().__init__()
        self._launch, self._count = launch, count
        self.given: list[int] = []

    def guard(self, address: Address, epoch: Epoch) -> Epoch:
        if epoch.blocks:
            self.given.append(sum(block.rows for block in epoch.blocks))
            self._launch.progress(0, 0)
            self._count -= self.given[-1]
            self._launch.stopping = self._count <= 0
        return epoch


@contextmanager
def two_nodes() -> Iterator[str]:
    os.environ.update(private_environment())
    with (
        closing(LoopbackNode({}, num_cpus=0)) as head,
        closing(LoopbackNode({}, num_cpus=2, gcs_address=head.address)) as worker,
    ):
        yield worker.address


def run(
    ray: str | None,
    data: Path,
    batch: int = BATCH,
    durable: bool = False,
    muted: bool = False,
    **contexts,
) -> Run:
    """If `muted`, the sink takes none of the events."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        output = Path(scratch, "out.jsonl")
        source = SourceSettings(path=str(data / "events.jsonl"))
        sink = SinkSettings(path=str(output), channels=[] if muted else None)
        app = App(contexts, {"in": source}, {"out": sink})
        app.file, app.engine.batch_bytes = str(HERE / "apps/tally.py"), batch
        app.memstore = {} if "store" in contexts else None
        if durable:
            app.persistence = PersistenceSettings(str(Path(scratch, "state")), interval=1e-6)
        launch = TimedLaunch(app)
        launch.cluster = stack.enter_context(joined(app, ray)) if ray else None
        events = supervise(launch).totals.events
        rows = list(map(json.loads, output.read_text().splitlines()))
        if "cycle" in contexts and not muted:
            check(data, output)
        elif "count" in contexts and sum(row["count"] for row in rows) != events:
            sys.exit(f"wrong count for {data}")
    (began, cpu), (ended, spent) = launch.readings[0], launch.readings[-1]
    return Run(len(launch.readings) - 1, ended - began, spent - cpu, launch.suspects.count, rows)


def counted(ray: str, data: Path, partitions: int, hop: bool = False, **options) -> Run:
    count = ContextSettings(["tally:Count"], ["relayed" if hop else ""], partitions=partitions)
    relay = {"relay": ContextSettings(["tally:Relay"], outputs=["relayed"])} if hop else {}
    return run(ray, data, **options, **relay, count=count)


def heavy(ray: str, arguments: argparse.Namespace) -> None:
    os.environ["ROUNDS"] = str(rounds_of_work())
    data = workload("cycle", arguments.events // 2)
    cycle = ContextSettings(["heavy:Heavy"], partitions=2)
    pairs = [[run(at, data, cycle=cycle) for at in (None, ray)] for _ in range(arguments.repeats)]
    local, far = (
        sorted(each.seconds for each in runs)[len(runs) // 2] for runs in zip(*pairs, strict=True)
    )
    report("20 microseconds of work, two partitions: local", local, "s")
    report("20 microseconds of work, two partitions: Ray", far, "s")
    report("throughput on Ray over local", local / far, "x", at_least=0.8)


def epochs(ray: str, arguments: argparse.Namespace) -> None:
    data = workload("window", arguments.events)
    for hop in False, True:
        what = "with a hop" if hop else "two partitions"
        runs = [counted(ray, data, 2, hop, batch=size) for size in (BATCH // 4, BATCH, 4 * BATCH)]
        for each in runs:
            label = f"coordinator, {what}, {arguments.events // each.epochs:,} events an epoch"
            report(label, each.per_epoch, "us/epoch")
        growth = runs[-1].per_epoch / runs[0].per_epoch
        report(f"its growth with 16 times the events, {what}", growth, "x", at_most=1.25)
    cycles, cycle = workload("cycle", arguments.events // 10), ContextSettings(["heavy:Heavy"])
    cycle.partitions, costs = 2, []
    for rounds in 0, rounds_of_work():
        os.environ["ROUNDS"] = str(rounds)
        costs.append(run(ray, cycles, BATCH // 4, muted=True, cycle=cycle).per_epoch)
    report("its growth with the same events, and slower hosts", costs[1] / costs[0], "x")


def costs(ray: str, arguments: argparse.Namespace) -> None:
    events = arguments.events
    data = workload("window", events)
    one, two, eight = (counted(ray, data, partitions) for partitions in (1, 2, 8))
    hop_one, hop_eight = (counted(ray, data, partitions, hop=True) for partitions in (1, 8))
    for label, cpu in {
        "hosts: read and count an event": one.hosts_cpu,
        "hosts: more, for each further partition": (eight.hosts_cpu - two.hosts_cpu) / 6,
        "hosts: a hop": hop_one.hosts_cpu - one.hosts_cpu,
        "hosts: more, for each further partition after it": (
            (hop_eight.hosts_cpu - hop_one.hosts_cpu) / 7
        ),
    }.items():
        report(label, 1e6 * cpu / events, "us/event")
    report("coordinator: an epoch, for each of 8 partitions", eight.per_epoch / 8, "us")
    cycles, cycle = workload("cycle", events), ContextSettings(["cycle:*"], partitions=2)
    for size in BATCH, 4 * BATCH:
        loud, mute = (run(ray, cycles, size, muted=each, cycle=cycle) for each in (False, True))
        label = f"coordinator: an emitted event, {len(loud.rows) // loud.epochs:,} an epoch"
        report(label, 1e6 * (loud.cpu - mute.cpu) / len(loud.rows), "us")
    for partitions, plain in (2, two), (8, eight):
        saving = counted(ray, data, partitions, durable=True)
        sessions, each = len(saving.rows), (saving.seconds - plain.seconds) / saving.snapshots
        report(f"a snapshot of {sessions} sessions in {partitions} partitions", 1e3 * each, "ms")


def store(ray: str, arguments: argparse.Namespace) -> None:
    for placement, where, rows in ("spread", "another", 500), ("coordinator", "its own", 20_000):
        os.environ["ROWS"] = str(rows)
        calls = ContextSettings(["store:Calls"], ray=ActorSettings(placement=placement))
        for row in run(ray, workload("window", 1000), store=calls).rows[:2]:
            report(f"store, on {where} node: {row['operation']}", 1e6 / row["per_second"], "us")


def kafka(ray: str, arguments: argparse.Namespace) -> None:
    count = arguments.events // JUMP_EVERY * JUMP_EVERY
    with Kafka() as brokers:
        for clock, timed in ("wall", True), ("wall", False), ("event", True):
            topic, lines = brokers.new_topic(PARTITIONS), ticks(count, timed)
            for n in range(PARTITIONS):
                brokers.publish(topic, *lines[n::PARTITIONS], partition=n)
            for readers, who in (0, "itself"), (1, "a reader"):
                options = {"topic": topic, "readers": readers}
                source = SourceSettings(url=brokers.url, clock=clock, options=options)
                label = f"coordinator: Kafka, {clock} clock{', no times' * (not timed)}, by {who}"
                report(label, intake(ray, source, count), "us/event")


def intake(ray: str, source: SourceSettings, count: int) -> float:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        output = Path(scratch, "out.jsonl")
        watch = {"watch": ContextSettings(["live_prices:Watch"])}
        app = App(watch, {"in": source}, {"out": SinkSettings(path=str(output))})
        app.file = str(HERE / "apps/live_prices.py")
        launch = TimedLaunch(app)
        launch.suspects = stopper = StoppingAt(launch, count + 1)
        launch.cluster = stack.enter_context(joined(app, ray))
        supervise(launch)
        sent = sorted(json.loads(line)["sent"] for line in output.read_text().splitlines())
    if sent != list(range(0, count + 1, JUMP_EVERY)):
        sys.exit("wrong alerts")
    return 1e6 * (launch.readings[-1][1] - launch.readings[0][1]) / sum(stopper.given[1:])


def main() -> None:
    parts = {part.__name__: part for part in (heavy, epochs, costs, store, kafka)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--events", type=int, default=1_000_000, help="heavy has half as many")
    parser.add_argument("--repeats", type=int, default=3, help="of heavy; the median is shown")
    arguments = parser.parse_args()
    gc.set_threshold(50_000, 20, 20)  # as the command does
    with two_nodes() as address:
        for name in arguments.only:
            parts[name](address, arguments)


if __name__ == "__main__":
    main()
