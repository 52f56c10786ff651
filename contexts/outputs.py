"""An app's sinks and its error table, kept in step with the snapshots."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import msgspec

from ..adapters.output import FileSink, make_encoder, split_records, with_ids
from ..adapters.settings import SinkSettings
from ..persistence.snapshots import Snapshots, Update
from ..runtime.errors import StateError
from ..runtime.events import UNTIMED, Failure
from . import logs
from .conductor import Finished
from .config import App
from .ledger import Ledger
from .merging import failures_of, ignored_in, interleaved, outputs_by_sink

OUTBOX_LIMIT = 8 << 20
"""This many bytes of waiting output bring the next snapshot forward."""

ERRORS_FILE = "errors.jsonl"

_ERRORS = "[errors]"
_OUTBOX = "outbox"


class Outputs:
    """Checks the sinks when made, but touches none until `open`."""

    def __init__(self, app: App, ledger: Ledger, snapshots: Snapshots | None) -> None:
        self._ledger, self._snapshots = ledger, snapshots
        self._settings = dict(app.sinks)
        self._logs_errors = app.errors is None
        if app.errors is not None:
            self._settings[_ERRORS] = app.errors
        elif app.persistence is not None:
            file = Path(app.persistence.path, ERRORS_FILE)
            self._settings[_ERRORS] = SinkSettings(path=str(file))
            if not file.exists():  # users may clear it away
                ledger.sinks.pop(_ERRORS, None)
        for name, settings in self._settings.items():
            FileSink.check(settings, ledger.sinks.get(name))
        self._sinks: dict[str, FileSink] = {}
        self._early: list[Finished] | None = []
        self._outbox: list[tuple[str, bytes]] = []
        self.waiting_bytes = 0
        self._files = ExitStack()
        self.close = self._files.close

    @property
    def streams(self) -> list[str]:
        """The paths of the sinks that cannot be cut back."""
        return [self._settings[name].path for name, sink in self._sinks.items() if not sink.durable]

    def open(self) -> None:
        for name, settings in self._settings.items():
            self._sinks[name] = FileSink(settings, self._ledger.sinks.get(name))
            self._files.callback(self._sinks[name].close)
        self.release()
        early, self._early = self._early, None
        for finished in early or ():
            self.take(finished)

    def take(self, finished: Finished) -> None:
        if self._early is not None:
            self._early.append(finished)
            return
        totals = self._ledger.totals
        for name, outputs in outputs_by_sink(finished).items():
            if len(outputs) == 1:
                self._write(name, outputs[0].data)
            else:
                split = partial(split_records, self._settings[name])
                self._write(name, b"".join(interleaved(outputs, split)))
        if failures := failures_of(finished):
            self._report(failures, finished.closing or 0.0)
        totals.events += finished.batch.count if finished.batch else 0
        totals.errors += len(failures)
        totals.emitted += sum(done.emitted for done in finished.replies)
        late = finished.batch.late if finished.batch else 0
        totals.late += late or sum(done.late for done in finished.replies[:1])
        for name, count in ignored_in(finished).items():
            totals.ignored[name] = totals.ignored.get(name, 0) + count

    def cut(self) -> dict[str, Update]:
        """Note each sink's place in the ledger. Call `sync` before the commit, `release` after."""
        self._ledger.sinks = {name: sink.position() for name, sink in self._sinks.items()}
        rows = [
            (n.to_bytes(8), msgspec.msgpack.encode(each)) for n, each in enumerate(self._outbox)
        ]
        self._outbox, self.waiting_bytes = [], 0
        return {_OUTBOX: Update([], rows)} if rows else {}

    def sync(self) -> None:
        for sink in self._sinks.values():
            sink.sync()

    def release(self) -> None:
        """Write the committed outbox. A kill before it is cleared makes that happen again."""
        if self._snapshots is None:
            return
        for key, row in list(self._snapshots.rows(_OUTBOX)):
            name, data = msgspec.msgpack.decode(row)
            if name not in self._sinks:
                raise StateError(
                    f"the saved state has output for the sink {name}, which the app no longer has;"
                    " put it back for one run"
                )
            self._sinks[name].write(data)
            self._snapshots.commit({_OUTBOX: Update([key], [])})

    def _write(self, name: str, data: bytes) -> None:
        settings, held = self._settings[name], self._snapshots and not self._sinks[name].durable
        if held if settings.ids is None else settings.ids:
            records, before = split_records(settings, data), self._ledger.ids.get(name, 0)
            self._ledger.ids[name] = before + len(records)
            data = b"".join(with_ids(settings, records, before + 1))
        if not held:
            self._sinks[name].write(data)
        else:
            self._outbox.append((name, data))
            self.waiting_bytes += len(data)

    def _report(self, failures: list[Failure], now: float) -> None:
        if _ERRORS in self._sinks:
            timed = [
                msgspec.structs.replace(f, time=now) if f.time == UNTIMED else f for f in failures
            ]
            self._write(_ERRORS, make_encoder(self._settings[_ERRORS])(list(timed)))
        for failure in failures if self._logs_errors else ():
            place = ":".join(str(part) for part in (failure.file, failure.line) if part)
            fields = {
                "context": failure.context,
                "monitor": failure.monitor,
                "row": failure.text,
                "on": failure.event,
                "exception": failure.traceback,
            }
            logs.logger(**{name: value for name, value in fields.items() if value}).error(
                f"{place}: {failure.cause}" if place else failure.cause
            )


def has_outbox(snapshots: Snapshots) -> bool:
    return any(True for _ in snapshots.rows(_OUTBOX))
