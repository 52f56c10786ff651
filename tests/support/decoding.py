"""Gives bytes to a live decoder, which is restarted from its saved progress at every step."""

import math
from dataclasses import dataclass, field

import msgspec

from correlator.adapters.formats.reader import Progress
from correlator.adapters.live.decoder import LiveDecoder
from correlator.adapters.schema.blocks import Block, BlockDecoder, join_records
from correlator.adapters.schema.kinds import Chooser
from correlator.runtime.events import EventTypes

NOW = 2e9


@dataclass
class Result:
    events: list = field(default_factory=list)
    failures: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    saved: list = field(default_factory=lambda: [msgspec.msgpack.encode(Progress())])

    def take(self, settings, kinds, step):
        types = EventTypes(kinds)
        chooser = Chooser(settings, types, list(kinds), kinds[0] if settings.event else None)
        progress = msgspec.msgpack.decode(self.saved[-1], type=Progress)
        decoder = LiveDecoder(settings, chooser, progress, self.warnings.append)
        piece = step(decoder)
        self.saved.append(msgspec.msgpack.encode(decoder.progress))
        block = Block("", join_records(piece.records), len(piece.records), 0)
        self.events += BlockDecoder(types).decode(block).events
        self.failures += piece.failures


def as_stream(settings, data, *kinds, chance=None, size=1 << 20, result=None):
    result = result or Result()
    while data:
        count = chance.choice([1, 30, 300, 3000]) if chance else size
        part, data = data[:count], data[count:]
        result.take(settings, kinds, lambda d, part=part: d.stream(part, False, NOW, math.inf))
    result.take(settings, kinds, lambda decoder: decoder.stream(b"", True, NOW, math.inf))
    return result


def as_messages(settings, messages, *kinds):
    result, settings = Result(), msgspec.structs.replace(settings, url="mqtt://127.0.0.1")
    for data in messages:
        result.take(settings, kinds, lambda d, data=data: d.message(data, NOW, math.inf))
    return result
