"""Evaluate an agent on a dataset."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tallymark.core.errors import UsageError
from tallymark.core.fields import RECORDED
from tallymark.core.run import MAX_REPEATS
from tallymark.core.scorer import Scorer
from tallymark.core.settings import whole
from tallymark.datasets.dataset import Dataset, as_dataset
from tallymark.engine.agent import Agent
from tallymark.engine.pipeline import Trial
from tallymark.results.run import EvalResults
from tallymark.scorers.registry import resolve_all
from tallymark.store.cache import DEFAULT_DAYS
from tallymark.store.database import Location
from tallymark.workflows.checks import checked_keywords
from tallymark.workflows.entry import awaitable, blocking
from tallymark.workflows.job import Job, Work
from tallymark.workflows.options import Backend, Options

if TYPE_CHECKING:
    from tallymark.analysis.thresholds import Thresholds
    from tallymark.store.runs import Store

_OF_AN_OUTPUT = RECORDED | {"output"}


def plan_evaluation(
    agent_fn: Any,
    dataset: Any,
    scorers: Any = None,
    concurrency: int = 4,
    *,
    run_name: str | None = None,
    persist: bool = True,
    db: Location = None,
    timeout: float | None = 600,
    repeats: int = 1,
    resume: str | None = None,
    stop_early: "Thresholds" = None,
    seed: int = 0,
    judge: Any = None,
    cache: bool = True,
    cache_days: float = DEFAULT_DAYS,
    check_judges: bool = True,
    max_cost_usd: float | None = None,
    backend: Backend = "local",
    progress: bool | None = None,
    **kwargs: Any,
) -> Job:
    """Run an agent on every case, score each output, and store the results as they come.

    Args:
        agent_fn: A function, sync or async, or an object with `run`, that takes a case's
            `input`. `None` scores the outputs that the dataset holds.
        dataset: A `Dataset`, a path, a list of dicts or a DataFrame.
        scorers: Names, `Scorer`s or functions; `exact_match` if none are given.
        concurrency: How many cases are under way at once.
        run_name: A name to find the run by, besides its id.
        persist: `False` keeps the results only as long as the returned object.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.
        timeout: Seconds for one agent call, after which the case is an error.
        repeats: How many times each case is run.
        resume: The id or name of a run in which to do what is missing or errored.
        stop_early: Thresholds, as for `gate()`. Cases run in a random order, until the verdict
            on the whole dataset is settled.
        seed: Chooses that order.
        judge: The model for judges that were given none.
        cache: Whether judges' replies are read from and saved to the store.
        cache_days: The age past which a cached reply is not used.
        check_judges: Whether a judge that passes nearly everything is shown some wrong answers.
        max_cost_usd: Start no more cases once this call has spent so much.
        backend: `"ray"` runs the cases on the cluster of `RAY_ADDRESS`, else on a local one.
        progress: Whether to show progress; by default, on a terminal and in a notebook.
        **kwargs: Fields for the scorers, for every case that has none of its own.
    """
    agent = None if agent_fn is None else Agent(agent_fn)
    resolved = resolve_all(scorers)
    keywords = checked_keywords(kwargs, resolved, plan_evaluation)
    repeats = whole("repeats", repeats, MAX_REPEATS)
    options = Options.among(locals())
    cases = as_dataset(dataset)
    if agent is None and cases and not any("output" in case.fields for case in cases.cases()):
        raise UsageError(
            f"No agent was given, and no case of {cases.name} has a recorded output. Give an "
            "agent, or name the outputs' column with columns={'output': ...} or --column."
        )
    trials = partial(trials_of, cases, repeats, agent is not None)
    work = Work("evaluate" if agent else "recorded", cases.info, repeats, trials, agent)
    if stop_early is not None and stop_early is not False:  # type: ignore[comparison-overlap]
        from tallymark.workflows.stopping import EarlyStop

        names = [scorer.name for scorer in resolved]
        work.early_stop = EarlyStop(stop_early, names, seed, (len(cases), repeats), trials)
    return Job(work, resolved, keywords, options)


def plan_part(
    agent_fn: Any,
    item: dict[str, Any],
    scorers: Sequence[Scorer],
    host: "Callable[[], Store]",
    **settings: Any,
) -> Job:
    """Plan one case of a run that is kept elsewhere. `settings` are the `Options` that vary."""
    agent, cases = None if agent_fn is None else Agent(agent_fn), as_dataset([item])
    options = Options(persist=False, host=host, **settings)
    work = Work("evaluate", cases.info, 1, partial(trials_of, cases, 1, agent is not None), agent)
    return Job(work, scorers, {}, options)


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


evaluate = blocking(plan_evaluation, "evaluate", EvalResults)
aevaluate = awaitable(plan_evaluation, "aevaluate", EvalResults)
