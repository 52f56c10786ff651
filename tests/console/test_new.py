import subprocess
import sys

from support.running import correlator, rows


def test_a_new_app_runs_and_passes_its_test(tmp_path):
    correlator(tmp_path, "new", "watch")
    folder = tmp_path / "watch"
    assert [row["host"] for row in rows(correlator(folder, "run", "app.toml").stdout)] == ["db"]
    result = subprocess.run([sys.executable, "-m", "pytest"], cwd=folder, capture_output=True)
    assert b"1 passed" in result.stdout


def test_a_folder_with_files_is_left_alone(tmp_path):
    (tmp_path / "monitors.py").write_text("mine")
    assert "is not empty" in correlator(tmp_path, "new", ".", status=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
