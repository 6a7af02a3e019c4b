"""The store of a pytest invocation."""

import os

import pytest

from tallymark.core.location import DEFAULT_PATH
from tallymark.store.runs import Store

_STORE = pytest.StashKey[Store]()


def location(config: pytest.Config) -> str:
    """Return the store's path or URL, wherever a test has moved the working directory."""
    named = config.getoption("tallymark_db") or os.environ.get("TALLYMARK_DB")
    if named and "://" in named:
        return str(named)
    start = config.invocation_params.dir if named else config.rootpath
    return str(start / os.path.expanduser(named or DEFAULT_PATH))


def open_store(config: pytest.Config) -> Store:
    """Return this process's connection to the store."""
    if _STORE not in config.stash:
        config.stash[_STORE] = Store.open(location(config))
    return config.stash[_STORE]
