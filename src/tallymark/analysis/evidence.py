"""What two runs, and the reruns of the later one, show about one measure of one scorer.

If the agent has not changed, all trials of a case are alike, whichever run they were in. So any of
them could as well have been the baseline's, and everything here counts on that and nothing else.
"""

import math
from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from tallymark.analysis.changes import Changes, Shuffles
from tallymark.analysis.statistics import binomial_tail

ROUNDS = 2
"""How many times every case of a slice may be run again, to measure a drop more closely."""

SAME = 1e-5
"""Scores that are this close are one score, as an embedding's last digits depend on its batch."""

Positions = Sequence[int]
"""The positions of some cases in the current run's dataset."""


class Series(NamedTuple):
    """A case's values of one measure. A rerun that gave no verdict is `None`."""

    before: tuple[float, ...]
    after: tuple[float, ...]
    reruns: tuple[float | None, ...]

    def since(self, rounds: int | None = None) -> tuple[float, ...]:
        """Return the current agent's values: the run's own, and those of the first reruns."""
        if not self.reruns:
            return self.after
        return self.after + tuple(value for value in self.reruns[:rounds] if value is not None)

    @property
    def varies(self) -> bool:
        """Whether the trials of one agent disagree."""
        return len(set(self.before)) > 1 or len(set(self.since())) > 1


class _Cluster(Struct, gc=False):
    """What the cases of one group, or a case with no group, add to the evidence."""

    before: float = 0.0
    after: float = 0.0
    loss: float = 0.0
    unsteady: float = 0.0
    varies: bool = False
    broken: list[int] = []
    gained: list[int] = []
    undecided: list[int] = []
    lookalikes: int = 0
    ways: float = math.inf
    rounds: list[Shuffles] = []


class Evidence:
    """The sums over all cases, or over those of one tag.

    A case is *broken* while it has one value in all of the baseline's trials, and one lower value
    in all trials since. A *lookalike* has as many high trials as the baseline has trials, but they
    are not the baseline's. Lookalikes show how many cases would seem broken by chance.
    """

    def __init__(
        self, scorer: str, measure: str, repeats: tuple[int, int], tag: str | None
    ) -> None:
        self.scorer, self.measure, self.repeats, self.tag = scorer, measure, repeats, tag
        self.tags: dict[str, Evidence] = {}
        self.changes = Changes()
        self.before = self.after = 0.0
        self.rounds = [Shuffles() for _ in range(ROUNDS + 1)]
        """The test of the drop, with none, one and more reruns of every case."""
        self.loss = 0.0
        """What the broken cases have lost."""
        self.varies = False
        self.broken, self.gained, self.undecided = array("I"), array("I"), array("I")
        """Positions. An undecided case is broken or a lookalike, or could yet become one."""
        self.unseen_cases, self.unseen_loss = 0, 0.0
        """The cases that one run did not judge, and the most that they could have lost."""
        self._broken_clusters = self._lookalikes = 0
        self._ways, self._noise = math.inf, 0.0

    def of_tag(self, tag: str) -> "Evidence":
        """Return the evidence on the cases of one tag."""
        if tag not in self.tags:
            self.tags[tag] = Evidence(self.scorer, self.measure, self.repeats, tag)
        return self.tags[tag]

    def add(self, cases: tuple[Series, ...], positions: Sequence[Positions]) -> None:
        """Add clusters that are all alike. `positions` has each case's place in every one."""
        cluster, times = _summarised(cases, self.repeats[0] != self.repeats[1]), len(positions[0])
        self.changes.add(cluster.after - cluster.before, len(cases), times)
        self.before += times * cluster.before
        self.after += times * cluster.after
        self.loss += times * cluster.loss
        self.varies |= cluster.varies
        self._noise += times * cluster.unsteady**2
        for total, one in zip(self.rounds, cluster.rounds, strict=False):
            total.add(one, times)
        for case in cluster.broken:
            self.broken.extend(positions[case])
        for case in cluster.gained:
            self.gained.extend(positions[case])
        if self.tag is None:
            self._broken_clusters += times * bool(cluster.broken)
            self._lookalikes += times * cluster.lookalikes
            self._ways = min(self._ways, cluster.ways)
            for case in cluster.undecided:
                self.undecided.extend(positions[case])

    def add_singles(self, cases: Sequence[tuple[int, float, float]]) -> None:
        """Add cases that have no group and one trial in each run: each position, and both values.

        It does what `add` would, far more quickly for graded scores, where no two cases are alike.
        """
        changes = [
            0.0 if abs(after - before) < SAME else after - before for _, before, after in cases
        ]
        self.changes.add_each(changes)
        self.before += (total := sum(case[1] for case in cases))
        self.after += total + sum(changes)
        self.loss -= sum(change for change in changes if change < 0)
        lost = [case[0] for case, change in zip(cases, changes, strict=True) if change < 0]
        gained = [case[0] for case, change in zip(cases, changes, strict=True) if change > 0]
        self.broken.extend(lost)
        self.gained.extend(gained)
        if self.tag is None:
            undecided = [
                position for position, before, after in cases if before < 1 or after < 1 - SAME
            ]
            self.undecided.extend(undecided)
            self._broken_clusters += len(lost)
            self._lookalikes += len(gained)
            self._ways = 2 if undecided else self._ways

    @property
    def size(self) -> int:
        """How many cases both runs judged."""
        return self.changes.size

    @property
    def has_lookalikes(self) -> bool:
        """Whether any case looks broken but for which of its trials were high."""
        return self._lookalikes > 0

    @property
    def net_loss(self) -> float:
        """What the broken cases have lost, less what the others have surely gained.

        A flaky case is as likely to have risen as to have fallen, and only those that were run
        again have shown themselves. So twice their variance is taken for that of the gain.
        """
        gain = self.changes.total + self.loss
        return self.loss - max(0.0, gain - 2 * math.sqrt(2 * self._noise))

    @property
    def rounds_done(self) -> int:
        """How many times every case has been run again."""
        return max((n for n, one in enumerate(self.rounds) if one.size == self.size), default=0)

    def drop(self, rounds: int) -> float:
        """Return how much the cases have lost in all, by their own trials and some reruns."""
        return self.rounds[rounds].total if rounds else -self.changes.total

    def chance_of_drop(self, rounds: int = 0, sign: int = 1) -> float:
        """Return the one-sided p-value of that drop; or, with a `sign` of -1, of a gain."""
        if rounds == 0 and self.repeats[0] == self.repeats[1]:
            return self.changes.p_value / 2 if sign * self.changes.total < 0 else 1.0
        before, since = self.repeats[0], self.repeats[1] + rounds
        step = 1 / before + 1 / since if self.measure == "pass_rate" else 0.0
        return self.rounds[rounds].chance(sign, step)

    def chance_of_breakage(self) -> float:
        """Return the chance that so many cases would be broken, and not be lookalikes."""
        clusters = self._broken_clusters + self._lookalikes
        return binomial_tail(self._broken_clusters, clusters, 1 / self._ways)


@lru_cache(maxsize=4096)
def _summarised(cases: tuple[Series, ...], are_repeats_unequal: bool) -> _Cluster:
    cluster, placings = _Cluster(), set()
    for number, case in enumerate(cases):
        before, after = _mean(case.before), _mean(case.after)
        cluster.before += before
        cluster.after += after
        if after > before:
            cluster.gained.append(number)
        values, size = case.before + case.since(), len(case.before)
        if len(values) > 2 and case.varies:
            cluster.varies = True
            cluster.unsteady += after - before
        top, low = max(values), min(values)
        highs = values.count(top) if top > low else 0
        if highs > size or low == 1 or highs + values.count(low) < len(values):
            continue
        cluster.undecided.append(number)
        cluster.ways = min(cluster.ways, math.comb(len(values), min(size, len(values) - size, 30)))
        if highs == size == case.before.count(top):
            cluster.broken.append(number)
            cluster.loss += top - low
        elif highs == size:
            placings.add(tuple(place for place, value in enumerate(values) if value == top))
    cluster.lookalikes = len(placings)
    rounds = min(ROUNDS, *(len(case.reruns) for case in cases))
    if rounds or are_repeats_unequal:
        cluster.rounds = [_shuffled(cases, n) for n in range(rounds + 1)]
    return cluster


def _shuffled(cases: tuple[Series, ...], rounds: int) -> Shuffles:
    before = _totals([case.before for case in cases])
    return Shuffles.of(before, _totals([case.since(rounds) for case in cases]), len(cases))


def _totals(cases: list[tuple[float, ...]]) -> list[float]:
    """Add up each case's first trial, then its second, and so on, as a group moves together."""
    trials = range(max(map(len, cases)))
    return [round(sum(c[n] if n < len(c) else _mean(c) for c in cases), 9) for n in trials]


def _mean(values: tuple[float, ...]) -> float:
    return values[0] if len(values) == 1 else math.fsum(values) / len(values)
