"""`correlator check`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

from ..adapters.settings import kind_of
from ..contexts.app.catalog import Catalog
from ..contexts.app.dry_run import dry_run
from ..contexts.app.sink_filters import unfit_filters
from ..contexts.app.validation import doubtful_patterns, unfed_inputs
from ..contexts.coordinating.launch import Launch
from ..contexts.coordinating.outputs import Outputs
from ..contexts.feeds.choose_feed import open_feed
from ..contexts.hosting.host import Host
from ..contexts.snapshots.ledger import Ledger, read_ledger
from ..contexts.snapshots.saved_state import at_position
from ..contexts.snapshots.storage import last_snapshot, name_of
from ..runtime.events import wire_name
from ..runtime.plans import repeats
from ..runtime.scenarios.scenario import Scenario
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
        for misfit in unfit_filters(catalog):
            raise misfit
        restored = sum(host.status().restored for host in hosts)
        for name, source in app.sources.items():
            if source.event:
                catalog.event(source.event, ("sources", name, "event"))
        _check_input(launch)
        Outputs(app, ledger, launch.snapshots, launch.output_files)
    firsts = [host for host in hosts if host.services.partition == 0]
    warnings = unfed_inputs(app, hosts[0].services.graph.implicit)
    warnings += dict.fromkeys(warning for host in hosts for warning in host.warnings)
    for host in firsts:
        print(*_describe(host), sep="\n")
        warnings += doubtful_patterns(group.spec for group in host.context.groups.values())
    if app.persistence and launch.snapshots is not None:
        place = name_of(app.persistence)
        print(f"the state in {place} fits: {restored:,} instance(s) can be restored")
    for warning in warnings:
        print(f"warning: {warning}")
    print(f"ok, with {len(warnings)} warning(s)" if warnings else "ok")
    return 0


def _check_input(launch: Launch) -> None:
    """Whether the sources and the input log fit the state. A pipe is not touched."""
    finite = [each for each in launch.app.sources.values() if kind_of(each) == "finite file"]
    if all(Path(source.path).is_file() for source in finite):
        with launch.lasting:
            at_position(launch.snapshots, lambda saved: open_feed(launch, saved).close())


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
