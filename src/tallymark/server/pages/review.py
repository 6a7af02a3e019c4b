"""The queue of cases that need review."""

from contextlib import suppress
from typing import Any

from litestar import get, post
from litestar.params import FromPath
from litestar.response import Redirect

from tallymark.core.errors import DatasetError, UsageError
from tallymark.core.values import is_empty
from tallymark.datasets.dataset import Dataset
from tallymark.datasets.folder import Waiting
from tallymark.server.pages.common import typed_value
from tallymark.server.rendering import pretty
from tallymark.server.replies import Page, page, see
from tallymark.server.site import CurrentProject


@get("/files/{name:str}/review", sync_to_thread=True)
def queue(access: CurrentProject, name: FromPath[str]) -> Page:
    waiting, place = list(access.folder.waiting(name)), access.number("at") or 0
    shown: dict[str, Any] = {"name": name, "size": len(waiting), "case": None}
    if waiting:
        shown |= {"place": place % len(waiting), "case": waiting[place % len(waiting)]}
        shown["item"] = _item(shown["case"])
    return page(access, "review", **shown)


@post("/files/{name:str}/review", sync_to_thread=True)
def review(access: CurrentProject, name: FromPath[str]) -> Redirect:
    form, key = access.form, access.form.get("key", "")
    if form.get("decision") not in ("approve", "observed", "drop"):
        raise UsageError("Approve the case, or drop it.")

    def expected(case: Waiting) -> Any:
        item, typed = _item(case), form.get("expected", "")
        old, observed = item.get("expected"), item.get("observed_output")
        if form["decision"] == "observed":
            if is_empty(observed):
                raise UsageError("An empty answer cannot be expected: scorers would skip the case.")
            return observed
        if old is not None and typed.split() == pretty(old).split():
            return old
        return typed_value(typed, observed if isinstance(old, str | None) else old)

    access.folder.review(name, key, None if form["decision"] == "drop" else expected)
    return see("files", name, "review", at=form.get("at"))


def _item(case: Waiting) -> dict[str, Any]:
    with suppress(DatasetError):
        return Dataset([case.row])[0]
    return {"input": case.row}
