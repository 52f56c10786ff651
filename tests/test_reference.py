"""docs/apps.md lists the keys, commands, options and variables that the code has, and no others."""

import argparse
import re

import pytest

from correlator.adapters import sinks
from correlator.adapters.live import transport
from correlator.adapters.settings import SinkSettings, SourceSettings
from correlator.console.main import parsers_for
from correlator.contexts.app import config
from correlator.memstore import settings as memstore
from support.running import ROOT

PAGE = (ROOT / "docs/apps.md").read_text()
STRUCTS = {
    "Top level": config.App,
    "Contexts": config.ContextSettings,
    "Monitors": config.MonitorSettings,
    "Sources": SourceSettings,
    "Sinks": SinkSettings,
    "Persistence": config.PersistenceSettings,
    "MemoryStore": memstore.Settings,
    "Engine": config.EngineSettings,
    "Ray": config.RaySettings,
    "Contexts on Ray": config.ActorSettings,
}


def table(heading):
    """The cells of each row under a heading, up to the next heading."""
    text = re.split(r"\n#+ ", PAGE.split(f"# {heading}\n")[1])[0]
    return [line[2:-1].split("| ") for line in text.splitlines() if re.match(r"\| [`\[]", line)]


def names(cell):
    """Those that it quotes, and those of each table of this page that it links to."""
    found = set(re.findall(r"`([\w-]+)[^`]*`", cell))
    for anchor in re.findall(r"\(#([\w-]+)\)", cell):
        found |= listed(anchor.replace("-", " ").capitalize())
    return found


def listed(heading):
    return {name for row in table(heading) for name in names(row[0])}


def commands_of(parser):
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    return groups[0].choices if groups else {}


@pytest.mark.parametrize("heading", STRUCTS)
def test_the_keys_of_a_table(heading):
    assert listed(heading) == set(STRUCTS[heading].__struct_encode_fields__) - {
        "file",
        "options",
        "variables",
    }


@pytest.mark.parametrize(
    ("heading", "module", "class_of"),
    [
        ("Sources", transport, lambda url: transport.transport_class(SourceSettings(url=url))),
        ("Sinks", sinks, sinks.sink_class),
    ],
)
def test_the_keys_of_each_scheme(heading, module, class_of):
    documented = {
        class_of(f"{scheme}://"): names(keys)
        for schemes, keys in table(f"{heading} with a url")
        for scheme in schemes[1:].partition("]")[0].split(", ")
    }
    classes = {class_of(f"{scheme}://") for scheme in module._BUILT_IN if scheme != "embedded"}
    assert documented == {each: set(each.Options.__struct_encode_fields__) for each in classes}


def test_the_options_of_each_command():
    real = {}
    for name in commands_of(parsers_for("")[0]):
        parser = parsers_for(name)[1]
        for each in commands_of(parser).values() or [parser]:
            options = {option for action in each._actions for option in action.option_strings}
            real[each.prog.removeprefix("correlator ")] = options - {"-h", "--help"}
    rows = table("Commands")
    assert {re.match(r"`([a-z -]+)", row[0])[1].strip(): names(row[2]) for row in rows} == real


def test_the_environment_variables():
    files = [
        file for top in ("adapters", "console", "contexts") for file in ROOT.glob(f"{top}/**/*.py")
    ]
    used = {name for file in files for name in re.findall(r"CORRELATOR_\w+", file.read_text())}
    assert listed("Environment") == used
