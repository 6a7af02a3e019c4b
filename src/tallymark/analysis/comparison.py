"""Compares two runs case by case."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from tallymark.analysis.edits import case_digester, is_live
from tallymark.analysis.statistics import ALPHA, Interval, cases_to_settle, holm, paired_change
from tallymark.core.records import CaseResult
from tallymark.core.run import is_same_scorer
from tallymark.core.totals import Totals, cluster_of
from tallymark.store.runs import StoredRun

SETTINGS_KEY = "scorer_settings"
"""In a verdict's details, a hash of its scorer's settings, where each case has its own."""


class ScorerChange(Struct, frozen=True):
    """How one scorer's average moved, over the cases that it judged in both runs.

    Attributes:
        baseline: Its average in the baseline. `current` is the later one, and `delta` the change.
        interval: The 95% interval of the change.
        verdict: `"better"` or `"worse"` if the change is more than chance, else `"unclear"`.
        pass_rate_delta: The change in its pass rate, which a gate goes by.
        cases_needed: If it is unclear, about how many cases would show a real change of this size.
    """

    name: str
    baseline: float
    current: float
    delta: float
    interval: Interval
    p_value: float
    verdict: Literal["better", "worse", "unclear"]
    """`unclear` unless the change is more than chance, allowing for the number of scorers."""
    n: int
    regressed: int
    improved: int
    pass_rate_delta: float
    noise: float | None = None
    """The standard error of `pass_rate_delta` that the baseline's repeats show, if it has any."""
    score_noise: float | None = None
    """The same for `delta`."""
    cases_needed: int | None = None
    """If the verdict is unclear, about how many cases would settle a change of this size."""


class Change(Struct, frozen=True):
    """A mean over the trials of each run."""

    baseline: float
    current: float


class CaseChange(Struct, frozen=True):
    """A case that some scorers pass less often, or more often, than before.

    Attributes:
        id: The case's id.
        scorers: The names of the scorers whose verdicts moved.
        baseline_index: The case's position in the baseline.
        current_index: Its position in the current run.
    """

    id: str
    scorers: list[str]
    baseline_index: int
    current_index: int


class Unseen(Struct):
    """Cases judged in only one run that could hide a regression, and the largest possible loss."""

    cases: int = 0
    loss: float = 0.0


class Comparison(Struct):
    """All that differs between two runs."""

    baseline: StoredRun
    current: StoredRun
    scorers: dict[str, ScorerChange] = {}
    regressed: list[CaseChange] = []
    improved: list[CaseChange] = []
    added: list[str] = []
    removed: list[str] = []
    errored: list[str] = []
    """Cases that a scorer judged in one of the runs only."""
    edited: list[str] = []
    """Cases whose input, or any field that a scorer reads, differs between the runs."""
    hides_edits: bool = False
    """Whether an exported run lacks the data needed to detect which cases were edited."""
    agent_changes: list[str] = []
    changed_scorers: list[str] = []
    changed_keywords: list[str] = []
    unseen: dict[str, Unseen] = {}
    shared: int = 0
    by_tag: dict[str, dict[str, ScorerChange]] = {}
    """Their verdicts allow for the number of slices."""
    latency_ms: Change | None = None
    cost: Change | None = None


class _Verdicts(Struct, gc=False):
    """One scorer's results on the trials of one case."""

    n: int = 0
    total: float = 0.0
    squares: float = 0.0
    passes: int = 0
    errored: bool = False
    settings: str | None = None


class _Case(Struct, gc=False):
    index: int
    cluster: str
    content: str | None
    tags: tuple[str, ...]
    verdicts: dict[str, _Verdicts]


def compare(baseline: StoredRun, current: StoredRun) -> Comparison:
    """Pair the cases of two runs by their identity."""
    specs = (baseline.info.spec, current.info.spec)
    live = all(map(is_live, specs))
    digest = case_digester(specs[0] if specs[0].fields_read else specs[1], live)
    (before, graded), (after, graded_now) = _by_case(baseline, digest), _by_case(current, digest)
    old = {scorer["name"]: scorer for scorer in baseline.info.spec.scorers}
    new = {s["name"]: s for s in current.info.spec.scorers if s["name"] in old}
    pairs, agents = {name: _Pairs() for name in new}, (baseline.info.agent, current.info.agent)
    comparison = Comparison(
        baseline,
        current,
        added=[id for id in after if id not in before],
        hides_edits=live and not any(case.content for case in before.values()),
        changed_scorers=[name for name in new if not is_same_scorer(old[name], new[name])],
        agent_changes=agents[0].changes_to(agents[1]) if agents[0] and agents[1] else [],
        changed_keywords=_changed_keywords(baseline.info.spec.keywords, current.info.spec.keywords),
        unseen={name: pair.unseen for name, pair in pairs.items()},
        latency_ms=_change(baseline.totals.mean_latency_ms, current.totals.mean_latency_ms),
        cost=_change(_mean_cost(baseline.totals), _mean_cost(current.totals)),
    )
    for id, then in before.items():
        if (now := after.get(id)) is None:
            comparison.removed.append(id)
            for name, pair in pairs.items():
                pair.add_unpaired(then.verdicts[name], _Verdicts())
        else:
            _pair(id, then, now, pairs, comparison)
    graded |= graded_now
    changes = _judged([p.change(name, name not in graded) for name, p in pairs.items() if p.n])
    for change in changes:
        if change.verdict == "unclear":
            needed = pairs[change.name].cases_needed(ALPHA / len(changes))
            change = replace(change, cases_needed=needed)
        comparison.scorers[change.name] = change
    slices = [(tag, name) for name, pair in pairs.items() for tag in sorted(pair.by_tag)]
    sliced = _judged(
        [pairs[name].by_tag[tag].change(name, name not in graded) for tag, name in slices]
    )
    for (tag, name), change in zip(slices, sliced, strict=True):
        comparison.by_tag.setdefault(tag, {})[name] = change
    return comparison


def _changed_keywords(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Return the names of the keywords that differ between two runs.

    A benchmark's keywords are ignored, because they name the very thing being compared.
    """
    return [] if "benchmarked" in new else [k for k in old | new if old.get(k) != new.get(k)]


def _judged(changes: list[ScorerChange]) -> list[ScorerChange]:
    """Mark significant changes as better or worse, with Holm's correction for multiple tests."""
    return [
        replace(change, verdict="better" if change.delta > 0 else "worse") if p < ALPHA else change
        for change, p in zip(changes, holm([c.p_value for c in changes]), strict=True)
    ]


def _change(baseline: float | None, current: float | None) -> Change | None:
    return None if baseline is None or current is None else Change(baseline, current)


def _mean_cost(totals: Totals) -> float | None:
    cost = totals.agent.cost
    return cost / totals.trials if cost is not None and totals.trials else None


class _Pairs:
    """One scorer's verdicts in both runs."""

    def __init__(self) -> None:
        self.by_tag: defaultdict[str, _Pairs] = defaultdict(_Pairs)
        self.n = self.regressed = self.improved = 0
        self.unseen = Unseen()
        self._before = self._after = self._passes = 0.0
        self._variances: list[float] | None = None
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._sizes: defaultdict[str, int] = defaultdict(int)

    def add(self, cluster: str, then: _Verdicts, now: _Verdicts) -> float:
        """Add a case, and return the change in the share of its trials that passed."""
        before, after = then.total / then.n, now.total / now.n
        move = now.passes / now.n - then.passes / then.n
        self.n += 1
        self._before += before
        self._after += after
        self._passes += move
        self._sums[cluster] += after - before
        self._sizes[cluster] += 1
        self.regressed += move < 0
        self.improved += move > 0
        if then.n > 1:
            weight = (1 / then.n + 1 / now.n) / (then.n - 1)
            self._variances = self._variances or [0.0, 0.0]
            self._variances[0] += weight * then.passes * (1 - then.passes / then.n)
            self._variances[1] += weight * max(0.0, then.squares - then.total * before)
        return move

    def add_unpaired(self, then: _Verdicts, now: _Verdicts) -> None:
        """Add a case that has no verdict in one of the runs, assuming the largest possible loss."""
        if then.n:
            loss = then.passes / then.n
        elif now.n and then.errored:
            loss = 1 - now.passes / now.n
        else:
            return
        self.unseen.cases += loss > 0
        self.unseen.loss += loss

    def change(self, name: str, pass_fail: bool) -> ScorerChange:
        sums, sizes = list(self._sums.values()), list(self._sizes.values())
        delta, interval, p_value = paired_change(sums, sizes, pass_fail)
        noise = score_noise = None
        if self._variances:
            noise, score_noise = (math.sqrt(variance) / self.n for variance in self._variances)
        return ScorerChange(
            name,
            self._before / self.n,
            self._after / self.n,
            round(delta, 12) + 0.0,
            interval,
            p_value,
            "unclear",
            self.n,
            self.regressed,
            self.improved,
            round(self._passes / self.n, 12) + 0.0,
            noise,
            score_noise,
        )

    def cases_needed(self, alpha: float) -> int | None:
        return cases_to_settle(list(self._sums.values()), list(self._sizes.values()), alpha)


def _pair(id: str, then: _Case, now: _Case, pairs: dict[str, _Pairs], found: Comparison) -> None:
    found.shared += 1
    if then.content != now.content and None not in (then.content, now.content):
        found.edited.append(id)
        for name, pair in pairs.items():
            pair.add_unpaired(then.verdicts[name], _Verdicts())
        return
    down, up, unpaired = [], [], False
    for name, pair in pairs.items():
        old, new = then.verdicts[name], now.verdicts[name]
        if not (old.n and new.n):
            pair.add_unpaired(old, new)
            unpaired = unpaired or bool(old.n or new.n)
            continue
        if old.settings != new.settings and name not in found.changed_scorers:
            if not is_same_scorer({"code": old.settings}, {"code": new.settings}):
                found.changed_scorers.append(name)
        for tag in now.tags:
            pair.by_tag[tag].add(now.cluster, old, new)
        if (move := pair.add(now.cluster, old, new)) < 0:
            down.append(name)
        elif move > 0:
            up.append(name)
    if unpaired:
        found.errored.append(id)
    if down or up:
        change = CaseChange(id, down or up, then.index, now.index)
        (found.regressed if down else found.improved).append(change)


def _by_case(
    run: StoredRun, digest: Callable[[CaseResult], str | None]
) -> tuple[dict[str, _Case], set[str]]:
    """Return each case's verdicts, and the scorers that give any score other than 0 and 1."""
    cases: dict[str, _Case] = {}
    graded = set()
    for result in run.results():
        if (case := cases.get(result.id)) is None:
            case = cases[result.id] = _Case(
                result.index,
                cluster_of(result) or result.id,
                None,
                result.tags,
                {name: _Verdicts() for name in result.scores},
            )
        case.content = case.content or digest(result)
        for name, verdict in result.scores.items():
            verdicts = case.verdicts[name]
            if (score := verdict.score) is None:
                verdicts.errored = verdicts.errored or verdict.errored
                continue
            verdicts.n += 1
            verdicts.total += score
            verdicts.squares += score * score
            if verdict.details:
                verdicts.settings = verdict.details.get(SETTINGS_KEY)
            verdicts.passes += verdict.passed
            if 0 < score < 1:
                graded.add(name)
    return cases, graded
