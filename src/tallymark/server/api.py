"""The JSON API: runs, published datasets and scorers, and traces."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from itertools import islice
from typing import Annotated, TypeVar

import msgspec
from litestar import delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from msgspec import to_builtins

from tallymark.analysis.metrics import error_rate, scorer_metrics
from tallymark.core.errors import DatasetError, NotFoundError
from tallymark.core.run import LATEST, RunInfo
from tallymark.core.values import decode, encode
from tallymark.datasets.dataset import Dataset
from tallymark.messages.traces.step import Step
from tallymark.remote.protocol import (
    Cases,
    Name,
    Project,
    Results,
    Run,
    ScorerSettings,
    Upload,
    UploadEnd,
)
from tallymark.scorers.sharing import check_settings
from tallymark.server.site import CurrentProject, ProjectAccess
from tallymark.store.deleting import delete_run as delete_with_traces
from tallymark.store.runs import StoredRun
from tallymark.store.uploads import Uploads
from tallymark.store.versions import Version

T = TypeVar("T")

Start = Annotated[
    int, QueryParameter(ge=0, le=2**53, description="0, or the `next` of the last page.")
]
Limit = Annotated[int, QueryParameter(ge=1, le=2000, description="A page may hold fewer.")]

_PAGE_BYTES = 4 * 2**20


def _within_a_page(items: Iterable[T], limit: int) -> Iterator[T]:
    """Yield up to `limit` items, and fewer if they are large."""
    size = 0
    for number, item in enumerate(items, 1):
        yield item
        size += len(item if isinstance(item, str) else encode(item))
        if number == limit or size > _PAGE_BYTES:
            return


@get("/project")
async def project(access: CurrentProject) -> Project:
    """Tell which project the key is for, and whether it can write."""
    return Project(access.store.project, access.can_write)


@get("/runs", sync_to_thread=True)
def list_runs(
    access: CurrentProject, before: FromQuery[str | None] = None, limit: Limit = 50
) -> list[Run]:
    """List runs, newest first. For the next page, give the last one's id as `before`."""
    runs = access.store.all_runs(None if before is None else access.run(before))
    return [_described(access.counted(run)) for run in islice(runs, limit)]


@get("/runs/find", sync_to_thread=True)
def find_run(access: CurrentProject, ref: FromQuery[str]) -> Run:
    """Find a run by its id, by its name (the last run to be given it), or as `latest`."""
    if run := Uploads(access.store).find(ref):
        return _described(access.counted(run))
    raise NotFoundError(f"No run with the id or name {ref!r} is published in this project.")


@get("/runs/line", sync_to_thread=True)
def line_of_runs(access: CurrentProject, ref: FromQuery[str]) -> list[RunInfo]:
    """List the runs that a name, or `latest`, could stand for as a baseline, the last first.

    Of those before the last 200, only the accepted ones are listed.
    """
    runs = (
        islice(access.store.all_runs(), 200) if ref == LATEST else Uploads(access.store).named(ref)
    )
    return [run.info for number, run in enumerate(runs) if number < 200 or run.info.accepted_at]


@get("/runs/{run_id:str}", sync_to_thread=True)
def get_run(access: CurrentProject, run_id: FromPath[str]) -> Run:
    """Return a run and its rates."""
    return _described(access.run(run_id))


@get("/runs/{run_id:str}/results", sync_to_thread=True)
def get_results(
    access: CurrentProject, run_id: FromPath[str], start: Start = 0, limit: Limit = 2000
) -> Results:
    """Return a page of a run's results, in dataset order."""
    run = access.run(run_id)
    results = list(_within_a_page(run.results(start), limit))
    following = run.trial_of(results[-1]) + 1 if results else run.info.spec.trials
    return Results(results, following if following < run.info.spec.trials else None)


@delete("/runs/{run_id:str}", sync_to_thread=True)
def delete_run(access: CurrentProject, run_id: FromPath[str]) -> None:
    """Delete a run and its results, for good."""
    delete_with_traces(access.run(run_id))


@post("/runs/{run_id:str}/names", sync_to_thread=True, status_code=200)
def name_run(access: CurrentProject, run_id: FromPath[str], data: JSONBody[Name]) -> Run:
    """Make a name mean this run, from now on. Its earlier names stay."""
    Uploads(access.store).name(run := access.run(run_id), data.name)
    return _described(run)


@post("/uploads", sync_to_thread=True, status_code=200)
def begin_upload(access: CurrentProject, data: JSONBody[RunInfo]) -> Upload:
    """Begin to publish a run that has ended; or learn how far its upload has got."""
    return Upload(*Uploads(access.store).begin(data))


@post("/uploads/{upload_id:str}/results", sync_to_thread=True, status_code=200)
def upload_results(
    access: CurrentProject, upload_id: FromPath[str], data: JSONBody[Results]
) -> Upload:
    """Add results, in dataset order. One that is sent twice is stored once."""
    Uploads(access.store).add(upload_id, data.results)
    return Upload(upload_id, len(data.results))


@post("/uploads/{upload_id:str}/finish", sync_to_thread=True, status_code=200)
def finish_upload(
    access: CurrentProject, upload_id: FromPath[str], data: JSONBody[UploadEnd]
) -> Run:
    """Show the run, if all of its results have come. Its rates are counted here."""
    return _described(Uploads(access.store).finish(upload_id, data.results))


def _described(run: StoredRun) -> Run:
    totals = run.totals
    rates = to_builtins(scorer_metrics(totals))
    return Run(run.info, totals.trials, run.complete, rates, error_rate(totals))


@get("/datasets", sync_to_thread=True)
def list_datasets(access: CurrentProject) -> list[Version]:
    """List the newest version of each dataset."""
    return access.datasets.newest()


@get("/datasets/{name:str}", sync_to_thread=True)
def get_dataset(
    access: CurrentProject, name: FromPath[str], version: FromQuery[int | None] = None
) -> Version:
    """Describe one version of a dataset, or the newest."""
    return access.datasets.get(name, version)


@get("/datasets/{name:str}/cases", sync_to_thread=True)
def get_cases(
    access: CurrentProject,
    name: FromPath[str],
    version: FromQuery[int | None] = None,
    start: Start = 0,
    limit: Limit = 2000,
) -> Cases:
    """Return a page of the cases of one version, or of the newest."""
    found = access.datasets.get(name, version)
    items = list(map(decode, _within_a_page(access.datasets.records(found, start), limit)))
    return Cases(items, start + len(items) if start + len(items) < found.size else None)


@post("/datasets/{name:str}", sync_to_thread=True, status_code=200)
def publish_dataset(access: CurrentProject, name: FromPath[str], data: JSONBody[Cases]) -> Version:
    """Add a version. If the newest has these very cases, it is returned, and none is added."""
    return add_dataset(access, name, Dataset(data.items, name=name))


def add_dataset(access: ProjectAccess, name: str, cases: Dataset) -> Version:
    """Publish cases that have been checked."""
    if not cases:
        raise DatasetError(f"{name} holds no cases. Add at least one.")
    return access.datasets.add(name, cases.info.fingerprint, len(cases), map(encode, cases))


@get("/scorers", sync_to_thread=True)
def list_scorers(access: CurrentProject) -> list[Version]:
    """List the newest version of each scorer."""
    return access.scorers.newest()


@get("/scorers/{name:str}", sync_to_thread=True)
def get_scorer(
    access: CurrentProject, name: FromPath[str], version: FromQuery[int | None] = None
) -> ScorerSettings:
    """Return the settings of one version of a scorer, or of the newest."""
    [record] = access.scorers.records(access.scorers.get(name, version), 0)
    return msgspec.json.decode(record, type=ScorerSettings)


@post("/scorers/{name:str}", sync_to_thread=True, status_code=200)
def publish_scorer(
    access: CurrentProject, name: FromPath[str], data: JSONBody[ScorerSettings]
) -> Version:
    """Add a version. Code, keys, endpoints and names of files are refused."""
    check_settings(data)
    record = encode(data)
    fingerprint = blake2b(record, digest_size=12).hexdigest()
    return access.scorers.add(name, fingerprint, 1, [record])


@get("/traces/{trace_id:str}", sync_to_thread=True)
def trace(access: CurrentProject, trace_id: FromPath[str]) -> list[Step]:
    """Return the spans of a trace, by its id, by the start of its id, or as `latest`."""
    return access.traces.get(trace_id).spans
