"""A decision as one HTML file that loads nothing else; and a run as a notebook's output."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from tallymark.analysis.decision import Decision
from tallymark.analysis.slices import metrics_by_tag
from tallymark.core.records import CaseResult
from tallymark.core.values import as_text, count, shorten
from tallymark.reports import comparison_text as compared
from tallymark.reports import text
from tallymark.reports.text import escaped
from tallymark.store.runs import StoredRun

MOST_CASES = 1000
"""Of each kind: regressed, not passed, and passed."""
MOST_CHARACTERS = 10_000

_ASSETS = Path(__file__).with_name("assets")
_NOTEBOOK_CELL = ' style="text-align:left;vertical-align:top;white-space:pre-wrap;max-width:32em"'


def write_html(decision: Decision, file: TextIO) -> None:
    """Write the verdict first, then the rates, the regressions and the cases."""
    run, report = decision.run, decision.report
    style, script = ((_ASSETS / f"report.{kind}").read_text("utf-8") for kind in ("css", "js"))
    allowed = [
        f"'sha256-{b64encode(sha256(t.encode()).digest()).decode()}'" for t in (style, script)
    ]
    policy = "default-src 'none'; style-src {}; script-src {}".format(*allowed)
    file.write(
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escaped(run.info.label)} · Tallymark</title><style>{style}</style></head><body>\n"
        f"<h1>{escaped(run.info.label)}</h1>\n"
    )
    if decision.is_gated:
        file.write(f'<section class="gate {report.outcome}"><h2>Gate {report.outcome}</h2>')
        file.write(f"<pre>{escaped(chr(10).join(report.lines()))}</pre></section>\n")
    file.writelines(_figures(decision))
    file.write(
        '<input type="search" placeholder="Filter the cases" aria-label="Filter the cases">\n'
    )
    file.writelines(_cases(decision))
    file.write(f"<h2>About this run</h2>{_rows(text.provenance_rows(run))}\n")
    file.write(f"<script>{script}</script></body></html>\n")


def notebook_html(run: StoredRun) -> str:
    """Return a run's rates and its worst cases."""
    html = _table(text.METRIC_HEADINGS, text.metric_rows(run), _NOTEBOOK_CELL)
    html += _notes(text.footnotes(run))
    if worst := [(c.id, c.input, c.expected, c.output, text.why(c)) for c in run.worst(5)]:
        rows = [[shorten(as_text(value), 600) for value in row] for row in worst]
        html += _table(["worst cases", "input", "expected", "output", "why"], rows, _NOTEBOOK_CELL)
    # Notebooks typeset what is between dollar signs, unless it has one of these classes.
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def _figures(decision: Decision) -> Iterator[str]:
    run = decision.run
    if comparison := decision.comparison:
        yield "<h2>Against the baseline</h2>"
        yield _table(compared.CHANGE_HEADINGS, compared.change_rows(comparison))
        if tags := compared.tag_rows(comparison):
            yield _table(compared.TAG_HEADINGS, tags)
        yield _notes(compared.comparison_notes(comparison))
    yield f"<h2>Scores</h2>{_table(text.METRIC_HEADINGS, text.metric_rows(run))}"
    if by_tag := metrics_by_tag(run):
        yield _table(*text.tag_cells(by_tag))
    yield _notes(text.footnotes(run))


def _cases(decision: Decision) -> Iterator[str]:
    run, comparison = decision.run, decision.comparison
    if comparison and comparison.regressed:
        yield _heading("Regressed", len(comparison.regressed), "case")
        for place, change in enumerate(comparison.regressed[:MOST_CASES]):
            now = compared.trials_of_change(comparison, change, regressed=True)[1]
            yield _case(now, compared.regression_rows(comparison, change), place < 10)
    passed, unit = run.totals.cases.passed, text.unit_of(run)
    if worst := run.worst(MOST_CASES):
        yield _heading("Not passed", run.totals.trials - passed, unit)
        for place, case in enumerate(worst):
            yield _case(case, text.case_rows(case, full=True), place < 5 and comparison is None)
    if passed:
        yield _heading("Passed", passed, unit)
        for case in islice((c for c in run.results() if c.outcome == "passed"), MOST_CASES):
            yield _case(case, text.case_rows(case, full=True), False)


def _heading(title: str, total: int, unit: str) -> str:
    shown = f", of which the first {MOST_CASES} are here" if total > MOST_CASES else ""
    return f"<h2>{title} <small>{count(total, unit)}{shown}</small></h2>\n"


def _case(case: CaseResult, rows: Iterable[tuple[str, Any]], opened: bool) -> str:
    tags = "".join(f"<i>{escaped(tag)}</i>" for tag in case.tags)
    repeat = f" #{case.repeat + 1}" if case.repeat else ""
    return (
        f'<details{" open" if opened else ""}><summary><b class="{case.outcome}">{case.outcome}</b>'
        f"<code>{escaped(case.id)}{repeat}</code>"
        f"<span>{escaped(text.one_line(as_text(case.input), 200))}</span>{tags}</summary>"
        f"{_rows(rows)}</details>\n"
    )


def _rows(rows: Iterable[tuple[str, Any]]) -> str:
    entries = (
        f"<dt>{escaped(label)}</dt><dd>{escaped(shorten(as_text(value), MOST_CHARACTERS))}</dd>"
        for label, value in rows
    )
    return f"<dl>{''.join(entries)}</dl>"


def _notes(lines: Iterable[str]) -> str:
    return f"<p>{'<br>'.join(map(escaped, lines))}</p>\n"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], attributes: str = "") -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}{attributes}>{escaped(c)}</{tag}>" for c in cells) + "</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return f"<table><thead>{row('th', headings)}</thead><tbody>{body}</tbody></table>\n"
