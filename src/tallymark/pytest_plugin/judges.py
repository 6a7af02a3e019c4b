"""Checks judges where the tests run. Which findings count is decided once all tests have ended."""

from typing import Any

import pytest
from msgspec import Struct, to_builtins

from tallymark.core.errors import EvalError
from tallymark.core.records import CaseResult
from tallymark.core.run import JudgeCheck
from tallymark.core.secrets import scrub
from tallymark.pytest_plugin.names import FIXTURES
from tallymark.runs.job import Job
from tallymark.runs.judge_checks import FEWEST_CASES
from tallymark.scorers.base import Scorer


class _Judges(Struct):
    """What this process has seen of the run."""

    tests: int
    results: int = 0
    seen: set[str] = set()
    unchecked: list[tuple[Job, str, Scorer]] = []


_JUDGES = pytest.StashKey[_Judges]()


def check_if_due(session: pytest.Session, job: Job, result: CaseResult) -> dict[str, Any]:
    """Check each judge that has passed a case, once the run may be large enough to call for it.

    Returns the findings and their calls, as JSON data.
    """
    if _JUDGES not in session.stash:
        used = (getattr(item, "fixturenames", ()) for item in session.items)
        session.stash[_JUDGES] = _Judges(sum(not FIXTURES.isdisjoint(names) for names in used))
    judges = session.stash[_JUDGES]
    judges.results += 1
    for name, judge in job.checkable_judges:
        model = job.spec.scorer(name)["settings"].get("llm")
        key = repr([name, judge.name, model, judge.known_wrong_cases()])
        if key not in judges.seen and (result.scores[name].passed or judge.name != name):
            judges.seen.add(key)
            judges.unchecked.append((job, name, judge))
    workers = getattr(session.config, "workerinput", {}).get("workercount", 1)
    checks, calls = [], []
    while judges.unchecked and max(judges.tests, judges.results * workers) >= FEWEST_CASES:
        its_job, name, judge = judges.unchecked.pop()
        try:
            found, made = its_job.check_judges([(name, judge)])
        except EvalError as error:
            shown, made = len(judge.known_wrong_cases()), []
            found = [
                JudgeCheck(name, judge.name, "the model", shown, 0, shown, "", scrub(str(error)))
            ]
        checks += found
        calls += made
    return {"checks": to_builtins(checks), "calls": to_builtins(calls)}
