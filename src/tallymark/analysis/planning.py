"""The reruns that a run has had, and those that its gate asks for next."""

from collections.abc import Mapping
from enum import IntEnum

from tallymark.analysis.evidence import Positions

_LEAST_ALLOWANCE = 100

Wanted = dict[int, int]
"""For the case at each position, how many reruns with verdicts it should have in all."""


class Step(IntEnum):
    """The reasons to run cases again, in the order in which they are taken."""

    TELL_BROKEN_FROM_FLAKY = 0
    ANSWER_ERRORED = 1
    CONFIRM_LOSSES = 2
    CONFIRM_GAINS = 3
    LOOK_FOR_LOOKALIKES = 4
    CONFIRM_LONE_LOSS = 5
    MEASURE_DROP = 6


class Plan:
    """Takes the tests' requests for reruns, and makes the next round of the most urgent ones."""

    def __init__(self, done: Mapping[int, int], cases: int) -> None:
        """`done` has how many reruns with verdicts the case at each position has had."""
        self._done, self._allowance = done, max(cases, _LEAST_ALLOWANCE)
        self._requests: dict[Step, list[tuple[Positions, int]]] = {}
        self.spent = sum(done.values()) / self._allowance
        """The reruns so far, in units of one run's calls."""

    def price(self, cases: int, reruns: float) -> float:
        """Return what some reruns of some cases would add to `spent`."""
        return cases * reruns / self._allowance

    def fewest(self, positions: Positions) -> float:
        """Return the fewest reruns that any of some cases has had; with no cases, infinity."""
        if positions and not self._done:
            return 0
        return min((self._done.get(position, 0) for position in positions), default=float("inf"))

    def ask(self, step: Step, positions: Positions, reruns: int, *, at_once: bool = False) -> bool:
        """Ask that some cases have so many reruns, and tell whether any has fewer.

        They get there by rounds, as each round may show that the rest is not needed.
        """
        if (fewest := self.fewest(positions)) >= reruns:
            return False
        target = reruns if at_once else min(reruns, int(fewest + max(1, fewest // 2)))
        self._requests.setdefault(step, []).append((positions, target))
        return True

    def next_round(self, is_decided: bool) -> Wanted:
        """Return the next round. Once the gate `is_decided`, only lost cases are told apart."""
        first, wanted = Step.TELL_BROKEN_FROM_FLAKY, Wanted()
        step = first if is_decided else min(self._requests, default=first)
        for positions, target in self._requests.get(step, ()):
            for position in positions:
                if self._done.get(position, 0) < target:
                    wanted[position] = max(target, wanted.get(position, 0))
        return wanted
