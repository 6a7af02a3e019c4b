"""Runs a test's cases where the test runs, and puts the results on its report."""

import asyncio
import inspect
from collections import Counter
from collections.abc import Coroutine, Generator
from contextlib import contextmanager
from typing import Any

import pytest

from tallymark.analysis.thresholds import covers
from tallymark.core.errors import EvalError, ModelAccessError, UsageError
from tallymark.core.records import CaseResult
from tallymark.core.secrets import scrub
from tallymark.core.values import encodable, encode
from tallymark.pytest_plugin.judges import check_if_due
from tallymark.pytest_plugin.names import EVALUATOR, MARKER, RERUN, RUN_ID, is_gated
from tallymark.pytest_plugin.stores import location, open_store
from tallymark.reports.text import case_text, printable, why
from tallymark.runs.checks import checked_keywords
from tallymark.runs.evaluate import evaluation
from tallymark.runs.job import Job
from tallymark.scorers.parsing import load_judge
from tallymark.scorers.resolving import resolve_all
from tallymark.store.runs import StoredRun

_ANY_CASES = frozenset({"input", "output", "expected", "expected_output", "id", "tags", "group"})


class Evaluated(CaseResult, omit_defaults=True):
    """A test's result. Awaiting it gives itself, so an async test may do either."""

    def __await__(self) -> Generator[Any, None, "Evaluated"]:
        yield from ()
        return self


class Evaluator:
    """One test's `evaluate_one`."""

    def __init__(self, item: pytest.Item, case: dict[str, Any] | None) -> None:
        self.unsent: list[dict[str, Any]] = []
        self.unawaited = 0
        self._names = Counter[str]()
        self.failures: list[str] = []
        """Why cases did not pass, where that is left for the gate to judge."""
        self._item, self._case = item, case or {}

    @property
    def has_answered(self) -> bool:
        """Whether any case has been evaluated."""
        return bool(self._names)

    def run(self, agent_fn: Any, **arguments: Any) -> Evaluated:
        """Run an agent on one case, and fail the test unless every scorer passes it.

        Takes `input`, `expected` and other fields, which replace those of the test's case;
        `scorers`; `assert_pass`; `case_name`; `timeout`; and `persist`, to stay out of the run.
        """
        __tracebackhide__ = True
        call = _Call(agent_fn, self._case, **arguments)
        with self._stopping():
            job = call.plan(self._item)
            return self._conclude(call, job, job.run())

    def arun(self, agent_fn: Any, **arguments: Any) -> Coroutine[Any, Any, Evaluated]:
        """The same as `run`, on the test's own loop."""
        self.unawaited += 1
        return self._arun(_Call(agent_fn, self._case, **arguments))

    async def _arun(self, call: "_Call") -> Evaluated:
        __tracebackhide__ = True
        self.unawaited -= 1
        with self._stopping():
            job = await asyncio.to_thread(call.plan, self._item)
            return self._conclude(call, job, await job.arun())

    @contextmanager
    def _stopping(self) -> Generator[None]:
        try:
            yield
        except EvalError as error:
            if isinstance(error, ModelAccessError):  # every later test would meet it too
                self._item.session.shouldfail = scrub(str(error))
            raise pytest.fail.Exception(printable(scrub(str(error))), pytrace=False) from None

    def _conclude(self, call: "_Call", job: Job, run: StoredRun) -> Evaluated:
        __tracebackhide__ = True
        [result] = run.results()
        name = call.case_name or ""
        self._names[name] += 1
        name += f"#{self._names[name]}" if self._names[name] > 1 else ""
        result.id = printable(encodable(f"{self._item.nodeid}::{name}".removesuffix("::")))
        if call.persist:
            sent = {"result": encode(result).decode(), "scorers": job.spec.scorers}
            is_rerun = RERUN in self._item.stash
            checked = {} if is_rerun else check_if_due(self._item.session, job, result)
            self.unsent.append(sent | checked | {"fields_read": job.spec.fields_read})
        if result.outcome != "passed" and call.assert_pass:
            expected_to_fail = self._item.get_closest_marker("xfail") is not None
            if expected_to_fail or not (call.persist and _gate_judges(self._item.config, result)):
                pytest.fail(case_text(result, full=result.outcome == "errored"), pytrace=False)
            self.failures.append(why(result))
        return Evaluated(*(getattr(result, field) for field in result.__struct_fields__))


class _Call:
    def __init__(
        self,
        agent_fn: Any,
        case: dict[str, Any],
        /,
        *,
        scorers: Any = None,
        params: dict[str, Any] | None = None,
        assert_pass: bool = True,
        case_name: str | None = None,
        persist: bool = True,
        timeout: float | None = 600,
        **fields: Any,
    ) -> None:
        self._agent, self._scorers, self._timeout = agent_fn, scorers, timeout
        self._params = params
        self._extras = {name: value for name, value in fields.items() if name not in _ANY_CASES}
        self._item = case | {name: value for name, value in fields.items() if value is not None}
        self.assert_pass, self.case_name, self.persist = assert_pass, case_name, persist

    def plan(self, test: pytest.Item) -> Job:
        config = test.config
        if "input" not in self._item:
            raise UsageError("Give evaluate_one an input=, or give the test a @case.")
        scorers = resolve_all(self._scorers)
        checked_keywords(self._extras, scorers, inspect.signature(_Call).parameters)
        request = evaluation(
            self._agent,
            [self._item],
            scorers,
            params=self._params,
            persist=False,
            progress=False,
            db=location(config),
            timeout=self._timeout,
            check_judges=not config.getoption("tallymark_no_check_judges"),
            judge=load_judge(config.getoption("tallymark_judge")),
            cache=self.persist and not config.getoption("tallymark_no_cache"),
        )
        request.host, request.host_run_id = lambda: open_store(config), config.stash[RUN_ID]
        request.rerun = test.stash.get(RERUN, 0)
        return Job(request)


def _gate_judges(config: pytest.Config, result: CaseResult) -> bool:
    """Tell whether the gate covers every scorer that failed this case."""
    thresholds = config.getoption("tallymark_fail_under")
    return is_gated(config) and (
        config.getoption("tallymark_baseline") is not None
        or all(
            covers(thresholds, n, result) for n, v in result.scores.items() if v.outcome == "failed"
        )
    )


def annotate(report: Any, item: pytest.Item) -> None:
    """Put a test's results on its report, which is what xdist sends to its controller."""
    evaluator = item.stash.get(EVALUATOR, None)
    report.tallymark = {"results": [], "answered": False}
    if evaluator is None:
        return
    report.tallymark = {"results": evaluator.unsent, "answered": evaluator.has_answered}
    evaluator.unsent = []
    if report.when != "call" or not report.passed:
        return
    if evaluator.unawaited:
        report.outcome, report.longrepr = "failed", "aevaluate_one was called, and never awaited"
    elif item.get_closest_marker(MARKER) and not evaluator.has_answered:
        report.outcome, report.longrepr = "failed", "the test has a case, and never evaluated it"
    elif evaluator.failures:
        report.outcome, report.wasxfail = "skipped", printable("; ".join(evaluator.failures))[:200]
