"""Runs sources through `FileInput` and `BlockDecoder`, as a coordinator and a context do."""

from collections import Counter
from dataclasses import dataclass, field

import msgspec
import pytest

from correlator.adapters.files.input import FileInput
from correlator.adapters.ordering.batches import add_times
from correlator.adapters.schema.blocks import Block, BlockDecoder
from correlator.adapters.settings import SourceSettings
from correlator.runtime.events import EventTypes


@dataclass
class Run:
    events: list = field(default_factory=list)
    positions: list = field(default_factory=list)
    channels: list = field(default_factory=list)
    failures: list = field(default_factory=list)
    ignored: Counter = field(default_factory=Counter)
    batches: list = field(default_factory=list)
    saved: list = field(default_factory=list)
    """The position before each batch, and at the end."""
    untimed: list = field(default_factory=list)

    @property
    def is_direct(self):
        return all(block.first_line for batch in self.batches for block in batch.blocks)

    @property
    def failed_lines(self):
        return [failure.line for failure in self.failures]


@pytest.fixture
def run(tmp_path):
    def run(sources, *kinds, saved=None, batch_bytes=4096, declared=None, share=None, helper=None):
        if isinstance(sources, SourceSettings):
            sources = {"main": sources}
        types, result = EventTypes(kinds), Run()
        decoder = BlockDecoder(types)
        feed = FileInput(sources, saved, tmp_path / "scratch", batch_bytes, fingerprint=True)
        try:
            feed.check_order(share)
            inputs = dict.fromkeys(sources, list(kinds))  # noqa: RUF024
            classes = dict.fromkeys(sources, declared) if declared else {}
            feed.prepare(types, inputs, classes, share=helper)
            result.untimed = feed.untimed
            result.saved.append(feed.position())
            while batch := feed.next_batch():
                if len(result.batches) % 2:  # either side may read the times
                    add_times(batch)
                result.batches.append(batch)
                result.saved.append(feed.position())
                result.failures += batch.failures
                rows = []
                for block in batch.blocks:
                    sent = msgspec.msgpack.decode(msgspec.msgpack.encode(block), type=Block)
                    decoded = decoder.decode(sent)
                    pairs = zip(decoded.positions, decoded.events, strict=True)
                    rows += [(position, event, block.channel) for position, event in pairs]
                    result.failures += decoded.failures
                    result.ignored.update(decoded.ignored)
                for position, event, channel in sorted(rows, key=lambda row: row[0]):
                    result.positions.append(position)
                    result.events.append(event)
                    result.channels.append(channel)
            result.saved.append(feed.position())
            done, total = feed.progress()
            assert done == total
        finally:
            feed.close()
        assert result.positions == sorted(set(result.positions))
        return result

    return run


@pytest.fixture
def source(tmp_path):
    def source(name, content, **settings):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return SourceSettings(path=str(path), **settings)

    return source
