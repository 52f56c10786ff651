"""The short form of `make soak`."""

from soak import soak


def test_real_kills_lose_nothing_and_double_nothing(tmp_path):
    made = soak(tmp_path, kills=8, seed=1)
    assert any(moment == "before the first snapshot" for _, moment in made.elements())
