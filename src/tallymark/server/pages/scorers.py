"""Published scorers."""

from litestar import get
from litestar.params import FromQuery

from tallymark.core.values import decode
from tallymark.server.pages.common import PAGE
from tallymark.server.replies import AnyRequest, Page, page
from tallymark.server.site import CurrentProject
from tallymark.store.versions import Versions


@get("/scorers", sync_to_thread=True)
def scorers(request: AnyRequest, access: CurrentProject, name: FromQuery[str] = "") -> Page:
    versions = Versions(access.store, "scorer")
    newest = versions.newest()
    name = versions.get(name).name if name else newest[0].name if newest else ""
    history = [
        (one, decode(next(versions.records(one, 0)))) for one in versions.history(name)[:PAGE]
    ]
    return page(request, "scorers", newest=newest, name=name, history=history)


ROUTES = [scorers]
