"""The gate on a comparison: has anything got worse than the baseline?"""

from typing import Literal

from msgspec.structs import replace

from tallymark.analysis.comparison import Comparison, ScorerChange
from tallymark.analysis.gate import Check, GateReport, gate_run
from tallymark.analysis.statistics import Z_ONE_SIDED
from tallymark.analysis.trust import SLACK, Rules, distrust, unfinished
from tallymark.core.values import count

Verdict = Literal["worse", "invalid", "better", "mixed", "unclear", "same"]

_ACCEPT = "if that is meant, pass --allow-changes or allow_changes=True"
_MAY_BE_NOISE = (
    "this drop may be noise; to measure that, make the baseline with --repeats 3 or repeats=3"
)


def gate_comparison(comparison: Comparison, rules: Rules) -> GateReport:
    """Hold the current run to the rules, and fail if a scorer has dropped past the tolerance.

    The result is invalid if a difference between the runs could be hiding such a drop.
    """
    report, tolerance = gate_run(comparison.current, rules), rules.tolerance
    problems = distrust(comparison.current, rules) + _mismatch(comparison)
    found = [(c, check) for c in comparison.scorers.values() for check in _checks(c, tolerance)]
    failing = [change for change, check in found if not check.passed]
    if not problems and not rules.allow_changes and not failing:
        problems = [f"{doubt}; {_ACCEPT}" for doubt in _doubts(comparison, tolerance)]
    doubtful = any(change.noise is None and change.verdict == "unclear" for change in failing)
    notes = [_MAY_BE_NOISE] if doubtful else []
    if comparison.added:
        notes.append(f"the baseline lacks {count(len(comparison.added), 'case')} of this run")
    checks = [*report.checks, *(check for _, check in found)]
    return replace(report, checks=checks, problems=problems, notes=notes)


def overall_verdict(comparison: Comparison) -> tuple[Verdict, list[str]]:
    """Return one word for a comparison, and whatever could be hiding a drop."""
    doubts = distrust(comparison.current, Rules()) + _mismatch(comparison) + _doubts(comparison, 0)
    changes = comparison.scorers.values()
    verdicts = {change.verdict for change in changes}
    if "worse" in verdicts or doubts:
        return "worse" if "worse" in verdicts else "invalid", doubts
    if "better" in verdicts:
        has_drop = any(min(round(c.delta, 6), c.pass_rate_delta) < 0 for c in changes)
        return "mixed" if has_drop else "better", []
    has_moved = comparison.regressed or comparison.improved or any(c.delta for c in changes)
    return "unclear" if has_moved else "same", []


def _mismatch(comparison: Comparison) -> list[str]:
    if comparison.baseline.info.id == comparison.current.info.id:
        return ["the baseline is the current run itself"]
    if state := unfinished(comparison.baseline):
        return [f"the baseline {state}"]
    if not comparison.shared:
        return ["the two runs have no case in common"]
    return [] if comparison.scorers else ["no scorer judged the same case in both runs"]


def _allowed(noise: float | None, tolerance: float) -> float:
    """Return how far a measure may drop: the tolerance, or the noise if that is more."""
    return max(tolerance, round(Z_ONE_SIDED * (noise or 0.0), 7))


def _checks(change: ScorerChange, tolerance: float) -> list[Check]:
    moves = {"pass_rate": (change.pass_rate_delta, _allowed(change.noise, tolerance))}
    # Graded scores can sink a long way before any crosses its threshold.
    if change.delta != change.pass_rate_delta:
        # An embedding's last digits depend on its batch.
        moves["avg_score"] = (round(change.delta, 6) + 0.0, _allowed(change.score_noise, tolerance))
    return [
        Check(
            f"{change.name}.{measure}",
            -allowed,
            move,
            move >= -allowed - SLACK,
            f"{change.name}.{measure} moved by {move:+.3g} over {count(change.n, 'case')}; "
            f"it may drop by {allowed:.3g}" + (", the baseline's noise" * (allowed > tolerance)),
        )
        for measure, (move, allowed) in moves.items()
    ]


def _gaps(comparison: Comparison) -> list[str]:
    """Describe the ways in which the baseline does not cover the current run's cases."""
    then, now = comparison.baseline.info.spec.dataset, comparison.current.info.spec.dataset
    added = len(comparison.added)
    lacks = f"lacks {added} of this run's {count(added + comparison.shared, 'case')}"
    if added and then.selection not in (None, now.selection):
        return [f"the baseline is of some cases only ({then.selection}), and {lacks}"]
    if added > comparison.shared:
        return [f"the baseline {lacks}"]
    is_edited = then.size == now.size and then.fingerprint != now.fingerprint
    if is_edited and comparison.hides_edits and not added:
        return ["the dataset has changed, and the baseline's file does not show in which cases"]
    return []


def _doubts(comparison: Comparison, tolerance: float) -> list[str]:
    doubts = [f"the scorer {name} has changed" for name in comparison.changed_scorers]
    doubts += [f"the keyword {name} has changed" for name in comparison.changed_keywords]
    doubts += ["the baseline was resumed after a change"] * bool(comparison.baseline.info.changes)
    doubts += _gaps(comparison)
    for name in comparison.baseline.info.spec.scorer_names:
        if (unseen := comparison.unseen.get(name)) is None:
            doubts.append(f"the current run lacks the scorer {name}")
        elif unseen.cases:
            change = comparison.scorers.get(name)
            n, moved = (change.n, change.pass_rate_delta * change.n) if change else (0, 0.0)
            allowed = _allowed(change.noise if change else None, tolerance)
            if (moved - unseen.loss) / (n + unseen.cases) < -allowed - SLACK:
                doubts.append(
                    f"a drop in {name} could hide in {count(unseen.cases, 'case')} that cannot "
                    "be compared (removed, edited, skipped or errored)"
                )
    return doubts
