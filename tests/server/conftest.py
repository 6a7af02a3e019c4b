import pytest

from serving import Server
from tallymark import connect, disconnect


@pytest.fixture
def team(db):
    """A team server, which this process has joined with a key for the project `shop`."""
    with Server("serve", db) as server:
        server.key = server.new_key("shop")
        connect(server.key, server.url, "shop")
        yield server
    disconnect()


@pytest.fixture
def ui(db, monkeypatch):
    """The local interface, on the store that this process uses."""
    monkeypatch.setenv("TALLYMARK_DB", db)
    with Server("ui", db) as server:
        yield server
