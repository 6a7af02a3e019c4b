"""Turns pairs of cases into evidence. Cases whose verdicts are alike are taken together."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from tallymark.analysis.drops import Drops
from tallymark.analysis.evidence import Evidence, Positions, Series
from tallymark.analysis.pairing import Row, Verdict, settings_in, verdicts_in
from tallymark.core.run import is_same_scorer
from tallymark.core.totals import cluster_of

_SAME = 1e-5
_MOST_PATTERNS = 5000
"""Graded scores make every case differ, so patterns are added up and forgotten in batches."""


class CasePattern:
    """The tags of a case and its verdicts in both runs, which many cases may have in common."""

    def __init__(self, names: Sequence[str], then: Row, now: Row) -> None:
        self.tags = now.tags if then.tags == now.tags else tuple({*then.tags, *now.tags})
        self.before, self.after = verdicts_in(then.scores), verdicts_in(now.scores)
        reruns = verdicts_in(tuple(rerun.scores for rerun in now.reruns)) or [()] * len(names)
        self.series: list[Series | None] = []
        """For each scorer, its passes and then its scores; or `None` if a run has no verdict."""
        for verdicts in zip(self.before, self.after, reruns, strict=True):
            self.series += _series(*verdicts)
        self.moves = [0 if passes is None else _move(passes) for passes in self.series[::2]]
        self.down = [name for name, move in zip(names, self.moves, strict=True) if move < 0]
        self.up = [name for name, move in zip(names, self.moves, strict=True) if move > 0]
        self.is_unpaired = None in self.series and any(
            _has_score(old) != _has_score(new)
            for old, new in zip(self.before, self.after, strict=True)
        )
        self.is_notable = bool(self.down or self.up or self.is_unpaired)
        self.status = self._status() if self.down else None
        self.positions = array("I")
        """The cases that have this pattern and are in no group."""
        self.cases = 0

    def _status(self) -> Literal["broken", "flaky"] | None:
        lost = [
            one for one, move in zip(self.series[::2], self.moves, strict=True) if one and move < 0
        ]
        if any(not one.varies and len(one.since()) > 1 for one in lost):
            return "broken"
        return "flaky" if all(one.varies for one in lost) else None


class Gatherer:
    """Takes the cases of two runs, and has their `drops` once it is closed."""

    def __init__(self, names: Sequence[str], repeats: tuple[int, int]) -> None:
        self._names = names
        measures = ("pass_rate", "avg_score")
        self._measures = [Evidence(name, one, repeats, None) for name in names for one in measures]
        self._graded: set[str] = set()
        self._patterns: dict[Any, CasePattern] = {}
        self._groups = defaultdict[str, list[tuple[CasePattern, Positions]]](list)
        self._cases = defaultdict[str | None, "array[int]"](lambda: array("I"))
        self._reruns: dict[int, int] = {}
        self.drops = Drops([], self._cases, self._reruns)
        self.moves = Counter[Any]()
        """By scorer, tag, and -1 or 1: how many cases pass less often, or more often."""
        self.changed_scorers: set[str] = set()

    def add(self, then: Row, now: Row) -> CasePattern:
        """Add a case that both runs have."""
        key = (then.scores, now.scores, then.tags, now.tags, now.reruns)
        if (pattern := self._patterns.get(key)) is None:
            if len(self._patterns) == _MOST_PATTERNS:
                self._add_patterns()
            pattern = self._patterns[key] = CasePattern(self._names, then, now)
        pattern.cases += 1
        if now.reruns:
            self._reruns[now.index] = len(now.reruns)
        if now.fields and (group := cluster_of(now)):
            self._groups[group].append((pattern, (now.index,)))
        else:
            pattern.positions.append(now.index)
        return pattern

    def add_lost(self, then: Row) -> None:
        """Add a case of the baseline that was removed or edited since."""
        for passes, verdicts in zip(self._measures[::2], verdicts_in(then.scores), strict=True):
            _add_unseen(passes, then.tags, verdicts, (), 1)

    def close(self) -> None:
        """Add up what is left. An average of 0s and 1s is the pass rate, and is left out."""
        self._add_patterns()
        for members in self._groups.values():
            self._add_clusters(members)
        self._groups.clear()
        for one in self._measures:
            if one.measure == "pass_rate" or one.scorer in self._graded:
                self.drops.measures.append(one)

    def _add_patterns(self) -> None:
        for pattern in self._patterns.values():
            if pattern.positions:
                self._add_clusters([(pattern, pattern.positions)])
            for number, name in enumerate(self._names):
                before, after = pattern.before[number], pattern.after[number]
                if (passes := pattern.series[2 * number]) is None:
                    _add_unseen(
                        self._measures[2 * number], pattern.tags, before, after, pattern.cases
                    )
                    continue
                if passes != pattern.series[2 * number + 1]:
                    self._graded.add(name)
                old, new = settings_in(before), settings_in(after)
                if old != new and not is_same_scorer({"code": old}, {"code": new}):
                    self.changed_scorers.add(name)
                for tag in (None, *pattern.tags) if pattern.moves[number] else ():
                    self.moves[name, tag, pattern.moves[number]] += pattern.cases
        self._patterns.clear()

    def _add_clusters(self, members: list[tuple[CasePattern, Positions]]) -> None:
        """Add one group; or, given a single pattern, each of its cases as a cluster of its own."""
        slices: dict[str | None, list[tuple[CasePattern, Positions]]] = {None: members}
        for member in members:
            for tag in member[0].tags:
                slices.setdefault(tag, []).append(member)
        for tag, some in slices.items():
            for _, positions in some:
                self._cases[tag].extend(positions)
            for number, measure in enumerate(self._measures):
                judged = [(one, at) for p, at in some if (one := p.series[number]) is not None]
                if judged:
                    cases, places = zip(*judged, strict=True)
                    (measure if tag is None else measure.of_tag(tag)).add(cases, places)


def _series(*sides: Sequence[Verdict]) -> list[Series | None]:
    before, after = ([v for v in side if v.score is not None] for side in sides[:2])
    if not (before and after):
        return [None, None]
    every = (before, after, sides[2])
    passes: Any = (tuple(None if v.score is None else +v.passed for v in side) for side in every)
    seen: list[float] = []

    def level(score: float | None) -> float | None:
        """An embedding's last digits depend on its batch, so scores that close are one score."""
        for other in () if score is None else seen:
            if abs(other - score) < _SAME:  # type: ignore[operator]
                return other
        seen.extend(() if score is None else (score,))
        return score

    scores: Any = (tuple([level(verdict.score) for verdict in side]) for side in every)
    return [Series(*passes), Series(*scores)]


def _move(passes: Series) -> int:
    change = sum(passes.after) * len(passes.before) - sum(passes.before) * len(passes.after)
    return (change > 0) - (change < 0)


def _has_score(verdicts: Sequence[Verdict]) -> bool:
    return any(verdict.score is not None for verdict in verdicts)


def _add_unseen(
    passes: Evidence,
    tags: Sequence[str],
    old: Sequence[Verdict],
    new: Sequence[Verdict],
    times: int,
) -> None:
    """Add cases that one run has no verdict on, as if they had lost all that they could."""
    before, after = ([v.passed for v in side if v.score is not None] for side in (old, new))
    loss = sum(before) / len(before) if before else 0.0
    if after and any(verdict.errored for verdict in old):
        loss = 1 - sum(after) / len(after)
    for evidence in (passes, *map(passes.of_tag, tags)) if loss else ():
        evidence.unseen_cases += times
        evidence.unseen_loss += times * loss
