"""An app that is run again and again on one state directory, in the test's own process."""

import io
import sys
import textwrap
from contextlib import redirect_stderr
from importlib import invalidate_caches

import msgspec

from correlator.contexts.app.catalog import Catalog
from correlator.contexts.app.config_file import read_app
from correlator.contexts.coordinating.launch import Launch
from correlator.contexts.coordinating.links import InlineLinks
from correlator.contexts.coordinating.supervisor import supervise
from correlator.contexts.hosting.host import Host

from .letters import stream
from .running import rows

HEADER = """
from correlator import *
from support.letters import A, B, C, D, E, F, G, Note, label
"""

_MODULE = "resumed_monitors"
_APP = """
[contexts.main]
monitors = {monitors}
partitions = {partitions}
partition_by = "n"
broadcast = ["support.letters:G"]
[sources.letters]
path = "in.jsonl"
[sinks.out]
path = "out.jsonl"
[persistence]
path = "state"
interval = "1h"
sessions_in_memory = {sessions_in_memory}
[engine]
batch_bytes = 1000
{more}
"""


class Installation:
    """Its monitors take the events of `support.letters`, keyed by `n`; G is broadcast."""

    def __init__(self, folder, code, *monitors):
        self.folder, self.log = folder, ""
        self.most_in_memory = 0
        """The most sessions that one host had in memory, in the last run."""
        self._taken = 0
        folder.mkdir(exist_ok=True)
        self.edit(code, *monitors)

    def edit(self, code, *monitors):
        (self.folder / f"{_MODULE}.py").write_text(HEADER + textwrap.dedent(code))
        self._monitors = [f"{_MODULE}:{name}" for name in monitors] or self._monitors

    def configure(self, partitions=1, sessions_in_memory=10**6, more=""):
        text = _APP.format(
            monitors=self._monitors,
            partitions=partitions,
            sessions_in_memory=sessions_in_memory,
            more=more,
        )
        (self.folder / "app.toml").write_text(text)

    def append(self, text):
        with (self.folder / "in.jsonl").open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(stream(text)))

    def run(self, text="", drain=False, **settings):
        """Add these events to the input and run. Gives what the new notes say."""
        self.append(text)
        self.configure(**settings)
        self.most_in_memory, path, log = 0, list(sys.path), io.StringIO()
        writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        invalidate_caches()
        try:
            with redirect_stderr(log):
                app = read_app(str(self.folder / "app.toml"))
                self.summary = supervise(_InlineLaunch(app, drain, self))
        finally:
            sys.modules.pop(_MODULE, None)
            sys.path[:], sys.dont_write_bytecode, self.log = path, writes_bytecode, log.getvalue()
        notes = [row["what"] for row in rows(self.folder / "out.jsonl")]
        new, self._taken = notes[self._taken :], len(notes)
        return new

    @property
    def snapshot(self):
        return (self.folder / "state/snapshot.mdb").read_bytes()

    @property
    def errors(self):
        return rows(self.folder / "state/errors.jsonl")


class _InlineLaunch(Launch):
    def __init__(self, app, drain, installation):
        super().__init__(app, drain)
        self._installation = installation

    def links(self):
        def host(start):
            return _WatchedHost(self._installation, Catalog(self.app), start, self.snapshots)

        return _Links(host)


class _Links(InlineLinks):
    def finish(self):
        """`close` follows."""


class _WatchedHost(Host):
    def __init__(self, installation, *arguments):
        self._installation = installation
        super().__init__(*arguments)

    def handle(self, request):
        reply = super().handle(request)
        self._note()
        return reply

    def _restore(self, *arguments):
        let_go = self.shelf.let_go
        self.shelf.let_go = lambda sessions: (self._note(), let_go(sessions))
        super()._restore(*arguments)
        self._note()

    def _note(self):
        held = sum(len(group.sessions) for group in self.context.groups.values())
        self._installation.most_in_memory = max(self._installation.most_in_memory, held)
