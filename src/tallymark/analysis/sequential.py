"""Settles a gate before the dataset is used up, by betting on each next case.

Cases come in a random order. If the whole dataset sat exactly on a threshold, the mean of the
cases still to come would be known, and no bet against that mean could be expected to gain. So a
stake that grows a hundredfold shows, with a 1% chance of error however often it is looked at,
which side the dataset is on (Waudby-Smith and Ramdas, for sampling without replacement).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence

from msgspec import Struct

from tallymark.analysis.evidence import allowed_loss
from tallymark.analysis.pairing import rows_of, verdicts_in
from tallymark.analysis.slices import Slice
from tallymark.analysis.statistics import RISK
from tallymark.analysis.thresholds import Threshold
from tallymark.analysis.trust import SLACK
from tallymark.core.records import Case, CaseResult
from tallymark.core.run import Settled
from tallymark.core.totals import cluster_of
from tallymark.store.runs import StoredRun

# The stake is split evenly among gamblers who each risk one of these shares on every case.
_SHARES = (0.03, 0.07, 0.12, 0.2, 0.35, 0.5, 0.7, 0.9)
_NOISE = 3.3
"""In standard errors, how far one agent's run may lie under another of its runs."""


class Bet:
    """Bets on whether the mean of `size` values from 0 to 1 is at least `mark`."""

    def __init__(self, mark: float, size: int) -> None:
        self._needed, self._left = (mark - SLACK) * size, size
        self._above, self._below = [1.0] * len(_SHARES), [1.0] * len(_SHARES)
        self.above = self.below = 1.0
        """The most that the stake on each side has been worth."""

    def add(self, value: float) -> None:
        """Settle the bets on the next value."""
        if self._left and 0 < (mean := self._needed / self._left) < 1:
            up, down = (value - mean) / mean, (mean - value) / (1 - mean)
            self._above = [k * (1 + f * up) for k, f in zip(self._above, _SHARES, strict=True)]
            self._below = [k * (1 + f * down) for k, f in zip(self._below, _SHARES, strict=True)]
            self.above = max(self.above, sum(self._above) / len(_SHARES))
            self.below = max(self.below, sum(self._below) / len(_SHARES))
        self._needed -= value
        self._left -= 1
        if self._needed <= 0:
            self.above = float("inf")
        elif self._needed > self._left:
            self.below = float("inf")


class Question(Struct, frozen=True):
    """Whether a measure of some cases is low enough to fail a gate, or high enough to pass."""

    threshold: Threshold
    """Its `limit` is the mark under which the gate fails."""
    size: int
    to_pass: float
    ids: Container[str] | None = None
    """For a question against a baseline, the cases that the baseline judged."""


class Settler:
    """Takes results as they finish, and bets on them in the order in which they were drawn.

    Failures are often slower, so the order of finishing is not a random one.
    """

    def __init__(
        self, questions: Sequence[Question], order: Sequence[int], repeats: int, can_pass: bool
    ) -> None:
        """Unless it `can_pass`, the gate has requirements that only the whole run can meet."""
        self.settled: Settled | None = None
        self._questions, self._order = questions, order
        self._repeats, self._can_pass = repeats, can_pass
        self._bets = [
            {mark: Bet(mark, one.size) for mark in (one.threshold.limit, one.to_pass)}
            for one in questions
        ]
        # Any one question can fail the gate, so they share the risk; to pass takes all of them.
        can_fail = [one.threshold for one in questions if one.threshold.limit > 0]
        slices = sum(threshold.slice is not None for threshold in can_fail)
        whole = len(can_fail) - slices
        shares = (whole / 0.8, slices / 0.2) if whole and slices else (whole, slices)
        self._stakes = [max(shares[one.threshold.slice is not None], 1) / RISK for one in questions]
        self._waiting: dict[int, list[dict[int, float]]] = {}
        self._used = 0

    def __call__(self, result: CaseResult) -> None:
        if self.settled is not None:
            return
        values = {
            number: _value(one, result)
            for number, one in enumerate(self._questions)
            if one.threshold.holds(result) and (one.ids is None or result.id in one.ids)
        }
        self._waiting.setdefault(result.index, []).append(values)
        while self.settled is None and self._used < len(self._order):
            if len(self._waiting.get(self._order[self._used], ())) < self._repeats:
                break
            trials = self._waiting.pop(self._order[self._used])
            for number in trials[0]:
                for bet in self._bets[number].values():
                    bet.add(sum(trial[number] for trial in trials) / self._repeats)
            self._used += 1
            self.settled = self._verdict()

    def _verdict(self) -> Settled | None:
        lost, is_met = [], self._can_pass
        for one, bets, stake in zip(self._questions, self._bets, self._stakes, strict=True):
            if bets[one.threshold.limit].below >= stake:
                lost.append(one)
            # So late, little is saved, and the whole run is a far closer test against a baseline.
            is_late = one.ids is not None and 2 * self._used > len(self._order)
            is_met = is_met and bets[one.to_pass].above >= 1 / RISK and not is_late
        if not (lost or is_met):
            return None
        own = [str(one.threshold) for one in lost or self._questions if one.ids is None]
        fell = {one.threshold.subject: one.threshold.metric for one in lost[::-1] if one.ids}
        return Settled(self._used, [] if lost else own, own if lost else [], fell)


def _value(question: Question, result: CaseResult) -> float:
    """Return a trial's value. A missing verdict counts as the mark, so it favours neither side."""
    threshold, mark = question.threshold, question.threshold.limit
    if threshold.subject == "cases":
        return mark if result.outcome == "errored" else float(result.outcome == "passed")
    overall = threshold.subject == "overall"
    verdicts = result.scores.values() if overall else [result.scores[threshold.subject]]
    field = "score" if threshold.measure == "avg_score" else "passed"
    values = [mark if verdict.score is None else getattr(verdict, field) for verdict in verdicts]
    return sum(values) / len(values)


def questions_against(
    baseline: StoredRun,
    cases: Iterable[Case],
    scorers: Sequence[str],
    repeats: int,
    tolerance: float,
) -> list[Question]:
    """Return a question for each measure of each scorer, on all cases and on those of each tag.

    The mark to fail at lies under the baseline's mean by the tolerance, and by as much as chance
    could part two runs of one agent.
    """
    names = [name for name in scorers if name in baseline.info.spec.scorer_names]
    earlier = {row.id: row.scores for row in rows_of(baseline, names)}
    ids: dict[str, set[str]] = {name: set() for name in names}
    sums = defaultdict[tuple[str, str | None], list[float]](lambda: [0.0, 0.0])
    clusters = defaultdict[tuple[str, str | None], Counter[str]](Counter)
    for case in (case for case in cases if case.id in earlier):
        for name, verdicts in zip(names, verdicts_in(earlier[case.id]), strict=True):
            if judged := [verdict for verdict in verdicts if verdict.score is not None]:
                ids[name].add(case.id)
                for key in ((name, tag) for tag in (None, *case.tags)):
                    sums[key][0] += sum(verdict.passed for verdict in judged) / len(judged)
                    sums[key][1] += sum(verdict.score or 0.0 for verdict in judged) / len(judged)
                    clusters[key][cluster_of(case) or case.id] += 1
    questions = []
    for (name, tag), (passes, scores) in sums.items():
        sizes = clusters[name, tag].values()
        size, squares = sum(sizes), sum(n * n for n in sizes)
        for measure, total in {"pass_rate": passes, "avg_score": scores}.items():
            near = (total / size * len(sizes) + 2) / (len(sizes) + 4)  # never quite 0 or 1
            variance = near * (1 - near) * (1 / baseline.info.spec.repeats + 1 / repeats)
            mark = (total - allowed_loss(tolerance, size, tag)) / size
            to_fail = mark - _NOISE * math.sqrt(variance * squares) / size
            if measure == "avg_score" and passes == scores:
                to_fail = 0  # It is probably the pass rate again, which keeps the whole risk.
            threshold = Threshold(name, measure, to_fail, Slice(tag) if tag else None)
            questions.append(Question(threshold, size, mark, ids[name]))
    return questions
