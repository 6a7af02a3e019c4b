"""Several models on one dataset: how each did, and which differ by more than noise."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import combinations
from typing import Any

from msgspec import Struct

from tallymark.analysis.changes import Changes
from tallymark.analysis.metrics import summarise
from tallymark.analysis.pairing import rows_of, verdicts_in
from tallymark.analysis.statistics import ALPHA, Interval, holm
from tallymark.analysis.trust import heavy_skips, unfit_judges
from tallymark.core.totals import Tally, cluster_of
from tallymark.store.runs import StoredRun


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
        self.scores: dict[str, float] = {}
        """The mean score of each row that was not skipped."""
        self.groups: dict[str, str] = {}
        self.is_graded = False
        tally = self._read(run)
        totals, trials = run.totals, run.info.spec.trials
        self.is_ranked = run.complete and bool(totals.cases.passed + totals.cases.failed)
        # Else a model would gain by refusing the hard rows.
        self.is_ranked = self.is_ranked and has_fit_judge and not heavy_skips(totals)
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

    def _read(self, run: StoredRun) -> Tally:
        """Fill in the scores, and return the tally of them. Rows that went alike count together."""
        alike, groups = (
            defaultdict[Any, list[str]](list),
            defaultdict[str, list[int]](lambda: [0, 0]),
        )
        for row in rows_of(run, run.info.spec.scorer_names):
            alike[row.scores].append(row.id)
            if row.fields and (group := cluster_of(row)):
                self.groups[row.id] = group
        tally = Tally()
        for scores, ids in alike.items():
            judged = [v for v in verdicts_in(scores)[0] if v.score is not None or v.errored]
            passes, total = sum(v.passed for v in judged), sum(v.score or 0.0 for v in judged)
            self.scores |= dict.fromkeys(ids, total / len(judged)) if judged else {}
            self.is_graded |= any(0 < (verdict.score or 0) < 1 for verdict in judged)
            tally.passed += passes * len(ids)
            tally.failed += (len(judged) - passes) * len(ids)
            tally.score_sum += total * len(ids)
            for id in ids if self.groups or len(judged) > 1 else ():
                counts = groups[self.groups.get(id, id)]
                counts[0] += len(judged)
                counts[1] += passes
        for size, passes in groups.values():
            tally.add_cluster(size, passes)
        return tally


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
        if (test := _paired(standings[ahead], standings[behind]))
    ]
    adjusted = holm([test[2] for _, _, test in tested])
    return [
        Difference(ahead, behind, *test, p < ALPHA and test[0] > 0)
        for (ahead, behind, test), p in zip(tested, adjusted, strict=True)
    ]


def _paired(ahead: Standing, behind: Standing) -> tuple[float, Interval, float] | None:
    theirs, changes, groups = behind.scores, Changes(), defaultdict[str, list[float]](list)
    moves = {id: score - theirs[id] for id, score in ahead.scores.items() if id in theirs}
    for id in ahead.groups.keys() & moves.keys():
        groups[ahead.groups[id]].append(moves.pop(id))
    for move, times in Counter(moves.values()).items():
        changes.add(move, 1, times)
    for group in groups.values():
        changes.add(sum(group), len(group))
    if not changes.size:
        return None
    return (
        changes.mean,
        changes.interval(not (ahead.is_graded or behind.is_graded)),
        changes.p_value,
    )
