"""`correlator state`."""

import argparse
import json
import os
import shutil
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from ..contexts import saved_state
from ..contexts.config_file import read_app
from ..contexts.ledger import Ledger, read_ledger
from ..contexts.outputs import ERRORS_FILE
from ..persistence.directory import StateDirectory, lock
from ..persistence.lmdb_snapshots import FILE_NAME, LmdbSnapshots
from ..runtime.errors import ConfigError, StateError

_STATE = "a state directory, or a .toml app that names one"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=summary, description=summary.capitalize() + ".")
        added.add_argument("state", metavar="STATE", help=_STATE)
        return added

    action("show", "say what the last snapshot holds").add_argument("--json", action="store_true")
    dump = action("dump", "print each monitor instance as a line of JSON")
    dump.add_argument("--context")
    dump.add_argument("--monitor")
    backup = action("backup", "copy the last snapshot, even while a run is using it")
    backup.add_argument("to", metavar="TO", type=Path, help="a new folder")
    restore = action("restore", "put a backup in place of the state")
    restore.add_argument("backup", metavar="BACKUP", type=Path)
    restore.add_argument("--replace", action="store_true", help="even if there is state already")
    drop = action("drop", "forget one monitor's state, so that it starts afresh")
    drop.add_argument("monitor", metavar="MONITOR")
    drop.add_argument("--context")


def main(arguments: argparse.Namespace) -> int:
    folder = Path(arguments.state)
    if folder.suffix == ".toml":
        if (persistence := read_app(arguments.state).persistence) is None:
            raise ConfigError(f"{folder} has no [persistence]; name the state directory")
        folder = Path(persistence.path)
    actions = {"show": _show, "dump": _dump, "backup": _backup, "restore": _restore, "drop": _drop}
    actions[arguments.action](folder, arguments)
    return 0


@contextmanager
def reading(folder: Path) -> Iterator[tuple[LmdbSnapshots, Ledger]]:
    if not (folder / FILE_NAME).exists():
        raise ConfigError(f"{folder} is not a state directory: it has no {FILE_NAME}")
    with closing(LmdbSnapshots(folder, writable=False)) as snapshots:
        if (ledger := read_ledger(snapshots)) is None:
            raise StateError(f"{folder} holds no snapshot yet")
        yield snapshots, ledger


def _show(folder: Path, arguments: argparse.Namespace) -> None:
    with reading(folder) as (snapshots, ledger):
        facts = saved_state.overview(snapshots, ledger)
    if arguments.json:
        print(json.dumps(facts))
        return
    clock = "not started" if ledger.clock is None else datetime.fromtimestamp(ledger.clock, UTC)
    print(f"{'a finished' if facts['finished'] else 'an unfinished'} run; clock {clock}")
    print(
        ", ".join(f"{facts[name]:,} {name}" for name in ("events", "emitted", "errors", "feedback"))
    )
    for name, context in facts["contexts"].items():
        print(f"context {name}: {context['partitions']} partition(s)")
        for monitor, counts in context["monitors"].items():
            print(f"  {monitor}: " + ", ".join(f"{what} {n:,}" for what, n in counts.items()))
    for name in facts["plugins"]:
        print(f"plug-in {name}")


def _dump(folder: Path, arguments: argparse.Namespace) -> None:
    with reading(folder) as (snapshots, ledger):
        for each in saved_state.instances(snapshots, ledger, arguments.context, arguments.monitor):
            text = json.dumps(each, default=lambda data: {"$bytes": b64encode(data).decode()})
            if "NaN" in text or "Infinity" in text:  # which JSON cannot hold as numbers
                text = json.dumps(json.loads(text, parse_constant=str))
            print(text)


def _backup(folder: Path, arguments: argparse.Namespace) -> None:
    if arguments.to.exists() and (not arguments.to.is_dir() or any(arguments.to.iterdir())):
        raise ConfigError(f"{arguments.to} exists already; name a new folder")
    with reading(folder) as (snapshots, _):
        _copy(snapshots, folder, arguments.to)
    print(f"backed up {folder} to {arguments.to}")


def _restore(folder: Path, arguments: argparse.Namespace) -> None:
    if (folder / FILE_NAME).exists() and not arguments.replace:
        raise ConfigError(f"{folder} holds state already; add --replace to give it up")
    if folder.resolve() == arguments.backup.resolve():
        raise ConfigError(f"{folder} is the backup itself")
    with reading(arguments.backup) as (snapshots, ledger):
        saved_state.overview(snapshots, ledger)  # reads each row, so damage is found first
        held = lock(folder)
        try:
            _copy(snapshots, arguments.backup, folder)
        finally:
            os.close(held)
    print(f"restored {folder}; the next run cuts its output files back to that point")


def _drop(folder: Path, arguments: argparse.Namespace) -> None:
    with reading(folder):
        pass
    with closing(StateDirectory(folder)) as state:
        ledger = read_ledger(state.snapshots)
        assert ledger is not None
        updates = saved_state.dropping(
            state.snapshots, ledger, arguments.context, arguments.monitor
        )
        state.snapshots.commit(updates)
    print(f"dropped the state of {arguments.monitor}")


def _copy(snapshots: LmdbSnapshots, source: Path, target: Path) -> None:
    try:
        target.mkdir(parents=True, exist_ok=True)
        snapshots.copy(target)
        (target / ERRORS_FILE).unlink(missing_ok=True)
        if (source / ERRORS_FILE).exists():  # after the snapshot, so it is at least as long
            shutil.copyfile(source / ERRORS_FILE, target / ERRORS_FILE)
    except OSError as error:
        raise StateError(f"cannot write {target}: {error.strerror}") from None
