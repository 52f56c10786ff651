"""`correlator explain`."""

import argparse
import sys
from collections import Counter
from contextlib import closing, redirect_stdout

import msgspec

from ..adapters.settings import is_table
from ..contexts.app.config import App
from ..contexts.explaining import Inquiry, place_of
from ..runtime.errors import ConfigError, printable
from ..runtime.explaining.tracer import Tracer
from .options import add_app_arguments, app_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_app_arguments(parser, only_input=True)
    add = parser.add_argument
    add("--monitor", metavar="NAME", help="only this monitor")
    add("--key", metavar="VALUE", help="only this session, or events with a field of this value")
    add("--line", metavar="[FILE:]N", help="only what the event on this line of input took part in")
    add("--only", choices=("match", "miss", "open"), help="only this outcome")
    add("--limit", type=int, default=50, metavar="N", help="show at most N (default: 50)")
    add("--json", action="store_true", help="write JSON Lines")


def main(arguments: argparse.Namespace) -> int:
    with app_of(arguments, may_follow=False) as app, redirect_stdout(sys.stderr):
        _check_sources(app)
        line = arguments.line and _place(app, arguments.line)
        tracer = Tracer(arguments.monitor, arguments.key, line, arguments.only, arguments.limit)
        with closing(Inquiry(app, tracer, arguments.monitor)) as inquiry:
            is_event = sum(place == line for place in inquiry.read_sources(arguments.limit))
            found = inquiry.explain()
    for each in found[: arguments.limit]:
        print(msgspec.json.encode(each, enc_hook=repr).decode() if arguments.json else f"{each}\n")
    counts = Counter(each.outcome for each in found) + tracer.left_out
    notes = [", ".join(f"{word}: {counts[word]:,}" for word in ("match", "miss", "open"))]
    if counts.total() > arguments.limit:
        notes.append(f"the first {arguments.limit} are shown; narrow them, or raise --limit")
    if line and not is_event:
        notes.append(f"{line} holds no event of a class that is listened for")
    elif line and not found:
        notes.append(f"nothing was waiting for the event at {line} when it came")
    for failure in inquiry.errors[: arguments.limit]:
        where = f"{failure.file}:{failure.line}" if failure.file else failure.monitor
        notes.append(f"error: {where}: {failure.cause}")
    print(*map(printable, notes), sep="\n", file=sys.stderr)
    return 3 if inquiry.errors else 0


def _check_sources(app: App) -> None:
    if not app.sources:
        raise ConfigError("there is no input: add --input FILE")
    for name, source in app.sources.items():
        if is_table(source):
            if source.follow is not False:
                raise ConfigError("explain reads a table once: add --source follow=false")
        elif source.url is not None:
            raise ConfigError(f"explain reads files: give one with --input {name}=FILE")


def _place(app: App, given: str) -> str:
    file, _, number = given.rpartition(":")
    paths = list(map(place_of, app.sources.values()))
    named = [path for path in paths if not file or f"/{path}".endswith(f"/{file}")]
    if not number.isdecimal() or len(named) != 1:
        raise ConfigError(f"--line takes N or FILE:N, where FILE is one of {', '.join(paths)}")
    return f"{named[0]}:{int(number)}"
