"""The `correlator` command. It imports little before it has started a host."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module

_COMMANDS = {
    "new": "make a folder with a small app and its test",
    "run": "run an app, or resume it from its last snapshot",
    "replay": "run a recorded live run again",
    "check": "validate an app and list its listeners, with no input read",
    "explain": "say why patterns matched, or did not, on an app's input files",
    "graph": "draw an app or a scenario as Mermaid",
    "report": "make a web page of the cycle times in a process log",
    "state": "show, dump, back up, restore or edit saved state",
    "errors": "list the failed events, and resubmit them after a fix",
    "store": "read and edit a MemoryStore",
}
_REMOTE_COMMANDS = {
    "status": "show the clock, queues and totals of a run that listens",
    "watch": "print a line of its rates each second",
    "inspect": "show its monitors and listeners, a session, or rows of its store",
    "page": "open its web page",
    "send": "send it the events of a file",
    "receive": "print the events that it emits",
    "inject": "add the monitors of a file to it",
    "replace": "give a file of its app new text, and keep the state",
    "set": "set parameters of one of its monitors",
    "remove": "end one of its monitors, and forget the state",
    "scenario": "list, create, edit or delete instances of its scenarios",
    "snapshot": "have it take a snapshot now",
    "stop": "stop it",
}


def parsers_for(word: str) -> tuple[argparse.ArgumentParser, argparse.ArgumentParser]:
    """That of the whole line, and that of the command `word`, the only one that is imported."""
    parser = chosen = argparse.ArgumentParser(
        prog="correlator", description="Find patterns across events and time."
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in (_COMMANDS | _REMOTE_COMMANDS).items():
        description = summary[0].upper() + summary[1:] + "."
        command = commands.add_parser(name, help=summary, description=description)
        if name == word:
            module = import_module(f"{__package__}.{name if name in _COMMANDS else 'remote'}")
            module.add_arguments(chosen := command)
            command.set_defaults(main=module.main)
    return parser, chosen


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words[:1] != ["run"] or any(word.startswith("--ray") for word in words):
        return _obey(words)
    from ..contexts.coordinating.spawning import spare

    gc.set_threshold(50_000, 20, 20)  # imports make little garbage
    with spare():
        return _obey(words)


def _obey(words: list[str]) -> int:
    from ..runtime.errors import CorrelatorError

    parser, chosen = parsers_for(words[0] if words else "")
    arguments, rest = parser.parse_known_args(words)
    if getattr(arguments, "input", None) and all(map(os.path.exists, rest)):
        arguments.input += rest  # as the shell leaves --input *.csv
    elif hasattr(arguments, "ids") and all(map(str.isdecimal, rest)):
        arguments.ids = [*arguments.ids, *map(int, rest)]  # argparse leaves those after an option
    elif rest:
        chosen.error(f"unrecognized arguments: {' '.join(rest)}")
    if arguments.version:
        from importlib.metadata import version

        print("correlator", version("correlator"))
        return 0
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        status: int = arguments.main(arguments)
        sys.stdout.flush()
    except CorrelatorError as error:
        print(f"correlator: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 1
    return status
