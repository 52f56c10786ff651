"""Builds an app's contexts in this process without running them, to see whether they can be."""

from typing import Any

from msgspec.structs import replace

from ...persistence.snapshots import Snapshots
from ...runtime.plugins import Plugin
from ..coordinating.conductor import Conductor
from ..coordinating.links import InlineLinks
from ..coordinating.shared_parts import check_plugins
from ..hosting.host import Host
from ..snapshots.cut import check_contexts
from ..snapshots.ledger import Ledger
from .catalog import Catalog
from .plugins import configured_plugins, implicit_channels


class StandIn(Plugin):
    """Takes the place of each plug-in, so that saved state may refer to it."""

    def revive(self, described: Any) -> None:
        return None


def dry_run(catalog: Catalog, snapshots: Snapshots | None, ledger: Ledger) -> list[Host]:
    """No action or hook is called but `on_migrate`, no plug-in is started, nothing is written."""
    ledger.amendments = ledger.amendments.current(catalog.app)
    catalog.amend(ledger.amendments)
    plugins = configured_plugins(catalog)
    stand_ins = {name: {"class": f"{__name__}:{StandIn.__name__}"} for name in plugins}
    bare = Catalog(replace(catalog.app, plugins=stand_ins, memstore=None), catalog.names)
    links = InlineLinks(lambda start: Host(bare, replace(start, thorough=True), snapshots))
    conductor = Conductor(catalog.app, ledger, links, implicit_channels(plugins), lambda _: None)
    if snapshots is not None:
        check_contexts(conductor, snapshots)
        check_plugins(plugins, ledger, snapshots)
    conductor.start({})
    return list(links.hosts.values())
