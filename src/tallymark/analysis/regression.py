"""The gate on a comparison: has anything got worse than the baseline?"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tallymark.analysis.comparison import Comparison
from tallymark.analysis.drops import Assessment, Finding
from tallymark.analysis.evidence import allowed_loss
from tallymark.analysis.gate import Check, GateReport, gate_run
from tallymark.analysis.trust import Rules, unfinished
from tallymark.core.values import count

Conclusion = Literal["invalid", "worse", "unsettled", "better", "unclear", "same"]

_ACCEPT = "if that is meant, pass --allow-changes or allow_changes=True"
_TAGS_SHOWN = 10


class Standard(Struct, frozen=True):
    """A comparison that a run must pass, at a tolerance."""

    found: Comparison
    tolerance: float
    label: str = ""
    is_strict: bool = False
    """Whether it takes the place of the baseline's own tolerance, also for cases that erred."""


def gate_comparison(
    found: Comparison, earlier: list[Standard], rules: Rules
) -> tuple[GateReport, Conclusion]:
    """Hold the current run to the rules, its baseline, and any `earlier` standards of its line.

    It is invalid if a difference from the baseline could be hiding a drop. Returns the report, and
    one word for the comparison, which is "worse" or "unsettled" just if the gate fails on a drop.
    """
    report = gate_run(found.current, replace(rules, baseline=found.baseline))
    is_early = found.current.info.settled is not None and not found.current.complete
    findings, checks = [], []
    for one in () if is_early else (Standard(found, rules.tolerance), *earlier):
        some = Assessment(one.found.drops, one.tolerance, found.baselines).findings
        changed = one.found.changed_scorers if one.label else ()
        some = [finding for finding in some if finding.evidence.scorer not in changed]
        findings += some
        checks += _checks(some, one.tolerance, one.label)
    problems = report.problems + _mismatch(found)
    has_failed = not all(check.passed for check in (report.checks if is_early else checks))
    notes = report.notes + _notes(found, findings)
    if not (problems or rules.allow_changes):
        doubts = _changes(found) + ([] if is_early else _hiding_places(found, rules.tolerance))
        for one in () if is_early else (one for one in earlier if one.is_strict):
            doubts = doubts or _hiding_places(one.found, one.tolerance)
        if has_failed:
            notes += doubts
        else:
            problems = [f"{doubt}; {_ACCEPT}" for doubt in doubts]
    report = replace(report, checks=report.checks + checks, problems=problems, notes=notes)
    return report, "invalid" if problems else _verdict(found, findings)


def _verdict(found: Comparison, findings: list[Finding]) -> Conclusion:
    states = {finding.state for finding in findings}
    verdicts = {change.verdict for change in found.scorers.values()}
    if "real" in states or ("worse" in verdicts and not findings):
        return "worse"
    if "unsettled" in states:
        return "unsettled"
    if "better" in verdicts and "worse" not in verdicts:
        return "better"
    has_moved = found.regressed or found.improved or any(c.delta for c in found.scorers.values())
    return "unclear" if has_moved else "same"


def _checks(findings: list[Finding], tolerance: float, since: str) -> list[Check]:
    """Return a check for each measure, and for the tags that have dropped the most."""
    overall = [finding for finding in findings if finding.evidence.tag is None]
    failing = {finding.evidence.scorer for finding in overall if finding.state != "none"}
    tags = [
        one
        for one in findings
        if one.evidence.tag is not None
        and (one.state == "real" or (one.state != "none" and one.evidence.scorer not in failing))
    ]
    tags.sort(key=lambda one: (one.state != "real", one.evidence.changes.mean))
    return [_check(finding, tolerance, since) for finding in (*overall, *tags[:_TAGS_SHOWN])]


def _check(finding: Finding, tolerance: float, since: str) -> Check:
    evidence = finding.evidence
    tag = "" if evidence.tag is None else f"[{evidence.tag}]"
    metric, move = (
        f"{evidence.scorer}{tag}.{evidence.measure}",
        round(evidence.changes.mean, 9) + 0.0,
    )
    text = f"{metric} moved by {move:+.3g} over {count(evidence.size, 'case')}{since}; "
    text += ", and ".join(filter(None, [f"it may drop by {tolerance:g}", finding.reason]))
    return Check(
        metric + " (accepted)" * bool(since), -tolerance, move, finding.state == "none", text
    )


def _notes(found: Comparison, findings: list[Finding]) -> list[str]:
    notes, totals, states = [], found.current.totals, {finding.state for finding in findings}
    if "unsettled" in states and "real" not in states:
        remedy = "give the baseline to the run that calls the agent, and it reruns what is in doubt"
        if found.current.info.gated and found.current.info.gated.ran_out:
            remedy = f"{found.current.info.gated.ran_out}; resume the run to go on"
        notes.append(f"a drop that may be chance fails the gate until it is settled: {remedy}")
    if totals.rerun_errors:
        notes.append(
            f"{totals.rerun_errors} of {count(totals.reruns, 'rerun')} erred, and show nothing"
        )
    broken = sum(change.status == "broken" for change in found.regressed)
    if broken and states == {"none"}:
        notes.append(
            f"{count(broken, 'lost case')} failed every trial, but gains, the tolerance or "
            "chance can account for that"
        )
    if found.added:
        notes.append(f"the baseline lacks {count(len(found.added), 'case')} of this run")
    return notes


def _mismatch(found: Comparison) -> list[str]:
    if found.baseline.info.id == found.current.info.id:
        return ["the baseline is the current run itself"]
    if state := unfinished(found.baseline):
        return [f"the baseline {state}"]
    if not found.shared:
        return ["the two runs have no case in common"]
    return [] if found.scorers else ["no scorer judged the same case in both runs"]


def _changes(found: Comparison) -> list[str]:
    """Describe the ways in which the two runs did not ask the same question."""
    old, new = found.baseline.info, found.current.info
    doubts = [f"the scorer {name} has changed" for name in found.changed_scorers]
    doubts += [f"the keyword {name} has changed" for name in found.changed_keywords]
    doubts += ["the baseline was resumed after a change"] * bool(old.changes)
    if 2 * len(found.errored) > found.shared and found.baseline.totals.problems:
        doubts.append(
            f"only one run judged {len(found.errored)} of the {found.shared} shared cases"
        )
    lacking = [name for name in old.spec.scorer_names if name not in new.spec.scorer_names]
    doubts += [f"the current run lacks the scorer {name}" for name in lacking]
    then, now, added = old.spec.dataset, new.spec.dataset, len(found.added)
    lacks = f"lacks {added} of this run's {count(added + found.shared, 'case')}"
    if added and then.selection not in (None, now.selection):
        doubts.append(f"the baseline is of some cases only ({then.selection}), and {lacks}")
    elif added > found.shared:
        doubts.append(f"the baseline {lacks}")
    elif found.hides_edits and then.size == now.size and not added and then.fingerprint:
        doubts.append(
            "the dataset has changed, and the baseline's file does not show in which cases"
        )
    return doubts


def _hiding_places(found: Comparison, tolerance: float) -> list[str]:
    """Name the scorers that would fail if all the cases that cannot be compared had regressed."""
    doubts = []
    for measure in found.drops.measures:
        for one in (measure, *measure.tags.values()):
            # A case that only seemed broken has been cleared, so it adds no loss here.
            loss = one.unseen_loss + min(one.net_loss, max(0.0, one.drop(0)))
            if one.unseen_cases and loss > allowed_loss(
                tolerance, one.size + one.unseen_cases, one.tag
            ):
                where = one.scorer + ("" if one.tag is None else f"[{one.tag}]")
                doubts.append(
                    f"a drop in {where} could hide in {count(one.unseen_cases, 'case')} that "
                    "cannot be compared (removed, edited, skipped or errored)"
                )
                break
    return doubts
