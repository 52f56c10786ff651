"""`correlator check`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from ..contexts.catalog import Catalog
from ..contexts.dry_run import dry_run
from ..contexts.file_feed import FileFeed
from ..contexts.host import Host
from ..contexts.launch import Launch
from ..contexts.ledger import Ledger, read_ledger
from ..contexts.outputs import Outputs
from ..contexts.storage import last_snapshot, name_of
from ..contexts.validation import unfed_inputs
from ..runtime.events import wire_name
from ..runtime.plans import repeats
from ..runtime.scenarios import Scenario
from .options import add_app_arguments, app_of
from .state import reading

add_arguments = add_app_arguments


def main(arguments: argparse.Namespace) -> int:
    with app_of(arguments) as app, redirect_stdout(sys.stderr), ExitStack() as stack:
        catalog, launch, ledger = Catalog(app), Launch(app), Ledger()
        if app.persistence and arguments.state:
            launch.snapshots, ledger = stack.enter_context(reading(app.persistence))
        elif app.persistence:
            snapshots = stack.enter_context(last_snapshot(app.persistence))
            if snapshots and (saved := read_ledger(snapshots)):
                launch.snapshots, ledger = snapshots, saved
        hosts = dry_run(catalog, launch.snapshots, ledger)
        restored = sum(host.status().restored for host in hosts)
        for name, source in app.sources.items():
            if source.event:
                catalog.event(source.event, ("sources", name, "event"))
        if all(Path(source.path).is_file() for source in app.sources.values()):
            FileFeed(launch, ledger.input).close()
        Outputs(app, ledger, launch.snapshots)
    firsts = [host for host in hosts if host.services.partition == 0]
    warnings = unfed_inputs(app, hosts[0].services.graph.implicit)
    for host in firsts:
        print(*_describe(host), sep="\n")
        warnings += [
            f"{declared.place}: {group.name}.{declared.name}: {warning}"
            for group in host.context.groups.values()
            for declared in group.declarations.listeners
            for warning in dict.fromkeys(declared.plan.warnings)
        ]
    if app.persistence and launch.snapshots is not None:
        place = name_of(app.persistence)
        print(f"the state in {place} fits: {restored:,} instance(s) can be restored")
    for warning in warnings:
        print(f"warning: {warning}")
    print(f"ok, with {len(warnings)} warning(s)" if warnings else "ok")
    return 0


def _describe(host: Host) -> Iterator[str]:
    settings = host.services.settings
    facts = [
        f"reads {', '.join(c or 'the default channel' for c in settings.channels) or 'nothing'}"
    ]
    facts += [f"sends on {', '.join(settings.outputs)}"] if settings.outputs else []
    facts += [f"{settings.partitions} partitions"] if settings.partitions > 1 else []
    yield f"context {host.context.name}: {'; '.join(facts)}"
    for group in host.context.groups.values():
        yield f"  {'session' if group.cls._engine_keyed else 'monitor'} {group.name}"
        for declared in group.declarations.listeners:
            kinds = dict.fromkeys(wire_name(s.template.kind) for s in declared.plan.templates())
            often = "repeats" if repeats(declared.plan.root) else "fires once"
            what = ", ".join(kinds) or "time"
            yield f"    {declared.name}: {often}, on {what} ({declared.place})"
        if issubclass(group.cls, Scenario):
            for name, stage in group.cls._engine_machine.stages.items():
                yield f"    state {name}: {', '.join(stage.arrows) or 'no transition'}"
        elif group.overrides("on_load"):
            yield "    on_load may add more; it was not run"
