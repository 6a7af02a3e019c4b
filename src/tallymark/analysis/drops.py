"""Tells which drops from a baseline are real, and which reruns would settle the others.

There are two tests. One finds a few cases that broke for good, however many others are flaky. The
other finds a drop that is spread over many cases. Both read nothing but stored results, so a gate,
a comparison and a page that are given the same runs come to the same answer.
"""

import math
from collections.abc import Iterable, Mapping
from heapq import nsmallest
from typing import Literal

from msgspec import Struct

from tallymark.analysis.evidence import ROUNDS, Evidence, Positions
from tallymark.core.values import count

# The gate's budget of 5% for false alarms. All scorers, measures and tags share each part.
_SPREAD_WITHOUT_RERUNS = 0.025
_SPREAD = (0.002, 0.003, 0.015)
"""For a spread drop, after each round of reruns."""
_BREAKAGE, _BREAKAGE_LOOKS = 0.01, 5
_RERUNS_OF_A_LONE_CASE = 24
"""An unchanged agent loses a case and fails it that often with a chance of 1.5% at most."""
_PART_OF_TAGS = 0.2

_PROMISING = (0.2, 0.1)
"""A drop whose p-value is over these is not worth another round."""
_RERUNS_TO_TELL = 4
_GAINS_TO_CHECK = 30
_FEW_CASES = 3
_LEAST_ALLOWANCE = 100
_ROUNDING = 1e-7

SPREAD_DROP = "the drop is more than chance"

Wanted = dict[int, int]
"""For the case at each position, how many reruns it should have in all."""


class Finding(Struct, frozen=True):
    """What became of one measure, on all cases or on those of a tag."""

    evidence: Evidence
    state: Literal["real", "unsettled", "none"]
    """Whether it dropped past the tolerance. A gate fails on a drop that is unsettled, too."""
    reason: str = ""
    is_gain: bool = False


class Drops(Struct, frozen=True):
    """All that is known of two runs' differences, which does not depend on a tolerance."""

    measures: list[Evidence]
    cases: Mapping[str | None, Positions]
    """The positions of each tag's cases, and under `None` those of all."""
    reruns: Mapping[int, int]
    """How many reruns the case at each position has had."""


class Assessment:
    """The findings at one tolerance, and the reruns that are wanted next."""

    def __init__(self, drops: Drops, tolerance: float, baselines: int = 1) -> None:
        """The budget for false alarms is split, if the run is held to several `baselines`."""
        self._drops, self._tolerance, self._baselines = drops, tolerance, baselines
        self._spent = sum(drops.reruns.values())
        self._allowance = max(len(drops.cases[None]), _LEAST_ALLOWANCE)
        self._tests = _distinct(drops.measures, 1)
        self._tag_tests = _distinct((t for one in drops.measures for t in one.tags.values()), 3)
        moving = _distinct((one for one in drops.measures if one.measure == "pass_rate"), 1)
        self._deepest = _RERUNS_OF_A_LONE_CASE * baselines * min(max(moving, 1), 4)
        self._steps: dict[int, list[tuple[Positions, int]]] = {}
        """By urgency, cases and how many reruns they should have."""
        self.findings: list[Finding] = []
        for measure in drops.measures:
            slices = [one for one in (measure, *measure.tags.values()) if one.size]
            breakage = self._breakage(measure, slices)
            self.findings += [self._finding(one, measure, breakage) for one in slices]

    def allowed(self, evidence: Evidence, size: int | None = None) -> float:
        """Return how much the cases may lose in all. A tag's is rounded up to a whole case."""
        size = size or evidence.size
        cases = self._tolerance * size
        return (cases if evidence.tag is None else math.ceil(cases - 1e-9)) + _ROUNDING

    @property
    def has_real_drop(self) -> bool:
        """Whether the gate fails, whatever more reruns would show."""
        return any(finding.state == "real" for finding in self.findings)

    def wanted(self) -> Wanted:
        """Return the next round of reruns. After a real drop, only lost cases are told apart."""
        urgency, wanted = 0 if self.has_real_drop else min(self._steps, default=0), Wanted()
        for positions, target in self._steps.get(urgency, ()):
            for position in positions:
                if self._drops.reruns.get(position, 0) < target:
                    wanted[position] = max(target, wanted.get(position, 0))
        return wanted

    def _breakage(self, measure: Evidence, slices: list[Evidence]) -> str:
        """Tell whether the cases that seem broken are so, and ask for the reruns that would tell.

        Lost cases go first, as most are flaky and show it at once. Only if some stay broken is it
        worth finding how many would by chance, which takes rerunning the other failing cases.
        """
        exposed = [one for one in slices if one.loss > self.allowed(one)]
        if not exposed:
            return "none"
        looks = _BREAKAGE_LOOKS if self._spent else 1
        risk = _BREAKAGE / (looks * max(self._tests, 1) * self._baselines)
        is_real = measure.chance_of_breakage() < risk
        lost, others = measure.broken, measure.undecided
        depth, is_few = self._depth(lost), len(lost) <= _FEW_CASES
        can_afford = is_few or self._spent < 2 * self._allowance
        if depth == 0 or (
            depth < _RERUNS_TO_TELL and (is_few or self._spent < self._allowance / 2)
        ):
            self._want(0, lost, _RERUNS_TO_TELL)
            return "real" if is_real else "unsettled"
        offset = [one for one in exposed if one.net_loss <= self.allowed(one)]
        gains = [position for one in offset for position in nsmallest(_GAINS_TO_CHECK, one.gained)]
        is_asking = self._spent < 3 * self._allowance and self._want(2, gains, _RERUNS_TO_TELL)
        if is_real or len(offset) == len(exposed):
            return "real" if is_real else "none"
        if can_afford and self._want(1, lost, min(self._deepest, 4 * self._depth(others) + 8)):
            return "unsettled"
        if self._spent < (3 if measure.has_lookalikes else 1) * self._allowance:
            is_asking |= self._want(3, others, _RERUNS_OF_A_LONE_CASE)
        if not measure.has_lookalikes and can_afford:
            is_asking |= self._want(4, lost, self._deepest)
        return "unsettled" if is_asking else "none" if measure.has_lookalikes else "real"

    def _finding(self, evidence: Evidence, whole: Evidence, breakage: str) -> Finding:
        allowed, rounds = self.allowed(evidence), evidence.rounds_done
        if evidence.tag is None:
            tests, part = self._tests, 1 - _PART_OF_TAGS * bool(self._tag_tests)
        else:
            tests, part = self._tag_tests, _PART_OF_TAGS
        share = part / (max(tests, 1) * self._baselines)
        risks = _SPREAD[: rounds + 1] if self._spent else (_SPREAD_WITHOUT_RERUNS,)
        chances = [evidence.chance_of_drop(n) for n in range(len(risks))]
        is_past = evidence.drop(rounds) > allowed
        is_spread = any(p < risk * share for p, risk in zip(chances, risks, strict=True))
        is_open = is_past and rounds < ROUNDS and chances[-1] < _PROMISING[rounds] * share
        if is_open:
            self._want(5, self._drops.cases[evidence.tag], rounds + 1)
        is_checked = self._depth(whole.broken) > 0
        if breakage == "real" and evidence.net_loss > allowed and (is_checked or not is_spread):
            return Finding(
                evidence, "real", f"{count(len(evidence.broken), 'case')} broke for good"
            )
        if is_past and is_spread:
            return Finding(evidence, "real", SPREAD_DROP)
        # A drop that may be chance fails a tag only if it would have failed all cases together.
        allowed = max(allowed, self._tolerance * whole.size)
        if is_checked:
            is_suspect = breakage == "unsettled" and evidence.net_loss > allowed
        else:
            is_blind = self._spent > 0 or not whole.varies
            is_suspect = breakage == "unsettled" and is_blind and evidence.drop(0) > allowed
        if is_suspect or (self._spent and is_open and evidence.drop(rounds) > allowed):
            return Finding(evidence, "unsettled", "the drop may be chance, and is not settled")
        is_gain = evidence.chance_of_drop(0, -1) < _SPREAD_WITHOUT_RERUNS / max(tests, 1)
        is_chance = evidence.drop(0) > allowed and (self._spent or whole.varies)
        return Finding(evidence, "none", "the drop is within chance" * bool(is_chance), is_gain)

    def _depth(self, positions: Positions) -> int:
        """Return the fewest reruns that any of some cases has had."""
        reruns = self._drops.reruns
        if positions and not reruns:
            return 0
        return min((reruns.get(position, 0) for position in positions), default=self._deepest)

    def _want(self, urgency: int, positions: Positions, most: int) -> bool:
        """Ask for a step towards `most` reruns of each case, and tell whether any is missing."""
        if (depth := self._depth(positions)) < most:
            step = (positions, min(most, depth + max(1, depth // 2)))
            self._steps.setdefault(urgency, []).append(step)
        return depth < most


def _distinct(measures: Iterable[Evidence], fewest_moves: int) -> int:
    """Count the tests that could raise an alarm. Those that saw the same changes count once."""
    seen = (one for one in measures if one.changes.moves >= fewest_moves)
    return len(
        {(one.tag, one.size, round(one.changes.total, 9), one.changes.moves) for one in seen}
    )
