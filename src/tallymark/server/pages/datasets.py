"""Published datasets and scorers, the folder's files, and the cases that need review."""

import os
from contextlib import suppress
from itertools import islice
from typing import Any

from litestar import get, post
from litestar.params import FromPath, FromQuery
from litestar.response import File, Redirect

from tallymark.core.errors import DatasetError, UsageError
from tallymark.core.values import decode, too_deep
from tallymark.datasets.dataset import Dataset
from tallymark.datasets.folder import Waiting, state_of
from tallymark.server.api.shared import add_dataset
from tallymark.server.pages.grid import PAGE, whole_number
from tallymark.server.replies import AnyRequest, Page, page, see
from tallymark.server.site import Visit, Visiting
from tallymark.store.versions import Versions

_RECENT = 1000


@get("/datasets", sync_to_thread=True)
def datasets(request: AnyRequest, visit: Visiting) -> Page:
    files = [
        (name, os.stat(visit.folder.existing(name)), _count_waiting(visit, name))
        for name in visit.folder.names()
    ]
    published = Versions(visit.store, "dataset").newest()
    return page(request, "datasets", published=published, files=files)


@get("/datasets/{name:str}", sync_to_thread=True)
def dataset(request: AnyRequest, visit: Visiting, name: FromPath[str]) -> Page:
    versions, start = Versions(visit.store, "dataset"), whole_number(request, "start") or 0
    shown = versions.get(name, whole_number(request, "version"))
    runs = [
        run
        for run in visit.store.runs(_RECENT)
        if (used := run.info.spec.dataset).fingerprint == shown.fingerprint
        or (used.name, used.version) == (name, shown.version)
    ]
    return page(
        request,
        "dataset",
        version=shown,
        history=versions.history(name),
        runs=runs,
        items=list(map(decode, islice(versions.records(shown, start), PAGE))),
        start=start,
    )


@get("/files/{name:str}", sync_to_thread=True)
def file(
    request: AnyRequest, visit: Visiting, name: FromPath[str], saved: FromQuery[str] = ""
) -> Page:
    try:
        cases, fault = _load(visit, name), None
    except DatasetError as error:
        cases, fault = Dataset([]), visit.public(error)
    last_page = max(len(cases) - 1, 0) // PAGE * PAGE
    start = last_page if saved else whole_number(request, "start") or 0
    items = [cases[place] for place in range(start, min(start + PAGE, len(cases)))]
    shown = {"size": len(cases), "waiting": _count_waiting(visit, name), "fault": fault}
    return page(request, "file", name=name, items=items, start=start, **shown)


@get("/files/{name:str}/download", sync_to_thread=True)
def download(visit: Visiting, name: FromPath[str]) -> File:
    return File(visit.folder.existing(name), filename=name, media_type="application/octet-stream")


@post("/files/{name:str}/publish", sync_to_thread=True)
def publish(visit: Visiting, name: FromPath[str]) -> Redirect:
    added = add_dataset(visit, os.path.splitext(name)[0], _load(visit, name))
    return see("datasets", added.name, version=added.version)


@get("/files/{name:str}/review", sync_to_thread=True)
def queue(request: AnyRequest, visit: Visiting, name: FromPath[str]) -> Page:
    waiting, place = list(visit.folder.waiting(name)), whole_number(request, "at") or 0
    shown: dict[str, Any] = {"name": name, "size": len(waiting), "case": None}
    if waiting:
        shown |= {"place": place % len(waiting), "case": waiting[place % len(waiting)]}
        shown["item"] = _item(shown["case"])
    return page(request, "review", **shown)


@post("/files/{name:str}/review", sync_to_thread=True)
def review(visit: Visiting, name: FromPath[str]) -> Redirect:
    form, key = visit.form, visit.form.get("key", "")
    if form.get("decision") not in ("approve", "observed", "drop"):
        raise UsageError("Approve the case, or drop it.")
    item = next((_item(one) for one in visit.folder.waiting(name) if one.key == key), {})
    expected = observed = item.get("observed_output")
    if form["decision"] == "approve":
        expected = typed_value(form.get("expected", ""), item.get("expected", observed))
    visit.folder.review(name, key, expected, keep=form["decision"] != "drop")
    return see("files", name, "review", at=form.get("at"))


@get("/scorers", sync_to_thread=True)
def scorers(request: AnyRequest, visit: Visiting, name: FromQuery[str] = "") -> Page:
    versions = Versions(visit.store, "scorer")
    newest = versions.newest()
    name = versions.get(name).name if name else newest[0].name if newest else ""
    history = [
        (one, decode(next(versions.records(one, 0)))) for one in versions.history(name)[:PAGE]
    ]
    return page(request, "scorers", newest=newest, name=name, history=history)


def typed_value(text: str, like: Any) -> Any:
    """Read what was typed: as JSON if it stands beside a value that is not text, else as text."""
    with suppress(ValueError, RecursionError):
        if like is not None and not isinstance(like, str) and not too_deep(value := decode(text)):
            return value
    return text.strip() or None


def _item(case: Waiting) -> dict[str, Any]:
    with suppress(DatasetError):
        return Dataset([case.row])[0]
    return {"input": case.row}


def _load(visit: Visit, name: str) -> Dataset:
    path = visit.folder.existing(name)
    return visit.site.large.get(path, state_of(path), lambda: Dataset.load(path))


def _count_waiting(visit: Visit, name: str) -> int:
    path = visit.folder.existing(name)
    return visit.site.small.get(
        path, state_of(path), lambda: sum(1 for _ in visit.folder.waiting(name))
    )


ROUTES = [datasets, dataset, file, download, publish, queue, review, scorers]
