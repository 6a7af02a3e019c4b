"""Score a stored run's outputs again."""

import asyncio
from collections.abc import Iterator
from typing import Any, Unpack

from msgspec.structs import replace

from tallymark.core.errors import UsageError
from tallymark.core.fields import spellings
from tallymark.core.hiding import with_secrets
from tallymark.core.kinds import Scorers
from tallymark.core.run import PUBLISHED
from tallymark.runs.checks import checked_keywords
from tallymark.runs.engine.trials import Trial
from tallymark.runs.job import Job
from tallymark.runs.lookup import stored_run
from tallymark.runs.options import (
    CONCURRENCY,
    OF_A_BASELINE,
    RunOptions,
    documents_options,
    read_options,
)
from tallymark.runs.request import RunRequest
from tallymark.runs.results import EvalResults
from tallymark.scorers.base import fields_read
from tallymark.scorers.resolving import resolve_all

_NOT_TAKEN = ("timeout", "repeats", *OF_A_BASELINE)


@documents_options(*_NOT_TAKEN)
def rescore(
    run: EvalResults | str,
    scorers: Scorers,
    concurrency: int = CONCURRENCY,
    **options: Unpack[RunOptions],
) -> EvalResults:
    """Score the outputs of a run with other scorers, as a new run. The agent is not called.

    Args:
        run: The results of a run, its id or its name.
        scorers: Names, `Scorer`s or functions.
        concurrency: How many cases are scored at once.
        **options: As for `evaluate()`, but for `timeout`, `repeats` and those of a baseline.

    Returns:
        The new run. It is stored beside the old one, unless `db` says otherwise.

    Example:
        >>> first = evaluate(str.upper, [{"input": "yes sir", "expected": "YES"}])
        >>> rescore(first, ["contains"]).metrics["contains"].passed
        1
    """
    return EvalResults(Job(rescoring(run, scorers, concurrency=concurrency, **options)).run())


async def arescore(
    run: EvalResults | str,
    scorers: Scorers,
    concurrency: int = CONCURRENCY,
    **options: Unpack[RunOptions],
) -> EvalResults:
    """Do what `rescore()` does, with the same arguments, and run async scorers on this loop.

    Returns:
        The new run.
    """
    job = await asyncio.to_thread(
        lambda: Job(rescoring(run, scorers, concurrency=concurrency, **options))
    )
    return EvalResults(await job.arun())


def rescoring(run: EvalResults | str, scorers: Any, **given: Any) -> RunRequest:
    """Make the request for a call of `rescore()`."""
    resolved, (options, fields) = resolve_all(scorers), read_options(given, leave_out=_NOT_TAKEN)
    keywords, db = checked_keywords(dict(fields), resolved), options["db"]
    source = stored_run(run, db)

    def trials() -> Iterator[Trial]:
        for result in map(with_secrets, source.results()):
            calls = [call for call in result.calls if not call.judge]
            earlier = replace(result, scores={}, calls=calls, reruns=())
            yield Trial(result.case, result.index, result.repeat, earlier)

    spec = source.info.spec
    options["repeats"] = spec.repeats
    for name in sorted(spec.keywords.keys() & fields_read(resolved)):
        if {*fields, *keywords}.isdisjoint(spellings(name)):
            raise UsageError(
                f"The run {source.info.label} had the keyword {name}, which these scorers read. "
                f"Give it again; or {name}=None (--set {name}=null) to do without."
            )
    is_local = not (isinstance(run, str) and run.startswith(PUBLISHED))
    return RunRequest(
        kind="rescore",
        dataset=spec.dataset,
        trials=trials,
        scorers=resolved,
        keywords=keywords,
        options=options,
        source_run=source.info.id,
        doubts=source.info.doubts,
        other_changes=source.info.changes,
        rejection=source.info.rejection,
        store=source.store if options["persist"] and db is None and is_local else None,
    )
