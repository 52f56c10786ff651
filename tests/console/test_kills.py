"""Two contexts, killed again and again, write the bytes of a run that never was."""

import random
import shutil

import pytest

from support.running import (
    ROOT,
    correlator,
    group_of,
    hosts_of,
    kill,
    kill_all,
    size_of,
    started,
    wait_until,
    write,
)

APP = """
    [contexts.detect]
    monitors = [{ class = "monitors:PriceDrop", params = { fall = 0.01 } }]
    outputs = ["drops"]

    [contexts.desk]
    monitors = ["monitors:Desk"]
    inputs = ["drops"]

    [sources.market]
    path = "market.jsonl"

    [sinks.alerts]
    path = "alerts.jsonl"

    [engine]
    batch_bytes = 2048

    [persistence]
    path = "state"
    interval = 0.01
"""


def market(rng, count):
    for time in range(count):
        event = {"time": time, "symbol": f"S{rng.randrange(40)}"}
        if rng.random() < 0.3:
            yield {"type": "News", **event, "headline": f"item {time}"}
        else:
            yield {"type": "Tick", **event, "price": rng.uniform(95, 105)}


@pytest.mark.parametrize("order", ["in order", "shuffled"])
def test_the_output_is_that_of_an_uninterrupted_run(order, tmp_path):
    rng = random.Random(order)
    events = list(market(rng, 20_000))
    if order == "shuffled":
        rng.shuffle(events)
    shutil.copy(ROOT / "samples/price_drop/monitors.py", tmp_path)
    write(tmp_path, app_toml=APP, market_jsonl=events)
    correlator(tmp_path, "run", "app.toml", "--state", "calm", "--output", "calm.jsonl")
    expected, output = (tmp_path / "calm.jsonl").read_bytes(), tmp_path / "alerts.jsonl"
    kills = 0
    for size in sorted(rng.sample(range(len(expected) * 9 // 10), 9)):
        with started(tmp_path, "run", "app.toml") as run:
            goal = max(size, size_of(output) + 1)
            if not wait_until(lambda goal=goal: size_of(output) >= goal, run):
                break
            if kills % 3 == 0:
                kill_all(run)
            else:
                if kills % 3 == 1:
                    for pid in hosts_of(run)[:1]:
                        kill(pid)
                kill(run.pid)
            kills += run.wait() == -9
            wait_until(lambda: not group_of(run))
    correlator(tmp_path, "run", "app.toml")
    assert kills >= 3
    assert "recovered from the last snapshot" in (tmp_path / "log.txt").read_text()
    assert output.read_bytes() == expected
