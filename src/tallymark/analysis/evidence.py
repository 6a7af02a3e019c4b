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

LOOKS = (0, 1, 2, 12)
"""After how many reruns of every case a drop is tested. The last leaves out the perfect cases."""

SAME = 1e-5
"""Scores that are this close are one score, as an embedding's last digits depend on its batch."""

Positions = Sequence[int]
"""The positions of some cases in the current run's dataset."""


def allowed_loss(tolerance: float, cases: int, tag: str | None) -> float:
    """Return how much some cases may lose in all. A tag's is rounded up to a whole case."""
    return (tolerance * cases if tag is None else math.ceil(tolerance * cases - 1e-9)) + 1e-7


class Series(NamedTuple):
    """A case's values of one measure. A rerun that gave no verdict is `None`."""

    before: tuple[float, ...]
    after: tuple[float, ...]
    reruns: tuple[float | None, ...]
    usual: float | None = None
    """What most of the baseline's own reruns gave, if its trials had bad luck and gave less."""

    @property
    def is_under_usual(self) -> bool:
        """Whether the baseline failed it by bad luck only, and every trial since is as low."""
        return self.usual is not None and max(self.since()) <= max(self.before)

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
    bad_luck: float = 0.0
    has_outstanding_baseline: bool = False
    flaky_change: float = 0.0
    variation: float = 0.0
    broken: list[int] = []
    gained: list[int] = []
    undecided: list[int] = []
    lookalikes: dict[tuple[int, ...], float] = {}
    """For the places of each set of high trials, how far they stand above the rest."""
    ways: float = math.inf
    looks: list[Shuffles] = []
    is_imperfect: bool = False


class Evidence:
    """The sums over all cases, or over those of one tag.

    A case is *broken* while the baseline's trials stand well above all trials since. In a
    *lookalike*, as many trials stand above the rest, but they are not the baseline's. Lookalikes
    show how many cases would seem broken by chance.
    """

    def __init__(
        self, scorer: str, measure: str, repeats: tuple[int, int], tag: str | None
    ) -> None:
        self.scorer, self.measure, self.repeats, self.tag = scorer, measure, repeats, tag
        self.tags: dict[str, Evidence] = {}
        self.changes = Changes()
        self.before = self.after = 0.0
        self.looks = [Shuffles() for _ in LOOKS]
        self.loss = 0.0
        """What the broken cases have lost."""
        self.largest_loss = self.largest_lookalike = self.widest_variation = 0.0
        """Each is that of one cluster. A variation is between the trials of one agent."""
        self.ways = math.inf
        """In how many ways, at the least, an undecided case's high trials could be placed."""
        self.imperfect = array("I")
        self.broken, self.gained, self.undecided = array("I"), array("I"), array("I")
        """Positions. An undecided case is broken or a lookalike, or could yet become one."""
        self.unseen_cases, self.unseen_loss = 0, 0.0
        """The cases that one run did not judge, and the most that they could have lost."""
        self.broken_clusters = self._lookalikes = 0
        self._noise = self._bad_luck = 0.0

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
        self._noise += times * cluster.flaky_change**2
        self._bad_luck += times * cluster.bad_luck
        self.broken_clusters += times * cluster.has_outstanding_baseline
        self._lookalikes += times * len(cluster.lookalikes)
        self.ways = min(self.ways, cluster.ways)
        self.largest_loss = max(self.largest_loss, cluster.loss)
        self.largest_lookalike = max([self.largest_lookalike, *cluster.lookalikes.values()])
        self.widest_variation = max(self.widest_variation, cluster.variation)
        for total, one in zip(self.looks, cluster.looks, strict=False):
            total.add(one, times)
        for case in cluster.broken:
            self.broken.extend(positions[case])
        for case in cluster.gained:
            self.gained.extend(positions[case])
        for case in cluster.undecided if self.tag is None else ():
            self.undecided.extend(positions[case])
        for places in positions if cluster.is_imperfect else ():
            self.imperfect.extend(places)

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
        self.broken_clusters += len(lost)
        self._lookalikes += len(gained)
        self.largest_loss = max(self.largest_loss, -min(changes, default=0))
        self.largest_lookalike = max([self.largest_lookalike, *changes])
        undecided = [
            position for position, before, after in cases if before < 1 or after < 1 - SAME
        ]
        self.undecided.extend(undecided if self.tag is None else ())
        self.ways = 2 if undecided else self.ways

    @property
    def size(self) -> int:
        """How many cases both runs judged."""
        return self.changes.size

    @property
    def varies(self) -> bool:
        """Whether the trials of one agent disagree on any case."""
        return self.widest_variation > 0

    @property
    def net_loss(self) -> float:
        """What the broken cases have lost, less what the others have surely gained.

        A flaky case is as likely to have risen as to have fallen, and only those that were run
        again have shown themselves. So twice their variance is taken for that of the gain. What
        the baseline lost by bad luck, as its own reruns showed, is no gain at all.
        """
        gain = self.changes.total + self.loss - self._bad_luck
        return self.loss - max(0.0, gain - 2 * math.sqrt(2 * self._noise))

    @property
    def last_look(self) -> int:
        """The number of the last of the `LOOKS` that every case has the reruns for."""
        return max((n for n, one in enumerate(self.looks) if one.size == self.size), default=0)

    def drop(self, look: int) -> float:
        """Return how much the cases have lost in all, by their own trials and a look's reruns."""
        return self.looks[look].total if look else -self.changes.total

    def chance_of_drop(self, look: int = 0, sign: int = 1) -> float:
        """Return the one-sided p-value of that drop; or, with a `sign` of -1, of a gain."""
        if look == 0 and self.repeats[0] == self.repeats[1]:
            return self.changes.p_value / 2 if sign * self.changes.total < 0 else 1.0
        before, since = self.repeats[0], self.repeats[1] + LOOKS[look]
        # With many reruns, the means take so many values that they need no correction.
        is_coarse = self.measure == "pass_rate" and look + 1 < len(LOOKS)
        return self.looks[look].chance(sign, (1 / before + 1 / since) * is_coarse)

    def chance_of_breakage(self) -> float:
        """Return the chance that so many cases would be broken, and not be lookalikes."""
        clusters = self.broken_clusters + self._lookalikes
        return binomial_tail(self.broken_clusters, clusters, 1 / self.ways)


@lru_cache(maxsize=4096)
def _summarised(cases: tuple[Series, ...], are_repeats_unequal: bool) -> _Cluster:
    cluster = _Cluster()
    for number, case in enumerate(cases):
        _add_case(cluster, number, case)
    done = min(len(case.reruns) for case in cases)
    if done or are_repeats_unequal:
        cluster.looks = [_shuffled(cases, reruns) for reruns in LOOKS[:-1] if reruns <= done]
    if done >= LOOKS[-2]:
        # Leaving out the cases that have been perfect so far can only favour the current agent.
        cluster.is_imperfect = any(min(one.before + one.since(LOOKS[-2])) < 1 for one in cases)
        if done >= LOOKS[-1] or not cluster.is_imperfect:
            cluster.looks.append(_shuffled(cases, LOOKS[-1 if cluster.is_imperfect else -2]))
    return cluster


def _add_case(cluster: _Cluster, number: int, case: Series) -> None:
    before, after, since = _mean(case.before), _mean(case.after), case.since()
    cluster.before += before
    cluster.after += after
    cluster.gained += [number] * (after > (case.usual or before))
    variation = max(max(case.before) - min(case.before), max(since) - min(since))
    cluster.variation += variation
    values, size = case.before + since, len(case.before)
    ranked = sorted(values, reverse=True)
    gap, spread = ranked[size - 1] - ranked[size], ranked[size] - ranked[-1]
    # Where scores take many values, one often lies as far from the rest as they do from each other.
    margin = max(spread, ranked[0] - ranked[size - 1]) * (1 if len(set(ranked[size:])) <= 2 else 3)
    stands_out = gap > 0 and gap >= margin - 1e-9
    if stands_out or (ranked[size] < 1 and ranked[size] + spread <= 1 + 1e-9):
        cluster.undecided.append(number)
        cluster.ways = min(cluster.ways, math.comb(len(values), min(size, len(since), 30)))
    if stands_out and min(case.before) > max(since):
        cluster.broken.append(number)
        cluster.loss += before - after
        cluster.has_outstanding_baseline = True
        return
    if case.usual is not None:
        cluster.bad_luck += case.usual - before
        # Reruns favour passes, so no lookalike is a fair match. It can only be a lone loss.
        if case.is_under_usual and case.usual - max(since) >= 3 * variation:
            cluster.broken.append(number)
            cluster.loss += case.usual - after
            return
    cluster.flaky_change += (after - before) * (variation > 0)
    if stands_out:
        places = tuple(place for place, value in enumerate(values) if value > ranked[size])
        cluster.lookalikes[places] = cluster.lookalikes.get(places, 0.0) + gap


def _shuffled(cases: tuple[Series, ...], rounds: int) -> Shuffles:
    before = _totals([case.before for case in cases])
    return Shuffles.of(before, _totals([case.since(rounds) for case in cases]), len(cases))


def _totals(cases: list[tuple[float, ...]]) -> list[float]:
    """Add up each case's first trial, then its second, and so on, as a group moves together."""
    trials = range(max(map(len, cases)))
    return [round(sum(c[n] if n < len(c) else _mean(c) for c in cases), 9) for n in trials]


def _mean(values: tuple[float, ...]) -> float:
    return values[0] if len(values) == 1 else math.fsum(values) / len(values)
