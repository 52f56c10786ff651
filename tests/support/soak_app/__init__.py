"""The app that the simulator and the soak crash: its config, its input and what it leaves."""

import json
import random
import shutil
from itertools import zip_longest

from correlator.contexts.coordinating.shared_parts import plugin_space
from correlator.memstore import layout
from correlator.runtime.storing.codec import Codec

FILES = ("out.jsonl", "state/errors.jsonl")
NEVER = 1e9
"""An interval that leaves only the last snapshot, and those that are asked for."""

_MODULE = f"{__name__}.monitors"

_CORE = """
[contexts.purchases]
monitors = [
    {{ class = "{module}:Purchase", params = {{ settles_at_end = {settles_at_end} }} }},
    "{module}:Tally",
    "{module}:Auditor",
]
partition_by = "id"
inputs = ["", "queries"]
outputs = ["settled"]
partitions = {partitions[0]}

[contexts.accounts]
monitors = ["{module}:Account"]
inputs = ["settled"]
outputs = ["queries", "remarks"]
partitions = {partitions[1]}

[sources.orders]
path = "in.jsonl"

[sinks.out]
path = "out.jsonl"

[memstore]

[persistence]
path = "state"
interval = {interval}
sessions_in_memory = {sessions_in_memory}

[engine]
batch_bytes = {batch_bytes}
"""

_DESK = """
[contexts.desk]
monitors = ["{module}:Desk", "{module}:Porter"]
inputs = ["settled"]
subscriptions = ["remarks"]

[plugins.ratings]
class = "{module}:Ratings"
"""

_PIPE = """
[sinks.pipe]
path = "-"
"""


def write_config(folder, *, desk=False, pipe=False, settles_at_end=True, **settings):
    settings["settles_at_end"] = json.dumps(settles_at_end)
    text = _CORE + _DESK * desk + _PIPE * pipe
    (folder / "app.toml").write_text(text.format(module=_MODULE, **settings))
    return folder / "app.toml"


def write_input(folder, seed, events, in_order=True):
    """Keys come back after they have ended, and times tie, also with deadlines."""
    chance, time, rows = random.Random(seed), 1000, []
    for number in range(events):
        time += chance.choice([0, 0, 0, 1, 1, 2]) + 45 * (chance.random() < 0.01)
        age = int(chance.expovariate(0.2 if chance.random() < 0.9 else 0.03))
        kind = chance.choices(["Placed", "Instalment", "Shipped", "Withdrawn"], [6, 9, 4, 1])[0]
        row = {"type": kind, "time": time, "id": f"p{number // 5 - age}"}
        if kind == "Placed":
            row["customer"] = f"c{number // 100 + chance.randrange(8)}"
        if kind in ("Placed", "Instalment"):
            row["amount"] = chance.randrange(1, 100)
        rows.append(row)
    if not in_order:
        chance.shuffle(rows)
    (folder / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def clear_results(folder):
    shutil.rmtree(folder / "state", ignore_errors=True)
    (folder / "out.jsonl").unlink(missing_ok=True)


def results(folder, snapshots):
    """By name, the lines of each output and the rows of the store."""
    found = {name: (folder / name).read_bytes().splitlines(keepends=True) for name in FILES}
    found["the store"] = [
        (key, *Codec.unpack(record)[1:3])
        for key, record in snapshots.rows(plugin_space("memstore"))
        if b"" < key < layout.MARKS
    ]
    return found


def check_same(expected, found):
    for name, lines in expected.items():
        for number, (wanted, got) in enumerate(zip_longest(lines, found[name]), 1):
            if wanted != got:
                raise AssertionError(f"{name} differs at line {number}: {got}, not {wanted}")
