import pytest
from clusters import AGENT, two_nodes

from support import write


@pytest.fixture(scope="module")
def shared_cluster():
    with two_nodes() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, monkeypatch):
    for name, value in shared_cluster.settings.items():
        monkeypatch.setenv(name, value)
    write("agent.py", AGENT)
