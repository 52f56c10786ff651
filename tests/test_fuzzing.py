"""A short, seeded run of each target. `make fuzz` is the long one."""

import random

import pytest

from fuzzing.engine import changed, targets


@pytest.mark.parametrize("name", targets())
def test_changed_examples_show_no_fault(name):
    (check, examples), rng = targets()[name], random.Random(1)
    for data in [*examples, *(changed(rng, examples) for _ in range(60))]:
        check(data)
