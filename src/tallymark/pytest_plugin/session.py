"""Keeps a pytest invocation's results as one run, and gives the verdict on it."""

from functools import partial
from typing import Any

import msgspec
import pytest

from tallymark.analysis.decision import Decision, apply_rules
from tallymark.analysis.gate import EXIT_CODES
from tallymark.analysis.trust import MAX_SKIP_RATE, Rules, unfit_judges
from tallymark.core.errors import EvalError, UsageError
from tallymark.core.records import CaseResult
from tallymark.core.run import JudgeCheck, check_run_name
from tallymark.core.secrets import scrub
from tallymark.core.usage import ModelCall
from tallymark.core.values import encodable, shorten
from tallymark.pytest_plugin.collecting import Collector
from tallymark.pytest_plugin.names import RUN_ID, STOPPED, is_gated
from tallymark.pytest_plugin.rerunning import settle
from tallymark.pytest_plugin.stores import location, open_store
from tallymark.reports.terminal import blocks
from tallymark.reports.text import printable
from tallymark.runs.baselines import check_baseline, record_outcome
from tallymark.runs.gating import Gating
from tallymark.runs.options import read_options
from tallymark.store.runs import StoredRun

_COLOURS = {"passed": "green", "failed": "red", "invalid": "yellow"}
_SHOWN = 5


class Session:
    """Lives in the one process that sees every report."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._gated = config, is_gated(config)
        self._running: set[str] = set()
        self._decision: Decision | None = None
        self._last_words: list[str] = []
        option = config.getoption
        skip_rate = option("tallymark_max_skip_rate")
        try:
            check_run_name(option("tallymark_run_name"))
            self._gating = Gating(
                [(self._path(path), None) for path in option("tallymark_report") or ()],
                {},
                location(config),
                baseline=option("tallymark_baseline"),
                fail_under=option("tallymark_fail_under"),
                max_error_rate=option("tallymark_max_error_rate") or 0.0,
                max_skip_rate=MAX_SKIP_RATE if skip_rate is None else skip_rate,
                tolerance=option("tallymark_tolerance"),
                allow_changes=option("tallymark_allow_changes"),
            )
            self._gating.find_baseline()
            check_baseline(self._gating.rules)
            read_options({"max_reruns": option("tallymark_max_reruns")})
        except EvalError as error:
            raise pytest.UsageError(scrub(str(error))) from None
        store, name = partial(open_store, config), option("tallymark_run_name")
        self._collector = Collector(store, config.stash[RUN_ID], name, _selection(config))
        self._collector.gated = self._gating.rules.gated() if self._gating.rules.baseline else None
        self._run: StoredRun | None = None
        self._error: BaseException | None = None
        self._tests: dict[str, str] = {}
        """For each case's id, the test that it came from."""

    def add(self, report: Any) -> None:
        """Store the results on a report; note a test that should have given one, and did not."""
        test, sent = report.nodeid, report.tallymark
        for entry in sent["results"]:
            self._collector.fields_read.update(entry["fields_read"])
            self._collector.judge_checks += msgspec.convert(entry["checks"], list[JudgeCheck])
            self._collector.check_calls += msgspec.convert(entry["calls"], list[ModelCall])
            result = msgspec.json.decode(entry["result"], type=CaseResult)
            self._tests[result.id] = test
            self._collector.add(result, entry["scorers"])
        if report.when == "setup" and report.passed:
            self._running.add(test)
        elif report.skipped and not sent["answered"]:
            self._collector.skipped_tests += 1
        elif report.when == "teardown":
            return
        elif report.failed and not sent["answered"]:
            crash = getattr(report.longrepr, "reprcrash", None)
            self._errored(test, crash.message if crash else str(report.longrepr))
        if report.when == "call":
            self._running.discard(test)

    def close_run(self, session: pytest.Session, crashes: list[str], gap: str | None) -> None:
        """Close the run, and run tests again until its gate against a baseline is settled.

        `gap` says why tests are missing from the run, if some are.
        """
        status = int(session.exitstatus)
        if status not in (0, 1, 5) or session.shouldstop or session.shouldfail:
            gap = gap or STOPPED
        try:
            for test in self._running & set(crashes):
                self._errored(test, "the pytest worker crashed")
            # A worker's crash may have taken cases that nothing here has heard of.
            doubts = [f"a pytest worker crashed in {test}" for test in crashes]
            run = self._collector.finish(gap, doubts, session.testsfailed if self._gated else 0)
            self._run = run
            if self._gating.rules.baseline and run.info.spec.scorers:
                settle(session, run, self._gating.rules, self._tests)
        except (EvalError, KeyboardInterrupt, pytest.exit.Exception) as error:
            self._error = error

    def decide(self, session: pytest.Session) -> None:
        """Give the verdict, and make the exit code agree with it."""
        status, run = int(session.exitstatus), self._run
        try:
            if run is None or isinstance(self._error, EvalError):
                raise self._error or EvalError("The run could not be stored.")
            if self._error is not None:
                raise EvalError("The reruns were interrupted, so the gate is not settled.")
            rules = self._gating.rules if run.info.spec.scorers else Rules()
            if not self._gated and session.testsfailed:  # for its reports
                run.info.failed_tests = session.testsfailed
            self._decision = decision = apply_rules(run, rules)
            self._last_words += filter(None, [record_outcome(decision, self._gating.rules)])
            self._gating.write(decision)
        except EvalError as error:
            self._last_words.append(f"Error: {scrub(str(error))}")
            session.exitstatus = 4 if isinstance(error, UsageError) else 3
            return
        if self._gated and status in (0, 1, 5):
            session.exitstatus = decision.report.exit_code or status
        elif status == 0 and unfit_judges(run):  # tests passed on an unreliable judge
            session.exitstatus = EXIT_CODES["invalid"]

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


def _selection(config: pytest.Config) -> str | None:
    """Return the arguments by which this invocation may run only some of the suite."""
    flags = {"-k": "keyword", "-m": "markexpr", "--deselect": "deselect", "--lf": "lf"}
    flags |= {"--stepwise": "stepwise", "--ignore": "ignore", "--ignore-glob": "ignore_glob"}
    given = {flag: config.getoption(name, None) for flag, name in flags.items()}
    words = [flag if value is True else f"{flag} {value}" for flag, value in given.items() if value]
    if config.args_source is pytest.Config.ArgsSource.ARGS:
        words += sorted(config.args)
    return printable(scrub(" ".join(words))) or None
