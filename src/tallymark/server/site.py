"""What all requests share, and what one request may reach."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from litestar import Request
from litestar.di import NamedDependency

from tallymark.core.errors import NotFoundError, StoreError, UsageError
from tallymark.core.location import Location
from tallymark.core.records import CaseResult
from tallymark.core.values import shorten
from tallymark.datasets.folder import Folder
from tallymark.server.memo import Memo
from tallymark.store.database import Database, connect
from tallymark.store.keys import Key
from tallymark.store.runs import Store, StoredRun
from tallymark.store.traces import Traces
from tallymark.store.versions import Versions

AnyRequest = Request[Any, Any, Any]


class Site:
    """One server. If it `is_team`, each request has a key, and the key says which project."""

    def __init__(
        self, db: Location, datasets: str, is_team: bool, replay_models: Sequence[str] = ()
    ) -> None:
        self.datasets, self.is_team, self.replay_models = datasets, is_team, list(replay_models)
        self.small, self.large = Memo(2000), Memo(12)
        self._db = db
        self._idle: list[Database] = []
        with self.store() as store:  # A store that cannot be used is reported at the start.
            self.store_name = store.database.name

    @contextmanager
    def store(self, project: str = "default") -> Iterator[Store]:
        """Lend a connection, for one project."""
        database = self._working_connection()
        try:
            yield Store(database, project)
        finally:
            self._idle.append(database)

    def _working_connection(self) -> Database:
        while True:
            try:
                database = self._idle.pop()
                database.query("SELECT 1")
                return database
            except IndexError:
                database = connect(self._db)
                database.patience = 0  # a request is told at once that the store is away
                return database
            except StoreError:  # the database server has been restarted
                continue


class ProjectAccess:
    """One request's view of its project. Handlers reach data through this and nothing else."""

    def __init__(
        self, site: Site, store: Store, key: Key, request: AnyRequest, body: bytes
    ) -> None:
        self.site, self.store, self.can_write = site, store, key.can_write
        self.request, self.body = request, body
        self.author = key.name or key.id
        """The author of any label that is given in this request."""
        self.traces = Traces(store)
        self.datasets, self.scorers = Versions(store, "dataset"), Versions(store, "scorer")

    @cached_property
    def folder(self) -> Folder:
        """The project's dataset files."""
        site = self.site
        return Folder(os.path.join(site.datasets, self.store.project if site.is_team else ""))

    @cached_property
    def form(self) -> dict[str, str]:
        """The fields of a form that was sent."""
        return read_form(self.body)

    def number(self, name: str) -> int | None:
        """Return a query parameter that is a count or a position, if it is given."""
        return as_whole(name, self.request.query_params.get(name, ""))

    def run(self, id: str) -> StoredRun:
        """Return a run by its id."""
        if run := self.store.with_id(id):
            return self.counted(run)
        raise NotFoundError(f"This project has no run with the id {id!r}.")

    def counted(self, run: StoredRun) -> StoredRun:
        """Give a run its totals. Those of a large run that is under way may be a moment old."""
        if not run.has_totals:
            is_live = run.info.status == "running"
            run.totals = self.site.small.get(run.pk, run.stamp, run.recount, may_lag=is_live)
        return run

    def public(self, error: Any) -> str:
        """Return a message without the paths and store address of a team server's machine."""
        if not self.site.is_team:
            return str(error)
        text = str(error).replace(self.folder.path + os.sep, "")
        return text.replace(f" in {self.site.store_name}", " in this project")


CurrentProject = NamedDependency[ProjectAccess]
"""The type of a handler's parameter `access`."""


def read_form(body: bytes) -> dict[str, str]:
    """Return a form's fields. Browsers send each line break as two characters."""
    try:
        pairs = parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=100)
    except ValueError as error:
        raise UsageError(f"The form cannot be read: {error}.") from None
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


def as_whole(name: str, text: str) -> int | None:
    """Read a count or a position. Empty text gives `None`."""
    if text and not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise UsageError(f"{name} must be a whole number, not {shorten(text)!r}.")
    return int(text) if text else None


def result_of(run: StoredRun, trial: int) -> CaseResult:
    """Return the result of a trial by its number."""
    if 0 <= trial < run.info.spec.trials and (result := next(run.results(trial, trial), None)):
        return result
    raise NotFoundError(f"The run {run.info.label} has no result numbered {trial}.")
