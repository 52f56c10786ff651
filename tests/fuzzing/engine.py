"""The table of targets, and seeded changes to their examples."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

_MARKS = [bytes([byte]) for byte in b"\0\t\n\r \"#$&'()+,-./0159:;<=>@E[\\]_e{|}~\xc3\xff"]
_MARKS += [each.encode() for each in ("\r\n", "é", "\u2028", "\ufeff", "\u0663", "1e999", "9" * 30)]
_LONG = 40_000


class Target(NamedTuple):
    check: Callable[[bytes], None]
    examples: list[bytes]


_targets: dict[str, Target] = {}


def target(*examples):
    def register(check):
        given = [each.encode() if isinstance(each, str) else each for each in examples]
        _targets[check.__name__] = Target(check, given)
        return check

    return register


def targets():
    for module in ("inputs", "texts", "stored"):
        import_module(f"fuzzing.{module}")
    return _targets


def changed(rng, examples):
    data = bytearray(rng.choice(examples))
    for _ in range(rng.choice((1, 1, 2, 3, 6))):
        at, other = rng.randrange(len(data) + 1), rng.choice(examples)
        start = rng.randrange(len(other))
        part = rng.choice((b"", rng.choice(_MARKS), other[start : start + rng.randrange(1, 20)]))
        data[at : at + rng.choice((0, 0, 1, 1, 2, 8))] = part
    return bytes(data)


def lengthened(rng, examples):
    """Two inputs that repeat a short stretch, the second four times as often as the first."""
    data = changed(rng, examples)
    at = rng.randrange(len(data) + 1)
    part = rng.choice((data[at : at + rng.randrange(1, 12)] or b" ", rng.choice(_MARKS)))
    return [data[:at] + part * (size // len(part)) + data[at:] for size in (_LONG // 4, _LONG)]


def text_of(data):
    return data.decode(errors="replace")
