"""Compares two runs case by case."""

from collections import defaultdict
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tallymark.analysis.gate import SLACK, Check, GateReport, decide, distrust, unfinished
from tallymark.analysis.statistics import ALPHA, Interval, holm, paired_change
from tallymark.core.settings import share
from tallymark.core.totals import cluster_of
from tallymark.core.values import count
from tallymark.store.runs import StoredRun


class ScorerChange(Struct, frozen=True):
    """How one scorer's average moved, over the cases that it judged in both runs."""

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


class CaseChange(Struct, frozen=True):
    """A case that some scorers pass less often, or more often, than before."""

    id: str
    scorers: list[str]
    baseline_index: int
    current_index: int


class Comparison(Struct):
    """All that differs between two runs."""

    scorers: dict[str, ScorerChange] = {}
    regressed: list[CaseChange] = []
    improved: list[CaseChange] = []
    added: list[str] = []
    removed: list[str] = []
    errored: list[str] = []
    """Cases that a scorer judged in the baseline, and did not judge now."""
    changed_scorers: list[str] = []
    shared: int = 0


class _Scores(Struct, gc=False):
    """One case in one run: for each scorer, its verdicts, their sum and their passes."""

    index: int
    cluster: str
    verdicts: dict[str, tuple[int, float, int]]


def compare(baseline: StoredRun, current: StoredRun) -> Comparison:
    """Pair the cases of two runs by their identity."""
    (before, graded), (after, graded_now) = _by_case(baseline), _by_case(current)
    old = {scorer["name"]: scorer for scorer in baseline.info.spec.scorers}
    new = {s["name"]: s for s in current.info.spec.scorers if s["name"] in old}
    comparison = Comparison(
        added=[id for id in after if id not in before],
        removed=[id for id in before if id not in after],
        changed_scorers=[name for name in new if new[name] != old[name]],
    )
    pairs = {name: _Pairs() for name in new}
    for id, now in after.items():
        if (then := before.get(id)) is None:
            continue
        comparison.shared += 1
        moves = {
            name: pairs[name].add(now.cluster, then.verdicts[name], now.verdicts[name])
            for name in pairs
            if name in then.verdicts and name in now.verdicts
        }
        if any(name in pairs and name not in moves for name in then.verdicts):
            comparison.errored.append(id)
        if down := [name for name, move in moves.items() if move < 0]:
            comparison.regressed.append(CaseChange(id, down, then.index, now.index))
        elif up := [name for name, move in moves.items() if move > 0]:
            comparison.improved.append(CaseChange(id, up, then.index, now.index))
    changes = [p.change(name, name not in graded | graded_now) for name, p in pairs.items() if p.n]
    for change, p_value in zip(changes, holm([c.p_value for c in changes]), strict=True):
        if p_value < ALPHA:
            change = replace(change, verdict="better" if change.delta > 0 else "worse")
        comparison.scorers[change.name] = change
    return comparison


def gate_comparison(
    baseline: StoredRun,
    current: StoredRun,
    comparison: Comparison,
    tolerance: float,
    max_error_rate: float,
) -> GateReport:
    """Fail if any scorer's pass rate has dropped by more than `tolerance`."""
    tolerance = share("tolerance", tolerance)
    problems = distrust(current, max_error_rate)
    if baseline.info.id == current.info.id:
        problems.append("the baseline is the current run itself")
    elif state := unfinished(baseline):
        problems.append(f"the baseline {state}")
    elif not comparison.shared:
        problems.append("the two runs have no case in common")
    elif not comparison.scorers:
        problems.append("no scorer judged the same case in both runs")
    checks = []
    for name, change in comparison.scorers.items():
        delta = change.pass_rate_delta
        text = (
            f"{name}.pass_rate moved by {delta:+.3g} over {count(change.n, 'case')}; "
            f"it may drop by {tolerance:g}"
        )
        checks.append(
            Check(f"{name}.pass_rate", -tolerance, delta, delta >= -tolerance - SLACK, text)
        )
    return decide(current, checks, problems)


class _Pairs:
    """One scorer's verdicts on the cases that it judged in both runs."""

    def __init__(self) -> None:
        self.n = self.regressed = self.improved = 0
        self._before = self._after = self._passes = 0.0
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._sizes: defaultdict[str, int] = defaultdict(int)

    def add(self, cluster: str, then: tuple[int, float, int], now: tuple[int, float, int]) -> float:
        """Add a case, and return the change in the share of its trials that passed."""
        before, after = then[1] / then[0], now[1] / now[0]
        move = now[2] / now[0] - then[2] / then[0]
        self.n += 1
        self._before += before
        self._after += after
        self._passes += move
        self._sums[cluster] += after - before
        self._sizes[cluster] += 1
        self.regressed += move < 0
        self.improved += move > 0
        return move

    def change(self, name: str, pass_fail: bool) -> ScorerChange:
        sums, sizes = list(self._sums.values()), list(self._sizes.values())
        delta, interval, p_value = paired_change(sums, sizes, pass_fail)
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
        )


def _by_case(run: StoredRun) -> tuple[dict[str, _Scores], set[str]]:
    """Return each case's scores, and the scorers that give any score other than 0 and 1."""
    cases: dict[str, _Scores] = {}
    graded = set()
    for result in run.results():
        if (case := cases.get(result.id)) is None:
            case = cases[result.id] = _Scores(result.index, cluster_of(result) or result.id, {})
        for name, verdict in result.scores.items():
            if (score := verdict.score) is not None:
                n, total, passes = case.verdicts.get(name, (0, 0.0, 0))
                case.verdicts[name] = (n + 1, total + score, passes + verdict.passed)
                if 0 < score < 1:
                    graded.add(name)
    return cases, graded
