"""Published datasets and scorers, and the dataset files in the folder."""

import os
from itertools import islice

from litestar import get, post
from litestar.params import FromPath, FromQuery
from litestar.response import File, Redirect

from tallymark.core.errors import DatasetError
from tallymark.core.values import decode
from tallymark.datasets.dataset import Dataset
from tallymark.datasets.folder import state_of
from tallymark.server.api import add_dataset
from tallymark.server.pages.common import PAGE, RECENT
from tallymark.server.replies import Page, page, see
from tallymark.server.site import CurrentProject, ProjectAccess


@get("/datasets", sync_to_thread=True)
def datasets(access: CurrentProject) -> Page:
    files = [
        (name, os.stat(access.folder.existing(name)), _count_waiting(access, name))
        for name in access.folder.names()
    ]
    return page(access, "datasets", published=access.datasets.newest(), files=files)


@get("/datasets/{name:str}", sync_to_thread=True)
def dataset(access: CurrentProject, name: FromPath[str]) -> Page:
    start = access.number("start") or 0
    shown = access.datasets.get(name, access.number("version"))
    runs = [
        run
        for run in access.store.runs(RECENT)
        if (used := run.info.spec.dataset).fingerprint == shown.fingerprint
        or (used.name, used.version) == (name, shown.version)
    ]
    return page(
        access,
        "dataset",
        version=shown,
        history=access.datasets.history(name),
        runs=runs,
        items=list(map(decode, islice(access.datasets.records(shown, start), PAGE))),
        start=start,
    )


@get("/scorers", sync_to_thread=True)
def scorers(access: CurrentProject, name: FromQuery[str] = "") -> Page:
    versions = access.scorers
    newest = versions.newest()
    name = versions.get(name).name if name else newest[0].name if newest else ""
    history = [
        (one, decode(next(versions.records(one, 0)))) for one in versions.history(name)[:PAGE]
    ]
    return page(access, "scorers", newest=newest, name=name, history=history)


@get("/files/{name:str}", sync_to_thread=True)
def file(access: CurrentProject, name: FromPath[str], saved: FromQuery[str] = "") -> Page:
    try:
        cases, fault = _load(access, name), None
    except DatasetError as error:
        cases, fault = Dataset([]), access.public(error)
    last_page = max(len(cases) - 1, 0) // PAGE * PAGE
    start = last_page if saved else access.number("start") or 0
    items = [cases[place] for place in range(start, min(start + PAGE, len(cases)))]
    shown = {"size": len(cases), "waiting": _count_waiting(access, name), "fault": fault}
    return page(access, "file", name=name, items=items, start=start, **shown)


@get("/files/{name:str}/download", sync_to_thread=True)
def download(access: CurrentProject, name: FromPath[str]) -> File:
    return File(access.folder.existing(name), filename=name, media_type="application/octet-stream")


@post("/files/{name:str}/publish", sync_to_thread=True)
def publish(access: CurrentProject, name: FromPath[str]) -> Redirect:
    added = add_dataset(access, os.path.splitext(name)[0], _load(access, name))
    return see("datasets", added.name, version=added.version)


def _load(access: ProjectAccess, name: str) -> Dataset:
    path = access.folder.existing(name)
    return access.site.large.get(path, state_of(path), lambda: Dataset.load(path))


def _count_waiting(access: ProjectAccess, name: str) -> int:
    path = access.folder.existing(name)
    return access.site.small.get(
        path, state_of(path), lambda: sum(1 for _ in access.folder.waiting(name))
    )
