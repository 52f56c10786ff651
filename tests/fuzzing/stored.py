"""The state codec and the input log."""

import tempfile
from collections import Counter, OrderedDict, deque
from contextlib import closing, suppress
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

from correlator.persistence.input_log import InputLog
from correlator.runtime.errors import StateError
from correlator.runtime.storing.codec import Codec, Reader, Writer
from fuzzing.engine import target
from fuzzing.inputs import Note

_MOST_STEPS = 60
_STEPS = [
    lambda a, b, data: [a, b],
    lambda a, b, data: (a, b),
    lambda a, b, data: {data: a, 1.5: b},
    lambda a, b, data: OrderedDict(z=a, a=b),
    lambda a, b, data: deque([a], maxlen=len(data) + 1),
    lambda a, b, data: Counter(data),
    lambda a, b, data: Note([], None, a),
    lambda a, b, data: bytearray(data),
    lambda a, b, data: data.decode(errors="surrogateescape"),
    lambda a, b, data: int.from_bytes(data, signed=True),
    lambda a, b, data: Decimal(f"{sum(data)}e-{len(data)}"),
    lambda a, b, data: Fraction(int.from_bytes(data), 7),
    lambda a, b, data: datetime(2024, 1, 1, fold=1, tzinfo=timezone(timedelta(seconds=sum(data)))),
    lambda a, b, data: ["again", 0],
    lambda a, b, data: a.append(b) or a if type(a) is list and type(b) is list else a,
]


@target(bytes(range(40)), bytes([0, 14, 0, 14, 6, 1, 2, 9, 200, 200, 200, 200]))
def state_codec(data):
    """Each byte makes a value from earlier ones, so that they are shared and form cycles."""
    values = [None]
    for at, byte in enumerate(data[:_MOST_STEPS]):
        step, other = _STEPS[byte % len(_STEPS)], values[byte // len(_STEPS) % len(values)]
        values.append(step(values[-1] if at % 8 else None, other, data[at : at + 12]))
    codec = Codec()
    try:
        packed = codec.pack(Writer(codec.names).tree(values))
    except TypeError as error:
        assert "contains itself" in str(error)
        return
    again = Reader(codec.names).value(codec.unpack(packed))
    assert codec.pack(Writer(codec.names).tree(again)) == packed
    assert list(map(type, again)) == list(map(type, values))
    with suppress(ValueError):
        codec.unpack(packed[: len(data) % len(packed)])
        raise AssertionError("half a record was taken for a whole one")


_FOLDER = tempfile.TemporaryDirectory()
_RECORDS = [b"first", b"", b"\xc1LG1 third"]


def _log_file():
    with closing(InputLog(Path(_FOLDER.name))) as log:
        for record in _RECORDS:
            log.append(record)
    return next(Path(_FOLDER.name).iterdir())


_LOG_FILE = _log_file()


@target(_LOG_FILE.read_bytes())
def input_log(data):
    """Damage is refused, or costs only the end. It never changes a record."""
    _LOG_FILE.write_bytes(data)
    with suppress(StateError):
        found = list(InputLog(_LOG_FILE.parent).read(0))
        assert found == list(enumerate(_RECORDS, 1))[: len(found)]
