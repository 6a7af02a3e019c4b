"""Runs a test's cases where the test runs, and puts the results on its report."""

import asyncio
import os
from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

import pytest

from tallymark.core.errors import EvalError, ModelAccessError, UsageError
from tallymark.core.records import CaseResult
from tallymark.core.secrets import scrub
from tallymark.core.values import encodable, encode
from tallymark.pytest_plugin.hooks import EVALUATOR, MARKER, is_gated
from tallymark.reports.text import case_text, printable, why
from tallymark.results.run import EvalResults
from tallymark.store.database import DEFAULT_PATH
from tallymark.store.runs import Store
from tallymark.workflows.evaluate import plan_part
from tallymark.workflows.job import Job

_STORE = pytest.StashKey[Store]()


class Evaluated(CaseResult, omit_defaults=True):
    """A test's result. Awaiting it gives itself, so an async test may do either."""

    def __await__(self) -> Generator[Any, None, "Evaluated"]:
        yield from ()
        return self


def location(config: pytest.Config) -> str:
    """Return the store's path or URL, wherever a test has moved the working directory."""
    named = config.getoption("eval_db") or os.environ.get("TALLYMARK_DB")
    if named and "://" in named:
        return str(named)
    start = config.invocation_params.dir if named else config.rootpath
    return str(start / os.path.expanduser(named or DEFAULT_PATH))


def open_store(config: pytest.Config) -> Store:
    """Return this process's connection to the store."""
    if _STORE not in config.stash:
        config.stash[_STORE] = Store.open(location(config))
    return config.stash[_STORE]


class Evaluator:
    """One test's `evaluate_one`."""

    def __init__(self, item: pytest.Item, case: dict[str, Any] | None) -> None:
        self.unsent: list[dict[str, Any]] = []
        self._calls = 0
        self.failures: list[str] = []
        """Why cases did not pass, where that is left for the gate to judge."""
        self._item, self._case = item, case or {}

    def run(self, agent_fn: Any, **arguments: Any) -> Evaluated:
        """Run an agent on one case, and fail the test unless every scorer passes it.

        Takes `input`, `expected` and other fields, which replace those of the test's case;
        `scorers`; `assert_pass`; `case_name`; `timeout`; and `persist`, to stay out of the run.
        """
        __tracebackhide__ = True
        call = _Call(agent_fn, self._case, **arguments)
        with self._stopping():
            job = call.plan(self._item.config)
            return self._conclude(call, job, job.run())

    async def arun(self, agent_fn: Any, **arguments: Any) -> Evaluated:
        """The same as `run`, on the test's own loop."""
        __tracebackhide__ = True
        call = _Call(agent_fn, self._case, **arguments)
        with self._stopping():
            job = await asyncio.to_thread(call.plan, self._item.config)
            return self._conclude(call, job, await job.arun())

    @contextmanager
    def _stopping(self) -> Generator[None]:
        try:
            yield
        except EvalError as error:
            if isinstance(error, ModelAccessError):  # every later test would meet it too
                self._item.session.shouldfail = scrub(str(error))
            raise pytest.fail.Exception(printable(scrub(str(error))), pytrace=False) from None

    def _conclude(self, call: "_Call", job: Job, results: EvalResults) -> Evaluated:
        __tracebackhide__ = True
        [result] = results.cases
        self._calls += 1
        name = call.case_name or (f"#{self._calls}" if self._calls > 1 else "")
        result.id = printable(encodable(f"{self._item.nodeid}::{name}".removesuffix("::")))
        if call.persist:
            self.unsent.append({"result": encode(result).decode(), "scorers": job.spec.scorers})
        if result.outcome != "passed" and call.assert_pass:
            if not (call.persist and is_gated(self._item.config)):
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
        assert_pass: bool = True,
        case_name: str | None = None,
        persist: bool = True,
        timeout: float | None = 600,
        **fields: Any,
    ) -> None:
        self._agent, self._scorers, self._timeout = agent_fn, scorers, timeout
        self._item = case | {name: value for name, value in fields.items() if value is not None}
        self.assert_pass, self.case_name, self.persist = assert_pass, case_name, persist

    def plan(self, config: pytest.Config) -> Job:
        if "input" not in self._item:
            raise UsageError("Give evaluate_one an input=, or give the test a @case.")
        return plan_part(
            self._agent,
            self._item,
            self._scorers,
            lambda: open_store(config),
            db=location(config),
            timeout=self._timeout,
            judge=config.getoption("eval_judge"),
            cache=self.persist and not config.getoption("eval_no_cache"),
        )


def annotate(report: Any, item: pytest.Item) -> None:
    """Put a test's results on its report, which is what xdist sends to its controller."""
    evaluator = item.stash.get(EVALUATOR, None)
    results = []
    if evaluator is not None:
        results, evaluator.unsent = evaluator.unsent, []
    owes = item.get_closest_marker(MARKER) is not None
    report.tallymark = {"results": results, "owes": owes}
    if report.when == "call" and report.passed and evaluator is not None and evaluator.failures:
        report.outcome, report.wasxfail = "skipped", printable("; ".join(evaluator.failures))[:200]
