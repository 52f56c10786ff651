"""The job of apps/live_prices.py in Quix Streams, exactly once from Kafka to Kafka."""

import sys

from quixstreams import Application

address, inbound, outbound, state_dir, interval = sys.argv[1:]


def is_jump(tick: dict, state) -> bool:
    if tick["price"] > 1.5 * state.get("last", 100.0):
        return True
    state.set("last", tick["price"])
    return False


app = Application(
    address,
    consumer_group=outbound,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=float(interval),
    consumer_poll_timeout=float(interval),
    # As the correlator sets them. By default the client pauses for a second when its queue is full.
    consumer_extra_config={"fetch.queue.backoff.ms": 5, "socket.nagle.disable": True},
    producer_extra_config={"socket.nagle.disable": True},
    state_dir=state_dir,
    loglevel="WARNING",
)
jumps = app.dataframe(app.topic(inbound)).filter(is_jump, stateful=True)
jumps = jumps.apply(lambda tick: {"type": "Jump", "time": tick["time"], "sent": tick["sent"]})
jumps.to_topic(app.topic(outbound))
app.run()
