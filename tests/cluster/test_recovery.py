"""A run on Ray outlives its actors and nodes, and shares its snapshots with local runs."""

import json
import random
import shutil
import subprocess

import pytest

from support.ray_cluster import long_form, two_nodes
from support.running import correlator, rows, started, wait_until, write

MONITORS = """
    import os
    import time
    from pathlib import Path

    from correlator import Event, Monitor, Session, on

    class Step(Event):
        key: str
        n: int

    class Count(Event):
        key: str
        n: int
        count: int

    class Total(Event):
        total: int

    class Counter(Session):
        correlate_by = "key"
        count = 0

        @on(Step)
        def step(self, step):
            self.count += 1
            self.send(Count(step.key, step.n, self.count), "counts")
            if step.n % 50 == 0:
                self.store.table("t").mutate("total", lambda total: total + step.n, 0)
            if step.n == int(os.environ.get("POISON", -1)):
                os._exit(9)
            if step.n == int(os.environ.get("PAUSE_AT", -1)):
                gate = Path(os.environ["GATE"])
                gate.with_name("paused").touch()
                while not gate.exists():
                    time.sleep(0.01)

    class Teller(Monitor):
        @on(Count)
        def tell(self, count):
            self.emit(count)

        def on_end(self):
            self.emit(Total(self.store.table("t")["total"]))
"""

APP = """
    sources.in.path = "in.jsonl"
    sinks.out.path = "out.jsonl"
    engine.batch_bytes = 65536
    persistence = { path = "state", interval = 0.001, sessions_in_memory = 1500 }
    [memstore]
    [contexts.count]
    monitors = ["monitors:Counter"]
    outputs = ["counts"]
    partitions = 2
    [contexts.tell]
    monitors = ["monitors:Teller"]
    inputs = ["counts"]
"""

# A host on another node works in its copy of the app, which has no input.
NOT_ON_OTHER_NODES = "/proc/self/cwd/in.jsonl"


def steps(start, end):
    key = lambda n: f"k{random.Random(n).randrange(2000)}"  # noqa: E731
    made = ({"type": "Step", "time": n, "key": key(n), "n": n} for n in range(start, end))
    return "".join(json.dumps(each) + "\n" for each in made)


def with_a_twin(tmp_path, count):
    folder = tmp_path / "ray"
    folder.mkdir()
    write(folder, monitors_py=MONITORS, app_toml=APP, in_jsonl=steps(0, count))
    return folder, shutil.copytree(folder, tmp_path / "local")


def test_killing_the_worker_node_loses_and_doubles_nothing(tmp_path):
    with two_nodes(head_cpus=1) as cluster:
        folder, twin = with_a_twin(tmp_path, 16_000)
        correlator(twin, "run", "app.toml")
        env = cluster.env | {"PAUSE_AT": "10000", "GATE": str(tmp_path / "gate")}
        arguments = ["app.toml", "--ray", cluster.address]
        with started(folder, "run", *arguments, env=env, stdout=subprocess.PIPE) as run:
            assert wait_until((tmp_path / "paused").exists, run), (folder / "log.txt").read_text()
            cluster.kill_worker()
            (tmp_path / "gate").touch()
            assert run.stdout.read() == b"", "Ray's notice of the loss would mix with events"
            assert run.wait() == 0, (folder / "log.txt").read_text()
    log = (folder / "log.txt").read_text()
    assert "going back to the last snapshot" in log
    assert "recovered from the last snapshot" in log
    assert (folder / "out.jsonl").read_bytes() == (twin / "out.jsonl").read_bytes()
    assert rows(folder / "out.jsonl")[-1]["total"] == sum(range(0, 16_000, 50))


@pytest.mark.parametrize("state", ["state", pytest.param("sqlite:///state.db", marks=long_form)])
def test_a_local_snapshot_resumes_on_ray_with_other_partitions_and_back(cluster, state, tmp_path):
    folder, twin = with_a_twin(tmp_path, 0)
    arguments = ["app.toml", "--state", state, "--partitions"]
    for part, partitions in enumerate([1, 2, 3]):
        for each in folder, twin:
            with open(each / "in.jsonl", "a") as file:
                file.write(steps(3000 * part, 3000 * (part + 1)))
        correlator(twin, "run", *arguments, 1)
        if part == 1:
            cluster.run(folder, *arguments, partitions, "--input", NOT_ON_OTHER_NODES)
        else:
            correlator(folder, "run", *arguments, partitions)
    assert (folder / "out.jsonl").read_bytes() == (twin / "out.jsonl").read_bytes()
    assert rows(folder / "out.jsonl")[-1]["total"] == sum(range(0, 9000, 50))


@long_form
def test_an_event_that_kills_its_actor_is_skipped(cluster, tmp_path):
    folder, twin = with_a_twin(tmp_path, 2000)
    correlator(twin, "run", "app.toml", env={"POISON": "1501"}, status=3)
    result = cluster.run(folder, "app.toml", env={"POISON": "1501"}, status=3)
    assert "ended its process each time" in result.stderr
    assert (folder / "out.jsonl").read_bytes() == (twin / "out.jsonl").read_bytes()


@long_form
def test_a_node_that_lacks_the_file_gets_its_input_from_the_keeper(cluster, tmp_path):
    folder, twin = with_a_twin(tmp_path, 200_000)  # enough for hosts to help check its order
    correlator(twin, "run", "app.toml")
    cluster.run(folder, "app.toml", "--input", NOT_ON_OTHER_NODES)
    assert (folder / "out.jsonl").read_bytes() == (twin / "out.jsonl").read_bytes()
