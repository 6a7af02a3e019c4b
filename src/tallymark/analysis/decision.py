"""The one verdict on a run, from its thresholds and its baseline."""

from msgspec import Struct

from tallymark.analysis.comparison import Comparison, compare
from tallymark.analysis.drops import Assessment, Wanted
from tallymark.analysis.gate import GateReport, gate_run
from tallymark.analysis.regression import Verdict, gate_comparison
from tallymark.analysis.trust import Rules
from tallymark.store.runs import StoredRun


class Decision(Struct, frozen=True):
    """A run with its verdict, and all that reports say about how it was reached."""

    run: StoredRun
    report: GateReport
    comparison: Comparison | None = None
    verdict: Verdict | None = None
    """One word for the comparison."""

    @property
    def is_gated(self) -> bool:
        """Whether the gate checked any requirement or found a reason to call the run invalid."""
        return bool(self.report.checks or self.report.problems)


def apply_rules(run: StoredRun, rules: Rules, found: Comparison | None = None) -> Decision:
    """Check a run against the rules. It is compared with the baseline, unless that is given."""
    if rules.baseline is None:
        return Decision(run, gate_run(run, rules))
    found = found or compare(rules.baseline, run, rules.accepted is not None)
    report, verdict = gate_comparison(found, _with_accepted(found, rules), rules)
    return Decision(run, report, found, verdict)


def reruns_wanted(run: StoredRun, baseline: StoredRun, rules: Rules) -> Wanted:
    """Return the next round of reruns that the gate needs. There is none once it is settled."""
    found = compare(baseline, run, rules.accepted is not None)
    assessment = Assessment(found.drops, rules.tolerance, found.baselines)
    if (wanted := assessment.wanted()) or assessment.has_real_drop:
        return wanted
    accepted = _with_accepted(found, rules)
    return Assessment(accepted.drops, rules.tolerance, 2).wanted() if accepted else {}


def _with_accepted(found: Comparison, rules: Rules) -> Comparison | None:
    """Compare the run with the accepted one: that of the rules, else that of its own gate."""
    run, accepted, gated = found.current, rules.accepted, found.current.info.gated
    if accepted is None and gated and gated.accepted and gated.baseline == found.baseline.info.id:
        accepted = run.store.with_id(gated.accepted)
    return compare(accepted, run, True) if accepted else None
