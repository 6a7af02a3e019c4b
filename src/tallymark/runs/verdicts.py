"""The functions that open a run, compare two runs, and gate on one."""

from tallymark.analysis.decision import apply_rules
from tallymark.analysis.gate import GateReport
from tallymark.analysis.trust import MAX_SKIP_RATE, Rules
from tallymark.core.files import PathLike
from tallymark.core.kinds import Thresholds
from tallymark.core.location import Location
from tallymark.runs.baselines import record_if_in_line, with_baseline
from tallymark.runs.lookup import run_or_export
from tallymark.runs.results import EvalResults, RunComparison


def load_run(ref: PathLike, *, db: Location = None) -> EvalResults:
    """Open a stored run.

    Args:
        ref: Its id; its name, which means the newest of that name; `"latest"`; or an exported file.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

    Returns:
        The run's results.

    Example:
        >>> _ = evaluate(str.upper, [{"input": "a", "expected": "A"}], run_name="first")
        >>> load_run("first").complete
        True
    """
    return EvalResults(run_or_export(ref, db))


def gate(
    results: EvalResults | PathLike,
    fail_under: Thresholds = None,
    max_error_rate: float = 0.0,
    *,
    max_skip_rate: float = MAX_SKIP_RATE,
    baseline: EvalResults | PathLike | None = None,
    tolerance: float = 0.0,
    allow_changes: bool = False,
    db: Location = None,
) -> GateReport:
    """Decide whether a run is good enough, and whether it can be trusted at all.

    Args:
        results: A run's results, its id, its name or an exported file.
        fail_under: Thresholds, such as `"contains=0.9"` or `"contains[refund]=0.9"`, and ceilings,
            such as `"latency_ms.p95<=2000"`.
        max_error_rate: The share of trials that may have an error.
        max_skip_rate: The share of its cases that a scorer may skip.
        baseline: An earlier run, in any of the forms of `results`, from which no scorer may drop.
            Give it to `evaluate()` too, which reruns cases to tell a real drop from chance.
        tolerance: How far a scorer may drop from the baseline all the same.
        allow_changes: Accept a run that was resumed with another agent, and compare by the cases
            and scorers that both runs have.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

    Returns:
        The decision, which is true only if the gate passed.

    Example:
        >>> results = evaluate(str.upper, [{"input": "a", "expected": "A"}])
        >>> gate(results, "exact_match=0.9").outcome
        'passed'
    """

    run = run_or_export(results, db)
    rules = Rules(fail_under, max_error_rate, max_skip_rate, None, tolerance, allow_changes)
    rules = with_baseline(rules, baseline, db, run)
    record_if_in_line(decision := apply_rules(run, rules), rules)
    return decision.report


def compare_runs(
    baseline: EvalResults | PathLike, current: EvalResults | PathLike, *, db: Location = None
) -> RunComparison:
    """Compare two runs, case by case.

    Args:
        baseline: The earlier run: its results, its id, its name or an exported file.
        current: The later run, in any of those forms.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

    Returns:
        What changed, and whether that is more than chance.

    Example:
        >>> cases = [{"input": "a", "expected": "A"}]
        >>> len(compare_runs(evaluate(str.upper, cases), evaluate(str.lower, cases)).regressed)
        1
    """
    run = run_or_export(current, db)
    return RunComparison(with_baseline(Rules(), baseline, db, run), run)
