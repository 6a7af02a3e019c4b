"""The one verdict on a run, from its thresholds and its baseline."""

from msgspec import Struct

from tallymark.analysis.comparison import Comparison, compare
from tallymark.analysis.gate import GateReport, gate_run
from tallymark.analysis.regression import gate_comparison
from tallymark.analysis.trust import Rules
from tallymark.store.runs import StoredRun


class Decision(Struct, frozen=True):
    """A run with its verdict, and all that reports say about how it was reached."""

    run: StoredRun
    report: GateReport
    comparison: Comparison | None = None

    @property
    def is_gated(self) -> bool:
        """Whether the gate checked any requirement or found a reason to call the run invalid."""
        return bool(self.report.checks or self.report.problems)


def apply_rules(run: StoredRun, rules: Rules) -> Decision:
    """Check a run against the rules, and return the decision."""
    if rules.baseline is None:
        return Decision(run, gate_run(run, rules))
    comparison = compare(rules.baseline, run)
    return Decision(run, gate_comparison(comparison, rules), comparison)
