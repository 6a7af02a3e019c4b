"""Rehearse conversations with an agent."""

import os
from functools import partial
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.run import MAX_REPEATS
from tallymark.core.scope import inside
from tallymark.core.settings import whole
from tallymark.datasets.dataset import Dataset
from tallymark.datasets.scenarios import Scenario, load_scenarios
from tallymark.engine.agent import Agent
from tallymark.models.client import as_client, default_judge
from tallymark.results.simulation import SimulationResults
from tallymark.scorers.judges.scenarios import ScenarioCriteria
from tallymark.scorers.registry import resolve_all
from tallymark.store.cache import DEFAULT_DAYS
from tallymark.store.database import Location
from tallymark.workflows.checks import checked_keywords
from tallymark.workflows.conversation import Rehearsal
from tallymark.workflows.entry import awaitable, blocking
from tallymark.workflows.evaluate import trials_of
from tallymark.workflows.job import Job, Work
from tallymark.workflows.options import Backend, Options


def plan_simulation(
    scenarios: Any,
    agent: Any,
    scorers: Any = None,
    *,
    judge: Any = None,
    concurrency: int = 4,
    repeats: int = 1,
    run_name: str | None = None,
    persist: bool = True,
    db: Location = None,
    timeout: float | None = 600,
    resume: str | None = None,
    cache: bool = True,
    cache_days: float = DEFAULT_DAYS,
    check_judges: bool = True,
    max_cost_usd: float | None = None,
    backend: Backend = "local",
    progress: bool | None = None,
    **kwargs: Any,
) -> Job:
    """Have a simulated user talk to the agent in each scenario, and judge the conversation.

    `scenarios` is one `Scenario`, a list of them or a file. `agent` is an `Agent`, or a function
    of the messages so far. `scorers` come on top of the scenarios' criteria, and `timeout` is for
    a whole conversation. The rest is as for `evaluate()`.
    """
    name = "scenarios"
    if isinstance(scenarios, str | os.PathLike):
        name, scenarios = os.fspath(scenarios), load_scenarios(scenarios)
    scenarios = [scenarios] if isinstance(scenarios, Scenario) else list(scenarios)
    if not all(isinstance(scenario, Scenario) for scenario in scenarios):
        raise UsageError("scenarios is a Scenario, a list of them, or the path of a file.")
    cases = Dataset([s.fields | {"id": s.name, "input": s.terms()} for s in scenarios], name=name)
    judged = [s for s in scenarios if s.success_criteria or s.failure_criteria]
    if not scorers and len(judged) < len(scenarios):
        raise UsageError("Each scenario needs a success or a failure criterion, or else a scorer.")
    extra = resolve_all(scorers) if scorers else []
    resolved = resolve_all([ScenarioCriteria(), *extra] if judged or not extra else extra)
    options = Options.among(locals())
    rehearsal = Rehearsal(agent)
    with inside(options.scope()):
        rehearsal.users = {
            s.name: as_client(s.user.llm or default_judge()) for s in scenarios if not s.user.script
        }
    for user in rehearsal.users.values():
        user.backend.check()
    conversing, repeats = Agent(rehearsal.converse), whole("repeats", repeats, MAX_REPEATS)
    conversing.name = rehearsal.name
    work = Work(
        "simulate", cases.info, repeats, partial(trials_of, cases, repeats, True), conversing
    )
    return Job(work, resolved, checked_keywords(kwargs, resolved, plan_simulation), options)


simulate = blocking(plan_simulation, "simulate", SimulationResults)
asimulate = awaitable(plan_simulation, "asimulate", SimulationResults)
