"""Crashes the real coordinator and hosts in one process, and compares with an unbroken run.

A seed decides everything: the input, the config, the schedule and the crashes. To try many:

    PYTHONPATH=tests python -m support.simulator FIRST_SEED COUNT
"""

import random
import sys
import tempfile
from collections import Counter
from itertools import groupby, product
from pathlib import Path
from unittest.mock import patch

from correlator.contexts.app.config_file import read_app
from correlator.contexts.app.validation import validate
from correlator.contexts.coordinating.supervisor import supervise
from correlator.contexts.hosting.host import context_space
from correlator.contexts.snapshots.ledger import read_ledger
from correlator.runtime import ending
from correlator.runtime.errors import Fatal
from correlator.runtime.storing import restoring
from correlator.runtime.storing.codec import Codec
from correlator.runtime.storing.records import NodeRow
from correlator.runtime.storing.row_keys import FIRST_INSTANCE
from correlator.runtime.storing.shelf import by_instance

from . import soak_app
from .simulator_world import Killed, World

_FIRST = ("start", "load")
_RUNNING = ("epoch", "feedback", "cut", "sync", "commit", "release", "clearing")
_RECOVERY = ("restore", "on_begin_recovery", "on_conclude_recovery")
_ENDING = ("drain", "on_end", "unload")

TARGETS = list(
    product(
        (*_FIRST, *_RUNNING, *_RECOVERY, *_ENDING), ("before", "after"), ("coordinator", "host")
    )
)
"""Each seed is sure to crash at one of these, in turn, and may crash anywhere else too."""

_MOST_CRASHES = 5  # a host that dies six times in one place ends the run


class Simulation:
    def __init__(self, seed, folder):
        self.seed, self._folder = seed, folder
        chance = self._chance = random.Random(seed)
        self._step, side, self._victim = TARGETS[seed % len(TARGETS)]
        self.target = f"{side} {self._step}", self._victim
        self.crashes = []
        self._events = chance.choice([80, 140, 200])
        self._drain = self._step == "drain" or chance.random() < 0.4
        self._rescales = chance.random() < 0.3
        self._part = ending.PART if self._rescales else chance.choice([2, 7, ending.PART])
        self._rate = chance.choice([0, 0.003, 0.01])
        self._near_end = False
        self._settings = {
            "partitions": self._partitions(),
            "batch_bytes": chance.choice([250, 500, 900]),
            "desk": chance.random() < 0.5,
            "pipe": self._step in ("release", "clearing") or chance.random() < 0.15,
            "settles_at_end": not self._rescales,  # on_end goes by partition, and then by age
        }
        self._settings["desk"] |= self._settings["pipe"]  # so that the last snapshot has output

    def run(self):
        """Raises AssertionError, with the seed, if the crashes made any difference."""
        try:
            with patch.object(ending, "PART", self._part):
                self._compare()
        except (Exception, Fatal) as error:
            raise AssertionError(
                f"seed {self.seed}: {type(error).__name__}: {error}\n"
                f"settings: {self._settings}, rescaled: {self._rescales}\ncrashes: {self.crashes}"
            ) from error

    def _compare(self):
        chance, folder = self._chance, self._folder
        soak_app.write_input(folder, self.seed, self._events, in_order=chance.random() < 0.8)
        soak_app.clear_results(folder)
        calm = World(random.Random(0), lambda point: None)
        summary = self._coordinate(calm, interval=soak_app.NEVER, sessions_in_memory=10**6)
        expected = self._results(calm)
        soak_app.clear_results(folder)
        self._world = World(chance, self._fate)
        last = self._run_to_the_end(self._world)
        found = self._results(self._world)
        if any(victim == "stop" for _, victim in self.crashes):  # each stop unloads, as it should
            expected, found = _loosened(expected), _loosened(found)
        if self._rescales:  # what several partitions do at one instant comes in their order
            expected, found = _sorted(_loosened(expected)), _sorted(_loosened(found))
        soak_app.check_same(expected, found)
        if last.outcome == "finished":
            assert (last.timers, last.sessions) == (summary.timers, summary.sessions)

    def _run_to_the_end(self, world):
        chance = self._chance
        while True:
            try:
                with patch.object(restoring, "_FEW", chance.choice([0, 0, 3, 10_000])):
                    summary = self._coordinate(
                        world,
                        interval=chance.choice([0.01, 1, 3]),
                        sessions_in_memory=chance.choice([1, 2, 5, 20, 10**6]),
                    )
                if summary.outcome != "stopped":
                    return summary
            except Killed:
                for name in soak_app.FILES if chance.random() < 0.7 else ():
                    world.lose_unsynced(self._folder / name)
            if self._rescales:
                self._settings["partitions"] = self._partitions()

    def _coordinate(self, world, **settings):
        app = read_app(str(soak_app.write_config(self._folder, **self._settings, **settings)))
        validate(app)
        with world.coordinator(app, self._drain) as launch:
            return supervise(launch)

    def _partitions(self):
        return self._chance.choice([1, 2, 3]), self._chance.choice([1, 1, 2])

    def _fate(self, point):
        chance, victim = self._chance, None
        self._near_end |= point.endswith("unload")
        if self.target not in self.crashes:
            if point == self.target[0]:
                rare = self._step not in _RUNNING or self._near_end
                odds = 0.4 if self._step == "feedback" else 0.08
                victim = self._victim if rare or chance.random() < odds else None
            elif self._step in _RECOVERY and point == "after commit":
                victim = "coordinator" if self._is_time_to_recover() else None
        if victim is None and len(self.crashes) < _MOST_CRASHES - 1:
            if self.crashes and self.crashes[-1] == (point, "host") and chance.random() < 0.3:
                victim = "host"  # again and again in one epoch, which it then takes with care
            elif chance.random() < self._rate and self._world.links.peers:
                victim = chance.choice(["coordinator", "coordinator", "host", "host", "stop"])
        if victim is not None:
            self.crashes.append((point, victim))
        return victim

    def _is_time_to_recover(self):
        ledger = read_ledger(self._world.snapshots)
        return ledger.totals.events > self._events // 3 and ledger.stage != "finished"

    def _results(self, world):
        found = soak_app.results(self._folder, world.snapshots)
        # A crash between a write and its note makes the write happen again, and nothing else.
        found["the pipe"] = b"".join(data for data, _ in groupby(world.piped)).splitlines()
        ledger = read_ledger(world.snapshots)
        found["the totals"] = [ledger.totals.events, ledger.totals.errors]
        for name in ledger.heads:
            found[f"the rows of {name}"] = sorted(_rows(world.snapshots, name, self._rescales))
        return found


def _rows(snapshots, context, sessions_only):
    """How many there are of each kind, so that one that should have been deleted is noticed."""
    counts, space = Counter(), context_space(context)
    counts["wake-up"] = sum(key < FIRST_INSTANCE for key, _ in snapshots.rows(space))
    for key, _, nodes in by_instance(snapshots.rows(space, FIRST_INSTANCE)):
        monitor, _, rest = key.decode("latin-1").partition("\0")
        if not (sessions_only and rest.startswith("i")):
            rows = [NodeRow(*Codec.unpack(value)) for _, value in nodes]
            # When a window that has run empty is freed is no part of the result.
            counts[monitor] += 1 + sum(bool(row.bound) or not row.has_matched for row in rows)
    return counts.items()


def _loosened(results):
    """Without what on_unload emits, and without the ids that count it."""
    return results | {
        name: [line.partition(b',"_id"')[0] for line in results[name] if b'"unloaded"' not in line]
        for name in ("out.jsonl", "the pipe")
    }


def _sorted(results):
    return {name: sorted(lines, key=repr) for name, lines in results.items()}


def main(first, count):
    crashes, failures = 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, first + count):
            simulation = Simulation(seed, Path(folder))
            try:
                simulation.run()
            except AssertionError as error:
                failures += 1
                print(error)
            crashes += len(simulation.crashes)
    print(f"{count} seeds, {crashes} crashes, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
