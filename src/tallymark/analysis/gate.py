"""Decides whether a run is good enough. When in doubt, it is not."""

from typing import Literal

from msgspec import Struct

from tallymark.analysis.metrics import error_rate
from tallymark.analysis.statistics import RISK, rate_at_most
from tallymark.analysis.thresholds import Threshold, parse_thresholds
from tallymark.analysis.trust import SLACK, Rules, distrust
from tallymark.core.values import count, for_stdout, percent
from tallymark.store.runs import StoredRun

GateOutcome = Literal["passed", "failed", "invalid"]

EXIT_CODES: dict[GateOutcome, int] = {"passed": 0, "failed": 1, "invalid": 3}


class Check(Struct, frozen=True):
    """One requirement, and how the run did against it."""

    metric: str
    minimum: float
    value: float | None
    passed: bool
    text: str


class GateReport(Struct, frozen=True):
    """A gate's decision. It is true only if the gate passed.

    Attributes:
        outcome: `"passed"`, `"failed"`, or `"invalid"` if the run cannot be trusted either way.
        exit_code: 0, 1 or 3 for those.
        checks: Each threshold, with the value that was held to it.
        problems: Why the run is invalid, if it is.
        notes: What else there is to know of the decision.
    """

    checks: list[Check]
    problems: list[str]
    """The reasons why the run is invalid, regardless of whether its checks passed."""
    scored: int
    errored: int
    error_rate: float
    notes: list[str] = []

    @property
    def outcome(self) -> GateOutcome:
        """`passed`, `failed` or `invalid`."""
        if self.problems:
            return "invalid"
        return "passed" if all(check.passed for check in self.checks) else "failed"

    @property
    def exit_code(self) -> int:
        """0, 1 or 3, as on the command line."""
        return EXIT_CODES[self.outcome]

    def __bool__(self) -> bool:
        return self.outcome == "passed"

    def lines(self) -> list[str]:
        """Return the problems, the checks and the notes, a line for each."""
        return [
            *(f"invalid  {problem}" for problem in self.problems),
            *(f"{'ok' if check.passed else 'FAILED':7}  {check.text}" for check in self.checks),
            *(f"note     {note}" for note in self.notes),
        ]

    def __str__(self) -> str:
        head = f"Gate: {self.outcome.upper()}"
        if self and not self.checks:
            head += " (no threshold was given, so only errors could have failed it)"
        return for_stdout("\n  ".join([head, *self.lines()]))

    def __repr__(self) -> str:
        return f"<{self}>"


def gate_run(run: StoredRun, rules: Rules) -> GateReport:
    """Check a run against its thresholds, and return the gate's report."""
    thresholds = parse_thresholds(rules.fail_under, run.info.spec.scorer_names)
    checks = _settled_checks(run, thresholds)
    notes = [_bound_on_errors(run)] if checks else []
    problems = distrust(run, rules, settled=bool(checks))
    for threshold in () if checks else thresholds:
        metric, minimum, value = threshold.metric, threshold.minimum, threshold.value(run.totals)
        passed = value is not None and value >= minimum - SLACK
        if value is None:
            text = f"{metric} has no value; it needs {minimum:g}"
        else:
            # With as many digits as it takes for a near miss to look like one.
            texts = [f"{value:.{digits}f}" for digits in range(3, 13)]
            shown = next((text for text in texts if (float(text) >= minimum) == passed), texts[0])
            text = f"{metric} is {shown}; it needs {minimum:g}"
            if (tally := run.totals.scorers.get(threshold.subject)) and tally.skipped:
                text += f" ({tally.skipped} of {run.totals.trials} were skipped)"
        checks.append(Check(metric, minimum, value, passed, text))
    if failed := run.info.failed_tests:
        checks.append(Check("tests", 1, 0, False, f"{count(failed, 'test')} failed, and none may"))
    totals, errored = run.totals, run.totals.cases.errored
    return GateReport(checks, problems, totals.trials - errored, errored, error_rate(totals), notes)


def _bound_on_errors(run: StoredRun) -> str:
    """Describe the upper bound on the whole dataset's error rate, given the cases that ran.

    The repeats of a case count as one case.
    """
    cases = max(1, run.totals.trials // run.info.spec.repeats)
    errors = min(sum(run.totals.problems.values()), cases)
    return (
        f"{errors} of the {count(cases, 'case')} that ran had an error, which shows with "
        f"{percent(1 - RISK)} confidence only that at most "
        f"{percent(rate_at_most(errors, cases), 1)} of all cases do"
    )


def _settled_checks(run: StoredRun, thresholds: list[Threshold]) -> list[Check]:
    """Return the checks of a run that stopped early, if its early verdict decides this gate."""
    if (settled := run.info.settled) is None or run.complete:
        return []
    decisive = [threshold for threshold in thresholds if str(threshold) in settled.missed]
    if passed := not decisive and all(str(threshold) in settled.met for threshold in thresholds):
        decisive = thresholds
    side, size = "at least" if passed else "under", count(run.info.spec.dataset.size, "case")
    shown = f"on all {size}, as {settled.cases} at random show with 99% confidence"
    return [
        Check(
            t.metric,
            t.minimum,
            t.value(run.totals),
            passed,
            f"{t.metric} is {side} {t.minimum:g} {shown}",
        )
        for t in decisive
    ]
