"""The reasons why a run can be invalid, however high or low its pass rates are."""

from msgspec import Struct

from tallymark.analysis.metrics import error_rate
from tallymark.core.kinds import Thresholds
from tallymark.core.run import COLLECTED, Gated, JudgeCheck
from tallymark.core.settings import proportion
from tallymark.core.totals import Totals
from tallymark.core.values import count, percent, quoted
from tallymark.store.runs import StoredRun

MAX_SKIP_RATE = 0.5
SLACK = 1e-9
"""Keeps the rounding of floats from deciding a tie."""


class Rules(Struct, frozen=True):
    """The requirements that a run must meet to pass the gate."""

    fail_under: Thresholds = None
    max_error_rate: float = 0.0
    max_skip_rate: float = MAX_SKIP_RATE
    baseline: StoredRun | None = None
    tolerance: float = 0.0
    allow_changes: bool = False
    name: str | None = None
    """The name that the baseline was found by, which stands for one run after another."""
    accepted: StoredRun | None = None
    """An earlier run of that name, which the run is held to as well."""

    def __post_init__(self) -> None:
        for name in ("max_error_rate", "max_skip_rate", "tolerance"):
            proportion(name, getattr(self, name))

    def gated(self) -> Gated:
        """Return what a run records of these rules, until it has passed them."""
        baseline, accepted = (
            run.info.id if run else None for run in (self.baseline, self.accepted)
        )
        return Gated("invalid", baseline, self.name, accepted, self.tolerance)


def unfinished(run: StoredRun) -> str | None:
    """Say why a run does not stand for its whole dataset, if it does not."""
    info, stored = run.info, run.totals.trials
    if not info.spec.trials:
        return "has no cases"
    if run.complete:
        return None
    if info.settled:
        return f"stopped early, with {stored} of {count(info.spec.trials, 'result')}"
    if info.spec.kind == COLLECTED:  # its size was never known
        cause = info.stop_reason or "it was killed"
        return f"is unfinished, with {count(stored, 'result')}: {cause}"
    cause = f": {info.stop_reason}" if info.stop_reason else ""
    return f"is unfinished, with {stored} of {count(info.spec.trials, 'result')}{cause}"


def distrust(run: StoredRun, rules: Rules, *, settled: bool = False) -> list[str]:
    """Return every reason for which a gate on this run is invalid."""
    allowed, totals = rules.max_error_rate, run.totals
    problems = [f"the run {state}"] if not settled and (state := unfinished(run)) else []
    problems += run.info.doubts
    if error_rate(totals) > allowed + SLACK:
        causes = ", ".join(f"{n} {problem}" for problem, n in sorted(totals.problems.items()))
        problems.append(
            f"the error rate is {percent(error_rate(totals))} ({causes}); "
            f"{percent(allowed)} is allowed"
        )
    elif totals.trials and not (totals.cases.passed or totals.cases.failed):
        problems.append("no case was scored")
    elif not problems:
        idle = [name for name, tally in totals.scorers.items() if not tally.passed + tally.failed]
        problems += [f"{name} scored no case" for name in idle]
    if not rules.allow_changes and (changes := run.info.changes):
        problems.append(
            f"the run was resumed after a change ({'; '.join(changes)}); start a new run, or "
            "accept that with --allow-changes (allow_changes=True)"
        )
    return [*problems, *heavy_skips(totals, rules.max_skip_rate), *unfit_judges(run)]


def heavy_skips(totals: Totals, allowed: float = MAX_SKIP_RATE) -> list[str]:
    """Name the scorers that skipped too many of the cases that expect something of them."""
    found = []
    for name, tally in totals.scorers.items():
        due = totals.trials - tally.unexpected
        skipped = tally.skipped - tally.unexpected + tally.partial
        if tally.passed + tally.failed and skipped > (allowed + SLACK) * due:
            who = f"{name}, or a part of it," if tally.partial else name
            found.append(
                f"{who} skipped {skipped} of the {count(due, 'case')} that it is to judge; "
                f"max_skip_rate allows {percent(allowed)}"
            )
    return found


def unfit_judges(run: StoredRun) -> list[str]:
    """Name the judges that pass plainly wrong answers, or of which that is not known."""
    if run.info.awaits_judge_checks and (run.complete or run.info.settled):
        cause = f" ({run.info.stop_reason})" if run.info.stop_reason else ""
        return [f"the run ended before its judges were checked{cause}; resume it"]
    return [fault for check in run.info.judge_checks if (fault := _fault(check))]


def _fault(check: JudgeCheck) -> str | None:
    judge = check.scorer if check.judge == check.scorer else f"{check.judge} in {check.scorer}"
    judged = check.shown - check.unjudged
    if judged and 2 * check.missed >= judged:
        return (
            f"{check.model} is unfit to judge {judge}: it passed {check.missed} of "
            f"{count(judged, 'plainly wrong answer')}, such as {quoted(check.example, 200)}; "
            "use a stronger model"
        )
    if 2 * judged < check.shown:
        return (
            f"{check.model} could not be checked as the judge of {judge}: it gave no verdict on "
            f"{check.unjudged} of {count(check.shown, 'plainly wrong answer')} ({check.cause})"
        )
    return None
