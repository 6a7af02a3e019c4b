"""The versions of prompts."""

from itertools import islice, zip_longest

from litestar import get
from litestar.params import FromQuery

from tallymark.core.errors import NotFoundError
from tallymark.reports.diff import word_diff
from tallymark.server.pages.common import PAGE
from tallymark.server.replies import Page, page
from tallymark.server.site import CurrentProject
from tallymark.store.prompts import PromptCatalog


@get("/prompts", sync_to_thread=True)
def prompts(access: CurrentProject, name: FromQuery[str] = "", model: FromQuery[str] = "") -> Page:
    catalog = PromptCatalog(access.store)
    counts, start = catalog.retrieve_counts(), access.number("start") or 0
    name = name or next(iter(counts), "")
    model = model or next(iter(counts.get(name, ())), "")
    if name and model not in counts.get(name, ()):
        raise NotFoundError("The catalog has no such prompt for that model.")
    versions = catalog.retrieve_all(name, model) if name else []
    rows = [
        (version, word_diff(earlier.prompt if earlier else version.prompt, version.prompt))
        for version, earlier in islice(zip_longest(versions, versions[1:]), start, start + PAGE)
    ]
    shown = {"name": name, "model": model, "start": start, "size": len(versions)}
    return page(access, "prompts", counts=counts, rows=rows, **shown)
