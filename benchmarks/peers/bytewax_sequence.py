"""Bytewax, sequence workload: bytewax_sequence.py DATADIR OUTFILE."""

from operator import attrgetter

import bytewax.operators as op
from bytewax_common import run
from common import Market


class Drop(op.StatefulBatchLogic):
    def __init__(self, pending):
        self.pending = pending or []  # [(news time, base or None)]

    def on_batch(self, events):
        found = []
        for e in events:
            if e.type == "News":
                self.pending.append((e.time, None))
            elif self.pending:
                waiting, self.pending = self.pending, []
                for at, base in waiting:
                    if e.time - at >= 300:
                        continue
                    if base is not None and e.price <= 0.95 * base:
                        found.append(
                            {"symbol": e.symbol, "news_time": at, "base": base, "price": e.price}
                        )
                    else:
                        self.pending.append((at, e.price if base is None else base))
        return found, not self.pending

    def snapshot(self):
        return list(self.pending)


if __name__ == "__main__":
    run(Market, attrgetter("symbol"), lambda events: op.stateful_batch("drop", events, Drop))
