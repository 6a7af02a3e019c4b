"""Rates and averages, from totals."""

from msgspec import Struct

from tallymark.analysis.statistics import Interval, effective_size, rate_interval
from tallymark.core.totals import Tally, Totals


class MetricSummary(Struct, frozen=True):
    """One scorer over a run. With no verdict to go by, its rates are `None`.

    Attributes:
        avg_score: The mean of its scores.
        pass_rate: The share of its verdicts that are passes.
        interval: The 95% interval of that rate.
        n: How many verdicts it gave: those that `passed` and those that `failed`.
        errored: How many trials it could not judge because of an error.
        skipped: How many it had nothing to say about.
    """

    name: str
    avg_score: float | None
    pass_rate: float | None
    interval: Interval | None
    """The 95% interval of `pass_rate`."""
    n: int
    """The verdicts behind the rates: `passed` and `failed`, but not `errored` or `skipped`."""
    passed: int
    failed: int
    errored: int
    skipped: int


def summarise(name: str, tally: Tally) -> MetricSummary:
    """Return the rates of one tally."""
    n = tally.passed + tally.failed
    counts = (n, tally.passed, tally.failed, tally.errored, tally.skipped)
    if not n:
        return MetricSummary(name, None, None, None, *counts)
    rate = tally.passed / n
    # Rounded, so that the order in which cases finished cannot show in the last digits.
    average = round(tally.score_sum / n, 12)
    return MetricSummary(name, average, rate, rate_interval(rate, effective_size(tally)), *counts)


def scorer_metrics(totals: Totals) -> dict[str, MetricSummary]:
    """Return each scorer's rates."""
    return {name: summarise(name, tally) for name, tally in totals.scorers.items()}


def pooled(totals: Totals) -> Tally:
    """Return the verdicts of all scorers as one tally."""
    tallies = totals.scorers.values()
    return Tally(
        passed=sum(tally.passed for tally in tallies),
        failed=sum(tally.failed for tally in tallies),
        score_sum=sum(tally.score_sum for tally in tallies),
    )


def error_rate(totals: Totals) -> float:
    """Return the share of trials that had an error, even if another scorer failed them."""
    return sum(totals.problems.values()) / totals.trials if totals.trials else 0.0
