"""A comparison of two runs as plain text."""

from collections import Counter
from typing import Any

from tallymark.analysis.comparison import CaseChange, Comparison, ScorerChange
from tallymark.analysis.trust import unfinished
from tallymark.core.records import CaseResult
from tallymark.core.values import count, percent, rounded
from tallymark.reports.text import (
    RULE,
    dollars,
    labelled,
    outcomes_text,
    printable,
    table,
    visible,
)
from tallymark.store.runs import StoredRun

_TAGS_SHOWN = 10


def change_cells(change: ScorerChange) -> tuple[str, str, str, str, str]:
    """Return a change's baseline, current value, delta, interval and p-value."""
    low, high = change.interval
    digits = 2 if abs(change.delta) >= 0.005 or not change.delta else 4
    fine = digits if high - low > 0.03 else 4
    return (
        rounded(change.baseline, digits),
        rounded(change.current, digits),
        f"{change.delta:+.{digits}f}",
        f"{low:+.{fine}f} to {high:+.{fine}f}",
        "p<0.001" if change.p_value < 0.001 else f"p={change.p_value:.2g}",
    )


def verdict_text(change: ScorerChange) -> str:
    """Return a change's verdict, with what it rests on or what would settle it."""
    if change.verdict == "worse" or not change.cases_needed:
        return change.verdict + (f" ({printable(change.reason)})" if change.reason else "")
    return f"{change.verdict} (about {change.cases_needed:,} cases would settle it)"


def pass_rate_text(change: ScorerChange) -> str:
    """Return how a graded scorer's pass rate moved. For any other, its average says that."""
    before, delta = change.baseline_pass_rate, change.pass_rate_delta
    if abs(before - change.baseline) + abs(delta - change.delta) < 1e-9:
        return ""
    return f"pass rate {percent(before)} → {percent(round(before + delta, 9))}"


def comparison_text(comparison: Comparison) -> str:
    """Return what changed between two runs, and whatever could not be compared."""
    lines = ["Comparison", RULE]
    for change in comparison.scorers.values():
        before, now, delta, interval, p_value = change_cells(change)
        lines.append(
            f"{change.name}: {before} → {now} ({delta}) {verdict_text(change)}, "
            + ", ".join(filter(None, [f"95% CI {interval}", p_value, pass_rate_text(change)]))
        )
    if rows := tag_rows(comparison):
        lines += ["", table(TAG_HEADINGS, rows)]
    return "\n".join([*lines, "", *comparison_notes(comparison)])


CHANGE_HEADINGS = ("scorer", "baseline", "current", "change", "95% CI", "p", "", "verdict")


def change_rows(comparison: Comparison) -> list[list[str]]:
    """Return the cells under `CHANGE_HEADINGS` for each scorer."""
    changes = comparison.scorers.values()
    return [[c.name, *change_cells(c), pass_rate_text(c), verdict_text(c)] for c in changes]


TAG_HEADINGS = ("tag", "scorer", "cases", "baseline", "current", "change", "verdict")


def tag_rows(comparison: Comparison) -> list[list[str]]:
    """Return the slices by tag that moved, those that dropped most first."""
    moved = [
        (t, c)
        for t, changes in comparison.by_tag.items()
        for c in changes.values()
        if c.delta or c.verdict != "unclear"
    ]
    moved.sort(key=lambda pair: (pair[1].verdict != "worse", pair[1].delta))
    return [[t, c.name, str(c.n), *change_cells(c)[:3], c.verdict] for t, c in moved[:_TAGS_SHOWN]]


def regressed_text(comparison: Comparison) -> str:
    """Return how many cases regressed, and how many of those are known to be broken or flaky."""
    known = Counter(change.status for change in comparison.regressed if change.status)
    kinds = ", ".join(f"{number} {status}" for status, number in sorted(known.items()))
    return f"{len(comparison.regressed)} regressed" + (f" ({kinds})" if kinds else "")


def comparison_notes(comparison: Comparison) -> list[str]:
    """Return what is said under a comparison's scorers."""
    baseline, current = comparison.baseline, comparison.current
    counts = [regressed_text(comparison), f"{len(comparison.improved)} improved"]
    if comparison.errored:
        counts.append(f"{len(comparison.errored)} judged in one run only")
    if comparison.edited:
        counts.append(f"{len(comparison.edited)} edited in between")
    lines = [f"{count(comparison.shared, 'shared case')}: {', '.join(counts)}"]
    if comparison.added or (comparison.removed and current.complete):
        lines.append(
            f"Not compared: {len(comparison.added)} added, {len(comparison.removed)} removed"
        )
    old, new = baseline.info.spec.scorer_names, current.info.spec.scorer_names
    for name in dict.fromkeys([*old, *new]):
        if name not in comparison.scorers:
            where = "baseline" if name not in new else "current run" if name not in old else None
            lines.append(f"{name}: " + (f"only in the {where}" if where else "no case to compare"))
    changes = {
        "What differs": "; ".join(comparison.agent_changes),
        "Scorers that changed in between": ", ".join(comparison.changed_scorers),
        "Keywords that changed": ", ".join(comparison.changed_keywords),
    }
    lines += [printable(f"{label}: {text}") for label, text in changes.items() if text]
    if (latency := comparison.latency_ms) and max(latency.baseline, latency.current) >= 1:
        lines.append(f"Mean latency: {latency.baseline:,.0f} ms → {latency.current:,.0f} ms")
    if cost := comparison.cost:
        lines.append(f"Mean cost: {dollars(cost.baseline)} → {dollars(cost.current)}")
    for role, run in (("Baseline", baseline), ("Current", current)):
        state = unfinished(run)
        lines.append(printable(f"{role}: {run.info.label}" + (f" {state}" if state else "")))
    return lines


def trials_of_change(found: Comparison, change: CaseChange, regressed: bool) -> list[CaseResult]:
    """Return a trial from each run, whose verdicts differ in the way that the case moved."""

    def one(run: StoredRun, index: int, passed: bool) -> CaseResult:
        trials, outcome = run.results_at(index), "passed" if passed else "failed"
        return min(trials, key=lambda trial: trial.scores[change.scorers[0]].outcome != outcome)

    before = one(found.baseline, change.baseline_index, regressed)
    return [before, one(found.current, change.current_index, not regressed)]


def regression_rows(found: Comparison, change: CaseChange) -> list[tuple[str, Any]]:
    """Return what there is to see of a regressed case."""
    before, after = trials_of_change(found, change, regressed=True)
    rows: list[tuple[str, Any]] = [("input", after.input)]
    if after.expected is not None:
        rows.append(("expected", after.expected))
    if before.input is not None:  # else the baseline is a file of scores alone
        rows.append(("before", visible(before.output)))
    rows.append(("now", visible(after.output)))
    for name in change.scorers:
        reason = after.scores[name].reason
        rows.append(("failed", f"{name}: {reason}" if reason else name))
    if change.status:
        trials = found.current.results_at(change.current_index)
        reruns = [rerun for trial in trials for rerun in trial.reruns]
        kind, some = ("reruns", reruns) if reruns else ("trials", trials)
        rows.append((change.status, f"of its {kind}, {outcomes_text(some)}"))
    return rows


def regression_text(found: Comparison, change: CaseChange) -> str:
    """Return a regressed case."""
    return "\n".join([f"REGRESSED case {change.id}", *labelled(regression_rows(found, change))])
