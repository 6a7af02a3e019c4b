"""The functions that open a run, compare two runs, and gate on one."""

from tallymark.analysis.decision import Rules, apply_rules
from tallymark.analysis.gate import GateReport
from tallymark.analysis.thresholds import Thresholds
from tallymark.analysis.trust import MAX_SKIP_RATE
from tallymark.core.files import PathLike
from tallymark.runs.lookup import run_or_export
from tallymark.runs.results import EvalResults, RunComparison
from tallymark.store.database import Location


def load_run(ref: PathLike, *, db: Location = None) -> EvalResults:
    """Open a run by its id, its name (the newest of that name), as `"latest"`, or an export."""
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
    """Hold a run to thresholds such as `"overall.pass_rate=0.9"`, and to a `baseline`.

    The baseline is a run's results, id or name, or a file that one was exported to.
    """

    run = run_or_export(results, db)
    rules = Rules(
        fail_under=fail_under,
        max_error_rate=max_error_rate,
        max_skip_rate=max_skip_rate,
        baseline=None if baseline is None else run_or_export(baseline, db, run.store),
        tolerance=tolerance,
        allow_changes=allow_changes,
    )
    return apply_rules(run, rules).report


def compare_runs(
    baseline: EvalResults | PathLike, current: EvalResults | PathLike, *, db: Location = None
) -> RunComparison:
    """Compare two runs, each given as its results, its id, its name or an exported file."""
    return RunComparison(run_or_export(baseline, db), run_or_export(current, db))
