"""The store under `correlator run` and `correlator store`."""

import resource
import subprocess

import pytest

from support.running import correlator, group_of, kill_all, rows, started, wait_until, write

MONITORS = """
import os, signal
from dataclasses import dataclass
from decimal import Decimal
from correlator import Event, Monitor, on

class Add(Event):
    key: str

@dataclass(frozen=True)
class Price:
    amount: Decimal

class Adder(Monitor):
    @on(Add)
    def add(self, event):
        table = self.store.table("t")
        if event.key == "hang":
            self.store.persist()
            with self.store.transaction():
                table["uncommitted"] = 1
                open("hanging", "w").close()
                while True:
                    signal.pause()
        elif event.key == "fill":
            table["big"] = bytes(8 << 20)
        elif event.key == "rich":
            self.store.table("rich").put("p", {Price(Decimal("1.10")), "a", "b"}, ttl=100)
            self.store.table("rich").put("brief", 1, ttl=1)
        elif event.key == "show":
            self.emit(Add(repr(sorted(map(repr, self.store.table("rich")["p"])))))
        else:
            table.mutate(event.key, lambda n: n + 1, default=0)

    def on_error(self, event, error):
        return event.key == "fill"
"""
PATH, STATE = 'memstore.path = "store"\n', 'persistence.path = "state"\n'


@pytest.fixture
def app(tmp_path):
    def app(config, *keys):
        config += 'contexts.main.monitors = ["monitors:Adder"]\nsources.in.path = "in.jsonl"\n'
        events = [{"type": "Add", "time": time, "key": key} for time, key in enumerate(keys)]
        config += "" if "memstore" in config else "[memstore]"
        write(tmp_path, app_toml=config, monitors_py=MONITORS, in_jsonl=events)

    return app


@pytest.fixture
def cli(tmp_path):
    def cli(words, *more, **options):
        result = correlator(tmp_path, *words.split(), *more, **options)
        return result.stderr if options.get("status") else rows(result.stdout)

    return cli


def test_a_path_outlives_the_run_and_is_preloaded_once(app, cli, tmp_path):
    app(PATH + 'memstore.preload.t = "t.jsonl"\nmemstore.sync = true\n', "a", "a")
    write(tmp_path, t_jsonl=[{"key": "a", "value": 10}])
    for _ in range(2):
        cli("run app.toml")
    assert cli("store dump store") == [{"table": "t", "key": "a", "value": 14}]


@pytest.mark.parametrize(
    ("config", "place"),
    [(STATE, "state"), (PATH + STATE, "app.toml"), (PATH + STATE, "store")],
)
def test_edits_between_runs_are_applied(app, cli, config, place):
    app(config, "a", "b")
    cli("run app.toml")
    cli(f"store put {place} t a 10")
    cli(f"store delete {place} t b")
    assert cli("store tables app.toml") == [{"table": "t", "rows": 1}]
    app(config, "a", "b", "a")
    cli("run app.toml")
    assert cli(f"store dump {place} t") == [{"table": "t", "key": "a", "value": 11}]


def test_a_dump_loads_back_exactly_unless_it_is_edited(app, cli, tmp_path):
    app(PATH, "rich", "a")
    cli("run app.toml")
    dump = cli("store dump store")
    assert [(row["value"], row.get("expires")) for row in dump] == [
        (["a", "b", {"amount": "1.10"}], 100),
        (1, None),
    ]
    (tmp_path / "store").rename(tmp_path / "old")
    write(tmp_path, dump_jsonl=[*dump, {**dump[0], "key": "q", "value": "edited"}])
    cli("store put app.toml t stale 1")
    cli("store load app.toml dump.jsonl --replace")
    assert [row["key"] for row in cli("store dump store")] == ["p", "q", "a"]
    assert [row["value"] for row in cli("store dump store rich --prefix q")] == ["edited"]
    app(PATH, "show")
    assert "Price(amount=Decimal('1.10'))" in cli("run app.toml")[0]["key"]


def test_the_command_explains_mistakes(app, cli):
    app("")
    assert "keeps no MemoryStore" in cli("store tables app.toml", status=2)
    assert "no snapshot" in cli("store tables app.toml --state state", status=2)
    assert "is not an app's config" in cli("store put nowhere t k 1", status=2)
    app(PATH)
    assert "write '\"text\"'" in cli("store put app.toml t k text", status=2)
    assert "has no row 'k'" in cli("store delete app.toml t k", status=1)
    lines = '{"table": "t", "key": "k", "value": 1}\n{"table": "t", "key": "j", "valu": 1}'
    assert "-:2: unknown key 'valu'" in cli("store load store -", input=lines, status=2)
    assert "has no row 'k'" in cli("store get store t k", status=1)


def test_a_killed_run_keeps_its_commits_in_a_path_and_leaves_no_scratch(app, cli, tmp_path):
    app(PATH, "a", "hang")
    (temporary := tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(temporary)}
    with started(tmp_path, "run", "app.toml", env=env) as process:
        assert wait_until((tmp_path / "hanging").exists, process)
        assert cli("store get app.toml t a") == [1]
        assert "one run at a time" in cli("run app.toml", status=1, env=env)
        kill_all(process)
        wait_until(lambda: not group_of(process))
    assert len(list(temporary.glob("*/horizon"))) == 1
    app(PATH, "a")
    cli("run app.toml", env=env)
    assert cli("store dump store") == [{"table": "t", "key": "a", "value": 2}]
    assert not list(temporary.glob("*/horizon"))


def test_a_run_with_persistence_shuts_out_edits_until_it_is_gone(app, cli, tmp_path):
    app(PATH + STATE, "a")
    cli("run app.toml")
    app(PATH + STATE, "a", "hang")
    with started(tmp_path, "run", "app.toml") as process:
        assert wait_until((tmp_path / "hanging").exists, process)
        assert cli("store get state t a") == [1]
        assert "in use by another run" in cli("store put app.toml t a 5", status=1)
        assert "in use by a run with persistence" in cli("store put store t a 5", status=1)
    assert "by way of the app's config" in cli("store put state t a 5", status=2)
    cli("store put app.toml t a 5")
    assert cli("store get store t a") == [5]


def limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))


@pytest.mark.parametrize(
    ("config", "limit", "message"),
    [
        ("memstore.max_bytes = 2_000_000\n", None, "the MemoryStore is full"),
        ("", limit_files, "the MemoryStore cannot use"),
    ],
)
def test_a_storage_failure_bypasses_on_error(app, cli, config, limit, message):
    app(STATE + config, "a")
    cli("run app.toml")
    app(STATE + config, "a", "a", "fill")
    said = cli("run app.toml", status=1, preexec_fn=limit, stdin=subprocess.DEVNULL)
    assert message in said
    assert "Traceback" not in said
    assert cli("store get state t a") == [1]
