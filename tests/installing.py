"""Installs the package in clean environments outside the checkout, and does a user's job in each.

The job is run, killed and restored beside modules of the user's that have our folders' names.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parents[1]
CONFIG = tomllib.loads((ROOT / "pyproject.toml").read_text())
FOLDERS = CONFIG["tool"]["setuptools"]["package-dir"]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]

ORDERS = 20_000
MONITORS = """
import console, memstore, runtime
from persistence.names import Order, Payment
from correlator import Monitor, every, match, on, wait

class Deadline(Monitor):
    order = match(Order)

    @on(every(order) >> (wait(runtime.PATIENCE) & ~match(Payment, id=order.id)))
    def unpaid(self, order):
        self.store.table(memstore.TABLE).put(order.id, order.time)
        self.emit(order, console.CHANNEL)
"""
EVENTS = """
from correlator import Event

class Order(Event):
    id: str

class Payment(Event):
    id: str
"""
FILES = {
    "monitors.py": MONITORS,
    "runtime.py": "PATIENCE = 60",
    "memstore.py": "TABLE = 'unpaid'",
    "console/__init__.py": "CHANNEL = 'alerts'",
    "persistence/names.py": EVENTS,
    "contexts.py": "raise RuntimeError('this is not the engine')",
    "adapters/__init__.py": "raise RuntimeError('this is not the engine')",
    "api.py": "raise RuntimeError('this is not the engine')",
}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, **options)


def copy_of_checkout(folder):
    """A repository of the files as they are now, with no leftover of an earlier build."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in run(*listing, cwd=ROOT, capture_output=True, text=True).stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-C", folder]
    for words in ["init", "-q"], ["add", "-A"], ["commit", "-qm", "Copy"]:
        run(*git, *words)
    return folder


def built_wheel(source, folder):
    wanted = {
        f"{package.replace('.', '/')}/{path.relative_to(source / top)}"
        for package, top in FOLDERS.items()
        for path in (source / top).rglob("*")
        if path.is_file()
    }
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, source)
    [wheel] = folder.glob("*.whl")
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert held == wanted, f"the wheel and the folders differ in {sorted(held ^ wanted)}"
    return wheel


def lowest_versions():
    return [each.replace(">=", "==") for each in CONFIG["project"]["dependencies"]]


def installed(python, folder, *requirements):
    """The folder of its commands."""
    run(python, "-m", "venv", "--without-pip", folder)
    run(*PIP, "--python", folder / "bin/python", "install", *requirements)
    return folder / "bin"


def do_the_job(commands, folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    lines = [
        json.dumps({"type": kind, "time": n, "id": str(n)}) + "\n"
        for n in range(ORDERS)
        for kind in ("Order", "Payment")[: 1 + bool(n % 7)]
    ]
    (folder / "in.jsonl").write_text("".join(lines[:ORDERS]))
    words = "run monitors.py --input in.jsonl --output out.jsonl --state state --memstore"
    words = [*words.split(), "--partitions", "2", "--partition-by", "id"]

    def events_saved():
        show = [commands / "correlator", "state", "show", "state", "--json"]
        result = subprocess.run(show, cwd=folder, capture_output=True)
        return 0 if result.returncode else json.loads(result.stdout)["events"]

    # With -m, the user's folder comes first on the path.
    first = [commands / "python", "-m", "correlator", *words, "--follow", "--source=idle_after=1h"]
    with subprocess.Popen(first, cwd=folder, start_new_session=True) as process:
        try:
            deadline = time.monotonic() + 120
            while not events_saved():
                assert process.poll() is None and time.monotonic() < deadline, "no snapshot came"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    with open(folder / "in.jsonl", "a") as file:
        file.writelines(lines[ORDERS:])
    log = run(commands / "correlator", *words, cwd=folder, stderr=subprocess.PIPE, text=True).stderr
    assert "recovered" in log, log
    found = [json.loads(line)["id"] for line in (folder / "out.jsonl").read_text().splitlines()]
    assert found == [str(n) for n in range(0, ORDERS - 60, 7)], "the output is wrong"
    unbroken = [commands / "correlator", *words[:4], "--memstore"]
    output = run(*unbroken, cwd=folder, stdout=subprocess.PIPE).stdout
    assert output == (folder / "out.jsonl").read_bytes(), "a run with no kill gives other output"


def check_types(commands, source, folder):
    """Of the samples and a new app, against the installed package."""
    shutil.copytree(source / "samples", folder)
    run(commands / "correlator", "new", folder / "new", stdout=subprocess.DEVNULL)
    mypy = [sys.executable, "-m", "mypy", "--strict", "--explicit-package-bases"]
    files = [path.relative_to(folder) for path in folder.glob("*/monitors.py")]
    run(*mypy, "--python-executable", commands / "python", *files, cwd=folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=[sys.executable], metavar="PYTHON")
    parser.add_argument("--git", action="store_true", help="install from a git URL too")
    parser.add_argument(
        "--lowest",
        action="store_true",
        help="and, on the first Python, with the lowest versions that pyproject.toml allows",
    )
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        source = copy_of_checkout(Path(scratch, "source"))
        wheel = built_wheel(source, Path(scratch, "wheel"))
        ways = [[wheel], [f"git+{source.as_uri()}"]][: 1 + arguments.git]
        trials = [(python, way) for python in arguments.pythons for way in ways]
        trials += [(arguments.pythons[0], [wheel, *lowest_versions()])] * arguments.lowest
        for number, (python, requirements) in enumerate(trials):
            commands = installed(python, Path(scratch, f"env{number}"), *requirements)
            do_the_job(commands, Path(scratch, f"job{number}"))
            if requirements == [wheel]:
                check_types(commands, source, Path(scratch, f"types{number}"))
            print("works:", python, *requirements, flush=True)


if __name__ == "__main__":
    main()
