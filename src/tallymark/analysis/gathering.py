"""Turns pairs of cases into evidence. Cases whose verdicts are alike are taken together."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Literal

from msgspec.structs import astuple

from tallymark.analysis.drops import Drops
from tallymark.analysis.evidence import SAME, Evidence, Positions, Series
from tallymark.analysis.pairing import Row, Verdict, has_error, settings_of, verdicts_in
from tallymark.core.run import is_same_scorer
from tallymark.core.totals import cluster_of

_MANY_PATTERNS = 100
"""Graded scores make every case differ. Past this many patterns, they are kept out of them."""
_BATCH = 5000


class CasePattern:
    """The tags of a case and its verdicts in both runs, which many cases may have in common."""

    def __init__(self, names: Sequence[str], then: Row, now: Row) -> None:
        self.tags = now.tags if then.tags == now.tags else tuple({*then.tags, *now.tags})
        self.before, self.after = verdicts_in(then.scores), verdicts_in(now.scores)
        whole = [rerun.scores for rerun in now.reruns if not has_error(rerun.scores)]
        if whole and not all(map(_is_answered, self.after)):
            # The run's own trials all erred, so the first rerun takes their place.
            pairs = zip(self.after, verdicts_in(whole.pop(0)), strict=True)
            self.after = [own if _is_answered(own) else stand_in for own, stand_in in pairs]
        self.reruns = len(whole)
        """A rerun with an error shows nothing, so it is not counted."""
        reruns = verdicts_in(tuple(whole)) or [()] * len(names)
        earlier = verdicts_in(tuple(rerun.scores for rerun in then.reruns)) or [()] * len(names)
        self.series: list[Series | None] = []
        """For each scorer, its passes and then its scores; or `None` if a run has no verdict."""
        for verdicts in zip(self.before, self.after, reruns, earlier, strict=True):
            self.series += _series(*verdicts)
        self.moves = [0 if passes is None else _move(passes) for passes in self.series[::2]]
        self.down = [name for name, move in zip(names, self.moves, strict=True) if move < 0]
        self.up = [name for name, move in zip(names, self.moves, strict=True) if move > 0]
        self.is_unpaired = None in self.series and any(
            _has_score(old) != _has_score(new)
            for old, new in zip(self.before, self.after, strict=True)
        )
        self.is_unanswered = self.is_unpaired and any(
            any(verdict.passed for verdict in old) and not _is_answered(new)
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

    def __init__(self, names: Sequence[str], repeats: tuple[int, int], has_settings: bool) -> None:
        """`has_settings` is set for runs of tests, whose verdicts each have their own."""
        self._names = names
        measures = ("pass_rate", "avg_score")
        self._measures = [Evidence(name, one, repeats, None) for name in names for one in measures]
        self._graded: set[str] = set()
        self._patterns: dict[Any, CasePattern] = {}
        self._singles = defaultdict[tuple[str, ...], list[Any]](list)
        self._unadded, self._has_singles = 0, repeats == (1, 1) and not has_settings
        self._groups = defaultdict[str, list[tuple[CasePattern, Positions]]](list)
        self._cases = defaultdict[str | None, "array[int]"](lambda: array("I"))
        self._reruns: dict[int, int] = {}
        self._unanswered = array("I")
        self.drops = Drops([], self._cases, self._reruns, self._unanswered)
        self.moves = Counter[Any]()
        """By scorer, tag, and -1 or 1: how many cases pass less often, or more often."""
        self.changed_scorers: set[str] = set()

    def add(self, then: Row, now: Row) -> CasePattern:
        """Add a case that both runs have."""
        key = (then.scores, now.scores, then.tags, now.tags, then.reruns, now.reruns)
        if (pattern := self._patterns.get(key)) is None:
            pattern = self._another_pattern(key, then, now)
        pattern.cases += 1
        if now.reruns:
            self._reruns[now.index] = pattern.reruns
        if pattern.is_unanswered:
            self._unanswered.append(now.index)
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

    def _another_pattern(self, key: Any, then: Row, now: Row) -> CasePattern:
        """Return the pattern of a case that is like no other; perhaps that of its passes alone."""
        self._unadded += 1
        if self._unadded > _BATCH:
            self._add_patterns()
        is_single = self._has_singles and not (then.reruns or now.reruns or now.fields)
        if is_single := is_single and self._unadded > _MANY_PATTERNS:
            old, new = astuple(then.scores), astuple(now.scores)
            passes = [v if v.score is None else v.passed for v in old + new]
            key = (then.tags, now.tags, *passes)
        if (pattern := self._patterns.get(key)) is None:
            pattern = self._patterns[key] = CasePattern(self._names, then, now)
            if is_single:
                pattern.series[1::2] = [None] * len(self._names)
        if is_single:
            self._singles[pattern.tags].append((now.index, old, new))
        return pattern

    def _add_singles(self, tags: Sequence[str], cases: list[Any]) -> None:
        for number, measure in enumerate(self._measures[1::2]):
            pairs = [(position, old[number], new[number]) for position, old, new in cases]
            judged = [
                (at, a.score, b.score) for at, a, b in pairs if None not in (a.score, b.score)
            ]
            if any(v.score not in (None, v.passed) for pair in pairs for v in pair[1:]):
                self._graded.add(measure.scorer)
            for evidence in (measure, *map(measure.of_tag, tags)):
                evidence.add_singles(judged)

    def _add_patterns(self) -> None:
        for tags, cases in self._singles.items():
            self._add_singles(tags, cases)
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
                if pattern.series[2 * number + 1] not in (passes, None):
                    self._graded.add(name)
                old, new = settings_of(before[0]), settings_of(after[0])
                if old != new and not is_same_scorer({"code": old}, {"code": new}):
                    self.changed_scorers.add(name)
                for tag in (None, *pattern.tags) if pattern.moves[number] else ():
                    self.moves[name, tag, pattern.moves[number]] += pattern.cases
        self._patterns.clear()
        self._singles.clear()
        self._unadded = 0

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
    """The sides are the baseline's trials, the run's, the run's reruns, and the baseline's."""
    before, after = ([v for v in side if v.score is not None] for side in sides[:2])
    if not (before and after):
        return [None, None]
    every = (before, after, *sides[2:])
    passes: Any = (tuple(None if v.score is None else +v.passed for v in side) for side in every)
    seen: list[float] = []

    def level(score: float | None) -> float | None:
        """Return the first score of the case that counts as the same as this one."""
        for other in () if score is None else seen:
            if abs(other - score) < SAME:  # type: ignore[operator]
                return other
        seen.extend(() if score is None else (score,))
        return score

    scores: Any = (tuple([level(verdict.score) for verdict in side]) for side in every)
    return [_with_usual(*passes), _with_usual(*scores)]


def _with_usual(before: Any, after: Any, reruns: Any, earlier_reruns: Any) -> Series:
    values = sorted(value for value in earlier_reruns if value is not None) or [0]
    usual = values[len(values) // 2]
    return Series(before, after, reruns, usual if usual > max(before) else None)


def _move(passes: Series) -> int:
    if passes.reruns and passes.is_under_usual:
        return -1
    change = sum(passes.after) * len(passes.before) - sum(passes.before) * len(passes.after)
    return (change > 0) - (change < 0)


def _is_answered(verdicts: Sequence[Verdict]) -> bool:
    return not all(verdict.errored for verdict in verdicts)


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
