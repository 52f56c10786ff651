import os
from pathlib import Path

import pytest

from support.servers import Postgres, Redis

_ABSENT = str(Path(__file__).parent / "support/absent")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_ABSENT, os.environ.get("PYTHONPATH")]))


@pytest.fixture(scope="session")
def postgres():
    with Postgres("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """The URL of an empty database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("postgres").new_url()


@pytest.fixture(params=["sqlite", "postgres", "redis"])
def store_url(request, tmp_path):
    """The URL of a place with no state in it."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/state.db"
    return request.getfixturevalue(request.param).new_url()
