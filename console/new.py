"""`correlator new`."""

import argparse
from importlib.resources import files
from pathlib import Path

from ..runtime.errors import ConfigError

_SUFFIX = ".template"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the folder to make")


def main(arguments: argparse.Namespace) -> int:
    folder = Path(arguments.name)
    try:
        if folder.exists() and any(folder.iterdir()):
            raise ConfigError(f"{folder} is not empty; name a new folder")
        folder.mkdir(parents=True, exist_ok=True)
        for file in (files(__package__) / "starter").iterdir():
            (folder / file.name.removesuffix(_SUFFIX)).write_bytes(file.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot make {folder}: {error.strerror}") from None
    print(f"Made {folder}. In it, try:\n  correlator run app.toml\n  pytest")
    return 0
