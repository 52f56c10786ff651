"""Fuzzes the project's own parsers, each in a process with caps on time and memory.

A target gets short inputs that are guided by coverage, if atheris is installed; random changes to
its examples; and long inputs, whose time must grow no faster than their length. An input that
shows a fault is saved in the --findings folder.
"""

import argparse
import os
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from importlib.util import find_spec
from pathlib import Path

SECONDS_EACH = 10
MIB = 2048


def guided(name, arguments):
    import atheris

    with atheris.instrument_imports(include=["correlator"]):
        from fuzzing.engine import targets

        check, examples = targets()[name]
        for example in examples:  # for the modules that are imported on first use
            check(example)
    for number, example in enumerate(examples):
        Path(arguments.corpus, str(number)).write_bytes(example)
    options = {
        "max_total_time": arguments.seconds,
        "timeout": SECONDS_EACH,
        "rss_limit_mb": MIB,
        "max_len": 1000,
        "seed": arguments.seed,
        "print_final_stats": 1,
        "verbosity": 0,
        "artifact_prefix": f"{arguments.findings}/{name}-",
    }
    atheris.Setup([name, arguments.corpus, *(f"-{k}={v}" for k, v in options.items())], check)
    atheris.Fuzz()


def blind(name, arguments):
    from fuzzing import engine

    def give_up(*_):
        raise KeyboardInterrupt(f"over {SECONDS_EACH} s")  # which no parser catches

    (check, examples), rng = engine.targets()[name], random.Random(arguments.seed)
    resource.setrlimit(resource.RLIMIT_AS, (MIB << 20, MIB << 20))
    signal.signal(signal.SIGPROF, give_up)
    end, count = time.monotonic() + arguments.seconds, 0
    try:
        while time.monotonic() < end:
            made, costs = getattr(engine, arguments.way)(rng, examples), []
            for data in made if isinstance(made, list) else [made]:
                signal.setitimer(signal.ITIMER_PROF, SECONDS_EACH)
                start, count = time.process_time(), count + 1
                check(data)
                costs.append(time.process_time() - start)
            assert costs[-1] < max(0.5, 10 * costs[0]), f"the time grows too fast: {costs}"
    except BaseException:
        traceback.print_exc(limit=-8)
        Path(arguments.findings, f"{name}-{arguments.way}-{arguments.seed}").write_bytes(data)
        sys.exit(1)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(f"number_of_executed_units: {count}", file=sys.stderr)


def run(name, way, seconds, arguments):
    """How many inputs were tried, and whether none showed a fault."""
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus")
        corpus.mkdir()
        command = [sys.executable, __file__, name, "--way", way, "--corpus", corpus]
        command += ["--seconds", seconds, "--seed", arguments.seed]
        command += ["--findings", arguments.findings]
        # libFuzzer leaves without cleaning up, so the process gets a folder that is cleaned for it.
        done = subprocess.run(
            list(map(str, command)),
            env={**os.environ, "TMPDIR": scratch},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    if done.returncode:
        print("\n".join(line[:300] for line in done.stdout.splitlines()[-40:]))
    counts = re.findall(r"number_of_executed_units: (\d+)", done.stdout)
    return sum(map(int, counts)), not done.returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help="default: all")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=random.randrange(1, 1 << 30))
    parser.add_argument("--findings", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--way", help=argparse.SUPPRESS)
    parser.add_argument("--corpus", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.way:
        (guided if arguments.way == "guided" else blind)(arguments.names[0], arguments)
        return
    from fuzzing.engine import targets

    arguments.findings.mkdir(parents=True, exist_ok=True)
    ways = ["guided"] * bool(find_spec("atheris")) + ["changed", "lengthened"]
    seconds, is_clean = max(1, arguments.seconds // len(ways)), True
    print(f"seed {arguments.seed}\n{'':<16}{''.join(f'{way:>12}' for way in ways)}")
    for name in arguments.names or targets():
        counts, results = zip(*(run(name, way, seconds, arguments) for way in ways), strict=True)
        verdict = "" if all(results) else "  FAULT"
        print(f"{name:<16}{''.join(f'{count:>12,}' for count in counts)}{verdict}", flush=True)
        is_clean = is_clean and all(results)
    sys.exit(not is_clean)


if __name__ == "__main__":
    main()
