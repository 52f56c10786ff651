import pytest

from support.brokers import Kafka, Mosquitto, certificates


@pytest.fixture
def mosquitto():
    with Mosquitto() as server:
        yield server


@pytest.fixture(scope="module")
def kafka():
    with Kafka() as cluster:
        yield cluster


@pytest.fixture
def mock_kafka():
    """For tests that stop the broker."""
    with Kafka(may_be_real=False) as cluster:
        yield cluster


@pytest.fixture
def tls(tmp_path):
    certificates(tmp_path)
    return tmp_path
