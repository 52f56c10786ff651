"""Feeds a run from a recording, as fast as it will go."""

from pathlib import Path

from ...persistence.input_log import FOLDER_NAME, InputLog
from ..app.catalog import Catalog
from ..coordinating.conductor import Conductor
from ..coordinating.launch import Launch
from ..coordinating.links import Address
from ..messages import Status
from .feed import Feed, loaded
from .live_state import catch_up, decode_turn, read_state
from .recording import read_manifest


class ReplayFeed(Feed):
    live = True
    is_keeping_up = False

    def __init__(self, launch: Launch, saved: bytes | None, folder: Path) -> None:
        self._launch, self._manifest = launch, read_manifest(folder)
        self._state = read_state(saved)
        self._records = InputLog(folder / FOLDER_NAME).read(self._state.turns)
        self._next = next(self._records, None)

    def has_unread(self) -> bool:
        return self._next is not None or self._state.turns == self._manifest.first

    def prepare(self, catalog: Catalog, conductor: Conductor) -> dict[Address, Status]:
        return loaded(conductor)

    def step(self, conductor: Conductor) -> bool:
        ending = self._manifest.ending
        if self._next is not None:
            self._state.repeat(decode_turn(self._next[1]), conductor)
            self._next = next(self._records, None)
        elif ending == "stopped" or (ending is None and not conductor.settle_step()):
            catch_up(conductor, self._manifest.epoch)
            self._launch.stopping = True
        elif ending == "finished":
            return False
        return True

    def position(self) -> bytes:
        return self._state.position()
