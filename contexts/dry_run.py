"""Builds an app's contexts in this process without running them, to see whether they can be."""

from msgspec.structs import replace

from .catalog import Catalog
from .conductor import Conductor
from .host import Host
from .ledger import Ledger
from .links import InlineLinks
from .plugins import configured_plugins, implicit_channels


def dry_run(catalog: Catalog) -> list[Host]:
    """No hook or action is called, and no plug-in is started."""
    implicit = implicit_channels(configured_plugins(catalog))
    bare = Catalog(replace(catalog.app, plugins={}, memstore=None), catalog.names)
    links = InlineLinks(lambda start: Host(bare, start, None))
    Conductor(catalog.app, Ledger(), links, implicit, lambda finished: None).start({})
    return list(links.hosts.values())
