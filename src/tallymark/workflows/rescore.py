"""Score a stored run's outputs again."""

from typing import Any

from msgspec.structs import replace

from tallymark.core.run import RunSpec
from tallymark.core.secrets import describe_value
from tallymark.engine.pipeline import Trial, sample_of
from tallymark.results.run import EvalResults, stored_run
from tallymark.scorers.registry import resolve_all
from tallymark.store.database import Location
from tallymark.store.runs import Store
from tallymark.workflows.checks import check_fields, checked_keywords
from tallymark.workflows.job import Job, awaitable, blocking


def plan_rescore(
    run: EvalResults | str,
    scorers: Any,
    concurrency: int = 4,
    *,
    run_name: str | None = None,
    persist: bool = True,
    db: Location = None,
    resume: str | None = None,
    progress: bool | None = None,
    **kwargs: Any,
) -> Job:
    """Score the outputs of a run with other scorers, as a new run. The agent is not called.

    `run` is an `EvalResults`, an id or a name; the rest is as for `evaluate()`. The new run is
    stored beside the old one, unless `db` says otherwise.
    """
    resolved = resolve_all(scorers)
    keywords = checked_keywords(kwargs, resolved, plan_rescore)
    source = stored_run(run, db)
    samples = (
        sample_of(result.case, result.output, result.measured, keywords)
        for result in source.results()
        if result.error is None
    )
    check_fields(samples, resolved, f"run {source.info.label}", live=False)

    def store() -> Store:
        if not persist:
            return Store.temporary()
        return source.store if db is None else Store.open(db)

    old = source.info.spec
    described = [scorer.describe() for scorer in resolved]
    return Job(
        RunSpec(
            "rescore", old.dataset, described, old.repeats, describe_value(keywords), source.info.id
        ),
        (Trial(r.case, r.index, r.repeat, replace(r, scores={})) for r in source.results()),
        None,
        resolved,
        keywords,
        store=store,
        run_name=run_name,
        resume=resume,
        concurrency=concurrency,
        timeout=None,
        progress=progress,
    )


rescore = blocking(plan_rescore, "rescore")
arescore = awaitable(plan_rescore, "arescore")
