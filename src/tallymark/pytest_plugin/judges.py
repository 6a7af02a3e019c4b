"""Checks judges where the tests run. Which findings count is decided once all tests have ended."""

import math
from collections import Counter
from typing import Any

import pytest
from msgspec import to_builtins

from tallymark.core.records import CaseResult
from tallymark.core.scorer import Scorer
from tallymark.workflows.fitness import FEWEST_CASES, SUSPICIOUS_PASS_RATE
from tallymark.workflows.job import Job

_PASSES = pytest.StashKey[Counter[str]]()
_CHECKED = pytest.StashKey[set[str]]()


def check_if_due(config: pytest.Config, job: Job, result: CaseResult) -> dict[str, Any]:
    """Return the findings, and their calls, for the judges that have now passed enough cases.

    If the whole run calls for a check, at least one of its processes has seen this many passes.
    """
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    enough = math.ceil(FEWEST_CASES * SUSPICIOUS_PASS_RATE / workers)
    passes, checked = (
        config.stash.setdefault(_PASSES, Counter()),
        config.stash.setdefault(_CHECKED, set()),
    )
    due: list[tuple[str, Scorer]] = []
    for name, judge in job.checkable_judges:
        key = repr(
            [
                name,
                judge.name,
                job.spec.scorer(name)["settings"].get("llm"),
                judge.known_wrong_cases(),
            ]
        )
        passes[key] += result.scores[name].passed or judge.name != name
        if passes[key] >= enough and key not in checked:
            checked.add(key)
            due.append((name, judge))
    checks, calls = job.check_judges(due) if due else ([], [])
    return {"checks": to_builtins(checks), "calls": to_builtins(calls)}
