"""Decides whether a run is good enough. When in doubt, it is not."""

from typing import Literal

from msgspec import Struct

from tallymark.analysis.metrics import error_rate
from tallymark.analysis.readings import Reading, read_measures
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
    """The limit, which for a ceiling is the most that is allowed."""
    value: float | None
    passed: bool
    text: str
    is_ceiling: bool = False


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
    readings = dict(zip(thresholds, read_measures(run, thresholds, rules), strict=True))
    checks = _settled_checks(run, readings, rules)
    notes = [_bound_on_errors(run)] if checks else []
    problems = distrust(run, rules, settled=bool(checks))
    problems += dict.fromkeys(problem for one in readings.values() for problem in one.problems)
    checks = checks or [_check(threshold, reading) for threshold, reading in readings.items()]
    if failed := run.info.failed_tests:
        checks.append(Check("tests", 1, 0, False, f"{count(failed, 'test')} failed, and none may"))
    totals, errored = run.totals, run.totals.cases.errored
    return GateReport(checks, problems, totals.trials - errored, errored, error_rate(totals), notes)


def _check(threshold: Threshold, reading: Reading) -> Check:
    metric, limit, value = threshold.metric, threshold.limit, reading.value
    sign = -1 if threshold.is_ceiling else 1
    need = f"it may be {limit:.12g} at most" if threshold.is_ceiling else f"it needs {limit:g}"
    passed, shown = value is not None and sign * (value - limit) >= -SLACK, "has no value"
    if value is not None:
        # With as many digits as it takes for a near miss to look like one.
        fewest = 0 if value >= 100 else 6 if threshold.subject == "cost" else 3
        texts = [f"{value:.{digits}f}" for digits in range(fewest, 13)]
        shown = "is " + next(
            (t for t in texts if (sign * (float(t) - limit) >= 0) == passed), texts[0]
        )
    return Check(
        metric, limit, value, passed, f"{metric} {shown}; {need}{reading.remark}", sign < 0
    )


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


def _settled_checks(
    run: StoredRun, readings: dict[Threshold, Reading], rules: Rules
) -> list[Check]:
    """Return the checks of a run that stopped early, if its early verdict decides this gate."""
    if (settled := run.info.settled) is None or run.complete:
        return []
    size = count(run.info.spec.dataset.size, "case")
    shown = f"on all {size}, as {settled.cases} at random show with 99% confidence"

    def check(threshold: Threshold, passed: bool) -> Check:
        text = (
            f"{threshold.metric} is {'at least' if passed else 'under'} {threshold.limit:g} {shown}"
        )
        return Check(threshold.metric, threshold.limit, readings[threshold].value, passed, text)

    is_its_baseline = rules.baseline is not None and rules.baseline.info.id == settled.baseline
    checks = [check(one, False) for one in readings if str(one) in settled.missed]
    for metric in settled.fell.values() if is_its_baseline else ():
        if rules.tolerance <= settled.tolerance:
            text = (
                f"{metric} has dropped from the baseline by more than {rules.tolerance:g} {shown}"
            )
            checks.append(Check(metric, -rules.tolerance, None, False, text))
    if checks or settled.missed or settled.fell or any(str(t) not in settled.met for t in readings):
        return checks
    checks = [check(one, True) for one in readings]
    if rules.baseline is not None:
        if not is_its_baseline or rules.tolerance < settled.tolerance:
            return []
        text = f"nothing has dropped from the baseline by more than {rules.tolerance:g} {shown}"
        checks.append(Check("baseline", -rules.tolerance, None, True, text))
    return checks
