"""Score a stored run's outputs again."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from tallymark.core.errors import UsageError
from tallymark.core.fields import spellings
from tallymark.core.hiding import with_secrets
from tallymark.core.run import PUBLISHED
from tallymark.core.scorer import fields_read
from tallymark.engine.pipeline import Trial
from tallymark.results.run import EvalResults, stored_run
from tallymark.scorers.registry import resolve_all
from tallymark.store.cache import DEFAULT_DAYS
from tallymark.store.database import Location
from tallymark.workflows.checks import checked_keywords
from tallymark.workflows.entry import awaitable, blocking
from tallymark.workflows.job import Job, Work
from tallymark.workflows.options import Backend, Options


def plan_rescore(
    run: EvalResults | str,
    scorers: Any,
    concurrency: int = 4,
    *,
    run_name: str | None = None,
    persist: bool = True,
    db: Location = None,
    resume: str | None = None,
    judge: Any = None,
    cache: bool = True,
    cache_days: float = DEFAULT_DAYS,
    check_judges: bool = True,
    max_cost_usd: float | None = None,
    backend: Backend = "local",
    progress: bool | None = None,
    **kwargs: Any,
) -> Job:
    """Score the outputs of a run with other scorers, as a new run. The agent is not called.

    `run` is an `EvalResults`, an id or a name; the rest is as for `evaluate()`. The new run is
    stored beside the old one, unless `db` says otherwise.
    """
    resolved = resolve_all(scorers)
    keywords = checked_keywords(dict(kwargs), resolved, plan_rescore)
    options = Options.among(locals())
    source = stored_run(run, db)

    def trials() -> Iterator[Trial]:
        for result in map(with_secrets, source.results()):
            calls = [call for call in result.calls if not call.judge]
            earlier = replace(result, scores={}, calls=calls)
            yield Trial(result.case, result.index, result.repeat, earlier)

    spec = source.info.spec
    work = Work("rescore", spec.dataset, spec.repeats, trials, source_run=source.info.id)
    work.doubts = source.info.doubts
    for name in sorted(spec.keywords.keys() & fields_read(resolved)):
        if {*kwargs, *keywords}.isdisjoint(spellings(name)):
            raise UsageError(
                f"The run {source.info.label} had the keyword {name}, which these scorers read. "
                f"Give it again; or {name}=None (--set {name}=null) to do without."
            )
    is_local = not (isinstance(run, str) and run.startswith(PUBLISHED))
    beside_source = (lambda: source.store) if persist and db is None and is_local else None
    return Job(work, resolved, keywords, options, beside_source)


rescore = blocking(plan_rescore, "rescore", EvalResults)
arescore = awaitable(plan_rescore, "arescore", EvalResults)
