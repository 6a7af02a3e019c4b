"""Reading, publishing and deleting runs."""

from itertools import islice

from litestar import delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody
from msgspec import to_builtins

from tallymark.analysis.metrics import error_rate, scorer_metrics
from tallymark.core.errors import NotFoundError
from tallymark.core.run import RunInfo
from tallymark.remote.protocol import Name, Project, Results, Run, Upload, UploadEnd
from tallymark.server.api.paging import Limit, Start, within_a_page
from tallymark.server.site import CurrentProject
from tallymark.store.deleting import delete_run as delete_with_traces
from tallymark.store.runs import StoredRun
from tallymark.store.uploads import Uploads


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
    results = list(within_a_page(run.results(start), limit))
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


ROUTES = [
    project,
    list_runs,
    find_run,
    get_run,
    get_results,
    delete_run,
    name_run,
    begin_upload,
    upload_results,
    finish_upload,
]
