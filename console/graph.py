"""`correlator graph`."""

import argparse
import sys
from contextlib import redirect_stdout

from ..contexts.app.catalog import Catalog
from ..contexts.app.mermaid import app_diagram, scenario_diagram
from ..runtime.errors import ConfigError, suggest
from ..runtime.scenarios.scenario import Scenario
from .options import add_app_arguments, app_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_app_arguments(parser)
    parser.add_argument(
        "--scenario",
        metavar="NAME",
        help="draw this scenario's states (the default for a .py file that has only one)",
    )


def main(arguments: argparse.Namespace) -> int:
    name = arguments.scenario
    with app_of(arguments) as app, redirect_stdout(sys.stderr):
        scenarios = {}
        if name or app.file.endswith(".py"):
            specs = [spec for context in app.contexts for spec in Catalog(app).monitors(context)]
            scenarios = {spec.name: spec.cls for spec in specs if issubclass(spec.cls, Scenario)}
            name = name or (next(iter(scenarios)) if len(scenarios) == 1 else None)
        if name and name not in scenarios:
            raise ConfigError(f"the app has no scenario {name!r}{suggest(name, scenarios)}")
    print(scenario_diagram(scenarios[name]) if name else app_diagram(app), end="")
    return 0
