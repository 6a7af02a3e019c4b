"""Tells which drops from a baseline are real, and which reruns would settle the others.

There are two tests. One finds a few cases that broke for good, however many others are flaky. The
other finds a drop that is spread over many cases. Both read nothing but stored results, so a gate,
a comparison and a page that are given the same runs come to the same answer.
"""

from collections.abc import Iterable, Mapping
from heapq import nsmallest
from typing import Literal

from msgspec import Struct

from tallymark.analysis.evidence import LOOKS, Evidence, Positions, allowed_loss
from tallymark.analysis.planning import Plan, Step, Wanted
from tallymark.core.values import count

# The gate's budget of 5% for false alarms. All scorers, measures and tags share each part.
_SPREAD_WITHOUT_RERUNS = 0.025
_SPREAD = (0.001, 0.002, 0.014, 0.008)
"""For a spread drop, at each of the `LOOKS`."""
_BREAKAGE, _BREAKAGE_LOOKS = 0.01, 5
_LONE_LOSS_RERUNS = 24
"""An unchanged agent has a lone loss that lasts so long with a chance of 1.5% at most."""
_PART_OF_TAGS = 0.2

_PROMISING = (0.2, 0.1, 0.1)
"""A drop whose p-value is over these is not worth the next look."""
_RERUNS_TO_TELL, _RERUNS_OF_A_STILL_SUITE = 4, 3
_GAINS_TO_CHECK, _FEW_CASES = 30, 3
# In units of one run's calls, how far each kind of rerun may take the total.
_TO_TELL, _TO_SEARCH_A_STILL_SUITE, _TO_CONFIRM, _TO_SEARCH = 0.5, 1, 2, 3

SPREAD_DROP = "the drop is more than chance"
State = Literal["real", "unsettled", "none"]


class Finding(Struct, frozen=True):
    """What became of one measure, on all cases or on those of a tag."""

    evidence: Evidence
    state: State
    """Whether it dropped past the tolerance. A gate fails on a drop that is unsettled, too."""
    reason: str = ""
    is_gain: bool = False


class Drops(Struct, frozen=True):
    """All that is known of two runs' differences, which does not depend on a tolerance."""

    measures: list[Evidence]
    cases: Mapping[str | None, Positions]
    """The positions of each tag's cases, and under `None` those of all."""
    reruns: Mapping[int, int]
    """How many reruns with verdicts the case at each position has had."""
    unanswered: Positions
    """The cases that the baseline passed, and that have had nothing but errors since."""


class Assessment:
    """The findings at one tolerance, and the reruns that are wanted next."""

    def __init__(
        self, drops: Drops, tolerance: float, baselines: int, will_rerun: bool = False
    ) -> None:
        """The budget for false alarms is split, if the run is held to several `baselines`."""
        self._drops, self._tolerance, self._baselines = drops, tolerance, baselines
        self._plan = Plan(drops.reruns, len(drops.cases[None]))
        self._has_reruns = will_rerun or self._plan.spent > 0
        self._tests = _distinct(drops.measures, fewest_moves=1)
        tags = [tag for measure in drops.measures for tag in measure.tags.values()]
        self._tag_tests = _distinct(tags, fewest_moves=2)
        self._plan.ask(Step.ANSWER_ERRORED, drops.unanswered, 1)
        self._is_checked = {one: self._plan.fewest(one.broken) > 0 for one in drops.measures}
        """For each measure, whether every case that seems broken has been run again."""
        self.findings: list[Finding] = []
        for measure in drops.measures:
            slices = [one for one in (measure, *measure.tags.values()) if one.size]
            breakage = self._breakage(measure, slices)
            self.findings += [self._finding(one, measure, breakage) for one in slices]

    @property
    def has_real_drop(self) -> bool:
        """Whether the gate fails, whatever more reruns would show."""
        return any(finding.state == "real" for finding in self.findings)

    def wanted(self) -> Wanted:
        """Return the next round of reruns. There is none once the gate is settled."""
        return self._plan.next_round(self.has_real_drop)

    def _allowed(self, evidence: Evidence) -> float:
        return allowed_loss(self._tolerance, evidence.size, evidence.tag)

    def _share(self, evidence: Evidence) -> float:
        """Return one test's part of a risk."""
        if evidence.tag is not None:
            return _PART_OF_TAGS / (max(self._tag_tests, 1) * self._baselines)
        return (1 - _PART_OF_TAGS * bool(self._tag_tests)) / (max(self._tests, 1) * self._baselines)

    def _has_too_many_broken(self, evidence: Evidence) -> bool:
        risk = _BREAKAGE / (_BREAKAGE_LOOKS if self._has_reruns else 1)
        return evidence.chance_of_breakage() < risk * self._share(evidence)

    def _breakage(self, measure: Evidence, slices: list[Evidence]) -> State:
        """Tell whether the cases that seem broken are so, and ask for the reruns that would tell.

        Lost cases go first, as most are flaky and show it at once. Only if some stay broken is it
        worth finding how many would by chance, which takes rerunning the other failing cases.
        """
        plan, lost = self._plan, measure.broken
        at_risk = [one for one in slices if one.loss > self._allowed(one)]
        if not at_risk:
            return "none"
        is_real = self._has_too_many_broken(measure)
        to_tell = _RERUNS_TO_TELL if len(lost) <= _FEW_CASES or plan.spent < _TO_TELL else 1
        if plan.ask(Step.TELL_BROKEN_FROM_FLAKY, lost, to_tell):
            return "real" if is_real else "unsettled"
        made_up = [one for one in at_risk if one.net_loss <= self._allowed(one)]
        if plan.spent < _TO_SEARCH:
            gains = [at for one in made_up for at in nsmallest(_GAINS_TO_CHECK, one.gained)]
            plan.ask(Step.CONFIRM_GAINS, gains, _RERUNS_TO_TELL)
        if is_real or len(made_up) == len(at_risk):
            return "real" if is_real else "none"
        return self._search(measure)

    def _search(self, measure: Evidence) -> State:
        """Look for lookalikes, which tell whether so many broken cases can be chance.

        A loss that no lookalike matches is real on its own. So that many scorers do not multiply
        that risk, the pass rates of all of them are searched together, and so are their averages.
        """
        plan, lost, most = self._plan, measure.broken, _LONE_LOSS_RERUNS * self._baselines
        family = self._family(measure)
        is_lone = self._is_lone(measure)
        is_still = max(one.widest_variation for one in family) < measure.largest_loss / 4
        others = [at for one in (family if is_lone else [measure]) for at in one.undecided]
        searched = plan.fewest(others)
        can_confirm = measure.broken_clusters <= _FEW_CASES or plan.spent < _TO_CONFIRM
        # A few broken groups can be many cases, whose own reruns are no part of the search.
        spent = plan.spent - plan.price(len(lost), plan.fewest(lost)) * can_confirm
        # The lost cases are few, so they stay well ahead: the search ends if they clear.
        if can_confirm and plan.ask(Step.CONFIRM_LOSSES, lost, int(min(most, 4 * searched + 8))):
            return "unsettled"
        if is_still and searched < _RERUNS_OF_A_STILL_SUITE:
            can_search = True
        else:
            can_search = spent < (_TO_SEARCH_A_STILL_SUITE if is_still else _TO_SEARCH)
        if can_search and plan.ask(Step.LOOK_FOR_LOOKALIKES, others, most):
            return "unsettled"
        if not (is_lone and (is_still or searched >= most)):
            return "none"
        return (
            "unsettled" if can_confirm and plan.ask(Step.CONFIRM_LONE_LOSS, lost, most) else "real"
        )

    def _family(self, measure: Evidence) -> list[Evidence]:
        return [one for one in self._drops.measures if one.measure == measure.measure]

    def _is_lone(self, measure: Evidence) -> bool:
        rival = max(one.largest_lookalike for one in self._family(measure))
        return rival < measure.largest_loss / 2

    def _finding(self, evidence: Evidence, whole: Evidence, breakage: State) -> Finding:
        allowed, is_checked = self._allowed(evidence), self._is_checked[whole]
        spread = self._spread(evidence)
        if evidence.net_loss > allowed and (is_checked or spread != "real"):
            if breakage == "real" or self._has_too_many_broken(evidence):
                return Finding(
                    evidence, "real", f"{count(len(evidence.broken), 'case')} broke for good"
                )
        if spread == "real":
            return Finding(evidence, "real", SPREAD_DROP)
        # A drop that may be chance fails a tag only if it would have failed all cases together.
        allowed = max(allowed, self._tolerance * whole.size)
        has_dropped = evidence.drop(0) > allowed
        if self._has_reruns:
            is_lost = has_dropped or (is_checked and evidence.net_loss > allowed)
            is_in_doubt = (breakage == "unsettled" and is_lost) or (
                spread == "unsettled" and has_dropped
            )
        elif (
            whole.varies
        ):  # Repeats have measured the noise, but may be too few to judge a lone loss.
            is_lone = whole.ways >= 20 and self._is_lone(whole)
            is_in_doubt = is_lone and evidence.net_loss > allowed
        else:
            is_in_doubt = has_dropped
        if is_in_doubt:
            return Finding(evidence, "unsettled", "the drop may be chance, and is not settled")
        tests = self._tests if evidence.tag is None else self._tag_tests
        is_gain = evidence.chance_of_drop(0, -1) < _SPREAD_WITHOUT_RERUNS / max(tests, 1)
        return Finding(evidence, "none", "the drop is within chance" * has_dropped, is_gain)

    def _spread(self, evidence: Evidence) -> State:
        """Test the drop in the mean, and ask for the next look at it if that is worth its cost."""
        look, share = evidence.last_look, self._share(evidence)
        if evidence.drop(look) <= self._allowed(evidence):
            return "none"
        risks = _SPREAD[: look + 1] if self._has_reruns else (_SPREAD_WITHOUT_RERUNS,)
        chances = [evidence.chance_of_drop(number) for number in range(len(risks))]
        if any(chance < risk * share for chance, risk in zip(chances, risks, strict=True)):
            return "real"
        if look + 1 == len(LOOKS) or chances[-1] >= _PROMISING[look] * share:
            return "none"
        cases, reruns = self._drops.cases[evidence.tag], LOOKS[look + 1]
        if reruns == LOOKS[-1]:
            cases = evidence.imperfect
            if self._plan.price(len(cases), reruns - LOOKS[look]) > _TO_CONFIRM:
                return "none"
        return (
            "unsettled"
            if self._plan.ask(Step.MEASURE_DROP, cases, reruns, at_once=True)
            else "none"
        )


def _distinct(measures: Iterable[Evidence], fewest_moves: int) -> int:
    """Count the tests that could raise an alarm. Those that saw the same changes count once."""
    seen = (one for one in measures if one.changes.moves >= fewest_moves)
    return len(
        {(one.tag, one.size, round(one.changes.total, 9), one.changes.moves) for one in seen}
    )
