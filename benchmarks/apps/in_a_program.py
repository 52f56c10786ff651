"""The job `Large` with no command: in_a_program.py harness|embedded INPUT OUTPUT."""

import sys

import msgspec
from jobs import Large, Order, Payment

import correlator


def batches(path: str):
    decode = msgspec.json.Decoder(Order | Payment).decode_lines
    with open(path, "rb") as lines:
        while chunk := lines.read(1 << 17):
            yield decode(chunk + lines.readline())


def main(through: str, source: str, output: str) -> None:
    if through == "harness":
        from correlator.testing import Harness

        harness = Harness(Large)
        for batch in batches(source):
            harness.send(*batch)
        found = harness.emitted
    else:
        found = []
        with correlator.Correlator(Large, clock="event") as running:
            running.subscribe(found.append)
            for batch in batches(source):
                running.send(batch)
    with open(output, "wb") as file:
        file.write(msgspec.json.Encoder().encode_lines(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
