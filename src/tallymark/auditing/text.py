"""A judge's audit as plain text."""

from tallymark.auditing.agreement import Agreement, Disagreement, Rate
from tallymark.core.values import count, percent, rounded
from tallymark.reports.text import RULE, interval_text, labelled, visible


def audit_text(audit: Agreement, unjudged: int, uncorrected: str | None) -> str:
    """Return how far a judge agrees with the labels, and what follows from that."""
    kappa = "undefined, as only one verdict occurs" if audit.kappa is None else f"{audit.kappa:.2f}"
    lines = [
        f"Audit of {audit.scorer}",
        RULE,
        f"agreement: {_rate(audit.agreement, 'labels')}",
        f"kappa: {kappa}",
        f"false passes: {_rate(audit.false_pass, 'labelled fail')}",
        f"false fails: {_rate(audit.false_fail, 'labelled pass')}",
    ]
    if unjudged:
        lines.append(f"left out: {count(unjudged, 'label')} of answers that it did not judge")
    if audit.better_threshold is not None and audit.better_agreement is not None:
        lines.append(
            f"threshold={audit.better_threshold:g} would agree with "
            f"{percent(audit.better_agreement)} of these labels; check that on new ones"
        )
    judged = f"pass rate: {percent(audit.judged_pass_rate)} by the judge"
    if audit.corrected_pass_rate is None:
        return "\n".join([*lines, "", f"{judged}; not corrected, as {uncorrected}"])
    return "\n".join(
        [
            *lines,
            "",
            f"{judged}, {percent(audit.corrected_pass_rate)} corrected for its errors, "
            f"95% CI {interval_text(audit.corrected_interval)}",
            "The correction holds only if the labelled cases were chosen at random.",
        ]
    )


def disagreement_text(scorer: str, disagreement: Disagreement) -> str:
    """Return a case on which the judge and the label differ."""
    case, verdict = disagreement.case, disagreement.case.scores[scorer]
    rows = [("input", case.input), ("expected", case.expected), ("output", visible(case.output))]
    rows.append(
        ("judge", f"{rounded(verdict.score or 0.0, 2)}: {verdict.reason or verdict.outcome}")
    )
    head = f"FALSE {'FAIL' if disagreement.label else 'PASS'} case {case.id}"
    return "\n".join([head, *labelled(row for row in rows if row[1] is not None)])


def _rate(rate: Rate, of_what: str) -> str:
    if rate.value is None:
        return f"unknown, as no case is {of_what}"
    interval = interval_text(rate.interval)
    return f"{percent(rate.value)} ({rate.count} of {rate.n} {of_what}) 95% CI {interval}"
