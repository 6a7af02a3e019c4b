"""Benchmarks and their leaderboards."""

from litestar import get
from litestar.params import FromPath

from tallymark.benchmarking.benchmark import part_of
from tallymark.benchmarking.standings import differences, ranking, standings_of
from tallymark.core.errors import NotFoundError
from tallymark.server.pages.common import PAGE, RECENT
from tallymark.server.replies import Page, page
from tallymark.server.site import CurrentProject, ProjectAccess
from tallymark.store.runs import StoredRun


@get("/benchmarks", sync_to_thread=True)
def benchmarks(access: CurrentProject) -> Page:
    found, start = list(_benchmarks(access).items()), access.number("start") or 0
    shown = found[start : start + PAGE]
    return page(access, "benchmarks", benchmarks=shown, start=start, size=len(found))


@get("/benchmarks/{run_id:str}", sync_to_thread=True)
def leaderboard(access: CurrentProject, run_id: FromPath[str]) -> Page:
    """Show the leaderboard of the benchmark that a run belongs to."""
    run = access.run(run_id)
    if (part := part_of(run)) is None:
        raise NotFoundError(f"The run {run.info.label} is not part of a benchmark.")
    found = _benchmarks(access).get(_identity(run, part[0]), {}) | {part[1]: run}
    runs = {model: access.counted(one) for model, one in found.items()}

    def standings() -> dict[str, object]:
        each = standings_of(runs)
        rows = {model: each[model].metrics for model in [*ranking(each), *each]}
        return {"rows": rows, "differences": differences(each)}

    stamp = tuple(one.stamp for one in runs.values())
    board = access.site.large.get(("leaderboard", run.pk), stamp, standings)
    return page(access, "leaderboard", name=part[0], run=run, runs=runs, **board)


def _identity(run: StoredRun, name: str) -> tuple[str, str]:
    """A name may be used again; only runs of one prompt, dataset and scorer are ranked together."""
    spec = run.info.spec
    terms = [spec.keywords.get(key) for key in ("prompt_template", "generate_kwargs")]
    return name, repr((spec.dataset.fingerprint, spec.scorers, spec.repeats, terms))


def _benchmarks(access: ProjectAccess) -> dict[tuple[str, str], dict[str, StoredRun]]:
    """Return each benchmark's newest run of each model, the newest benchmark first."""
    found: dict[tuple[str, str], dict[str, StoredRun]] = {}
    for run in access.store.runs_of_experiments(RECENT):
        if part := part_of(run):
            found.setdefault(_identity(run, part[0]), {}).setdefault(part[1], run)
    return found
