"""Rehearse conversations with an agent."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Unpack

from tallymark.core.errors import UsageError
from tallymark.core.kinds import AgentLike, Scorers
from tallymark.core.scope import inside
from tallymark.datasets.dataset import Dataset
from tallymark.models.client import as_client, default_judge
from tallymark.runs.checks import checked_keywords
from tallymark.runs.evaluate import trials_of
from tallymark.runs.job import Job
from tallymark.runs.options import CONCURRENCY, RunOptions, documents_options, read_options
from tallymark.runs.request import RunRequest, scope_of
from tallymark.scorers.resolving import resolve_all
from tallymark.simulation.conversation import ConversationRunner
from tallymark.simulation.criteria import ScenarioCriteria
from tallymark.simulation.results import SimulationResults
from tallymark.simulation.scenarios import Scenario, load_scenarios


@documents_options()
def simulate(
    scenarios: Scenario | Iterable[Scenario] | str | os.PathLike[str],
    agent: AgentLike,
    scorers: Scorers | None = None,
    *,
    concurrency: int = CONCURRENCY,
    params: Mapping[str, object] | None = None,
    **options: Unpack[RunOptions],
) -> SimulationResults:
    """Have a simulated user talk to the agent in each scenario, and judge the conversation.

    Args:
        scenarios: One `Scenario`, a list of them, or the path of a file.
        agent: An `Agent`, a function of the messages so far, or a reference to either.
        scorers: Scorers to apply on top of the scenarios' criteria.
        concurrency: How many conversations are under way at once.
        params: Keywords for each call of the agent.
        **options: As for `evaluate()`, with `timeout` for a whole conversation.

    Returns:
        A run whose cases are the conversations.

    Example:
        >>> scenario = Scenario("hello", SimulatedUser(script=["Hi!"]), fields={"expected": "help"})
        >>> simulate(scenario, lambda messages: "How can I help?", ["contains"]).pass_count
        1
    """
    given = {"concurrency": concurrency, "params": params, **options}
    return SimulationResults(Job(simulation(scenarios, agent, scorers, **given)).run())


async def asimulate(
    scenarios: Scenario | Iterable[Scenario] | str | os.PathLike[str],
    agent: AgentLike,
    scorers: Scorers | None = None,
    *,
    concurrency: int = CONCURRENCY,
    params: Mapping[str, object] | None = None,
    **options: Unpack[RunOptions],
) -> SimulationResults:
    """Do what `simulate()` does, with the same arguments, and run an async agent on this loop.

    Returns:
        A run whose cases are the conversations.
    """
    given = {"concurrency": concurrency, "params": params, **options}
    job = await asyncio.to_thread(lambda: Job(simulation(scenarios, agent, scorers, **given)))
    return SimulationResults(await job.arun())


def simulation(scenarios: Any, agent: Any, scorers: Any, **given: Any) -> RunRequest:
    """Make the request for a call of `simulate()`."""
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
    conversations = ConversationRunner(agent, given.pop("params"))
    options, keywords = read_options(given)
    with inside(scope_of(options)):
        conversations.users = {
            s.name: as_client(s.user.llm or default_judge()) for s in scenarios if not s.user.script
        }
    for user in conversations.users.values():
        user.backend.check()
    return RunRequest(
        kind="simulate",
        agent=conversations.agent.called_through(conversations.converse),
        dataset=cases.info,
        trials=partial(trials_of, cases, options["repeats"], True),
        scorers=resolved,
        keywords=checked_keywords(keywords, resolved),
        options=options,
    )
