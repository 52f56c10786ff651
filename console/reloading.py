"""`run --reload`: replaces the app's Python files as they are saved."""

import threading
from concurrent.futures import wait
from pathlib import Path

from ..contexts import logs
from ..contexts.app.config_file import is_config
from ..contexts.coordinating.launch import Launch
from ..contexts.operating.amendments import read_code
from ..contexts.operating.desk import Desk, Refused

_LOOK_EVERY = 0.2


class Reloader(threading.Thread):
    def __init__(self, launch: Launch, desk: Desk) -> None:
        super().__init__(name="reloader", daemon=True)
        self._launch, self._desk = launch, desk
        self._config = self._read_config()

    def run(self) -> None:
        seen: dict[str, str] = {}
        tried = seen
        while not wait([self._desk.ended], _LOOK_EVERY).done:
            before, seen = seen, self._edited()
            # Only when it is the same twice, since an editor may be half way through saving.
            if seen == before != tried and (tried := seen):
                self._replace(seen)
            if (config := self._read_config()) not in (self._config, None):
                self._config = config
                logs.warn(f"{self._launch.app.file} has changed, which takes a restart")

    def _edited(self) -> dict[str, str]:
        folder, amendments = self._launch.app.folder, self._launch.amendments
        code = amendments.code.copy() if amendments else {}
        texts = {file: each.edit_at(folder / file) for file, each in code.items()}
        return {file: text for file, text in texts.items() if text is not None}

    def _replace(self, files: dict[str, str]) -> None:
        order = self._desk.order(lambda o: o.change(lambda draft: draft.replace(files)), "recovery")
        try:
            order.result()
        except Refused as refusal:
            message = f"{', '.join(files)} was not reloaded, and the old code runs on"
            logs.logger(exception=str(refusal)).error(message)

    def _read_config(self) -> str | None:
        file = self._launch.app.file
        return read_code(Path(file)) if is_config(file) else None
