"""Published datasets and scorers. A version is a list of JSON records, and never changes."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from msgspec import Struct

from tallymark.core.errors import NotFoundError, suggest
from tallymark.core.settings import shared_name
from tallymark.store.database import storable
from tallymark.store.runs import Store

_PAGE = 200
_COLUMNS = "name, version, created_at, size, fingerprint"
_OF_KIND = "FROM versions WHERE project = ? AND kind = ?"


class Version(Struct, frozen=True):
    """One version of a dataset or a scorer. They count from 1."""

    name: str
    version: int
    created_at: float
    size: int
    fingerprint: str


class Versions:
    """One project's datasets, or its scorers."""

    def __init__(self, store: Store, kind: Literal["dataset", "scorer"]) -> None:
        self._database, self._kind, self._key = store.database, kind, (store.project, kind)

    def add(self, name: str, fingerprint: str, size: int, records: Iterable[bytes]) -> Version:
        """Store the next version. If the newest already has this content, return that instead."""
        shared_name(self._kind, name)
        with self._database.transaction():
            self._database.take_turn(f"publish {self._key} {name}")
            newest = next(iter(self.history(name)), None)
            if newest and newest.fingerprint == fingerprint:
                return newest
            row = (name, newest.version + 1 if newest else 1, time.time(), size, fingerprint)
            [(pk,)] = self._database.query(
                f"INSERT INTO versions (project, kind, {_COLUMNS}) "
                "VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING pk",
                *(*self._key, *row),
            )
            rows = ((pk, position, record.decode()) for position, record in enumerate(records))
            while batch := list(islice(rows, 1000)):
                self._database.insert("INSERT INTO version_items VALUES {rows}", batch)
        return Version(*row)

    def newest(self) -> list[Version]:
        """Return the newest version under each name, by name."""
        rows = self._database.query(f"SELECT {_COLUMNS} {_OF_KIND}", *self._key)
        return list({row[0]: Version(*row) for row in sorted(rows)}.values())

    def history(self, name: str) -> list[Version]:
        """Return every version under a name, newest first."""
        sql = f"SELECT {_COLUMNS} {_OF_KIND} AND name = ? ORDER BY version DESC"
        return [Version(*row) for row in self._database.query(sql, *self._key, storable(name))]

    def get(self, name: str, version: int | None = None) -> Version:
        """Return one version, or the newest."""
        history = self.history(name)
        if found := next((one for one in history if version in (None, one.version)), None):
            return found
        if history:
            raise NotFoundError(f"{name} has the versions 1 to {len(history)}, not {version}.")
        hint = suggest(name, [one.name for one in self.newest()])
        raise NotFoundError(f"No {self._kind} named {name!r} is published in this project.{hint}")

    def records(self, version: Version, start: int) -> Iterator[str]:
        """Stream a version's records, as JSON, from a place on."""
        for first in range(start, version.size, _PAGE):
            rows = self._database.query(
                "SELECT record FROM version_items WHERE version = "
                f"(SELECT pk {_OF_KIND} AND name = ? AND version = ?) "
                f"AND position >= ? ORDER BY position LIMIT {_PAGE}",
                *(*self._key, version.name, version.version, first),
            )
            yield from (record for (record,) in rows)
