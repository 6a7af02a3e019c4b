"""The handle on a comparison of two runs."""

from tallymark.analysis.comparison import CaseChange, compare
from tallymark.analysis.gate import GateReport
from tallymark.analysis.regression import gate_comparison
from tallymark.analysis.trust import MAX_SKIP_RATE
from tallymark.core.files import PathLike
from tallymark.core.records import CaseResult
from tallymark.core.values import for_stdout
from tallymark.reports.comparison_text import comparison_text
from tallymark.results.run import EvalResults, run_or_export
from tallymark.store.database import Location
from tallymark.store.runs import StoredRun


class RunComparison:
    """What changed from a baseline to a later run, case by case."""

    def __init__(self, baseline: StoredRun, current: StoredRun) -> None:
        self.baseline, self.current = EvalResults(baseline), EvalResults(current)
        self._found = found = compare(baseline, current)
        self.scorers = found.scorers
        self.regressed, self.improved = found.regressed, found.improved
        self.added, self.removed, self.errored = found.added, found.removed, found.errored
        self.edited, self.changed_scorers = found.edited, found.changed_scorers
        self.changed_keywords = found.changed_keywords
        self.by_tag, self.latency_ms, self.cost = found.by_tag, found.latency_ms, found.cost

    def trials(self, change: CaseChange) -> tuple[list[CaseResult], list[CaseResult]]:
        """Return a changed case's trials in the baseline and in the current run."""
        return (
            self.baseline.stored.results_at(change.baseline_index),
            self.current.stored.results_at(change.current_index),
        )

    def gate(
        self,
        tolerance: float = 0.0,
        max_error_rate: float = 0.0,
        *,
        max_skip_rate: float = MAX_SKIP_RATE,
        allow_changes: bool = False,
    ) -> GateReport:
        """Fail if any scorer's pass rate has dropped by more than `tolerance` and the noise."""
        runs = (self.baseline.stored, self.current.stored)
        return gate_comparison(
            *runs, self._found, tolerance, max_error_rate, max_skip_rate, allow_changes
        )

    def __repr__(self) -> str:
        return for_stdout(comparison_text(self.baseline.stored, self.current.stored, self._found))


def compare_runs(
    baseline: EvalResults | PathLike, current: EvalResults | PathLike, *, db: Location = None
) -> RunComparison:
    """Compare two runs, each given as its results, its id, its name or an exported file."""
    return RunComparison(run_or_export(baseline, db), run_or_export(current, db))
