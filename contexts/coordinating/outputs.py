"""An app's sinks and its error table, kept in step with the snapshots."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import msgspec

from ...adapters.files.output import split_records, with_ids
from ...adapters.files.output_file import OutputFiles
from ...adapters.files.sink import holds_output
from ...adapters.settings import SinkSettings, is_table
from ...adapters.sinks import encoder_for
from ...persistence.directory import ERRORS_FILE
from ...persistence.snapshots import Snapshots, Update
from ...runtime.errors import ConfigError, suggest
from ...runtime.events import UNTIMED
from ...runtime.storing.records import Row
from .. import logs
from ..app.config import App
from ..snapshots import error_table
from ..snapshots.error_table import Entry
from ..snapshots.ledger import Ledger
from . import deliveries
from .conductor import Finished
from .deliveries import Deliveries, sink_is_gone
from .error_log import ErrorLog
from .merging import events_in, failures_of, ignored_in, interleaved, outputs_by_sink
from .path_sinks import PathSinks

OUTBOX_LIMIT = 8 << 20
"""This many bytes of waiting output bring the next snapshot forward."""

_ERRORS = "[errors]"
_ENTRIES = "[error table]"
_OUTBOX = "outbox"
_IGNORED_NAMES = 1000  # since each snapshot has them all
_ROW_BYTES = 16 << 10
_OWED = (_OUTBOX, deliveries.SPACE)


class Outputs:
    """Checks the sinks when made, but touches none until `open`."""

    def __init__(
        self,
        app: App,
        ledger: Ledger,
        snapshots: Snapshots | None,
        files: OutputFiles,
        stopping: Callable[[], bool] = lambda: False,
        ring: Callable[[], None] = lambda: None,
    ) -> None:
        self._ledger, self._snapshots = ledger, snapshots
        self._settings = dict(app.sinks)
        self._logs_errors = app.errors is None
        self._variables = app.variables
        self._has_feed = any(each.url and not is_table(each) for each in app.sources.values())
        if app.errors is not None:
            self._settings[_ERRORS] = app.errors
        elif app.persistence is not None and app.persistence.url is None:
            file = Path(app.persistence.path, ERRORS_FILE)
            self._settings[_ERRORS] = SinkSettings(path=str(file))
        paths = {name: each for name, each in self._settings.items() if each.url is None}
        self._paths = PathSinks(paths, ledger, files, _ERRORS if app.errors is None else None)
        urls = {name: each for name, each in self._settings.items() if each.url is not None}
        self._deliveries = Deliveries(urls, ledger.ids, snapshots, stopping, ring)
        self._early: list[Finished] | None = []  # what monitors gave out as they loaded
        self._outbox: list[tuple[str, bytearray]] = []
        self._entries: list[Row] = []
        self._waiting_bytes = 0
        self._files = ExitStack()
        self.close = self._files.close
        self._log = ErrorLog("the error table" if snapshots and self._logs_errors else None)
        self._files.callback(self._log.close)

    @property
    def waiting_bytes(self) -> int:
        return self._waiting_bytes + self._deliveries.waiting_bytes + self._paths.waiting_bytes

    @property
    def streams(self) -> list[str]:
        """The paths of the sinks that cannot be cut back."""
        return [self._settings[name].path for name in self._paths.streams]

    @property
    def awaits_commit(self) -> bool:
        """Whether `release` must follow the commit of the last `cut` at once."""
        return bool(self._paths.streams or self._paths.waiting_bytes)

    @property
    def repeaters(self) -> list[str]:
        """The URLs of the sinks at which an event that is sent again may count twice."""
        couriers = self._deliveries.couriers.values()
        return [each.name for each in couriers if not each.sink.exactly_once]

    def open(self, recovering: bool, is_operated: bool) -> None:
        if self._snapshots is None and (is_operated or self._has_feed):
            self._paths.set_aside()
        self._paths.open(self._snapshots is not None, self._files)
        self._files.callback(self._deliveries.close)
        self._deliveries.open(recovering)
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
                self._write(name, b"".join(interleaved(outputs, split_records)))
        self._report(list(map(Entry, failures_of(finished))), finished.closing or 0.0)
        self.collect()
        totals.events += events_in(finished)
        totals.emitted += sum(done.emitted for done in finished.replies)
        late = finished.batch.late if finished.batch else 0
        totals.late += late or sum(done.late for done in finished.replies[:1])
        for name, count in ignored_in(finished).items():
            if len(totals.ignored) >= _IGNORED_NAMES and name not in totals.ignored:
                name = "(others)"
            totals.ignored[name] = totals.ignored.get(name, 0) + count

    def collect(self) -> bool:
        """Take the sinks' refusals and responses. True if there were refusals."""
        self._paths.follow()
        refused = self._deliveries.refused()
        self._ledger.responses += self._deliveries.responses()
        # What [errors] refused would be refused there again.
        self._log.add([self._variables.masked_failure(f) for f, _ in refused.pop(_ERRORS, ())])
        for name, refusals in refused.items():
            entries = [Entry(failure, name, record) for failure, record in refusals]
            self._report(entries, self._ledger.clock or 0.0)
        return bool(refused)

    def cut(self) -> dict[str, Update]:
        """Note each sink's place in the ledger. Call `sync` before the commit, `release` after."""
        self.collect()
        self._ledger.sinks = {name: sink.position() for name, sink in self._paths.files.items()}
        rows = [
            (n.to_bytes(8), msgspec.msgpack.encode(each)) for n, each in enumerate(self._outbox)
        ]
        new = {_OUTBOX: rows, error_table.SPACE: self._entries}
        self._outbox, self._entries, self._waiting_bytes = [], [], 0
        return self._deliveries.cut() | {s: Update([], put) for s, put in new.items() if put}

    def sync(self) -> None:
        for sink in self._paths.files.values():
            sink.sync()

    def committed(self) -> None:
        """The last `cut` is durable. Called on another thread."""
        self._deliveries.committed()

    def deliver_all(self) -> bool:
        """Wait for the sinks, as a run ends. True if a snapshot and another call must follow."""
        left = self._deliveries.wait()
        self._paths.follow(at_once=True)
        if self.collect() or self._deliveries.has_changes:
            return True
        if self._paths.waiting_bytes or any(map(holds_output, self._ledger.sinks.values())):
            return True
        for name in left:
            logs.warn(f"{name} is still down; its output is saved, and the next run delivers it")
        return False

    def release(self) -> None:
        """Write the committed outbox. A kill before it is cleared makes that happen again."""
        if self._snapshots is None:
            return
        for file in self._paths.files.values():
            file.release()
        for key, row in list(self._snapshots.rows(_OUTBOX)):
            name, data = msgspec.msgpack.decode(row)
            if (sink := self._paths.get(name)) is None:
                raise sink_is_gone(name)
            sink.write(data)
            self._snapshots.commit({_OUTBOX: Update([key], [])})

    def _write(self, name: str, data: bytes) -> None:
        if (sink := self._paths.get(name)) is None:
            self._deliveries.write(name, data)
            return
        settings, held = self._settings[name], self._snapshots and name in self._paths.streams
        if held if settings.ids is None else settings.ids:
            records, before = split_records(data), self._ledger.ids.get(name, 0)
            self._ledger.ids[name] = before + len(records)
            data = b"".join(with_ids(settings, records, before + 1))
        if not held:
            sink.write(data)
        else:
            # Each row costs a commit to release, and is what a crash may repeat.
            if (
                self._outbox
                and self._outbox[-1][0] == name
                and len(self._outbox[-1][1]) < _ROW_BYTES
            ):
                self._outbox[-1][1].extend(data)
            else:
                self._outbox.append((name, bytearray(data)))
            self._waiting_bytes += len(data)

    def _report(self, entries: list[Entry], now: float) -> None:
        self._ledger.totals.errors += len(entries)
        for entry in entries:
            entry.failure = self._variables.masked_failure(entry.failure)
            if entry.failure.time == UNTIMED:
                entry.failure = msgspec.structs.replace(entry.failure, time=now)
            if self._snapshots is not None:
                number = self._ledger.ids[_ENTRIES] = self._ledger.ids.get(_ENTRIES, 0) + 1
                self._entries.append(error_table.row_of(number, entry))
                self._waiting_bytes += len(self._entries[-1][1])
        failures = [entry.failure for entry in entries]
        if failures and _ERRORS in self._settings:
            self._write(_ERRORS, encoder_for(self._settings[_ERRORS])(list(failures)))
        if self._logs_errors:
            self._log.add(failures)


def without_output(snapshots: Snapshots, ledger: Ledger) -> dict[str, Update]:
    """The updates that make a snapshot forget its sinks, and what it still owes them."""
    ledger.sinks = {}
    owed = {space: [key for key, _ in snapshots.rows(space)] for space in _OWED}
    return {space: Update(keys, []) for space, keys in owed.items()} | ledger.update()


def without_position(ledger: Ledger, sink: str) -> dict[str, Update]:
    """The update that has the next run start the file of a sink afresh."""
    names = {name.strip("[]"): name for name in sorted(ledger.sinks)}
    if sink not in names:
        raise ConfigError(f"the state has no output {sink!r}{suggest(sink, names)}")
    del ledger.sinks[names[sink]]
    return ledger.update()


def has_outbox(snapshots: Snapshots, ledger: Ledger) -> bool:
    is_owed = any(True for space in _OWED for _ in snapshots.rows(space))
    return is_owed or any(map(holds_output, ledger.sinks.values()))
