"""How far a judge agrees with people's labels, and the pass rate once that is allowed for."""

import math
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from tallymark.analysis.statistics import Interval, Z, effective_size, rate_interval
from tallymark.core.records import CaseResult
from tallymark.core.totals import Tally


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


class Agreement(Struct, frozen=True):
    """A judge against labels."""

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


def agreement(scorer: str, labelled: Sequence[tuple[CaseResult, bool]], run: Tally) -> Agreement:
    """Compare a scorer's verdicts with their labels. `run` has its verdicts on the whole run."""
    n = len(labelled)
    wrong = [
        Disagreement(case, label) for case, label in labelled if case.scores[scorer].passed != label
    ]
    good = sum(label for _, label in labelled)
    false_fails = sum(one.label for one in wrong)
    false_passes = len(wrong) - false_fails
    passed = good - false_fails + false_passes
    by_chance = (passed * good + (n - passed) * (n - good)) / (n * n)
    observed = 1 - len(wrong) / n
    threshold, best = _best_threshold(
        [(c.scores[scorer].score or 0.0, label) for c, label in labelled]
    )
    is_better = threshold is not None and best > observed + 1e-12
    return Agreement(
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


def _rate(count: int, n: int) -> Rate:
    return Rate(count / n, rate_interval(count / n, n), count, n) if n else Rate(None, None, 0, 0)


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
