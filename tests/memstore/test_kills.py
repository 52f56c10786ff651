"""Four processes race in the store, and each of them and the coordinator is killed in turn."""

import random
from collections import Counter

from support.running import (
    correlator,
    group_of,
    hosts_of,
    kill,
    rows,
    size_of,
    started,
    wait_until,
    write,
)

EVENTS, ACCOUNTS = 200_000, 50

MONITORS = """
import os
from correlator import Event, Monitor, on

class Move(Event):
    id: int
    source: str
    target: str
    amount: int

class Mover(Monitor):
    @on(Move)
    def move(self, move):
        balances = self.store.table("balances")
        self.store.table("counts").mutate("moves", lambda n: n + 1, default=0)
        if move.id % 10:
            with self.store.transaction():
                balances[move.source] -= move.amount
                balances[move.target] += move.amount
        else:
            while True:
                source, target = balances.row(move.source), balances.row(move.target)
                source.value -= move.amount
                target.value += move.amount
                if self.store.try_commit(source, target):
                    break
        if move.id % 1000 == 0:
            with self.store.transaction():
                assert sum(balances.values()) == 1000 * len(balances)
            with open(f"progress/{move.id // 1000}", "w"):
                pass
"""
APP = """
memstore = { path = "store", preload.balances = "opening.jsonl" }
persistence = { path = "state", interval = 0.05 }
engine.batch_bytes = 65536
contexts.bank = { monitors = ["monitors:Mover"], partitions = 4, partition_by = "id" }
sources.moves.path = "moves.jsonl"
sinks.out.path = "out.jsonl"
"""


def test_no_increment_or_transfer_is_lost_or_doubled(tmp_path):
    chance, names = random.Random(1), [f"a{n}" for n in range(ACCOUNTS)]
    balances, moves = Counter(dict.fromkeys(names, 1000)), []
    for number in range(EVENTS):
        (source, target), amount = chance.sample(names, 2), chance.randrange(100)
        balances.update({source: -amount, target: amount})
        fields = {"id": number, "source": source, "target": target, "amount": amount}
        moves.append({"type": "Move", "time": number, **fields})
    opening = [{"key": name, "value": 1000} for name in names]
    write(tmp_path, app_toml=APP, monitors_py=MONITORS, moves_jsonl=moves, opening_jsonl=opening)
    (tmp_path / "progress").mkdir()

    def reach(thousands, process):
        done = wait_until((tmp_path / f"progress/{thousands}").exists, process)
        assert done, (tmp_path / "log.txt").read_text()

    with started(tmp_path, "run", "app.toml") as process:
        reach(0, process)  # likely to be before the first snapshot
    wait_until(lambda: not group_of(process))
    with started(tmp_path, "run", "app.toml") as process:
        for partition in range(4):
            reach(30 * (partition + 1), process)
            kill(hosts_of(process)[-4:][partition])
        reach(150, process)
        kill(process.pid)
        wait_until(lambda: not group_of(process))
    assert (tmp_path / "log.txt").read_text().count("going back to the last snapshot") == 4
    correlator(tmp_path, "run", "app.toml")

    assert size_of(tmp_path / "state/errors.jsonl") == 0
    for place in ("state", "store"):
        dump = rows(correlator(tmp_path, "store", "dump", place).stdout)
        assert {row["key"]: row["value"] for row in dump} == {**balances, "moves": EVENTS}
