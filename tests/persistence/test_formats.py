"""State that any release has stored can be resumed. formats/make.py makes a version's folder."""

import shutil
from pathlib import Path

import pytest

from correlator.persistence.snapshots import FORMAT_VERSION
from support.running import correlator

FORMATS = Path(__file__).with_name("formats")


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_is_resumed_to_the_output_of_an_unbroken_one(version, tmp_path):
    folder = shutil.copytree(FORMATS / str(version), tmp_path / "app")
    log = correlator(folder, "run", "app.toml", status=3).stderr
    assert "recovered from the last snapshot" in log
    assert (folder / "out.jsonl").read_bytes() == (folder / "expected.jsonl").read_bytes()
