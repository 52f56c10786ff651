"""On another node, an app gives what it gives on local processes."""

import shutil
import subprocess
import sys

import pytest

from support.ray_cluster import long_form
from support.running import ROOT, SHARED, correlator, needs_shared, rows, write

SAMPLES = [
    pytest.param(
        path.parent, id=path.parent.name, marks=[] if "transfers" in path.parts else long_form
    )
    for path in sorted(ROOT.glob("samples/*/expected.jsonl"))
]


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_sample_gives_its_expected_output(cluster, sample, tmp_path):
    result = cluster.run(shutil.copytree(sample, tmp_path / "copy"), "app.toml")
    assert result.stdout == (sample / "expected.jsonl").read_text()


@long_form
@pytest.mark.parametrize(
    "apps",
    [ROOT / "benchmarks/apps", pytest.param(SHARED / "acceptance", marks=needs_shared)],
    ids=["own", "outside"],
)
@pytest.mark.parametrize(
    "name, key", [("cycle", "id"), ("sequence", "symbol"), ("window", "symbol"), ("filters", None)]
)
def test_a_workload_gives_the_local_output(cluster, name, key, apps, tmp_path):
    generate = [ROOT / "benchmarks/generate.py", name, "300000", "7", tmp_path, "--rules", "3000"]
    subprocess.run([sys.executable, *generate], check=True)
    env = {"RULES": str(tmp_path / "rules.jsonl"), "PYTHONDONTWRITEBYTECODE": "1"}
    arguments = [apps / f"{name}.py", "--input", "events.jsonl"]
    local = correlator(tmp_path, "run", *arguments, env=env).stdout
    arguments += ["--partitions", 2, "--partition-by", key] if key else []
    assert cluster.run(tmp_path, *arguments, env=env).stdout == local != ""


@long_form
@needs_shared
def test_a_real_process_log_gives_the_local_output(cluster, tmp_path):
    log = SHARED / "data/process/receipt.csv"
    arguments = [SHARED / "acceptance/case_durations.py", "--input", log]
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    local = correlator(tmp_path, "run", *arguments, env=env).stdout
    assert cluster.run(tmp_path, *arguments, env=env).stdout == local != ""


STORE = """
    import os
    from pathlib import Path

    from correlator import Event, Monitor, RowChanged, on
    from parts.words import GREETING

    class Go(Event):
        n: int

    class Said(Event):
        what: object

    class Writer(Monitor):
        @on(Go, n=1)
        def write(self, go):
            say, table = lambda what: self.emit(Said(what)), self.store.table("t")
            say([GREETING, os.environ["COLOUR"], Path(__file__).with_name("note.txt").read_text()])
            print("printed by a monitor; secret:", "SECRET" in os.environ)
            Path(os.environ["WHERE"]).write_text(f"{os.getsid(0)} {__file__}")
            table.update({f"k{n:04}": n for n in range(1200)})
            with self.store.transaction():
                table["kept"] = 1
                try:
                    with self.store.transaction():
                        table["undone"] = 1
                        del table["k0000"]
                        say(["undone" in table, len(table)])
                        raise KeyError
                except KeyError:
                    say([table.get("undone"), table["k0000"], table["kept"]])
            try:
                table.mutate("kept", lambda value: 1 / 0)
            except ZeroDivisionError:
                say([table.mutate("kept", lambda value: value + 1), self.store.tables()])
            row = table.row("kept")
            table["kept"] = 7
            say([row.try_commit(), list(table.scan("k119")), bool(table)])
            table.put("brief", 1, ttl=5)
            self.store.backup("copy")

        @on(Go, n=2)
        def read(self, go):
            self.emit(Said([self.store.table("t").get("brief"), len(self.store.table("t"))]))

    class Watcher(Monitor):
        @on(RowChanged)
        def changed(self, change):
            if not change.key.startswith("k0"):
                self.emit(Said([change.key, change.new]))
                Path(os.environ["WHERE"] + ".near").write_text(__file__)
"""


def test_the_code_is_shipped_and_the_store_keeps_its_meaning(cluster, tmp_path):
    (tmp_path / "parts").mkdir()
    write(tmp_path / "parts", words_py="GREETING = 'hello'")
    write(
        tmp_path,
        monitors_py=STORE,
        deploy_py='import os; os.environ["SECRET"]',
        note_txt="included",
        in_jsonl=[{"type": "Go", "time": 10 * n, "n": n} for n in (1, 2)],
        app_toml="""
            sources.in.path = "in.jsonl"
            ray.include = ["*.txt"]
            [memstore]
            [contexts.writer]
            monitors = ["monitors:Writer"]
            ray = { cpus = 0.5, resources.licence = 1, labels.zone = "far" }
            [contexts.watcher]
            monitors = ["monitors:Watcher"]
            inputs = ["memstore"]
            ray.placement = "coordinator"
        """,
    )
    env = {"COLOUR": "green", "SECRET": "x", "WHERE": str(tmp_path / "where")}
    local = correlator(tmp_path, "run", "app.toml", env=env)
    shutil.rmtree(tmp_path / "copy")
    result = cluster.run(tmp_path, "app.toml", env=env)
    assert result.stdout == local.stdout
    assert rows(result.stdout)[0]["what"] == ["hello", "green", "included"]
    assert "printed by a monitor; secret: False\n" in result.stderr
    assert (tmp_path / "copy/memstore.mdb").exists()
    session, file = (tmp_path / "where").read_text().split(" ", 1)
    assert int(session) == cluster.worker.process.pid
    assert not file.startswith(str(tmp_path))
    assert (tmp_path / "where.near").read_text() == str(tmp_path / "monitors.py")
