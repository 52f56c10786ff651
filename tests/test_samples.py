"""Each sample gives the output that is kept beside it."""

import re
import shutil

import pytest

from support.running import ROOT, correlator

SAMPLES = sorted(path.parent for path in ROOT.glob("samples/*/expected.jsonl"))
NEED_A_SERVER = {"silent_sensor"}  # run by tests/network


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_sample_gives_its_expected_output(sample, tmp_path):
    folder = shutil.copytree(sample, tmp_path / "copy")
    result = correlator(folder, "run", "app.toml")
    assert result.stdout == (sample / "expected.jsonl").read_text()
    assert "warning" not in result.stderr


def test_every_sample_has_an_expected_output():
    folders = sorted(path.parent for path in ROOT.glob("samples/*/app.toml"))
    assert [each for each in folders if each.name not in NEED_A_SERVER] == SAMPLES


def test_every_sample_is_listed():
    listed = re.findall(r"\]\((\w+)\)", (ROOT / "samples/README.md").read_text())
    assert sorted(listed) == sorted(path.parent.name for path in ROOT.glob("samples/*/app.toml"))
