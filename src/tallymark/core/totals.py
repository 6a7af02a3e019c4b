"""Running totals of a run, in memory that does not grow with its trials."""

from collections.abc import Iterable
from math import log2
from typing import Any, Self

from msgspec import Struct, field

from tallymark.core.records import RETRIED, Case, CaseResult, full_marks_of
from tallymark.core.usage import ModelCall, Usage
from tallymark.core.values import as_text, is_blank

SCORE_BINS = 10
STEPS_PER_DOUBLING = 8
MAX_TAGS = 200
SKIPPED_PARTS = "skipped_parts"
"""In a combination's details, the parts that skipped a case which had an expectation for them."""


class Tally(Struct):
    """The verdicts of one scorer.

    The trials of one case, or of one `group`, form a cluster. The sums over clusters of more
    than one verdict are what an interval needs so as not to count those as independent.
    """

    passed: int = 0
    failed: int = 0
    errored: int = 0
    skipped: int = 0
    unexpected: int = 0
    """How many of the skipped cases had no expectation for this scorer to check."""
    partial: int = 0
    """Of the verdicts, those that a part of the scorer had skipped."""
    score_sum: float = 0.0
    clusters: int = 0
    sum_n: int = 0
    sum_p: int = 0
    sum_nn: int = 0
    sum_np: int = 0
    sum_pp: int = 0
    bins: list[int] = field(default_factory=lambda: [0] * SCORE_BINS)
    """How many scores are in each tenth of the scale."""

    def add_cluster(self, n: int, passed: int) -> None:
        """Note that `n` of the verdicts, `passed` of them passes, belong together."""
        if n > 1:
            self.clusters += 1
            self.sum_n += n
            self.sum_p += passed
            self.sum_nn += n * n
            self.sum_np += n * passed
            self.sum_pp += passed * passed


class Totals(Struct):
    """All that a summary or a gate needs to know about a set of trials."""

    trials: int = 0
    scorers: dict[str, Tally] = {}
    cases: Tally = field(default_factory=Tally)
    """Whole trials, by their `outcome`."""
    problems: dict[str, int] = {}
    """The trials that have each `problem`. A failed trial can have one too."""
    timed: int = 0
    latency_ms: float = 0.0
    agent: Usage = field(default_factory=Usage)
    judges: Usage = field(default_factory=Usage)
    latencies: dict[int, int] = {}
    """How many trials took about 2 ** (key / STEPS_PER_DOUBLING) ms."""
    tags: dict[str, list[int]] = {}
    """The passed, failed and errored trials of the first `MAX_TAGS` tags that were seen."""
    reruns: int = 0
    rerun_errors: int = 0
    rerun_cost: float = 0.0
    """The part of the agent's known cost that went to reruns. Only the usage counts them."""

    @property
    def mean_latency_ms(self) -> float | None:
        """The agent's mean, over the trials that were timed."""
        return self.latency_ms / self.timed if self.timed else None


def cluster_of(result: Case | CaseResult) -> str | None:
    """Return the `group` that a trial's case is in, as a key that no case id can equal."""
    group: Any = result.fields.get("group")
    return None if is_blank(group) else f"\0{as_text(group)}"


class Counter:
    """Adds trials, in any order, to `totals`."""

    def __init__(self, scorers: Iterable[str], repeats: int) -> None:
        self.totals = Totals(scorers={name: Tally() for name in scorers})
        self._repeats = repeats
        # For each open cluster: its trials so far, and verdicts and passes for each scorer.
        self._open: dict[str, dict[str | None, list[int]]] = {}
        self._seen: dict[str, int] = {}

    def add(self, results: Iterable[CaseResult]) -> Self:
        """Count some trials."""
        totals = self.totals
        latencies, full_marks, flawless = totals.latencies, full_marks_of(totals.scorers), 0
        for result in results:
            totals.trials += 1
            # Most trials have full marks, and are counted together below.
            if result.scores == full_marks and result.error is None:
                flawless, outcome = flawless + 1, "passed"
            else:
                outcome = self._add_verdicts(result)
            latency = result.measured.get("latency_ms")
            if latency is not None or (latency := result.latency_ms) is not None:
                totals.timed += 1
                totals.latency_ms += latency
                step = round(log2(latency) * STEPS_PER_DOUBLING) if latency > 1 else 0
                latencies[step] = latencies.get(step, 0) + 1
            if result.tags:
                self._add_tags(result.tags, ("passed", "failed", "errored").index(outcome))
            if result.calls or "cost_known" in result.measured or "cost" in result.fields:
                self._add_usage(result)
            else:
                totals.agent.unpriced += 1
            if self._repeats > 1 or "group" in result.fields:
                self._join_cluster(result)
            if result.reruns:
                self.add_reruns(result.reruns)
        totals.cases.passed += flawless
        for tally in totals.scorers.values():
            tally.passed += flawless
            tally.score_sum += flawless
            tally.bins[-1] += flawless
        return self

    def _add_verdicts(self, result: CaseResult) -> str:
        """Count a trial's verdicts, and return its outcome."""
        totals, outcome = self.totals, result.outcome
        for name, verdict in result.scores.items():
            tally = totals.scorers[name]
            if (score := verdict.score) is None:
                tally.errored += verdict.errored
                tally.skipped += verdict.skipped
                tally.unexpected += verdict.had_no_expectation
                continue
            tally.partial += SKIPPED_PARTS in (verdict.details or ())
            tally.score_sum += score
            tally.bins[int(score * SCORE_BINS) if score < 1 else -1] += 1
            tally.passed += verdict.passed
            tally.failed += not verdict.passed
        if problem := result.problem:
            totals.problems[problem] = totals.problems.get(problem, 0) + 1
        setattr(totals.cases, outcome, getattr(totals.cases, outcome) + 1)
        return outcome

    def add_reruns(self, reruns: Iterable[CaseResult]) -> None:
        """Count what some reruns have used."""
        for rerun in reruns:
            spent = self.totals.agent.known_cost
            self._add_usage(rerun)
            self.totals.reruns += 1
            self.totals.rerun_errors += rerun.problem in RETRIED
            self.totals.rerun_cost += self.totals.agent.known_cost - spent

    def add_judge_calls(self, calls: Iterable[ModelCall]) -> Self:
        """Count calls that the judges made, for a trial or for the run as a whole."""
        for call in calls:
            self.totals.judges.add_call(call)
            self.totals.judges.add_cost(call.cost)
        return self

    def close(self) -> Totals:
        """Return the totals, once every trial has been added."""
        for key in list(self._open):
            self._close_cluster(key)
        return self.totals

    def _add_tags(self, tags: tuple[str, ...], place: int) -> None:
        known = self.totals.tags
        for tag in tags:
            if tag in known or len(known) < MAX_TAGS:
                known.setdefault(tag, [0, 0, 0])[place] += 1

    def _add_usage(self, result: CaseResult) -> None:
        agent = self.totals.agent
        agent.add_cost(result.cost)
        self.add_judge_calls(call for call in result.calls if call.judge)
        for call in result.calls:
            if not call.judge:
                agent.add_call(call)
        # The calls can cost more than the answer, because they include failed attempts.
        called = sum(call.cost or 0.0 for call in result.calls if not call.judge)
        agent.known_cost += max(0.0, called - (result.cost or 0.0))

    def _join_cluster(self, result: CaseResult) -> None:
        group = cluster_of(result)
        key = group or result.id
        cluster = self._open.setdefault(key, {})
        verdicts: list[tuple[str | None, bool]] = [
            (name, v.passed) for name, v in result.scores.items() if v.score is not None
        ]
        if result.outcome != "errored":
            verdicts.append((None, result.outcome == "passed"))
        for name, passed in verdicts:
            counts = cluster.setdefault(name, [0, 0])
            counts[0] += 1
            counts[1] += passed
        if group is None:
            self._seen[key] = self._seen.get(key, 0) + 1
            if self._seen[key] == self._repeats:
                self._close_cluster(key)

    def _close_cluster(self, key: str) -> None:
        self._seen.pop(key, None)
        for name, (n, passed) in self._open.pop(key).items():
            tally = self.totals.cases if name is None else self.totals.scorers[name]
            tally.add_cluster(n, passed)
