"""`correlator run`."""

import argparse
import gc
import math
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..adapters.formats.names import fold
from ..contexts import logs
from ..contexts.app.config import App
from ..contexts.coordinating.attempt import Summary
from ..contexts.coordinating.launch import Launch
from ..contexts.coordinating.supervisor import supervise
from ..runtime.errors import ConfigError
from ..runtime.events import Event, descendants, wire_name
from .options import add_app_arguments, app_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_app_arguments(parser, optional=True)
    parser.add_argument(
        "--drain",
        action="store_true",
        help="at the end of the input, move the clock on to the last deadline that is pending",
    )
    parser.add_argument(
        "--speed", type=float, metavar="N", help="play the input files N times as fast as real time"
    )
    parser.add_argument(
        "--standby",
        action="store_true",
        help="wait while another run has the state, and take over when that run is gone",
    )
    parser.add_argument(
        "--record", type=Path, metavar="DIR", help="keep all input in DIR, for correlator replay"
    )
    parser.add_argument(
        "--ray",
        metavar="ADDRESS",
        help="run the contexts on the Ray cluster at HOST:PORT, or auto; local starts one here",
    )
    add = parser.add_argument_group(
        "operating it; the run then lasts until it is stopped"
    ).add_argument
    add("--listen", metavar="[HOST:]PORT", help="serve the HTTP API and the web page")
    add("--reload", action="store_true", help="replace the app's Python files as they are saved")
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="a name by which clients reach it, beside the address that it listens on",
    )
    add("--certificate", metavar="PEM", help="serve TLS with it")
    add("--private-key", metavar="PEM", help="unless the certificate's file holds it")


def main(arguments: argparse.Namespace) -> int:
    began = time.monotonic()
    gc.freeze()  # the libraries, which would take a while to collect at exit
    if arguments.app is None and arguments.listen is None:
        raise ConfigError("name an app, or start with none and add --listen")
    with app_of(arguments) as app, ExitStack() as stack:
        is_operated = arguments.listen is not None or arguments.reload
        if is_operated and arguments.drain:
            raise ConfigError("with --listen or --reload the input has no end to --drain at")
        if not app.sources and app.file.endswith(".py") and not is_operated:
            raise ConfigError("there is no input: add --input FILE, or --input - for a pipe")
        launch = TerminalLaunch(app, arguments.drain)
        launch.standby, launch.record = arguments.standby, arguments.record
        launch.speed = arguments.speed
        if launch.speed is not None and not 0 < launch.speed < math.inf:
            raise ConfigError("--speed takes a number above zero")
        if launch.standby and app.persistence is None:
            raise ConfigError("a standby needs state to take over: add --state or [persistence]")
        if arguments.ray is not None:
            from ..contexts.cluster.joining import joined

            launch.cluster = stack.enter_context(joined(app, arguments.ray))
        if not is_operated:
            return run_to_end(launch, began)
        from .serving import operated

        with operated(launch, arguments):
            return run_to_end(launch, began)


def run_to_end(launch: TerminalLaunch, began: float) -> int:
    """Returns the exit status."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: launch.stop())
    gc.set_threshold(50_000, 20, 20)  # input comes as thousands of short-lived objects at a time
    try:
        summary = supervise(launch)
    finally:
        launch.clear_bar()
    _summarise(summary, time.monotonic() - began)
    if summary.outcome == "cut short":
        return 1
    return 3 if summary.totals.errors else 0


class TerminalLaunch(Launch):
    """Shows progress on a terminal that the output does not go to."""

    def __init__(self, app: App, drain: bool) -> None:
        super().__init__(app, drain)
        self._wanted = sys.stderr.isatty() and not (app.writes_to_stdout and sys.stdout.isatty())
        self._bar: Any = None

    def sorting(self, done: int, total: int) -> None:
        self._show("sorting", done, total)

    def progress(self, done: int, total: int) -> None:
        self._show("running", done, total)

    def clear_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _show(self, doing: str, done: int, total: int) -> None:
        if not self._wanted:
            return
        if self._bar is None or self._bar.desc != doing:
            from threading import RLock

            from tqdm import tqdm

            self.clear_bar()
            tqdm.set_lock(RLock())  # its own lock would start a process to watch over it
            self._bar = tqdm(desc=doing, total=total, unit="B", unit_scale=True, leave=False)
        self._bar.update(done - self._bar.n)


def _summarise(summary: Summary, seconds: float) -> None:
    log, totals = logs.logger(), summary.totals
    if summary.outcome == "already finished":
        log.info("nothing to do: the saved state is of a finished run, and no input is new")
        return
    if totals.ignored:
        commonest = sorted(totals.ignored.items(), key=lambda item: -item[1])[:20]
        log.warning("nothing listens for these types", counts=dict(commonest))
        _suggest_tags(dict(commonest))
    log.info(
        summary.outcome,
        events=totals.events,
        emitted=totals.emitted,
        errors=totals.errors,
        **({"late": totals.late} if totals.late else {}),
        open_timers=summary.timers,
        open_sessions=summary.sessions,
        seconds=round(seconds, 2),
    )


def _suggest_tags(ignored: Iterable[str]) -> None:
    own = (kind for kind in descendants(Event) if not kind.__module__.startswith("correlator."))
    classes = {fold(wire_name(kind)): kind for kind in own}
    for name in ignored:
        if (kind := classes.get(fold(name))) and wire_name(kind) != name:
            logs.warn(f'to take the type {name}, write class {kind.__name__}(Event, tag="{name}")')
