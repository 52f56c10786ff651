"""Times calls to the MemoryStore from inside a monitor, over 100,000 rows in no order."""

import os
import random
import time
from dataclasses import dataclass

from correlator import Event, Monitor

ROWS, TIMES = int(os.environ.get("ROWS", 100_000)), 3


class Rate(Event):
    operation: str
    per_second: float


@dataclass
class Account:
    owner: str
    balance: int


def add_one(number: int) -> int:
    return number + 1


def deposit(account: Account) -> Account:
    account.balance += 1
    return account


class Calls(Monitor):
    def on_load(self) -> None:
        keys = [f"key {number}" for number in range(ROWS)]
        counts, accounts = self.store.table("counts"), self.store.table("accounts", Account)
        counts.update(dict.fromkeys(keys, 0))
        accounts.update({key: Account(key, 0) for key in keys})
        keys *= TIMES
        random.Random(1).shuffle(keys)
        self.measure("mutate", (counts.mutate(key, add_one) for key in keys))
        assert self.measure("get", map(counts.get, keys)) == [TIMES] * len(keys)
        self.measure("mutate, typed rows", (accounts.mutate(key, deposit) for key in keys))
        read = self.measure("get, typed rows", (accounts.get(key).balance for key in keys))
        assert read == [TIMES] * len(keys)

    def measure(self, operation: str, calls) -> list:
        start = time.perf_counter()
        results = list(calls)
        self.emit(Rate(operation, len(results) / (time.perf_counter() - start)))
        return results
