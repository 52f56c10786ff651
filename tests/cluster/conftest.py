import pytest

from support.ray_cluster import two_nodes


@pytest.fixture(scope="session")
def cluster():
    """Its hosts are on another node than the coordinator, unless they ask otherwise."""
    with two_nodes(head_cpus=0) as running:
        yield running
