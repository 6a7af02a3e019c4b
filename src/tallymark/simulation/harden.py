"""Group a run's failures by cause, and recommend changes. The agent is only read."""

from typing import Literal

from msgspec import Struct

from tallymark.agents.agent import description_of
from tallymark.core.kinds import AgentLike, ModelLike
from tallymark.core.location import Location
from tallymark.core.loop import together, waited_for
from tallymark.core.records import CaseResult
from tallymark.core.scope import RunScope, inside, on_the_judges_account
from tallymark.core.settings import positive_int
from tallymark.core.values import as_text, count, for_stdout, shorten
from tallymark.messages.chat import is_chat, read_chat
from tallymark.models.client import LLMClient, as_client, default_judge
from tallymark.models.replies import BadReply
from tallymark.reports.text import labelled, one_line, why
from tallymark.runs.lookup import stored_run
from tallymark.runs.results import EvalResults
from tallymark.scorers.judges.asking import consult
from tallymark.store.cache import DEFAULT_DAYS, JudgeCache

Target = Literal["instructions", "model", "tools", "guardrails", "memory"]
Finding = tuple[str, list[str]]
"""A text for the model, and the cases behind it."""

_AT_ONCE = 8
_FORM = (
    '{"groups": [{"findings": [<numbers>], "cause": "<brief>", "target": "<what to change>", '
    '"recommendation": "<the change>"}]}'
)


class Group(Struct):
    findings: list[int]
    cause: str
    target: Target
    recommendation: str


class Groups(Struct):
    groups: list[Group]


class Recommendation(Struct, frozen=True):
    """A change that a model suggests, and the ids of the cases behind it.

    Attributes:
        target: The part of the agent to change.
        recommendation: What to change.
        rationale: Why that should help.
        cases: The ids of the failed cases that call for it.
    """

    target: Target
    recommendation: str
    rationale: str = ""
    cases: list[str] = []


class HardeningReport(Struct, frozen=True):
    """What might make an agent fail less.

    Attributes:
        agent_name: The agent that it is about.
        failure_count: How many cases failed.
        recommendations: The changes that a model suggests.
        unexplained: The ids of the failed cases that no recommendation covers.
        unjudged: How many cases had no verdict, and so were left out.
    """

    agent_name: str
    failure_count: int
    recommendations: list[Recommendation]
    unexplained: list[str] = []
    """Failed cases that no recommendation is about."""
    unjudged: int = 0
    """Trials without a verdict, which may hide more failures."""

    def __repr__(self) -> str:
        lines = [f"{one_line(self.agent_name)} failed {count(self.failure_count, 'case')}."]
        if self.unjudged:
            lines.append(f"Not examined: {count(self.unjudged, 'result')} without a verdict.")
        for one in self.recommendations:
            rows = [
                ("change", one.recommendation),
                ("cause", one.rationale),
                ("cases", ", ".join(one.cases)),
            ]
            lines += ["", f"{one.target}: {count(len(one.cases), 'case')}", *labelled(rows)]
        if self.unexplained:
            lines += ["", *labelled([("unexplained", ", ".join(self.unexplained))])]
        return for_stdout("\n".join(lines))


async def aharden(
    agent: AgentLike,
    results: EvalResults | str,
    *,
    llm: ModelLike | None = None,
    max_recommendations: int = 6,
    persist: bool = True,
    db: Location = None,
) -> HardeningReport:
    """Have a model recommend changes from the cases that an agent failed. `aharden` is awaited.

    Args:
        agent: An `Agent`, a function with a docstring, or a description.
        results: The results of a run, its id or its name.
        llm: The model to ask; by default, the default judge.
        max_recommendations: The most recommendations to make.
        persist: Whether the model's replies go into the judge cache.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

    Returns:
        The recommendations, each with the cases behind it. Nothing is changed.
    """
    run = stored_run(results, db)
    most = positive_int("max_recommendations", max_recommendations, 20)
    failed = {
        case.id: _finding(case)
        for case in run.results()
        if case.outcome == "failed" or case.problem == "agent failed"
    }
    found: list[Recommendation] = []
    if failed:
        client, about = as_client(llm or default_judge()), description_of(agent)
        cache = JudgeCache(run.store, DEFAULT_DAYS) if persist and run.store.lasting else None
        try:
            with inside(RunScope(db=db, cache=cache)), on_the_judges_account():
                found = await _merged(
                    client, about, [(text, [id]) for id, text in failed.items()], most
                )
        finally:
            if cache is not None:
                cache.flush()
    explained = {id for one in found for id in one.cases}
    name = getattr(agent, "name", None) or run.info.attempts[-1].agent or "The agent"
    unjudged = run.info.spec.trials - run.totals.cases.passed - run.totals.cases.failed
    unjudged -= run.totals.problems.get("agent failed", 0)
    rest = [id for id in failed if id not in explained]
    return HardeningReport(name, len(failed), found, rest, unjudged)


harden = waited_for(aharden, "harden")


def _finding(case: CaseResult) -> str:
    shown = {
        "input": case.input,
        "expected": case.expected,
        "answer": case.output,
        "tool calls": case.measured.get("tool_calls"),
        "why it failed": why(case),
    }
    lines = [f"{k}: {shorten(as_text(v), 600)}" for k, v in shown.items() if v is not None]
    if is_chat(messages := case.measured.get("messages")) and (turns := read_chat(messages).turns):
        room = max(40, 2400 // len(turns))
        lines += [f"{turn['role']}: {shorten(turn['content'], room)}" for turn in turns[-60:]]
    return "\n".join(lines)


async def _merged(
    client: LLMClient, about: str, findings: list[Finding], most: int
) -> list[Recommendation]:
    """Group the findings in batches, then group those groups, until one prompt holds them all."""
    size = max(20, 2 * most)
    while True:
        batches = [findings[start : start + size] for start in range(0, len(findings), size)]
        found: list[Recommendation] = []
        for start in range(0, len(batches), _AT_ONCE):
            asked = (
                _grouped(client, about, batch, most) for batch in batches[start : start + _AT_ONCE]
            )
            found += [one for some in await together(asked) for one in some]
        if len(batches) == 1:
            return found
        findings = []
        for one in found:
            change = f"Change {one.target}: {one.recommendation}"
            text = f"In {len(one.cases)} cases: {one.rationale} {change}"
            findings.append((shorten(text, 1500), one.cases))


async def _grouped(
    client: LLMClient, about: str, findings: list[Finding], most: int
) -> list[Recommendation]:
    def validate(reply: Groups) -> None:
        cited, known = [set(g.findings) for g in reply.groups], set(range(1, len(findings) + 1))
        if not cited or not all(some and some <= known for some in cited):
            raise BadReply(f"must give each group some of the findings 1 to {len(findings)}")

    data = {"assistant": about} | {f"finding{n}": text for n, (text, _) in enumerate(findings, 1)}
    reply = await consult(client, "hardening", data, (Groups, _FORM), validate, n=most)
    found = []
    for group in reply.groups:
        cases = dict.fromkeys(id for n in group.findings for id in findings[n - 1][1])
        found.append(Recommendation(group.target, group.recommendation, group.cause, list(cases)))
    return sorted(found, key=lambda one: -len(one.cases))[:most]
