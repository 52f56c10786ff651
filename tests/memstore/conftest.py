import pytest

from correlator import Monitor
from correlator.testing import Harness


class Idle(Monitor):
    pass


@pytest.fixture
def harness():
    harness = Harness(Idle, plugins={"memstore": {}}, start=1000)
    yield harness
    harness.close()


@pytest.fixture
def store(harness):
    return harness.store


@pytest.fixture
def table(store):
    return store.table("t")
