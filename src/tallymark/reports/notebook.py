"""A run as HTML, for a notebook's output cell."""

from collections.abc import Iterable, Sequence
from html import escape

from tallymark.analysis.metrics import scorer_metrics
from tallymark.core.records import CaseResult
from tallymark.core.values import as_text, percent, rounded, shorten
from tallymark.reports.text import footnotes, interval_text, printable
from tallymark.store.runs import StoredRun

# Notebooks typeset what is between dollar signs, unless it has one of these classes.
_NO_MATH = "tex2jax_ignore mathjax_ignore"
_CELL = "text-align:left;vertical-align:top;white-space:pre-wrap;max-width:32em"


def run_html(run: StoredRun, worst: Sequence[CaseResult]) -> str:
    """Return a run's rates and its worst cases."""
    rates = [
        [
            metric.name,
            "" if metric.avg_score is None else rounded(metric.avg_score, 2),
            "" if metric.pass_rate is None else percent(metric.pass_rate),
            interval_text(metric),
            *map(str, (metric.n, metric.errored, metric.skipped)),
        ]
        for metric in scorer_metrics(run.totals).values()
    ]
    headings = ["scorer", "average", "pass rate", "95% interval", "scored", "errored", "skipped"]
    parts = [_table(headings, rates), f"<p>{'<br>'.join(map(escape, footnotes(run)))}</p>"]
    if worst:
        rows = [
            [case.id, *map(as_text, (case.input, case.expected, case.output)), _why(case)]
            for case in worst
        ]
        parts.append(_table(["worst cases", "input", "expected", "output", "why"], rows))
    return f'<div class="{_NO_MATH}">{"".join(parts)}</div>'


def _why(case: CaseResult) -> str:
    return case.error or "\n".join(
        f"{name} {verdict.outcome}" + (f": {verdict.reason}" if verdict.reason else "")
        for name, verdict in case.scores.items()
        if not verdict.passed
    )


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        texts = (escape(printable(shorten(cell, 600))) for cell in cells)
        return (
            "<tr>" + "".join(f'<{tag} style="{_CELL}">{text}</{tag}>' for text in texts) + "</tr>"
        )

    body = "".join(row("td", cells) for cells in rows)
    return f"<table><thead>{row('th', headings)}</thead><tbody>{body}</tbody></table>"
