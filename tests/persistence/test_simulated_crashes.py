"""For more seeds: PYTHONPATH=tests python -m support.simulator FIRST_SEED COUNT"""

from unittest.mock import patch

import pytest

from correlator.runtime.storing.saving import Saver
from support.simulator import TARGETS, Simulation


@pytest.mark.parametrize("seed", range(len(TARGETS)))
def test_a_crash_at_each_step_changes_nothing(seed, tmp_path):
    simulation = Simulation(seed, tmp_path)
    simulation.run()
    assert simulation.target in simulation.crashes


def test_a_planted_fault_is_found_and_its_seed_is_given(tmp_path):
    changes = Saver.changes

    def forgetful(saver):
        found = changes(saver)
        found.delete = [key for key in found.delete if not key.startswith(b"Tally")]
        return found

    with patch.object(Saver, "changes", forgetful), pytest.raises(AssertionError, match="seed 20:"):
        Simulation(20, tmp_path).run()
