"""Reads the committed messages of a stretch of a topic, for a sink that looks up what it sent."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from ...persistence.outages import Unavailable
from .clients import (
    ANSWER_SECONDS,
    EARLIEST,
    LATEST,
    Clients,
    Offsets,
    bounds,
    is_about_group,
    places,
)


def extent(clients: Clients, topic: str) -> tuple[Offsets, Offsets]:
    """Where its partitions start and end. An open transaction hides nothing behind it from this."""
    with closing(clients.consumer(None, **{"isolation.level": "read_uncommitted"})) as consumer:
        keys = [(topic, n) for n in clients.partitions(consumer, topic, lambda: consumer.poll(0))]
        return bounds(consumer, keys, EARLIEST), bounds(consumer, keys, LATEST)


def committed_messages(clients: Clients, starts: Offsets, ends: Offsets) -> Iterator[Any]:
    """It waits for the transactions that are open in that stretch."""
    left = {key: end for key, end in ends.items() if starts[key] < end}
    if not left:
        return
    settings = {"isolation.level": "read_committed", "fetch.wait.max.ms": 10}
    with closing(clients.consumer(None, **settings)) as consumer:
        consumer.assign(places({key: starts[key] for key in left}))
        heard_at = time.monotonic()
        while left:
            for message in consumer.consume(2000, 0.01):
                key, error = (message.topic(), message.partition()), message.error()
                if error and is_about_group(error):
                    continue
                if error and error.name() != "_PARTITION_EOF":
                    raise clients.outage_of(error)
                heard_at = time.monotonic()
                if not error and message.offset() < ends[key]:
                    yield message
                if message.offset() + (not error) >= ends[key]:
                    left.pop(key, None)
            clients.check()
            if time.monotonic() > heard_at + ANSWER_SECONDS:
                topic, partition = min(left)
                raise Unavailable(
                    f"partition {partition} of {topic} does not answer,"
                    " or another producer has left a transaction open in it"
                )
