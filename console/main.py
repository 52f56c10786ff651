"""The `correlator` command. Each process that hosts a context imports this, so it stays light."""

import argparse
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


def main(argv: Sequence[str] | None = None) -> int:
    from ..runtime.errors import CorrelatorError

    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="correlator", description="Find patterns across events and time."
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if words[:1] == [name]:
            module = import_module(f"{__package__}.{name}")
            module.add_arguments(command)
    arguments = parser.parse_args(words)
    if arguments.version:
        from importlib.metadata import version

        print("correlator", version("correlator"))
        return 0
    if arguments.command is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        status: int = module.main(arguments)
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
