"""How far a judge agrees with people's labels, and the pass rate once that is allowed for."""

import math
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from tallymark.analysis.statistics import Interval, Z, effective_size, rate_interval
from tallymark.core.records import CaseResult
from tallymark.core.totals import Tally
from tallymark.core.values import count, for_stdout, percent, rounded
from tallymark.reports.text import RULE, interval_text, labelled, visible


class Rate(Struct, frozen=True):
    """A share of some cases, with its 95% interval. With no case, both are `None`."""

    value: float | None
    interval: Interval | None
    count: int
    n: int


class Disagreement(Struct, frozen=True):
    """A trial that the judge passed and the label fails, or the other way round."""

    case: CaseResult
    label: bool


class JudgeAudit(Struct, frozen=True):
    """A judge against people's labels. It prints as a report.

    Attributes:
        agreement: How often the judge and the labels agree, with its interval.
        kappa: That agreement, beyond what chance would give.
        false_pass: How often the judge passes what the labels fail. `false_fail` is the reverse.
        disagreements: The cases on which they differ.
        corrected_pass_rate: The run's pass rate, allowing for the judge's mistakes.
    """

    scorer: str
    n: int
    agreement: Rate
    kappa: float | None
    """Cohen's: 1 is full agreement, and 0 what chance gives. `None` if only one verdict occurs."""
    false_pass: Rate
    """Of the trials labelled as failing, those that the judge passed."""
    false_fail: Rate
    """Of the trials labelled as passing, those that the judge failed."""
    disagreements: list[Disagreement]
    better_threshold: float | None
    better_agreement: float | None
    judged_pass_rate: float
    corrected_pass_rate: float | None
    corrected_interval: Interval | None
    unjudged: int = 0
    """Labelled trials that the judge errored on or skipped, which are left out."""
    uncorrected: str | None = None
    """Why there is no corrected pass rate, if there is none."""

    def __repr__(self) -> str:
        undefined = "undefined, as only one verdict occurs"
        kappa = undefined if self.kappa is None else f"{self.kappa:.2f}"
        lines = [
            f"Audit of {self.scorer}",
            RULE,
            f"agreement: {_rate_text(self.agreement, 'labels')}",
            f"kappa: {kappa}",
            f"false passes: {_rate_text(self.false_pass, 'labelled fail')}",
            f"false fails: {_rate_text(self.false_fail, 'labelled pass')}",
        ]
        if self.unjudged:
            lines.append(
                f"left out: {count(self.unjudged, 'label')} of answers that it did not judge"
            )
        if self.better_threshold is not None and self.better_agreement is not None:
            lines.append(
                f"threshold={self.better_threshold:g} would agree with "
                f"{percent(self.better_agreement)} of these labels; check that on new ones"
            )
        judged = f"pass rate: {percent(self.judged_pass_rate)} by the judge"
        if self.corrected_pass_rate is None:
            lines += ["", f"{judged}; not corrected, as {self.uncorrected}"]
        else:
            corrected = f"{percent(self.corrected_pass_rate)} corrected for its errors"
            lines += ["", f"{judged}, {corrected}, 95% CI {interval_text(self.corrected_interval)}"]
            lines.append("The correction holds only if the labelled cases were chosen at random.")
        return for_stdout("\n".join(lines))


def agreement(scorer: str, labels: Sequence[tuple[CaseResult, bool]], run: Tally) -> JudgeAudit:
    """Compare a scorer's verdicts with their labels. `run` has its verdicts on the whole run."""
    n = len(labels)
    wrong = [
        Disagreement(case, label) for case, label in labels if case.scores[scorer].passed != label
    ]
    good = sum(label for _, label in labels)
    false_fails = sum(one.label for one in wrong)
    false_passes = len(wrong) - false_fails
    passed = good - false_fails + false_passes
    by_chance = (passed * good + (n - passed) * (n - good)) / (n * n)
    observed = 1 - len(wrong) / n
    threshold, best = _best_threshold(
        [(c.scores[scorer].score or 0.0, label) for c, label in labels]
    )
    is_better = threshold is not None and best > observed + 1e-12
    return JudgeAudit(
        scorer,
        n,
        _rate(n - len(wrong), n),
        (observed - by_chance) / (1 - by_chance) if by_chance < 1 else None,
        _rate(false_passes, n - good),
        _rate(false_fails, good),
        sorted(wrong, key=lambda one: one.label),
        threshold if is_better else None,
        best if is_better else None,
        run.passed / (run.passed + run.failed),
        *corrected_rate(run, n, false_passes, false_fails),
    )


def corrected_rate(
    run: Tally, n: int, false_passes: int, false_fails: int
) -> tuple[float, Interval]:
    """Return the judge's pass rate less its mean error on `n` random trials, with its interval.

    This is prediction-powered inference. Its variance has two parts: that of labelling the whole
    run, and that of having labelled only some of it.
    """
    size, worth = run.passed + run.failed, effective_size(run)
    rate = min(max(run.passed / size + (false_fails - false_passes) / n, 0.0), 1.0)
    # One more error of each kind, so that a small sample without errors is not taken as proof.
    bias = (false_fails - false_passes) / (n + 2)
    spread = (false_fails + false_passes + 2) / (n + 2) - bias * bias
    low, high = rate_interval(rate, worth)
    sampling = Z * math.sqrt(spread * max(1 / n - 1 / size, 0.0))
    low, high = rate - math.hypot(rate - low, sampling), rate + math.hypot(high - rate, sampling)
    return rate, (max(low, 0.0), min(high, 1.0))


def disagreement_text(scorer: str, disagreement: Disagreement) -> str:
    """Return a case on which the judge and the label differ."""
    case, verdict = disagreement.case, disagreement.case.scores[scorer]
    rows = [("input", case.input), ("expected", case.expected), ("output", visible(case.output))]
    rows.append(
        ("judge", f"{rounded(verdict.score or 0.0, 2)}: {verdict.reason or verdict.outcome}")
    )
    head = f"FALSE {'FAIL' if disagreement.label else 'PASS'} case {case.id}"
    return "\n".join([head, *labelled(row for row in rows if row[1] is not None)])


def _rate_text(rate: Rate, of_what: str) -> str:
    if rate.value is None:
        return f"unknown, as no case is {of_what}"
    interval = interval_text(rate.interval)
    return f"{percent(rate.value)} ({rate.count} of {rate.n} {of_what}) 95% CI {interval}"


def _rate(some: int, n: int) -> Rate:
    return Rate(some / n, rate_interval(some / n, n), some, n) if n else Rate(None, None, 0, 0)


def _best_threshold(scores: list[tuple[float, bool]]) -> tuple[float | None, float]:
    """Return the threshold, midway between two scores, that agrees with the most labels."""
    scores.sort()
    agreeing = sum(label for _, label in scores)
    best: tuple[int, float, float | None] = (0, 0.0, None)
    for (score, label), (above, _) in pairwise(scores):
        agreeing += -1 if label else 1
        if above > score and (agreeing, above - score) > best[:2]:
            best = (agreeing, above - score, round((score + above) / 2, 6))
    return best[2], best[0] / len(scores)
