"""Runs the real command in real processes, and kills them."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
COMMAND = [str(Path(sys.executable).with_name("correlator"))]

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside data is absent")


def write(folder, **files):
    """`app_toml="..."` writes app.toml. A list is written as JSON Lines."""
    for name, content in files.items():
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        (folder / ".".join(name.rsplit("_", 1))).write_text(textwrap.dedent(content))


def rows(text_or_path):
    text = text_or_path.read_text() if isinstance(text_or_path, Path) else text_or_path
    return [json.loads(line) for line in text.splitlines()]


def correlator(folder, *arguments, status=0, env=None, **options):
    """Run to the end, and check the exit status."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=folder,
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert result.returncode == status, result.stderr
    return result


@contextmanager
def started(folder, *arguments, env=None, **options):
    """The running command, leading a process group of its own. Its log goes to log.txt."""
    with open(folder / "log.txt", "a") as log:
        process = subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            cwd=folder,
            env={**os.environ, **(env or {})},
            start_new_session=True,
            **{"stderr": log, "stdout": subprocess.DEVNULL, **options},
        )
    with process:
        try:
            yield process
        finally:
            kill_all(process)


def group_of(process):
    """The pids of the command's processes that are alive, whoever their parent is now."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _, group = path.read_text().rpartition(")")[2].split()[:3]
            if int(group) == process.pid and state != "Z":
                found.append(int(path.parent.name))
    return sorted(found)


def hosts_of(process):
    return [pid for pid in group_of(process) if pid != process.pid]


def kill(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def kill_all(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def wait_until(condition, process=None):
    """Poll until `condition()` holds. False if the process ended first."""
    deadline = time.monotonic() + 120
    while not condition():
        if process is not None and process.poll() is not None:
            return False
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.002)
    return True


def size_of(path):
    return path.stat().st_size if path.exists() else 0
