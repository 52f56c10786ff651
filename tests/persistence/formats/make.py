"""Makes the folder of the present format version, if there is none: python make.py

It holds an app that was killed part of the way, and the output of a run that was left alone.
Such a folder is never changed: every later release must resume it.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from correlator.persistence.snapshots import FORMAT_VERSION

HERE = Path(__file__).absolute().parent
sys.path.insert(0, str(HERE.parents[1]))

from support import soak_app  # noqa: E402
from support.running import correlator, started  # noqa: E402

_LEFT_OUT = ("log.txt", "__pycache__", "errors.jsonl")  # they hold paths


def main():
    target = HERE / str(FORMAT_VERSION)
    if target.exists():
        sys.exit(f"{target} exists already")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "app")
        folder.mkdir()
        shutil.copy(Path(soak_app.__file__).with_name("monitors.py"), folder)
        shutil.copy(HERE / "keeper.py", folder)
        soak_app.write_input(folder, seed=1, events=200)
        settings = {"batch_bytes": 400, "interval": 0.001, "sessions_in_memory": 5}
        config = soak_app.write_config(folder, desk=True, partitions=(2, 1), **settings)
        text = config.read_text().replace(f"{soak_app.__name__}.", "")
        config.write_text(text.replace('"monitors:Porter"', '"monitors:Porter", "keeper:Keeper"'))
        correlator(folder, "run", "app.toml", status=3)
        os.rename(folder / "out.jsonl", folder / "expected.jsonl")
        soak_app.clear_results(folder)
        with started(folder, "run", "app.toml", env={"KILL": "1"}) as run:
            assert run.wait() == -9
        correlator(folder, "state", "backup", "state", "compact")
        shutil.rmtree(folder / "state")
        os.rename(folder / "compact", folder / "state")
        shutil.copytree(folder, target, ignore=shutil.ignore_patterns(*_LEFT_OUT))


if __name__ == "__main__":
    main()
