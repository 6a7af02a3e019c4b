"""Sends datasets to the team server, and fetches them."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Raw

from tallymark.core.settings import shared_name
from tallymark.core.values import encode
from tallymark.remote.connection import connection
from tallymark.remote.protocol import Cases
from tallymark.store.versions import Version


def publish_cases(name: str, items: Iterable[dict[str, Any]]) -> int:
    """Return the version that has these cases."""
    path, server = ["datasets", shared_name("dataset", name)], connection()
    body = {"items": [Raw(encode(item)) for item in items]}
    return server.call("POST", path, Version, body).version


def fetch_cases(name: str, version: int | None) -> tuple[int, Iterator[dict[str, Any]]]:
    """Return the number of one version, or of the newest, and its cases."""
    path, server = ["datasets", shared_name("dataset", name)], connection()
    number = server.call("GET", path, Version, version=version).version
    pages = server.pages([*path, "cases"], Cases, version=number)
    return number, (item for page in pages for item in page.items)
