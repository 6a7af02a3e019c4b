"""Runs, cases and comparisons as plain text."""

import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tallymark.analysis.metrics import MetricSummary, scorer_metrics, summarise
from tallymark.analysis.statistics import Interval
from tallymark.analysis.trust import heavy_skips, unfinished, unfit_judges
from tallymark.core.records import CaseResult
from tallymark.core.usage import Usage
from tallymark.core.values import as_text, count, percent, rounded, shorten
from tallymark.store.runs import StoredRun

RULE = "=" * 50
METRIC_HEADINGS = ("scorer", "average", "pass rate", "95% CI", "scored", "errored", "skipped")

_CONTROLS = (
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_EXCERPT = 600
_LABEL = 10


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal, or reorder a line."""
    if text.isprintable():
        return text
    return re.sub(_CONTROLS, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def escaped(text: str) -> str:
    """Return text for HTML or XML, which has no way to hold most control characters."""
    from html import escape

    return escape(printable(text))


def one_line(text: str, limit: int = 60) -> str:
    """Fit any text into a cell of a table."""
    return shorten(printable(" ".join(text.split())), limit)


def interval_text(interval: Interval | None) -> str:
    """Return the interval of a rate."""
    if interval is None:
        return ""
    low, high = interval
    return "-".join(percent(end, decimals=high - low < 0.03) for end in (low, high))


def metric_line(metric: MetricSummary, unit: str = "case") -> str:
    """Return one scorer's line of a summary."""
    if metric.avg_score is None or metric.pass_rate is None:
        parts = [f"{metric.name}: nothing scored"]
    else:
        rates = f"avg={rounded(metric.avg_score, 2)} pass_rate={percent(metric.pass_rate)}"
        interval = interval_text(metric.interval)
        parts = [f"{metric.name}: {rates} ({count(metric.n, unit)}) 95% CI {interval}"]
    parts += [f"{n} {what}" for what in ("errored", "skipped") if (n := getattr(metric, what))]
    return ", ".join(parts)


def metric_rows(run: StoredRun) -> list[list[str]]:
    """Return the cells under `METRIC_HEADINGS` for each scorer."""
    return [
        [
            metric.name,
            "-" if metric.avg_score is None else rounded(metric.avg_score, 2),
            "-" if metric.pass_rate is None else percent(metric.pass_rate),
            interval_text(metric.interval),
            *map(str, (metric.n, metric.errored, metric.skipped)),
        ]
        for metric in scorer_metrics(run.totals).values()
    ]


def unit_of(run: StoredRun) -> str:
    """Return what one result of a run is called."""
    return "trial" if run.info.spec.repeats > 1 else "case"


def summary(run: StoredRun) -> str:
    """Return a run's rates, and whatever they leave out."""
    lines = [metric_line(m, unit_of(run)) for m in scorer_metrics(run.totals).values()]
    return "\n".join(["Evaluation Results", RULE, *lines, "", *footnotes(run)])


def footnotes(run: StoredRun) -> list[str]:
    """Return what is said under a run's rates."""
    totals, spec = run.totals, run.info.spec
    errored = totals.cases.errored
    size = count(totals.trials, unit_of(run))
    if spec.repeats > 1:
        size += f" ({count(spec.dataset.size, 'case')}, {spec.repeats} times each)"
    passed = totals.cases.passed
    line = f"{size}: {passed} passed, {totals.trials - passed - errored} failed, {errored} errored"
    if totals.problems:
        causes = ", ".join(f"{n} {why}" for why, n in sorted(totals.problems.items()))
        among_failed = sum(totals.problems.values()) - errored
        line += f" ({causes}{f'; {among_failed} of those failed' if among_failed else ''})"
    lines = [line]
    for doubt in (*heavy_skips(totals), *unfit_judges(run)):
        lines.append(f"Not to be trusted: {doubt}")
    spent = []
    if (latency := totals.mean_latency_ms or 0) >= 1:
        spent.append(f"mean latency {latency:,.0f} ms")
    spent += _usage(totals.agent, unit_of(run))
    for who, parts in (("Agent", spent), ("Judges", _usage(totals.judges, "call"))):
        if parts:
            lines.append(f"{who}: {', '.join(parts)}")
    if totals.reruns:
        cost = (
            f", for {dollars(totals.rerun_cost)} of the agent's cost" if totals.rerun_cost else ""
        )
        lines.append(
            f"{count(totals.reruns, 'rerun')} to settle the gate{cost}; no rate counts them"
        )
    if changes := run.info.changes:
        lines.append(f"Resumed after a change, so the results are mixed: {'; '.join(changes)}")
    if lost := run.info.lost_workers:
        lines.append(f"{count(lost, 'worker')} died or hung, so some cases were run again")
    state = unfinished(run)
    if state or run.store.lasting:
        lines.append(f"Run {run.info.label}" + (f" {state}" if state else ""))
    return list(map(printable, lines))


def provenance(run: StoredRun) -> str:
    """Return what was run, on what, and when."""
    return "\n".join([printable(f"Run {run.info.label}"), *labelled(provenance_rows(run))])


def provenance_rows(run: StoredRun) -> list[tuple[str, str]]:
    """Return `provenance` as labels and texts."""
    info = run.info
    rows = [("started", local_time(info.started_at))]
    agents = dict.fromkeys(agent.label for agent in info.agents)
    origin = info.spec.source_run and f"outputs of run {info.spec.source_run}"
    rows.append(("agent", ", then ".join(agents) or origin or "recorded outputs"))
    rows.append(("dataset", f"{info.spec.dataset.label} ({count(info.spec.dataset.size, 'case')})"))
    rows.append(("scorers", ", ".join(map(_scorer_call, info.spec.scorers))))
    for git in dict.fromkeys(attempt.git for attempt in info.attempts if attempt.git):
        dirty = ", with uncommitted changes" if git.dirty else ""
        rows.append(("commit", f"{git.commit[:12]} on {git.branch or 'no branch'}{dirty}"))
    if len(info.attempts) > 1:
        rows.append(("resumed", count(len(info.attempts) - 1, "time")))
    return rows


def case_text(result: CaseResult, *, full: bool = False) -> str:
    """Return a trial: all of it, or what is needed to see what went wrong."""
    repeat = f", repeat {result.repeat + 1}" if result.repeat else ""
    tags = f" [{one_line(', '.join(result.tags))}]" if result.tags else ""
    head = f"{result.outcome.upper()} case {result.id} (no. {result.index + 1}{repeat}){tags}"
    return "\n".join([head, *labelled(case_rows(result, full=full), None if full else _EXCERPT)])


def case_rows(result: CaseResult, *, full: bool) -> list[tuple[str, Any]]:
    """Return `case_text` as labels and values."""
    rows: list[tuple[str, Any]] = [("input", result.input)]
    if result.expected is not None:
        rows.append(("expected", result.expected))
    if result.error is not None:
        rows.append(("error", result.traceback if full and result.traceback else result.error))
        if not full and (place := _last_frame(result.traceback)):
            rows.append(("at", place))
    else:
        rows.append(("output", visible(result.output)))
        for name, verdict in result.scores.items():
            if full or verdict.outcome in ("failed", "errored") or result.problem == "not judged":
                score = f" {rounded(verdict.score, 2)}" if verdict.score not in (None, 0, 1) else ""
                reason = f": {verdict.reason}" if verdict.reason else ""
                rows.append((verdict.outcome, f"{name}{score}{reason}"))
            if full and verdict.details:
                rows.append(("", verdict.details.get("traceback", verdict.details)))
        if result.problem == "needs review":
            rows.append(("review", "check this case, then remove its needs_review mark"))
    if result.reruns:
        rows.append(("reruns", outcomes_text(result.reruns)))
    if full:
        rows += [
            (f"rerun {n}", one.error or visible(one.output))
            for n, one in enumerate(result.reruns, 1)
        ]
        rows += [(k, v) for k, v in (result.fields | result.measured).items() if k != "id"]
        rows += [("call", call) for call in result.calls]
    return rows


def outcomes_text(trials: Sequence[CaseResult]) -> str:
    """Return how many of some trials had each outcome."""
    outcomes = Counter(trial.outcome for trial in trials)
    return ", ".join(f"{number} {outcome}" for outcome, number in sorted(outcomes.items()))


def why(result: CaseResult) -> str:
    """Return why a trial did not pass."""
    reasons = [
        f"{name}: {verdict.reason or verdict.outcome}"
        for name, verdict in result.scores.items()
        if verdict.outcome in ("failed", "errored")
    ]
    return result.error or "; ".join(reasons) or result.problem or ""


def tag_cells(
    by_tag: Mapping[str, Mapping[str, MetricSummary]],
) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows of a table of each scorer's pass rate for each tag."""
    names = list(next(iter(by_tag.values()), ()))
    return ["tag", *names], [[tag, *map(rate_cell, row.values())] for tag, row in by_tag.items()]


def rate_cell(metric: MetricSummary) -> str:
    """Return a pass rate in little room."""
    text = "-" if metric.pass_rate is None else f"{percent(metric.pass_rate)} of {metric.n}"
    left_out = [f"{n} {what}" for what in ("errored", "skipped") if (n := getattr(metric, what))]
    return text + (f" ({', '.join(left_out)})" if left_out else "")


def run_table(runs: Iterable[StoredRun]) -> str:
    """Return one line for each run."""
    headings = ["id", "name", "started", "state", "cases", "passed", "errors", "dataset", "agent"]
    return table(headings, map(_run_cells, runs))


def _run_cells(run: StoredRun) -> list[str]:
    info, cases, size = run.info, summarise("cases", run.totals.cases), run.totals.trials
    cells = [info.id, info.name or "", local_time(info.started_at)]
    planned = info.spec.trials
    cells += ["finished", str(size)] if run.complete else ["unfinished", f"{size} of {planned}"]
    cells += ["-" if cases.pass_rate is None else percent(cases.pass_rate), str(cases.errored)]
    return [*cells, info.spec.dataset.label, info.agent.label if info.agent else ""]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return cells in aligned columns."""
    cells = [[one_line(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def dollars(cost: float) -> str:
    """Return an amount with enough digits for a small one to show."""
    return f"${cost:,.{6 if 0 < cost < 0.001 else 4 if 0 < cost < 1 else 2}f}"


def local_time(seconds: float) -> str:
    """Return a moment in the reader's time zone."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def labelled(rows: Iterable[tuple[str, Any]], limit: int | None = _EXCERPT) -> list[str]:
    """Put a bar before a text's later lines, so that none can pass for a line of ours."""
    lines = []
    for label, value in rows:
        text = as_text(value).rstrip("\n")
        text = printable(text if limit is None else shorten(text, limit))
        text = text.replace("\n", f"\n{'|':>{_LABEL + 1}} ")
        lines.append(f"  {one_line(label):{_LABEL - 1}} {text}")
    return lines


def _usage(usage: Usage, unit: str) -> list[str]:
    parts = [" and ".join(usage.models)] if usage.models else []
    if usage.calls or usage.cached:
        cached = f" and {usage.cached} from the cache" if usage.cached else ""
        unanswered = f" ({usage.estimated} with no reply, at an estimate)" * bool(usage.estimated)
        parts.append(count(usage.calls, "call") + unanswered + cached)
    if usage.input_tokens:
        parts.append(f"{usage.input_tokens:,} tokens in and {usage.output_tokens:,} out")
    if usage.known_cost or (usage.priced and not usage.unpriced):
        unknown = f" and more (unknown for {count(usage.unpriced, unit)})" if usage.unpriced else ""
        parts.append(f"cost {dollars(usage.known_cost)}{unknown}")
    elif parts:
        parts.append("cost unknown")
    return parts


def visible(output: Any) -> Any:
    """Return an output, in quotes if it would otherwise show as nothing."""
    return repr(output) if output is None or not as_text(output).strip() else output


def _last_frame(traceback: str | None) -> str | None:
    frames = re.findall(r'^  File "(.+)", line (\d+), in (.+)$', traceback or "", re.MULTILINE)
    own = [one for one in frames if not re.search(r"[/\\](site-packages|[Ll]ib)[/\\]", one[0])]
    return "{}:{} in {}".format(*(own or frames)[-1]) if frames else None


def _scorer_call(scorer: Mapping[str, Any]) -> str:
    settings = [f"{k}={one_line(as_text(v), 40)}" for k, v in scorer["settings"].items() if v]
    return scorer["name"] + (f"({', '.join(settings)})" if settings else "")  # type: ignore[no-any-return]
