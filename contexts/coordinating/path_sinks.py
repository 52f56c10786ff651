"""The sinks of an app that have a path: its files, which may be rotated, and its streams."""

import os
import time
from contextlib import ExitStack, closing
from functools import partial
from itertools import count

from ...adapters.files.output_file import Change, OutputFiles
from ...adapters.files.sink import (
    FileSink,
    OutputGone,
    Resumption,
    StreamSink,
    is_durable,
    resumption,
)
from ...adapters.settings import SinkSettings
from ...runtime.errors import ConfigError, StateError
from .. import logs
from ..snapshots.ledger import Ledger

_LOOK_EVERY = 0.25


class PathSinks:
    """Checks them when made, but touches none until `open`.

    `in_state` names the one that is in the state directory, if one is. Users may clear it away.
    """

    def __init__(
        self,
        settings: dict[str, SinkSettings],
        ledger: Ledger,
        files: OutputFiles,
        in_state: str | None,
    ) -> None:
        self.files: dict[str, FileSink] = {}
        self.streams: dict[str, StreamSink] = {}
        self._settings, self._ledger, self._output_files = settings, ledger, files
        self._in_state, self._looked_at = in_state, 0.0
        for name in settings:
            self._resumption(name)

    @property
    def waiting_bytes(self) -> int:
        return sum(sink.waiting_bytes for sink in self.files.values())

    def get(self, name: str) -> FileSink | StreamSink | None:
        return self.files.get(name) or self.streams.get(name)

    def open(self, has_snapshots: bool, stack: ExitStack) -> None:
        """No file is cut back until all are locked and found fit."""
        durable = [name for name, each in self._settings.items() if is_durable(each.path)]
        for name in durable:
            path = self._settings[name].path
            self._output_files.open(path, 0o600 if name == self._in_state else 0o666)
        resumptions = {name: self._resumption(name) for name in durable}
        for name, settings in self._settings.items():
            if name not in durable:
                self.streams[name] = stack.enter_context(closing(StreamSink(settings)))
                continue
            committed, archive = resumptions[name]
            if archive is not None:
                logs.logger().info(f"{settings.path} was rotated to {archive}; starting a new one")
            rotated = partial(_say_rotated, settings.path)
            sink = FileSink(settings, self._output_files, committed, has_snapshots, rotated)
            self.files[name] = stack.enter_context(closing(sink))

    def set_aside(self) -> None:
        """Before `open`, for a run that cannot give again what a former one wrote."""
        for path in [each.path for each in self._settings.values() if is_durable(each.path)]:
            if not self._output_files.open(path).length:
                continue
            place, stamp = os.path.realpath(path), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
            names = (f"{place}.{stamp}" + f".{n}" * (n > 0) for n in count())
            former = next(name for name in names if not os.path.lexists(name))
            try:
                os.rename(place, former)
            except OSError as error:
                raise ConfigError(
                    f"{path} has the output of a former run, and cannot be set aside:"
                    f" {error.strerror}; empty it, or add --state"
                ) from None
            logs.logger().info(f"the output of a former run is now in {former}")

    def follow(self, at_once: bool = False) -> None:
        """So that a file is made and locked again even if there is nothing to write."""
        if at_once or time.monotonic() > self._looked_at + _LOOK_EVERY:
            self._looked_at = time.monotonic()
            for sink in self.files.values():
                sink.follow()

    def _resumption(self, name: str) -> Resumption:
        try:
            saved = self._ledger.sinks.get(name)
            return resumption(self._settings[name], saved, self._output_files)
        except OutputGone as gone:
            if name == self._in_state:
                return Resumption()
            raise StateError(
                f"{gone}. To go on in a new file: correlator state forget-output STATE"
                f" {name.strip('[]')}"
            ) from None


def _say_rotated(path: str, change: Change) -> None:
    if change == "renamed":
        logs.logger().info(f"{path} was renamed; the output goes on at that path")
    else:
        logs.warn(
            f"{path} was {change}; the output goes on at that path, and what was written before"
            " is gone unless it had been copied"
        )
