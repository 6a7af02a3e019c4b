"""Keeps a pytest invocation's results as one run, and gives the verdict on it."""

import time
from typing import Any

import msgspec
import pytest

from tallymark.analysis.decision import Decision, Rules, apply_rules
from tallymark.analysis.gate import threshold_texts
from tallymark.core.errors import EvalError, UsageError
from tallymark.core.records import CaseResult
from tallymark.core.secrets import scrub
from tallymark.core.values import count, encodable, shorten
from tallymark.pytest_plugin.evaluator import location, open_store
from tallymark.pytest_plugin.hooks import is_gated
from tallymark.reports.files import prepare_report, write_reports
from tallymark.reports.terminal import blocks
from tallymark.reports.text import printable
from tallymark.results.run import run_or_export
from tallymark.workflows.collecting import Collector
from tallymark.workflows.options import check_run_name

_COLOURS = {"passed": "green", "failed": "red", "invalid": "yellow"}
_SHOWN = 5


class Session:
    """Lives in the one process that sees every report."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._gated = config, is_gated(config)
        self._owing: dict[str, str | None] = {}
        """The tests that have begun and given no result, each with the reason if there is one."""
        self._answered: set[str] = set()
        self._decision: Decision | None = None
        self._last_words: list[str] = []
        option = config.getoption
        try:
            check_run_name(option("eval_run_name"))
            threshold_texts(option("eval_fail_under"))
            named, paths = option("eval_baseline"), option("eval_report") or ()
            self._reports = [prepare_report(self._path(path), baseline=named) for path in paths]
            self._rules = Rules(
                fail_under=option("eval_fail_under"),
                max_error_rate=option("eval_max_error_rate") or 0.0,
                baseline=None if named is None else run_or_export(named, location(config)),
                tolerance=option("eval_tolerance"),
                allow_changes=option("eval_allow_changes"),
            )
            self._rules.check_baseline()
        except EvalError as error:
            raise pytest.UsageError(scrub(str(error))) from None
        self._collector = Collector(
            lambda: open_store(config), option("eval_run_name"), time.time()
        )

    def add(self, report: Any) -> None:
        """Store the results on a report; note a test that should have given one, and did not."""
        test, sent = report.nodeid, report.tallymark
        for entry in sent["results"]:
            self._answered.add(test)
            self._collector.add(
                msgspec.json.decode(entry["result"], type=CaseResult), entry["scorers"]
            )
        if report.when == "setup" and report.passed:
            self._owing[test] = None
        elif report.when == "teardown":
            return
        elif report.failed and test not in self._answered:
            crash = getattr(report.longrepr, "reprcrash", None)
            self._errored(test, crash.message if crash else str(report.longrepr))
        elif report.passed and sent["owes"] and test not in self._answered:
            self._errored(test, "the test has a case, and never called evaluate_one")
        if report.when == "call":
            self._owing.pop(test, None)

    def finish(self, session: pytest.Session, crashes: list[str]) -> None:
        """Close the run, and make the exit code agree with the verdict."""
        status = int(session.exitstatus)
        ended_early = status not in (0, 1, 5) or session.shouldstop or session.shouldfail
        try:
            for test in self._owing.keys() & set(crashes):
                self._errored(test, "the pytest worker crashed")
            run = self._collector.finish(
                "pytest stopped before its last test" if ended_early else None
            )
            # A worker's crash may have taken cases that nothing here has heard of.
            doubts = tuple(f"a pytest worker crashed in {test}" for test in crashes)
            rules = self._rules if run.info.spec.scorers else Rules()
            self._decision = decision = apply_rules(run, rules, doubts)
            write_reports(decision, self._reports)
        except EvalError as error:
            self._last_words.append(f"Error: {scrub(str(error))}")
            session.exitstatus = 4 if isinstance(error, UsageError) else 3
            return
        if self._gated and status in (0, 1, 5):
            session.exitstatus = decision.report.exit_code or status
            if decision.report and status:
                self._last_words.append(
                    f"The exit code is 1 all the same: {count(session.testsfailed, 'test')} failed "
                    "for another reason than a score."
                )

    def report(self, terminal: Any) -> None:
        """Print the run and its verdict."""
        terminal.section("tallymark")
        if (decision := self._decision) is not None:
            if decision.run.totals.trials:
                # Without a gate, pytest has shown each case that failed.
                terminal.line("\n\n".join(blocks(decision, _SHOWN if self._gated else 0)) + "\n")
            if self._gated:
                head, _, rest = printable(str(decision.report)).partition("\n")
                terminal.line(head, bold=True, **{_COLOURS[decision.report.outcome]: True})
                terminal.line(rest)
        for line in self._last_words:
            terminal.line(printable(line), red=True)

    def _errored(self, test: str, reason: str) -> None:
        id = printable(encodable(test))
        self._collector.add(CaseResult(id, 0, id, error=shorten(scrub(reason), 2000)), [])

    def _path(self, path: str) -> str:
        return str(self._config.invocation_params.dir / path)
