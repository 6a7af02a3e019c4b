"""Compares two runs case by case."""

from collections import Counter
from collections.abc import Container
from typing import Any, Literal

from msgspec import Struct

from tallymark.analysis.drops import SPREAD_DROP, Assessment, Drops, Finding
from tallymark.analysis.edits import case_digester, is_live
from tallymark.analysis.gathering import CasePattern, Gatherer
from tallymark.analysis.pairing import paired, rows_of
from tallymark.analysis.statistics import ALPHA, Interval
from tallymark.core.run import COLLECTED, is_same_scorer
from tallymark.core.totals import Totals
from tallymark.store.runs import StoredRun

Direction = Literal["better", "worse", "unclear"]


class ScorerChange(Struct, frozen=True):
    """How one scorer moved, over the cases that it judged in both runs.

    Attributes:
        baseline: Its average in the baseline. `current` is the later one, and `delta` the change.
        interval: The 95% interval of the change. `p_value` is its test, without any reruns.
        verdict: `"worse"` if the average or the pass rate has really dropped, on all cases or on
            those of a tag; `"better"` if one has really risen and nothing may have dropped; else
            `"unclear"`.
        reason: What the verdict rests on, if that is not simply the change over all cases.
        pass_rate_delta: The change in its pass rate, from `baseline_pass_rate`.
        cases_needed: If it is unclear, about how many cases would show a real change of this size.
    """

    name: str
    baseline: float
    current: float
    delta: float
    interval: Interval
    p_value: float
    verdict: Direction
    n: int
    regressed: int
    improved: int
    pass_rate_delta: float
    baseline_pass_rate: float
    reason: str = ""
    cases_needed: int | None = None


class Change(Struct, frozen=True):
    """A mean over the trials of each run."""

    baseline: float
    current: float


class CaseChange(Struct, frozen=True, gc=False):
    """A case that some scorers pass less often, or more often, than before.

    Attributes:
        id: The case's id.
        scorers: The names of the scorers whose verdicts moved.
        baseline_index: The case's position in the baseline.
        current_index: Its position in the current run.
        status: For a regressed case, `"broken"` if it failed every rerun too, `"flaky"` if one
            agent both passed and failed it, and `None` if that is not known.
        reruns: How many times it was run again.
    """

    id: str
    scorers: list[str]
    baseline_index: int
    current_index: int
    status: Literal["broken", "flaky"] | None = None
    reruns: int = 0


class Comparison(Struct):
    """All that differs between two runs."""

    baseline: StoredRun
    current: StoredRun
    drops: Drops
    baselines: int
    """How many runs the current one is held to, which share the budget for false alarms."""
    scorers: dict[str, ScorerChange] = {}
    regressed: list[CaseChange] = []
    """The broken cases come first, and the flaky ones last."""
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
    shared: int = 0
    by_tag: dict[str, dict[str, ScorerChange]] = {}
    latency_ms: Change | None = None
    cost: Change | None = None


def compare(
    baseline: StoredRun,
    current: StoredRun,
    is_one_of_two: bool = False,
    only: Container[str] | None = None,
) -> Comparison:
    """Pair the cases of two runs, or `only` those with some ids.

    The baseline may be one of two that the current run is held to.
    """
    if (gated := current.info.gated) and gated.accepted:
        is_one_of_two |= baseline.info.id in (gated.baseline, gated.accepted)
    old, new = baseline.info.spec, current.info.spec
    names = [name for name in new.scorer_names if name in old.scorer_names]
    gatherer = Gatherer(names, (old.repeats, new.repeats), COLLECTED in (old.kind, new.kind))
    agents = baseline.info.agent, current.info.agent
    found = Comparison(
        baseline,
        current,
        gatherer.drops,
        2 if is_one_of_two else 1,
        agent_changes=agents[0].changes_to(agents[1]) if agents[0] and agents[1] else [],
        changed_keywords=_changed_keywords(old.keywords, new.keywords),
        latency_ms=_change(baseline.totals.mean_latency_ms, current.totals.mean_latency_ms),
        cost=_change(_mean_cost(baseline.totals), _mean_cost(current.totals)),
    )
    _pair_cases(found, gatherer, names, only)
    changed = gatherer.changed_scorers
    changed |= {name for name in names if not is_same_scorer(old.scorer(name), new.scorer(name))}
    found.changed_scorers = [name for name in names if name in changed]
    found.regressed.sort(key=lambda change: {"broken": 0, None: 1, "flaky": 2}[change.status])
    _judge(found, gatherer.moves)
    return found


def _pair_cases(
    found: Comparison, gatherer: Gatherer, names: list[str], only: Container[str] | None
) -> None:
    old, new = found.baseline.info.spec, found.current.info.spec
    digest, live = None, is_live(old) and is_live(new)
    if not old.dataset.fingerprint or old.dataset.fingerprint != new.dataset.fingerprint:
        digest = case_digester(old if old.fields_read else new, live)
    has_digests, shared = digest is None, 0
    rows = (rows_of(run, names, digest) for run in (found.baseline, found.current))
    if only is not None:
        rows = ((row for row in some if row.id in only) for some in list(rows))
    for then, now in paired(*rows):
        if then is None:
            found.added.append(now.id)  # type: ignore[union-attr]
            continue
        has_digests = has_digests or then.digest is not None
        shared += now is not None
        if now is None or (then.digest != now.digest and then.digest and now.digest):
            (found.removed if now is None else found.edited).append(then.id)
            gatherer.add_lost(then)
        elif (pattern := gatherer.add(then, now)).is_notable:
            _list_case(found, pattern, then, now)
    gatherer.close()
    found.shared, found.hides_edits = shared, live and not has_digests


def _list_case(found: Comparison, pattern: CasePattern, then: Any, now: Any) -> None:
    if pattern.is_unpaired:
        found.errored.append(now.id)
    if moved := pattern.down or pattern.up:
        before = now.index if then.index == now.index else then.index  # one object, if it can be
        change = CaseChange(now.id, moved, before, now.index, pattern.status, len(now.reruns))
        (found.regressed if pattern.down else found.improved).append(change)


def _judge(found: Comparison, moves: Counter[Any]) -> None:
    """Give each scorer its verdict, by the tests that a gate with no tolerance goes by."""
    slices: dict[str, dict[str | None, list[Finding]]] = {}
    for finding in Assessment(found.drops, 0.0, found.baselines).findings:
        evidence = finding.evidence
        slices.setdefault(evidence.scorer, {}).setdefault(evidence.tag, []).append(finding)
    early = found.current.info.settled
    fell = early.fell if early and early.baseline == found.baseline.info.id else {}
    for name, by_tag in slices.items():
        every = [finding for findings in by_tag.values() for finding in findings]
        if name in fell and not found.current.complete:
            every.insert(
                0, Finding(every[0].evidence, "real", "the run stopped once that was shown")
            )
        found.scorers[name] = _scorer_change(by_tag.pop(None), every, moves, ALPHA / len(slices))
        for tag, findings in by_tag.items():
            found.by_tag.setdefault(str(tag), {})[name] = _scorer_change(findings, findings, moves)
    found.by_tag = dict(sorted(found.by_tag.items()))


def _scorer_change(
    own: list[Finding], every: list[Finding], moves: Counter[Any], alpha: float | None = None
) -> ScorerChange:
    """`own` has the findings on the pass rate and then, for graded scores, on the average."""
    passes, scores = own[0].evidence, own[-1].evidence
    worst = min(every, key=lambda one: ("real", "unsettled", "none").index(one.state))
    verdict: Direction = "unclear"
    if worst.state == "real":
        verdict = "worse"
    elif worst.state == "none" and any(finding.is_gain for finding in own):
        verdict = "better"
    reason, place = worst.reason, worst.evidence
    if reason and place.tag != passes.tag:
        reason = f"in the tag {place.tag}, {reason}"
    is_open = verdict == "unclear" and (not reason or (worst.state != "none" and not passes.varies))
    chance = min(scores.chance_of_drop(0, 1), scores.chance_of_drop(0, -1))
    return ScorerChange(
        passes.scorer,
        scores.before / scores.size,
        scores.after / scores.size,
        round(scores.changes.mean, 12) + 0.0,
        scores.changes.interval(pass_fail=scores is passes),
        min(1.0, 2 * chance),
        verdict,
        scores.size,
        moves[passes.scorer, passes.tag, -1],
        moves[passes.scorer, passes.tag, 1],
        round(passes.changes.mean, 12) + 0.0,
        passes.before / passes.size,
        "" if verdict == "better" or reason == SPREAD_DROP else reason,
        scores.changes.cases_to_settle(alpha) if alpha and is_open else None,
    )


def _changed_keywords(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Return the names of the keywords that differ between two runs.

    A benchmark's keywords are ignored, because they name the very thing being compared.
    """
    return [] if "benchmarked" in new else [k for k in old | new if old.get(k) != new.get(k)]


def _change(baseline: float | None, current: float | None) -> Change | None:
    return None if baseline is None or current is None else Change(baseline, current)


def _mean_cost(totals: Totals) -> float | None:
    cost = totals.agent.cost
    return (
        (cost - totals.rerun_cost) / totals.trials if cost is not None and totals.trials else None
    )
