"""The four workloads, whole process, beside Bytewax and a hand-written loop."""

import argparse
import statistics
from functools import partial

from measuring import WORKLOADS, bytewax, median_of, ours, plain, report, workload

TIMES_BYTEWAX = {"cycle": 4, "sequence": 2, "window": 2, "filters": 2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    arguments = parser.parse_args()
    ratios = []
    for name in arguments.only:
        data = workload(name, arguments.events, arguments.seed)
        runs = (partial(system, data) for system in (ours, bytewax, plain))
        own, peer, loop = median_of(arguments.repeats, *runs)
        for system, timing in ("correlator", own), ("Bytewax", peer), ("hand-written loop", loop):
            report(f"{name}: {system} ({timing.mib:.0f} MiB)", timing.seconds, "s")
        ratios.append(peer.seconds / own.seconds)
        report(f"{name}: speed over Bytewax's", ratios[-1], "x", at_least=TIMES_BYTEWAX[name])
        report(f"{name}: time over the hand-written loop's", own.seconds / loop.seconds, "x")
        if name == "cycle":
            runs = (partial(system, data, snapshots=True) for system in (ours, bytewax))
            own, peer = median_of(1, *runs)  # Bytewax takes minutes
            report("cycle, a snapshot each second: correlator", own.seconds, "s")
            report("cycle, a snapshot each second: Bytewax", peer.seconds, "s")
            ratio = peer.seconds / own.seconds
            report("cycle, a snapshot each second: speed over Bytewax's", ratio, "x", at_least=6)
    report("geometric mean of the speeds over Bytewax's", statistics.geometric_mean(ratios), "x")


if __name__ == "__main__":
    main()
