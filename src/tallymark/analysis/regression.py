"""The gate on a comparison: has anything got worse than the baseline?"""

from tallymark.analysis.comparison import Comparison, ScorerChange
from tallymark.analysis.gate import SLACK, Check, GateReport, decide, distrust, unfinished
from tallymark.core.settings import share
from tallymark.core.values import count
from tallymark.store.runs import StoredRun

_ACCEPT = "if that is meant, pass --allow-changes or allow_changes=True"


def gate_comparison(
    baseline: StoredRun,
    current: StoredRun,
    comparison: Comparison,
    tolerance: float,
    max_error_rate: float,
    allow_changes: bool,
) -> GateReport:
    """Fail if any scorer has dropped by more than `tolerance`, and doubt what could hide that."""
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
    checks = [check for c in comparison.scorers.values() for check in _checks(c, tolerance)]
    if not problems and not allow_changes and all(check.passed for check in checks):
        problems = [f"{doubt}; {_ACCEPT}" for doubt in _doubts(baseline, comparison, tolerance)]
    return decide(current, checks, problems)


def _checks(change: ScorerChange, tolerance: float) -> list[Check]:
    moves = {"pass_rate": change.pass_rate_delta}
    # Graded scores can sink a long way before any crosses its threshold.
    if change.verdict == "worse" and change.delta < change.pass_rate_delta:
        moves["avg_score"] = change.delta
    return [
        Check(
            f"{change.name}.{measure}",
            -tolerance,
            move,
            move >= -tolerance - SLACK,
            f"{change.name}.{measure} moved by {move:+.3g} over {count(change.n, 'case')}; "
            f"it may drop by {tolerance:g}",
        )
        for measure, move in moves.items()
    ]


def _doubts(baseline: StoredRun, comparison: Comparison, tolerance: float) -> list[str]:
    doubts = [f"the scorer {name} has changed" for name in comparison.changed_scorers]
    for name in baseline.info.spec.scorer_names:
        if (unseen := comparison.unseen.get(name)) is None:
            doubts.append(f"the current run lacks the scorer {name}")
        elif unseen.cases:
            change = comparison.scorers.get(name)
            n, moved = (change.n, change.pass_rate_delta * change.n) if change else (0, 0.0)
            if (moved - unseen.loss) / (n + unseen.cases) < -tolerance - SLACK:
                doubts.append(
                    f"a drop in {name} could hide in {count(unseen.cases, 'case')} that it judged "
                    "in one run only (removed, reworded, skipped or errored)"
                )
    return doubts
