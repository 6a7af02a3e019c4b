"""Several models on one dataset: how each did, and which differ by more than noise."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations
from typing import Any

from msgspec import Struct

from tallymark.analysis.metrics import summarise
from tallymark.analysis.statistics import ALPHA, Interval, holm, paired_change
from tallymark.analysis.trust import heavy_skips, unfit_judges
from tallymark.core.totals import Tally, cluster_of
from tallymark.store.runs import StoredRun

Scores = dict[str, tuple[str, list[float]]]
"""For each row, its cluster and its trials' scores."""


class Difference(Struct, frozen=True):
    """How far one model's score is ahead of another's, on the same rows."""

    ahead: str
    behind: str
    delta: float
    interval: Interval
    p_value: float
    is_real: bool
    """Whether it is more than chance, allowing for the number of pairs."""


class Standing:
    """One model's run. A row with an error scores 0: junk that breaks the scorer gains nothing."""

    def __init__(self, run: StoredRun, has_fit_judge: bool) -> None:
        self.scores: Scores = {}
        tally, clusters = Tally(), defaultdict[str, list[bool]](list)
        for result in run.results():
            [verdict] = result.scores.values()
            if not verdict.skipped:
                cluster, score = cluster_of(result) or result.id, verdict.score or 0.0
                self.scores.setdefault(result.id, (cluster, []))[1].append(score)
                clusters[cluster].append(verdict.passed)
                tally.passed += verdict.passed
                tally.failed += not verdict.passed
                tally.score_sum += score
        for passes in clusters.values():
            tally.add_cluster(len(passes), sum(passes))
        totals, trials = run.totals, run.info.spec.trials
        self.is_ranked = run.complete and bool(totals.cases.passed + totals.cases.failed)
        # Else a model would gain by refusing the hard rows.
        self.is_ranked = self.is_ranked and has_fit_judge and not heavy_skips(run)
        rates = summarise("", tally if self.is_ranked else Tally())
        low, high = rates.interval or (None, None)
        self.metrics: dict[str, Any] = {
            "score": rates.avg_score,
            "pass_rate": rates.pass_rate,
            "pass_rate_low": low,
            "pass_rate_high": high,
            "error_rate": (totals.cases.errored + trials - totals.trials) / trials,
            "latency_ms": totals.mean_latency_ms,
            "cost": totals.agent.cost if totals.trials else None,
        }


def standings_of(runs: Mapping[str, StoredRun]) -> dict[str, Standing]:
    """Return each model's standing. A judge that is unfit in one run is unfit in all."""
    has_fit_judge = not any(map(unfit_judges, runs.values()))
    return {model: Standing(run, has_fit_judge) for model, run in runs.items()}


def ranking(standings: Mapping[str, Standing]) -> list[str]:
    """Return the models that have a score, best first."""
    ranked = [name for name, standing in standings.items() if standing.is_ranked]
    return sorted(ranked, key=lambda name: -standings[name].metrics["score"])


def differences(standings: Mapping[str, Standing]) -> list[Difference]:
    """Compare every pair of ranked models."""
    tested = [
        (ahead, behind, test)
        for ahead, behind in combinations(ranking(standings), 2)
        if (test := _paired(standings[ahead].scores, standings[behind].scores))
    ]
    adjusted = holm([test[2] for _, _, test in tested])
    return [
        Difference(ahead, behind, *test, p < ALPHA and test[0] > 0)
        for (ahead, behind, test), p in zip(tested, adjusted, strict=True)
    ]


def _paired(ahead: Scores, behind: Scores) -> tuple[float, Interval, float] | None:
    changes: defaultdict[str, list[float]] = defaultdict(list)
    pass_fail = True
    for id, (cluster, ours) in ahead.items():
        if id in behind:
            theirs = behind[id][1]
            changes[cluster].append(sum(ours) / len(ours) - sum(theirs) / len(theirs))
            pass_fail = pass_fail and {*ours, *theirs} <= {0, 1}
    rows = changes.values()
    return paired_change(list(map(sum, rows)), list(map(len, rows)), pass_fail) if rows else None
