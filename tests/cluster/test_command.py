"""`--ray local`, what the option refuses, and operating a run on Ray."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from support.operating import listening
from support.ray_cluster import living, need_ray, processes_of_session
from support.running import correlator, kill, rows, started, wait_until, write

ECHO = """
    from correlator import Event, Monitor, on

    class Ping(Event):
        n: int

    class Pong(Event):
        n: int

    class Echo(Monitor):
        seen = 0

        @on(Ping)
        def echo(self, ping):
            self.seen += 1
            self.emit(Pong(self.seen * 1))
"""

LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}


def addresses_of(pids):
    """Both ends of their sockets, as the kernel writes them. A listener has one."""
    sockets = set()
    for link in (link for pid in pids for link in Path(f"/proc/{pid}/fd").glob("*")):
        with suppress(OSError):
            sockets.add(os.readlink(link))
    tables = [Path("/proc/net", name) for name in ("tcp", "tcp6", "udp", "udp6")]
    for table in filter(Path.exists, tables):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if f"socket:[{fields[9]}]" in sockets:
                yield from (end.partition(":")[0] for end in fields[1:3] if end[-5:] != ":0000")


def test_a_local_cluster_keeps_to_loopback_and_ends_with_a_killed_run(tmp_path):
    need_ray()
    write(tmp_path, echo_py=ECHO, in_jsonl=[{"type": "Ping", "time": 1, "n": 1}])
    write(tmp_path, random_py="raise SystemExit('imported from the working directory')")
    arguments = ["echo.py", "--input", "in.jsonl", "--follow", "--output", "out.jsonl"]
    with started(tmp_path, "run", *arguments, "--ray", "local") as run:
        output = tmp_path / "out.jsonl"
        has_output = lambda: output.exists() and output.read_text().endswith("\n")  # noqa: E731
        assert wait_until(has_output, run), (tmp_path / "log.txt").read_text()
        [node] = [pid for pid, parent, _ in living() if parent == run.pid]
        pids = processes_of_session(node)
        addresses = set(addresses_of([run.pid, *pids]))
        assert addresses and addresses <= LOOPBACK
        for pid in pids:
            with suppress(OSError):
                assert b"dashboard.py" not in Path(f"/proc/{pid}/cmdline").read_bytes()
        kill(run.pid)
        assert wait_until(lambda: not processes_of_session(node))
    assert rows(output) == [{"type": "Pong", "time": 1, "n": 1}]


def test_status_inject_replace_and_the_page_work(cluster, tmp_path):
    write(tmp_path, echo_py=ECHO)
    arguments = ["echo.py", "--output", "out.jsonl", "--ray", cluster.address]
    with listening(tmp_path, *arguments, env=cluster.env) as run:
        run.send({"type": "Ping", "n": 1})
        assert wait_until(lambda: run.monitors()["Echo"]["events"] == 1, run.process)
        assert "1 in, 1 out" in run.command("status").stdout
        assert run.request("GET", "/")[0] == 200
        run.replace("echo.py", (tmp_path / "echo.py").read_text().replace("* 1", "* 100"))
        run.inject(
            "more.py",
            "from correlator import Monitor, on\nfrom echo import Ping, Pong\n"
            "class More(Monitor):\n    @on(Ping)\n    def more(self, ping): self.emit(Pong(-1))\n",
        )
        run.send({"type": "Ping", "n": 2})
        assert wait_until(lambda: run.monitors()["More"]["events"] == 1, run.process)
        run.stop()
    assert [row["n"] for row in rows(tmp_path / "out.jsonl")] == [1, 200, -1]


def test_an_address_at_which_nothing_listens_is_reported_at_once(tmp_path):
    need_ray()
    write(tmp_path, echo_py=ECHO, in_jsonl="")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        arguments = ["echo.py", "--input", "in.jsonl", "--ray", address]
        result = correlator(tmp_path, "run", *arguments, status=1)
    assert f"cannot connect to Ray at {address}" in result.stderr


@pytest.mark.parametrize(
    "address, line, message",
    [
        ("ray://head:10001", "", "Run the command on a node of that cluster"),
        ("local", "contexts.main.ray.cpu = 1", "app.toml:2: contexts.main.ray.cpu: unknown key"),
        ("no address", 'ray.include = ["*.csv"]', "app.toml:2: ray.include: no file in"),
        ("no address", 'ray.include = ["../*"]', "is not inside the app's folder"),
    ],
)
def test_what_cannot_work_is_refused_before_ray_is_reached(address, line, message, tmp_path):
    need_ray()
    write(tmp_path, echo_py=ECHO, app_toml=f'contexts.main.monitors = ["echo:Echo"]\n{line}')
    assert message in correlator(tmp_path, "run", "app.toml", "--ray", address, status=2).stderr


def test_files_that_a_monitor_leaves_open_get_all_that_it_wrote(cluster, tmp_path):
    keeping = f"""
    of_module = open({str(tmp_path / "module.txt")!r}, "a")

    class Keeping(Monitor):
        def on_load(self):
            self.file = open({str(tmp_path / "instance.txt")!r}, "w")

        @on(Ping)
        def keep(self, ping):
            print(ping.n, file=self.file)
            print(ping.n, file=of_module)
    """
    write(tmp_path, keeping_py=ECHO + keeping, in_jsonl='{"type": "Ping", "time": 1, "n": 7}')
    cluster.run(tmp_path, "keeping.py", "--input", "in.jsonl")
    assert (tmp_path / "instance.txt").read_text() == "7\n"
    assert (tmp_path / "module.txt").read_text() == "7\n"
