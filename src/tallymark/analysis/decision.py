"""The one verdict on a run, from its thresholds and its baseline."""

from collections.abc import Iterator
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from tallymark.analysis.comparison import Comparison, compare
from tallymark.analysis.drops import Assessment
from tallymark.analysis.gate import GateReport, gate_run
from tallymark.analysis.planning import Wanted
from tallymark.analysis.regression import Conclusion, Standard, gate_comparison
from tallymark.analysis.trust import Rules
from tallymark.store.runs import StoredRun


class Decision(Struct, frozen=True):
    """A run with its verdict, and all that reports say about how it was reached."""

    run: StoredRun
    report: GateReport
    comparison: Comparison | None = None
    verdict: Conclusion | None = None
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
    report, verdict = gate_comparison(found, list(_earlier_standards(found, rules)), rules)
    return Decision(run, report, found, verdict)


def reruns_wanted(run: StoredRun, baseline: StoredRun, rules: Rules) -> Wanted:
    """Return the next round of reruns that the gate needs. There is none once it is settled."""
    found = compare(baseline, run, rules.accepted is not None)
    for one in chain([Standard(found, rules.tolerance)], _earlier_standards(found, rules)):
        assessment = Assessment(one.found.drops, one.tolerance, found.baselines, will_rerun=True)
        if (wanted := assessment.wanted()) or assessment.has_real_drop:
            return wanted
    return {}


def _earlier_standards(found: Comparison, rules: Rules) -> Iterator[Standard]:
    """Yield what keeps small drops from adding up, if the baseline is one of a line of runs.

    That is the accepted run: the one in the rules, else the one of the run's own gate. Cases and
    scorers that are newer than it have nothing to be held to, so they get no tolerance.
    """
    run, accepted, gated = found.current, rules.accepted, found.current.info.gated
    if accepted is None and gated and gated.accepted and gated.baseline == found.baseline.info.id:
        accepted = run.store.with_id(gated.accepted)
    if accepted is None:
        return
    older, label = compare(accepted, run, True), f"the accepted run {accepted.info.label}"
    yield Standard(older, rules.tolerance, f" since {label}")
    if not rules.tolerance:
        return
    if newer := {*older.added, *older.edited}:
        some = compare(found.baseline, run, True, newer)
        yield Standard(some, 0.0, f" that are newer than {label}", is_strict=True)
    held = set(accepted.info.spec.scorer_names) - set(older.changed_scorers)
    if measures := [one for one in found.drops.measures if one.scorer not in held]:
        some = replace(found, drops=replace(found.drops, measures=measures))
        yield Standard(some, 0.0, f", by a scorer that is newer than {label}", is_strict=True)
