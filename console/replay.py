"""`correlator replay`."""

import argparse
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from ..adapters.settings import STANDARD_STREAM, SinkSettings
from ..contexts.app.config import App, PersistenceSettings, state_at
from ..contexts.coordinating.outputs import without_output
from ..contexts.feeds.recording import read_manifest
from ..contexts.snapshots.ledger import read_ledger
from ..persistence.lmdb_snapshots import FILE_NAME, LmdbSnapshots
from ..runtime.errors import ConfigError
from .options import add_app_arguments, app_of
from .run import TerminalLaunch, run_to_end
from .state import reading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_app_arguments(parser)
    parser.add_argument("recording", metavar="RECORDING", type=Path, help="from run --record")


def main(arguments: argparse.Namespace) -> int:
    if arguments.input or arguments.follow or arguments.state:
        raise ConfigError("a replay takes its input and its state from the recording")
    began = time.monotonic()
    manifest = read_manifest(arguments.recording)
    with app_of(arguments) as app, TemporaryDirectory(prefix="correlator-") as scratch:
        _isolate(app, arguments.output)
        budget = (app.persistence or PersistenceSettings()).sessions_in_memory
        settings = PersistenceSettings(path=scratch, sessions_in_memory=budget)
        app.persistence = None if manifest.state is None else settings
        if (arguments.recording / FILE_NAME).exists():
            _copy_first_state(arguments.recording, Path(scratch))
        launch = TerminalLaunch(app, manifest.drain)
        launch.replay = arguments.recording
        return run_to_end(launch, began)


def _isolate(app: App, outputs: list[str]) -> None:
    """Nothing that the real run writes to is touched, unless the command line names it."""
    places = {*outputs, *(text.partition("=")[2] for text in outputs)} - {""}
    if outputs:
        app.sinks = {n: sink for n, sink in app.sinks.items() if (sink.url or sink.path) in places}
    elif len(app.sinks) == 1:
        [(name, sink)] = app.sinks.items()
        app.sinks = {name: replace(sink, path=STANDARD_STREAM, url=None, options={})}
    else:
        app.sinks = {"output": SinkSettings(path=STANDARD_STREAM)}
    app.errors = None
    if app.store_table is not None:
        app.store_table.pop("path", None)


def _copy_first_state(recording: Path, folder: Path) -> None:
    with reading(state_at(str(recording))) as (snapshots, _):
        snapshots.copy(folder)
    with closing(LmdbSnapshots(folder, writable=True)) as copy:
        ledger = read_ledger(copy)
        assert ledger is not None
        copy.commit(without_output(copy, ledger))
