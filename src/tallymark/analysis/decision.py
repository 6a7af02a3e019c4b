"""The one verdict on a run, from its thresholds and its baseline."""

from msgspec import Struct

from tallymark.analysis.comparison import Comparison, compare
from tallymark.analysis.gate import GateReport, decide, gate_run
from tallymark.analysis.regression import gate_comparison
from tallymark.analysis.thresholds import Thresholds
from tallymark.analysis.trust import MAX_SKIP_RATE, unfinished
from tallymark.core.errors import EvalError
from tallymark.core.settings import proportion
from tallymark.store.runs import StoredRun


class Rules(Struct, frozen=True, kw_only=True):
    """The requirements that a run must meet to pass the gate."""

    fail_under: Thresholds = None
    max_error_rate: float = 0.0
    max_skip_rate: float = MAX_SKIP_RATE
    baseline: StoredRun | None = None
    tolerance: float = 0.0
    allow_changes: bool = False

    def __post_init__(self) -> None:
        proportion("max_error_rate", self.max_error_rate)
        proportion("max_skip_rate", self.max_skip_rate)
        proportion("tolerance", self.tolerance)

    def check_baseline(self) -> None:
        """Refuse, before a run is paid for, a baseline that it could never pass against."""
        if self.baseline is not None and (state := unfinished(self.baseline)):
            raise EvalError(f"The baseline {self.baseline.info.label} {state}. Resume it first.")


class Decision(Struct, frozen=True):
    """A run with its verdict, and all that reports say about how it was reached."""

    run: StoredRun
    report: GateReport
    baseline: StoredRun | None = None
    comparison: Comparison | None = None

    @property
    def is_gated(self) -> bool:
        """Whether the gate checked any requirement or found a reason to call the run invalid."""
        return bool(self.report.checks or self.report.problems)


def apply_rules(run: StoredRun, rules: Rules) -> Decision:
    """Check a run against the rules, and return the decision."""
    allowed = (rules.max_error_rate, rules.max_skip_rate, rules.allow_changes)
    reports = [gate_run(run, rules.fail_under, *allowed)]
    comparison = None
    if rules.baseline is not None:
        comparison = compare(rules.baseline, run)
        reports.append(gate_comparison(rules.baseline, run, comparison, rules.tolerance, *allowed))
    checks = [check for report in reports for check in report.checks]
    found = dict.fromkeys(problem for report in reports for problem in report.problems)
    notes = [note for report in reports for note in report.notes]
    return Decision(run, decide(run, checks, list(found), notes), rules.baseline, comparison)
