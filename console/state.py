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

from ..contexts.app.config import PersistenceSettings, state_at
from ..contexts.app.config_file import is_config, read_app
from ..contexts.coordinating.outputs import without_position
from ..contexts.snapshots import saved_state
from ..contexts.snapshots.ledger import Ledger, read_ledger
from ..contexts.snapshots.storage import holding, last_snapshot, leased, name_of
from ..memstore.folders import make_private
from ..persistence.directory import ERRORS_FILE, OWN_NAMES, lock
from ..persistence.input_log import FOLDER_NAME, copying
from ..persistence.lmdb_snapshots import FILE_NAME, LmdbSnapshots
from ..persistence.snapshots import Snapshots
from ..persistence.stored_log import copy_log
from ..runtime.errors import ConfigError, StateError

STATE_HELP = "a state directory or URL, or a .toml app that names one"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=summary, description=summary.capitalize() + ".")
        added.add_argument("state", metavar="STATE", help=STATE_HELP)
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
    forget = action("forget-output", "have the next run replace a sink's file with a new one")
    forget.add_argument("sink", metavar="SINK")


def main(arguments: argparse.Namespace) -> int:
    actions = {"show": _show, "dump": _dump, "backup": _backup, "restore": _restore, "drop": _drop}
    actions["forget-output"] = _forget_output
    actions[arguments.action](find_state(arguments.state), arguments)
    return 0


def find_state(text: str) -> PersistenceSettings:
    if not is_config(text):
        return state_at(text)
    if (persistence := read_app(text).persistence) is None:
        raise ConfigError(f"{text} has no [persistence]; name the state directory or URL")
    return persistence


@contextmanager
def reading(state: PersistenceSettings) -> Iterator[tuple[LmdbSnapshots, Ledger]]:
    with last_snapshot(state) as snapshots:
        if snapshots is None and state.url is None:
            raise ConfigError(f"{state.path} is not a state directory: it has no {FILE_NAME}")
        if snapshots is None or (ledger := read_ledger(snapshots)) is None:
            raise StateError(f"{name_of(state)} holds no snapshot yet")
        yield snapshots, ledger


@contextmanager
def editing(state: PersistenceSettings) -> Iterator[tuple[Snapshots, Ledger]]:
    """No run may be using it."""
    with reading(state):
        pass
    with holding(state) as held:
        ledger = read_ledger(held.snapshots)
        assert ledger is not None
        yield held.snapshots, ledger


def _show(state: PersistenceSettings, arguments: argparse.Namespace) -> None:
    with reading(state) as (snapshots, ledger):
        facts = saved_state.overview(snapshots, ledger)
        facts["logged"] = saved_state.logged_events(snapshots)
    if arguments.json:
        print(json.dumps(facts))
        return
    clock = "not started" if ledger.clock is None else datetime.fromtimestamp(ledger.clock, UTC)
    print(f"{'a finished' if facts['finished'] else 'an unfinished'} run; clock {clock}")
    print(
        ", ".join(f"{facts[name]:,} {name}" for name in ("events", "emitted", "errors", "feedback"))
    )
    if facts["logged"]:
        print(f"{facts['logged']:,} more events are in the input log")
    for name, context in facts["contexts"].items():
        print(f"context {name}: {context['partitions']} partition(s)")
        for monitor, counts in context["monitors"].items():
            print(f"  {monitor}: " + ", ".join(f"{what} {n:,}" for what, n in counts.items()))
    for name in facts["plugins"]:
        print(f"plug-in {name}")


def _dump(state: PersistenceSettings, arguments: argparse.Namespace) -> None:
    with reading(state) as (snapshots, ledger):
        for each in saved_state.instances(snapshots, ledger, arguments.context, arguments.monitor):
            text = json.dumps(each, default=lambda data: {"$bytes": b64encode(data).decode()})
            if "NaN" in text or "Infinity" in text:  # which JSON cannot hold as numbers
                text = json.dumps(json.loads(text, parse_constant=str))
            print(text)


def _backup(state: PersistenceSettings, arguments: argparse.Namespace) -> None:
    if arguments.to.exists() and (not arguments.to.is_dir() or any(arguments.to.iterdir())):
        raise ConfigError(f"{arguments.to} exists already; name a new folder")
    with reading(state) as (snapshots, _):
        _copy(snapshots, arguments.to)
    print(f"backed up {name_of(state)} to {arguments.to}")


def _restore(state: PersistenceSettings, arguments: argparse.Namespace) -> None:
    with reading(state_at(str(arguments.backup))) as (snapshots, ledger):
        saved_state.overview(snapshots, ledger)  # reads each row, so damage is found first
        saved_state.logged_events(snapshots)
        if state.url is None:
            _restore_directory(Path(state.path), snapshots, arguments.replace)
        else:
            with closing(leased(state)) as target:
                if read_ledger(target) is not None and not arguments.replace:
                    raise _holds_state(name_of(state))
                target.replace_with(snapshots)
                copy_log(arguments.backup / FOLDER_NAME, target)
    print(f"restored {name_of(state)}; the next run cuts its output files back to that point")


def _restore_directory(folder: Path, backup: LmdbSnapshots, replace: bool) -> None:
    if (folder / FILE_NAME).exists() and not replace:
        raise _holds_state(folder)
    if folder.resolve() == backup.folder.resolve():
        raise ConfigError(f"{folder} is the backup itself")
    held = lock(folder)
    try:
        _copy(backup, folder)
    finally:
        os.close(held)


def _holds_state(place: object) -> ConfigError:
    return ConfigError(f"{place} holds state already; add --replace to give it up")


def _drop(state: PersistenceSettings, arguments: argparse.Namespace) -> None:
    with editing(state) as (snapshots, ledger):
        updates = saved_state.dropping(snapshots, ledger, arguments.context, arguments.monitor)
        snapshots.commit(updates)
    print(f"dropped the state of {arguments.monitor}")


def _forget_output(state: PersistenceSettings, arguments: argparse.Namespace) -> None:
    with editing(state) as (snapshots, ledger):
        snapshots.commit(without_position(ledger, arguments.sink))
    print(f"the next run starts the file of {arguments.sink} afresh")


def _copy(snapshots: LmdbSnapshots, target: Path) -> None:
    source = snapshots.folder
    try:
        make_private(target, OWN_NAMES)
        with copying(source, target):
            snapshots.copy(target)
        (target / ERRORS_FILE).unlink(missing_ok=True)
        if (source / ERRORS_FILE).exists():  # after the snapshot, so it is at least as long
            (target / ERRORS_FILE).touch(0o600)
            shutil.copyfile(source / ERRORS_FILE, target / ERRORS_FILE)
    except OSError as error:
        raise StateError(f"cannot write {target}: {error.strerror}") from None
