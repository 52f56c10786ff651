"""Kills real runs with kill -9, and compares what they leave with a run that was left alone.

Each round has an input and a config of its own, made from the seed. The moments of the kills
depend on the machine too; the simulator is the tool for a failure that must be repeated.
"""

import argparse
import random
import shutil
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, product
from pathlib import Path

from correlator.contexts.snapshots.ledger import read_ledger
from correlator.persistence.lmdb_snapshots import FILE_NAME, LmdbSnapshots
from support import soak_app
from support.running import (
    correlator,
    group_of,
    hosts_of,
    kill,
    kill_all,
    size_of,
    started,
    wait_until,
)

VICTIMS = ("one context", "the coordinator", "all")
MOMENTS = _FIRST, _RECOVERING, _RUNNING = (
    "before the first snapshot",
    "during recovery",
    "running",
)

_ENV = {"PYTHONPATH": str(Path(__file__).parent)}
_KILLS_IN_A_ROUND = 40
_EVENTS_FOR_A_KILL = 100
_HOSTS_IN_A_ROW = 3  # an event that a host dies at four times is taken for the cause, and skipped
_FINISHED_WITH_ERRORS = 3  # the app raises on purpose


class Round:
    def __init__(self, folder, seed, kills):
        self.kills = Counter()
        """By victim and moment."""
        self._folder, self._seed, self._wanted = folder, seed, kills
        chance = self._chance = random.Random(seed)
        self._settings = {
            "partitions": chance.choice([(2, 1), (2, 1), (2, 2), (3, 1)]),
            "batch_bytes": chance.choice([500, 1500]),
            "desk": chance.random() < 0.25,
        }
        self._arguments = ["run", "app.toml", *["--drain"] * (chance.random() < 0.5)]
        self._furthest = 0
        self._start_up = 0.3
        self._had_snapshot = False

    def run(self):
        """Raises AssertionError if the kills made any difference."""
        folder = self._folder
        soak_app.write_input(folder, self._seed, _EVENTS_FOR_A_KILL * self._wanted + 200)
        soak_app.clear_results(folder)
        self._configure(calm=True)
        correlator(folder, *self._arguments, status=_FINISHED_WITH_ERRORS, env=_ENV)
        expected = self._results()
        self._stride = size_of(folder / "out.jsonl") / self._wanted
        soak_app.clear_results(folder)
        (folder / "log.txt").write_text("")
        while not self._start_and_kill():
            pass
        soak_app.check_same(expected, self._results())

    def _configure(self, calm):
        soak_app.write_config(
            self._folder,
            interval=soak_app.NEVER if calm else self._chance.choice([0.005, 0.02, 0.1]),
            sessions_in_memory=10**6 if calm else self._chance.choice([10, 10**6]),
            **self._settings,
        )

    def _start_and_kill(self):
        """True if the run finished."""
        self._configure(calm=self.kills.total() < self._wanted / 10)
        former, log = [], self._folder / "log.txt"
        recoveries = _recoveries(log)
        with started(self._folder, *self._arguments, env=_ENV) as process:
            for number in range(_HOSTS_IN_A_ROW + 1):
                if self.kills.total() >= self._wanted or not self._await_moment(process, former):
                    break
                if not (former := hosts_of(process)):
                    break
                victim = self._chance.choice(VICTIMS[number == _HOSTS_IN_A_ROW :])
                if victim == "all":
                    kill_all(process)
                else:
                    kill(self._chance.choice(former) if victim == "one context" else process.pid)
                before, recoveries = recoveries, _recoveries(log)
                self.kills[victim, self._moment(recovered=recoveries > before)] += 1
                if victim != "one context":
                    wait_until(lambda: not group_of(process))  # no host outlives the coordinator
                    return False
            assert process.wait() in (0, _FINISHED_WITH_ERRORS), log.read_text()[-2000:]
            return True

    def _await_moment(self, process, former):
        """Soon after new hosts appear, or once there is more output than ever before."""
        if not wait_until(lambda: set(hosts_of(process)) - set(former), process):
            return False
        began, output = time.monotonic(), self._folder / "out.jsonl"
        if self._chance.random() < 0.3:
            time.sleep(self._chance.uniform(0, self._start_up))
            return process.poll() is None
        goal = max(self._furthest, size_of(output)) + self._chance.uniform(0, 2 * self._stride)
        reached = wait_until(lambda: size_of(output) > goal, process)
        self._furthest, self._start_up = goal, time.monotonic() - began
        return reached

    def _moment(self, recovered):
        if not self._had_snapshot and (self._folder / "state" / FILE_NAME).exists():
            with closing(LmdbSnapshots(self._folder / "state", writable=False)) as snapshots:
                self._had_snapshot = read_ledger(snapshots) is not None
            return _RUNNING if self._had_snapshot else _FIRST
        if not self._had_snapshot:
            return _FIRST
        return _RUNNING if recovered else _RECOVERING

    def _results(self):
        with closing(LmdbSnapshots(self._folder / "state", writable=False)) as snapshots:
            return soak_app.results(self._folder, snapshots)


def _recoveries(log):
    return log.read_bytes().count(b"recovered from")


def soak(folder, kills, seed, jobs=1):
    """The kills that were made, by victim and moment."""
    made, seeds, lock = (
        Counter(dict.fromkeys(product(VICTIMS, MOMENTS), 0)),
        count(seed),
        threading.Lock(),
    )

    def play():
        while made.total() < kills:
            number = next(seeds)
            (own := folder / f"seed-{number}").mkdir()
            each = Round(own, number, min(_KILLS_IN_A_ROUND, max(kills - made.total(), 4)))
            try:
                each.run()
            except AssertionError:
                print(f"seed {number} FAILED; its files are in {own}")
                raise
            shutil.rmtree(own)
            with lock:
                made.update(each.kills)
                print(f"seed {number}: same output and store; {made.total()} kills so far")

    with ThreadPoolExecutor(jobs) as pool:
        for job in [pool.submit(play) for _ in range(jobs)]:
            job.result()
    return made


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="rounds at a time")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    made = soak(folder, arguments.kills, arguments.seed, arguments.jobs)
    shutil.rmtree(folder)
    for (victim, moment), number in sorted(made.items()):
        print(f"{number:>6}  {victim}, {moment}")
    print(f"{made.total():>6}  kills: nothing lost, nothing doubled")


if __name__ == "__main__":
    main()
