"""`correlator errors`."""

import argparse
import sys
from contextlib import redirect_stdout
from typing import Any

import msgspec

from ..adapters.formats.problems import shorten
from ..contexts.app.catalog import Catalog
from ..contexts.snapshots import error_table
from ..contexts.snapshots.error_table import Entry
from ..contexts.snapshots.resubmission import Resubmission, Unfit
from ..persistence.snapshots import Snapshots, Update
from ..runtime.errors import ConfigError, printable
from .options import add_app_arguments, app_of
from .state import STATE_HELP, editing, find_state, reading


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        return actions.add_parser(name, help=summary, description=summary.capitalize() + ".")

    listing = action("list", "show the entries that have not been resubmitted or discarded")
    listing.add_argument("--json", action="store_true", help="whole entries, as JSON Lines")
    resubmit = action("resubmit", "have the next run take the events of entries again, each once")
    add_app_arguments(resubmit)
    resubmit.add_argument(
        "--as", dest="correction", metavar="JSON", help="an event to take the place of one entry's"
    )
    discard = action("discard", "remove entries")
    for each in (listing, discard):
        each.add_argument("state", metavar="STATE", help=STATE_HELP)
    for each in (resubmit, discard):
        each.add_argument("ids", metavar="ID", type=int, nargs="*", help="as the list shows them")
        each.add_argument("--all", action="store_true", help="every entry")


def main(arguments: argparse.Namespace) -> int:
    return {"list": _list, "resubmit": _resubmit, "discard": _discard}[arguments.action](arguments)


def _list(arguments: argparse.Namespace) -> int:
    with reading(find_state(arguments.state)) as (snapshots, _):
        for number, entry in error_table.entries(snapshots):
            if arguments.json:
                fields = msgspec.to_builtins(entry.failure)
                print(msgspec.json.encode({"id": number, **fields}).decode())
            else:
                print(_describe(number, entry))
    return 0


def _describe(number: int, entry: Entry) -> str:
    failure = entry.failure
    place = ":".join(str(part) for part in (failure.file, failure.line) if part)
    place = place or ".".join(filter(None, (failure.context, failure.monitor, failure.action)))
    row = failure.text or (msgspec.json.encode(failure.event).decode() if failure.event else "")
    lines = [f"{number}  {place}: {failure.cause}", shorten(row, 200)]
    return "\n    ".join(map(printable, filter(None, lines)))


def _resubmit(arguments: argparse.Namespace) -> int:
    correction = _correction(arguments)
    with app_of(arguments) as app:
        if app.persistence is None:
            raise ConfigError("the error table is kept with the state: name that with --state")
        with editing(app.persistence) as (snapshots, ledger), redirect_stdout(sys.stderr):
            chosen = _chosen(snapshots, arguments)
            resubmission = Resubmission(Catalog(app), ledger, chosen)
            for number in chosen:
                try:
                    resubmission.add(number, correction)
                except Unfit as cause:
                    print(printable(f"entry {number} stays: {cause}"))
            snapshots.commit(resubmission.updates())
    taken = len(resubmission.taken)
    print(f"resubmitted {taken} of {len(chosen)}" + ("; the next run takes them" if taken else ""))
    return 0 if taken == len(chosen) else 3


def _discard(arguments: argparse.Namespace) -> int:
    with editing(find_state(arguments.state)) as (snapshots, _):
        keys = [number.to_bytes(8) for number in _chosen(snapshots, arguments)]
        snapshots.commit({error_table.SPACE: Update(keys, [])})
    print(f"discarded {len(keys)}")
    return 0


def _chosen(snapshots: Snapshots, arguments: argparse.Namespace) -> dict[int, Entry]:
    wanted = set(arguments.ids)
    if bool(wanted) == arguments.all:
        raise ConfigError("name the entries by their ids, or give --all")
    found = {n: each for n, each in error_table.entries(snapshots) if arguments.all or n in wanted}
    if missing := wanted - found.keys():
        raise ConfigError(
            f"there is no entry {min(missing)}; it may have been resubmitted or discarded already"
        )
    return found


def _correction(arguments: argparse.Namespace) -> dict[str, Any] | None:
    if arguments.correction is None:
        return None
    if len(arguments.ids) != 1:
        raise ConfigError("--as goes with the id of one entry")
    try:
        event = msgspec.json.decode(arguments.correction, type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise ConfigError(f"--as takes an event as a JSON object: {error}") from None
    if "type" not in event:
        raise ConfigError('--as takes an event that names its "type"')
    return event
