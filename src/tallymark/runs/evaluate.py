"""Evaluates an agent on a dataset."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from tallymark.agents.under_test import AgentUnderTest
from tallymark.core.errors import UsageError
from tallymark.core.fields import RECORDED
from tallymark.core.kinds import AgentLike, DatasetLike, Scorers, Thresholds
from tallymark.datasets.dataset import Dataset, as_dataset
from tallymark.runs.checks import checked_keywords
from tallymark.runs.engine.trials import Trial
from tallymark.runs.job import Job
from tallymark.runs.options import CONCURRENCY, RunOptions, documents_options, read_options
from tallymark.runs.request import RunRequest
from tallymark.runs.results import EvalResults
from tallymark.scorers.resolving import resolve_all

_OF_AN_OUTPUT = RECORDED | {"output"}


@documents_options()
def evaluate(
    agent_fn: AgentLike | None,
    dataset: DatasetLike,
    scorers: Scorers | None = None,
    concurrency: int = CONCURRENCY,
    *,
    params: Mapping[str, object] | None = None,
    stop_early: Thresholds | bool = None,
    seed: int = 0,
    **options: Unpack[RunOptions],
) -> EvalResults:
    """Run an agent on every case, score each output, and store the results as they come.

    Args:
        agent_fn: A function, sync or async, that takes a case's `input`; an object with such a
            `run` method; or a reference to either, such as `"agent.py:answer"`. `None` scores
            the outputs that the dataset holds.
        dataset: A `Dataset`, a path, a list of dicts or a DataFrame.
        scorers: Names, `Scorer`s or functions; `exact_match` if none are given.
        concurrency: How many cases are under way at once.
        params: Keywords for each call of the agent. The run records them.
        stop_early: Thresholds, as for `gate()`; or, with a `baseline`, `True`. Cases then run in a
            random order, until the verdict on the whole dataset is settled.
        seed: Chooses that order.
        **options: Any of `RunOptions`, such as `run_name`, `baseline`, `resume` or `judge`. Any
            other keyword is a field for the scorers.

    Returns:
        The run's results. A case whose agent raised is among them, as an error.

    Raises:
        UsageError: For anything that is known to be wrong before the agent is first called.

    Example:
        >>> results = evaluate(str.upper, [{"input": "yes", "expected": "YES"}], ["exact_match"])
        >>> results.metrics["exact_match"].pass_rate
        1.0
    """
    given = {"concurrency": concurrency, "stop_early": stop_early, "seed": seed, **options}
    return EvalResults(Job(evaluation(agent_fn, dataset, scorers, params=params, **given)).run())


async def aevaluate(
    agent_fn: AgentLike | None,
    dataset: DatasetLike,
    scorers: Scorers | None = None,
    concurrency: int = CONCURRENCY,
    *,
    params: Mapping[str, object] | None = None,
    stop_early: Thresholds | bool = None,
    seed: int = 0,
    **options: Unpack[RunOptions],
) -> EvalResults:
    """Do what `evaluate()` does, with the same arguments, and run an async agent on this loop.

    Use it when the agent holds a client that belongs to the running loop.

    Returns:
        The run's results.
    """
    given = {"concurrency": concurrency, "stop_early": stop_early, "seed": seed, **options}
    job = await asyncio.to_thread(
        lambda: Job(evaluation(agent_fn, dataset, scorers, params=params, **given))
    )
    return EvalResults(await job.arun())


def evaluation(agent_fn: Any, dataset: Any, scorers: Any, **given: Any) -> RunRequest:
    """Make the request for a call of `evaluate()`."""
    params, stop_early, seed = (given.pop(key, None) for key in ("params", "stop_early", "seed"))
    if agent_fn is None and params:
        raise UsageError("params are for an agent, and none was given.")
    agent = None if agent_fn is None else AgentUnderTest(agent_fn, params)
    resolved, (options, keywords) = resolve_all(scorers), read_options(given)
    keywords = checked_keywords(keywords, resolved, ("params", "stop_early", "seed"))
    cases, repeats = as_dataset(dataset), options["repeats"]
    if agent is None and cases and not any("output" in case.fields for case in cases.cases()):
        raise UsageError(
            f"No agent was given, and no case of {cases.name} has a recorded output. Give an "
            "agent, or name the outputs' column with columns={'output': ...} or --column."
        )
    trials = partial(trials_of, cases, repeats, agent is not None)
    request = RunRequest(
        kind="evaluate" if agent else "recorded",
        agent=agent,
        dataset=cases.info,
        trials=trials,
        scorers=resolved,
        keywords=keywords,
        options=options,
    )
    if stop_early is not None and stop_early is not False:
        from tallymark.runs.stopping import EarlyStop

        request.early_stop = EarlyStop(request, cases, stop_early, seed)
    return request


def trials_of(
    dataset: Dataset, repeats: int, live: bool, order: Sequence[int] | None = None
) -> Iterator[Trial]:
    """Yield a dataset's trials, in its own order or in another. `live` ones are for an agent."""
    for index, case in zip(order or range(len(dataset)), dataset.cases(order), strict=True):
        if live and case.fields and not _OF_AN_OUTPUT.isdisjoint(case.fields):
            # A row's latency, cost and tool calls are those of an earlier answer, not this one's.
            case.fields = {
                f"recorded_{name}" if name in _OF_AN_OUTPUT else name: value
                for name, value in case.fields.items()
            }
        for repeat in range(repeats):
            yield Trial(case, index, repeat)
