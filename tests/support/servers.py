"""Real PostgreSQL and Redis servers on loopback, each with its data in a temporary folder.

A test that needs one that is not installed is skipped, or fails if CORRELATOR_NEEDS_SERVERS is set.
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from .running import wait_until


def program(package, *names, folders=()):
    """The path of the first of these programs that is installed."""
    path = os.pathsep.join([os.environ.get("PATH", ""), *map(str, folders)])
    if found := next(filter(None, (shutil.which(name, path=path) for name in names)), None):
        return Path(found)
    missing = pytest.fail if os.environ.get("CORRELATOR_NEEDS_SERVERS") else pytest.skip
    missing(f"{names[0]} is not installed; Debian has it in the package {package}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """Runs inside a `with` block. A subclass gives `command`, `is_ready` and `crash_signal`."""

    def __init__(self):
        self.port, self._numbers, self._options = free_port(), count(1), {}

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="server-"))
        try:
            self.prepare()
            self.start()
        except BaseException:
            if hasattr(self, "_process"):
                self.crash()
            shutil.rmtree(self.folder)
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def start(self):
        log = self.folder / "log.txt"
        with log.open("a") as file:
            self._process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=file, stderr=file, **self._options
            )
        assert wait_until(self.is_ready, self._process), log.read_text()

    def crash(self):
        self._process.send_signal(self.crash_signal)
        self._process.wait()

    @contextmanager
    def down(self):
        self.crash()
        try:
            yield
        finally:
            self.start()


class Postgres(Server):
    crash_signal = signal.SIGQUIT  # all its processes end at once, with no checkpoint

    def __init__(self, *settings):
        super().__init__()
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs = program("postgresql", "initdb", folders=folders).resolve().parent
        self._settings = ["listen_addresses=127.0.0.1", "unix_socket_directories=", *settings]

    def prepare(self):
        if os.getuid() == 0:  # it refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._options = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        words = ["-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run(
            [self._programs / "initdb", *words],
            cwd=self.folder,
            check=True,
            stdout=subprocess.DEVNULL,
            **self._options,
        )

    def command(self):
        settings = [f"--{each}" for each in self._settings]
        return [self._programs / "postgres", "-D", "data", "-p", str(self.port), *settings]

    def is_ready(self):
        words = ["-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "tester", "-d", "postgres"]
        return subprocess.run([self._programs / "pg_isready", *words]).returncode == 0

    def new_url(self):
        """Of an empty database."""
        name = f"test{next(self._numbers)}"
        server = f"postgresql://tester:hunter2@127.0.0.1:{self.port}"
        query(f"{server}/postgres", f"CREATE DATABASE {name}")
        return f"{server}/{name}"


class Redis(Server):
    """Keeps nothing on disk, so it is empty after a crash."""

    crash_signal = signal.SIGKILL

    def __init__(self):
        super().__init__()
        self._program = program("redis-server", "redis-server", "valkey-server")

    def command(self):
        words = ["--bind", "127.0.0.1", "--port", str(self.port), "--databases", "1000"]
        return [self._program, *words, "--save", "", "--requirepass", "hunter2"]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def new_url(self):
        """Of an empty database."""
        return f"redis://:hunter2@127.0.0.1:{self.port}/{next(self._numbers)}"


def query(url, statement):
    """Run SQL on SQLite or PostgreSQL, and give its rows as tuples."""
    import sqlalchemy as sa

    url = url.replace("postgresql://", "postgresql+psycopg://")
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        result = connection.exec_driver_sql(statement)
        return list(map(tuple, result)) if result.returns_rows else []


def count_rows(url, table):
    """Zero while there is no such table, or no server."""
    import sqlalchemy as sa

    try:
        return query(url, f"SELECT count(*) FROM {table}")[0][0]
    except sa.exc.DBAPIError:
        return 0
