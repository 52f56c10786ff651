"""What lasts through all the attempts at one run, and what ties it to the world around it."""

import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ...adapters.files.output_file import OutputFiles
from ...persistence.input_log import FOLDER_NAME
from ...persistence.snapshots import Snapshots
from ...runtime.errors import CorrelatorError
from ...runtime.storing.names import Names
from ..app.config import App
from .bell import Bell
from .links import Address, RunLinks
from .suspects import Suspects

if TYPE_CHECKING:
    from ..cluster.connection import Connection
    from ..feeds.live_input import LiveInput
    from ..feeds.recording import Recorder
    from ..operating.amendments import Amendments
    from ..operating.desk import Desk


class Launch:
    """A front end overrides `sorting` and `progress`, and calls `stop`."""

    def __init__(self, app: App, drain: bool = False) -> None:
        self.app, self.drain = app, drain
        self.snapshots: Snapshots | None = None
        self.scratch: Path | None = None
        self.suspects = Suspects()
        self.attempts = 0
        self.stopping = False
        self.standby = False
        self.speed: float | None = None
        self.names: Names | None = None
        self.record: Path | None = None
        self.replay: Path | None = None
        self.lasting = ExitStack()  # closed as the run ends
        self.live: LiveInput | None = None
        self.recorder: Recorder | None = None
        self.desk: Desk | None = None  # with one, the run lasts until it is stopped
        self.has_read_files = False  # such a run then goes on with live input
        self.amendments: Amendments | None = None  # as of the last change that was saved
        self.cluster: Connection | None = None  # with one, the hosts are its actors
        self._is_running = False

    def links(self) -> RunLinks:
        self._is_running = False
        if self.cluster is not None:
            return self.cluster.links(self._on_silence, self.bell)
        from .processes import ProcessLinks

        return ProcessLinks(self.app, self._on_silence, self.bell)

    @cached_property
    def bell(self) -> Bell:
        bell = Bell()
        self.lasting.callback(bell.close)
        return bell

    @cached_property
    def output_files(self) -> OutputFiles:
        sources, sinks = self.app.sources.values(), self.app.all_sinks.values()
        files = OutputFiles([each.path for each in sources] + [each.path for each in sinks])
        self.lasting.callback(files.close)
        return files

    @property
    def log_folder(self) -> Path | None:
        """Where the input log is kept, if there is one."""
        persistence = self.app.persistence if self.snapshots is not None else None
        return None if persistence is None else Path(persistence.path, FOLDER_NAME)

    def seconds(self) -> float:
        """The clock that says when a snapshot is due."""
        return time.monotonic()

    def started(self) -> None:
        self._is_running = True

    def stop(self) -> None:
        """For a signal handler. Raises if the run is still starting, or was told before."""
        if self.stopping or not self._is_running:
            raise CorrelatorError("interrupted")
        self.stopping = True

    def sorting(self, done: int, total: int) -> None:
        """This many bytes of the input have been read to be put in order."""

    def progress(self, done: int, total: int) -> None:
        """This many bytes of the input have been given to the contexts."""

    def _on_silence(self, address: Address) -> None:
        if self.stopping:
            raise CorrelatorError(f"interrupted; context {address.context} did not stop in time")
