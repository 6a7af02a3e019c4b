"""Settles a gate before the dataset is used up, by betting on each next case.

Cases come in a random order. If the whole dataset sat exactly on a threshold, the mean of the
cases still to come would be known, and no bet against that mean could be expected to gain. So a
stake that grows a hundredfold shows, with a 1% chance of error however often it is looked at,
which side the dataset is on (Waudby-Smith and Ramdas, for sampling without replacement).
"""

from collections.abc import Sequence

from tallymark.analysis.statistics import RISK
from tallymark.analysis.thresholds import Threshold
from tallymark.analysis.trust import SLACK
from tallymark.core.records import CaseResult
from tallymark.core.run import Settled

# The stake is split evenly among gamblers who each risk one of these shares on every case.
_SHARES = (0.03, 0.07, 0.12, 0.2, 0.35, 0.5, 0.7, 0.9)


class Bet:
    """Bets on whether the mean of `size` values from 0 to 1 is at least `mark`."""

    def __init__(self, mark: float, size: int) -> None:
        self._needed, self._left = (mark - SLACK) * size, size
        self._above, self._below = [1.0] * len(_SHARES), [1.0] * len(_SHARES)
        self.above = self.below = 1.0
        """The most that the stake on each side has been worth."""

    def add(self, value: float) -> None:
        """Settle the bets on the next value."""
        if 0 < (mean := self._needed / self._left) < 1:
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


class Settler:
    """Takes results as they finish, and bets on them in the order in which they were drawn.

    Failures are often slower, so the order of finishing is not a random one.
    """

    def __init__(self, thresholds: Sequence[Threshold], order: Sequence[int], repeats: int) -> None:
        self.settled: Settled | None = None
        self._thresholds, self._order = thresholds, order
        self._repeats = repeats
        self._bets = [Bet(threshold.minimum, len(order)) for threshold in thresholds]
        self._waiting: dict[int, list[list[float]]] = {}
        self._used = 0

    def __call__(self, result: CaseResult) -> None:
        if self.settled is not None:
            return
        values = [self._value(threshold, result) for threshold in self._thresholds]
        self._waiting.setdefault(result.index, []).append(values)
        while self.settled is None and self._used < len(self._order):
            if len(self._waiting.get(self._order[self._used], ())) < self._repeats:
                break
            trials = self._waiting.pop(self._order[self._used])
            for bet, column in zip(self._bets, zip(*trials, strict=True), strict=True):
                bet.add(sum(column) / self._repeats)
            self._used += 1
            self.settled = self._verdict()

    def _value(self, threshold: Threshold, result: CaseResult) -> float:
        """Return a trial's value for a threshold.

        A missing verdict counts as the threshold's minimum, so it favours neither outcome.
        """
        if threshold.subject == "cases":
            outcome = result.outcome
            return threshold.minimum if outcome == "errored" else float(outcome == "passed")
        overall = threshold.subject == "overall"
        verdicts = result.scores.values() if overall else [result.scores[threshold.subject]]
        field = "score" if threshold.measure == "avg_score" else "passed"
        values = [threshold.minimum if v.score is None else getattr(v, field) for v in verdicts]
        return sum(values) / len(values)

    def _verdict(self) -> Settled | None:
        # Any one threshold can fail the gate, so the risk is shared; to pass takes all of them.
        pairs = list(zip(self._thresholds, self._bets, strict=True))
        missed = [str(t) for t, bet in pairs if bet.below >= len(pairs) / RISK]
        met = [str(t) for t, bet in pairs if bet.above >= 1 / RISK and str(t) not in missed]
        if missed or len(met) == len(pairs):
            return Settled(self._used, [] if missed else met, missed)
        return None
