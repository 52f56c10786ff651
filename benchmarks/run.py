"""The four workloads, whole process, beside Bytewax, Flink SQL and a hand-written loop."""

import argparse
import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path

from chart import draw
from measuring import WORKLOADS, bytewax, flink, median_of, ours, plain, report, workload

TIMES_BYTEWAX = {"cycle": 4, "sequence": 2, "window": 2, "filters": 2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--events", type=int, default=3_000_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    parser.add_argument("--flink", action="store_true", help="add Flink SQL, which needs Java 17")
    parser.add_argument("--snapshots", action="store_true", help="add cycle with snapshots")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the rates")
    arguments = parser.parse_args()
    ratios, rates = [], defaultdict(dict)
    for name in arguments.only:
        data = workload(name, arguments.events, arguments.seed)
        runs = (partial(system, data) for system in (ours, bytewax, plain))
        own, peer, loop = median_of(arguments.repeats, *runs)
        for system, timing in ("correlator", own), ("Bytewax", peer), ("hand-written loop", loop):
            report(f"{name}: {system} ({timing.mib:.0f} MiB)", timing.seconds, "s")
        ratios.append(peer.seconds / own.seconds)
        report(f"{name}: speed over Bytewax's", ratios[-1], "x", at_least=TIMES_BYTEWAX[name])
        report(f"{name}: time over the hand-written loop's", own.seconds / loop.seconds, "x")
        rates["correlator"][name] = arguments.events / own.seconds
        rates["Bytewax"][name] = arguments.events / peer.seconds
        if arguments.flink:
            seconds = flink(data).seconds - flink(workload(name, 100, rules=10)).seconds
            report(f"{name}: Flink SQL, start-up left out", seconds, "s")
            report(f"{name}: speed over Flink SQL's", seconds / own.seconds, "x", at_least=5)
            rates["Flink SQL"][name] = arguments.events / seconds
        if name == "cycle" and arguments.snapshots:
            runs = (partial(system, data, snapshots=True) for system in (ours, bytewax))
            own, peer = median_of(1, *runs)  # Bytewax takes minutes
            report("cycle, a snapshot each second: correlator", own.seconds, "s")
            report("cycle, a snapshot each second: Bytewax", peer.seconds, "s")
            ratio = peer.seconds / own.seconds
            report("cycle, a snapshot each second: speed over Bytewax's", ratio, "x", at_least=6)
    mean = statistics.geometric_mean(ratios)
    report("geometric mean of the speeds over Bytewax's", mean, "x", at_least=3)
    if arguments.chart:
        draw(rates, arguments.chart)


if __name__ == "__main__":
    main()
