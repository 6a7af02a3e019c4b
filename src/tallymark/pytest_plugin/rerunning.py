"""Runs tests again, with their fixtures, until the gate against a baseline is settled."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import pytest
from _pytest.runner import runtestprotocol

from tallymark.analysis.trust import Rules
from tallymark.core.errors import EvalError
from tallymark.core.records import CaseResult
from tallymark.pytest_plugin.collecting import with_every_scorer
from tallymark.pytest_plugin.names import RERUN
from tallymark.runs.reruns import Reruns
from tallymark.store.runs import StoredRun


def settle(session: pytest.Session, run: StoredRun, rules: Rules, tests: Mapping[str, str]) -> None:
    """Store reruns of a run's cases. `tests` has the node id of the test behind each case.

    The reruns happen in this process, also under xdist, and pytest reports none of them.
    """
    reruns = Reruns(run, rules, session.config.getoption("tallymark_max_reruns"))
    items: dict[str, pytest.Item] = {}
    for due in reruns.rounds():
        items = items or {item.nodeid: item for item in _collected(session)}
        wanted: dict[tuple[int, str], list[CaseResult]] = {}
        for position, repeats in due.items():
            [case] = run.results_at(position)
            for repeat in repeats:
                wanted.setdefault((repeat, tests[case.id]), []).append(case)
        for (repeat, test), cases in sorted(wanted.items(), key=lambda pair: pair[0]):
            # With --dist loadgroup, xdist adds the group to a node id.
            item = items.get(test) or items.get(test.rpartition("@")[0])
            found = dict(_results(item, repeat, test)) if item else {}
            reruns.save([_rerun_of(case, found.get(case.id), repeat, run) for case in cases])
            if session.shouldfail:
                raise EvalError(str(session.shouldfail))


def _collected(session: pytest.Session) -> list[pytest.Item]:
    """Return the tests. Under xdist, only the workers have collected them so far."""
    return session.items or list(session.perform_collect())


def _results(item: pytest.Item, repeat: int, test: str) -> Iterator[tuple[str, CaseResult]]:
    item.stash[RERUN] = repeat
    # With the session as what comes next, only its own fixtures stay set up.
    following: Any = item.session
    for report in runtestprotocol(item, log=False, nextitem=following):
        for entry in getattr(report, "tallymark", {}).get("results", ()):
            result = msgspec.json.decode(entry["result"], type=CaseResult)
            yield result.id.replace(item.nodeid, test, 1), result


def _rerun_of(
    case: CaseResult, found: CaseResult | None, repeat: int, run: StoredRun
) -> CaseResult:
    rerun = found or CaseResult(
        "", 0, case.input, error="the test gave no result when it ran again"
    )
    rerun.id, rerun.index, rerun.repeat = case.id, case.index, repeat
    return with_every_scorer(rerun, run.info.spec.scorer_names)
