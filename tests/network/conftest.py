import pytest

from support.brokers import Kafka, Mosquitto, certificates


@pytest.fixture
def mosquitto():
    with Mosquitto() as server:
        yield server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    certificates(folder := tmp_path_factory.mktemp("tls"))
    with Kafka(tls=folder) as cluster:
        yield cluster


@pytest.fixture
def tls(tmp_path):
    certificates(tmp_path)
    return tmp_path
