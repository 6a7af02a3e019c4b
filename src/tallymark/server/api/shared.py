"""Published datasets and scorers."""

from hashlib import blake2b

import msgspec
from litestar import get, post
from litestar.params import FromPath, FromQuery, JSONBody

from tallymark.core.errors import DatasetError
from tallymark.core.values import decode, encode
from tallymark.datasets.dataset import Dataset
from tallymark.remote.protocol import Cases, ScorerSettings
from tallymark.scorers.sharing import check_settings
from tallymark.server.api.paging import Limit, Start, within_a_page
from tallymark.server.site import CurrentProject, ProjectAccess
from tallymark.store.versions import Version, Versions


@get("/datasets", sync_to_thread=True)
def list_datasets(access: CurrentProject) -> list[Version]:
    """List the newest version of each dataset."""
    return Versions(access.store, "dataset").newest()


@get("/datasets/{name:str}", sync_to_thread=True)
def get_dataset(
    access: CurrentProject, name: FromPath[str], version: FromQuery[int | None] = None
) -> Version:
    """Describe one version of a dataset, or the newest."""
    return Versions(access.store, "dataset").get(name, version)


@get("/datasets/{name:str}/cases", sync_to_thread=True)
def get_cases(
    access: CurrentProject,
    name: FromPath[str],
    version: FromQuery[int | None] = None,
    start: Start = 0,
    limit: Limit = 2000,
) -> Cases:
    """Return a page of the cases of one version, or of the newest."""
    datasets = Versions(access.store, "dataset")
    found = datasets.get(name, version)
    items = list(map(decode, within_a_page(datasets.records(found, start), limit)))
    return Cases(items, start + len(items) if start + len(items) < found.size else None)


@post("/datasets/{name:str}", sync_to_thread=True, status_code=200)
def publish_dataset(access: CurrentProject, name: FromPath[str], data: JSONBody[Cases]) -> Version:
    """Add a version. If the newest has these very cases, it is returned, and none is added."""
    return add_dataset(access, name, Dataset(data.items, name=name))


def add_dataset(access: ProjectAccess, name: str, cases: Dataset) -> Version:
    """Publish cases that have been checked."""
    if not cases:
        raise DatasetError(f"{name} holds no cases. Add at least one.")
    datasets = Versions(access.store, "dataset")
    return datasets.add(name, cases.info.fingerprint, len(cases), map(encode, cases))


@get("/scorers", sync_to_thread=True)
def list_scorers(access: CurrentProject) -> list[Version]:
    """List the newest version of each scorer."""
    return Versions(access.store, "scorer").newest()


@get("/scorers/{name:str}", sync_to_thread=True)
def get_scorer(
    access: CurrentProject, name: FromPath[str], version: FromQuery[int | None] = None
) -> ScorerSettings:
    """Return the settings of one version of a scorer, or of the newest."""
    scorers = Versions(access.store, "scorer")
    [record] = scorers.records(scorers.get(name, version), 0)
    return msgspec.json.decode(record, type=ScorerSettings)


@post("/scorers/{name:str}", sync_to_thread=True, status_code=200)
def publish_scorer(
    access: CurrentProject, name: FromPath[str], data: JSONBody[ScorerSettings]
) -> Version:
    """Add a version. Code, keys, endpoints and names of files are refused."""
    check_settings(data)
    record = encode(data)
    fingerprint = blake2b(record, digest_size=12).hexdigest()
    return Versions(access.store, "scorer").add(name, fingerprint, 1, [record])


ROUTES = [
    list_datasets,
    get_dataset,
    get_cases,
    publish_dataset,
    list_scorers,
    get_scorer,
    publish_scorer,
]
