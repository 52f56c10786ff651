"""How a run comes to hold its store: at once, or as a standby when the run before it is gone."""

import os
import sys
import time
from contextlib import ExitStack, redirect_stdout

from ...adapters.files.output_file import OutputFiles, OutputInUse
from ...adapters.files.sink import is_durable
from ...persistence.leased import Manner, Stopped
from .. import logs
from ..app.catalog import Catalog
from ..app.config import App
from ..coordinating.launch import Launch
from .ledger import Ledger
from .storage import holding, name_of


def take_store(launch: Launch, stack: ExitStack) -> None:
    """Holds it until `stack` closes. Raises Stopped if a standby is told to stop first."""
    app, settings = launch.app, launch.app.persistence
    assert settings is not None
    manner = Manner(launch.standby, lambda: launch.stopping, logs.warn)
    if launch.standby:
        _get_ready(app)
        launch.started()
        logs.logger().info(f"standing by for {name_of(settings)}")
    held = stack.enter_context(holding(settings, manner))
    if settings.url is not None:
        stack.callback(launch.output_files.close)
        for path in _output_files(app):
            _lock(path, launch.output_files, manner)
        held.snapshots.commit({})  # the lease may have been lost while a file was waited for
    if launch.standby:
        logs.logger().info(f"taking over {name_of(settings)}")
    settings.path = str(held.folder)
    launch.snapshots, launch.scratch = held.snapshots, held.scratch


def _get_ready(app: App) -> None:
    """What would keep it from taking over should be known now."""
    from ..app.dry_run import dry_run

    with redirect_stdout(sys.stderr):
        dry_run(Catalog(app), None, Ledger())
    for path in _output_files(app):
        if not os.path.exists(path):
            logs.warn(f"{path} is missing; to take over, a standby needs the primary's own file")


def _output_files(app: App) -> list[str]:
    sinks = app.all_sinks.values()
    return [sink.path for sink in sinks if sink.path and is_durable(sink.path)]


def _lock(path: str, files: OutputFiles, manner: Manner) -> None:
    """The store cannot fence off a file, and a paused run would write to it when it woke."""
    has_told = False
    while not manner.stopping():
        try:
            files.open(path)
            return
        except OutputInUse:
            if not has_told:
                manner.tell(f"another run still has {path} open; waiting for it to end")
            has_told = True
            time.sleep(0.1)
    raise Stopped("interrupted")
