"""A decision as Markdown, for a pull request or a job's summary."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from tallymark.analysis.decision import Decision
from tallymark.core.files import append_lines
from tallymark.core.values import count, encodable
from tallymark.reports import comparison_text as compared
from tallymark.reports import text

_CASES_SHOWN = 10
_MOST_CHARACTERS = 4000
"""Of one case, so that twenty of them fit GitHub's limit on a comment."""
_MARKS = {"passed": "✅", "failed": "❌", "invalid": "⚠️"}


def markdown(decision: Decision) -> str:
    """Return the verdict, the rates, and the cases to look at."""
    run, report = decision.run, decision.report
    parts = ["## Evaluation results"]
    if decision.is_gated:
        parts = [f"## {_MARKS[report.outcome]} Gate {report.outcome}", _block(report.lines())]
    if found := decision.comparison:
        changes = compared.change_rows(found)
        rows = [[_code(name), *cells, _code(verdict, 200)] for name, *cells, verdict in changes]
        parts.append(_table(compared.CHANGE_HEADINGS, rows))
        if tags := [[*map(_code, row[:2]), *row[2:]] for row in compared.tag_rows(found)]:
            parts.append(_table(compared.TAG_HEADINGS, tags))
        parts.append(_block(compared.comparison_notes(found)))
        shown = [compared.regression_text(found, one) for one in found.regressed[:_CASES_SHOWN]]
        parts += _cases(count(len(found.regressed), "regressed case"), shown, opened=True)
    rates = [[_code(name), *cells] for name, *cells in text.metric_rows(run)]
    parts += [_table(text.METRIC_HEADINGS, rates), _block(text.footnotes(run))]
    title = f"{run.totals.trials - run.totals.cases.passed} did not pass"
    parts += _cases(title, list(map(text.case_text, run.worst(_CASES_SHOWN))), opened=False)
    return "\n\n".join(parts) + "\n"


def write_markdown(decision: Decision, file: TextIO) -> None:
    """Write `markdown`."""
    file.write(markdown(decision))


def add_to_job_summary(decision: Decision) -> None:
    """In GitHub Actions, show the report on the job's page."""
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        append_lines(path, encodable(markdown(decision) + "\n").encode())


def _cases(title: str, cases: list[str], *, opened: bool) -> list[str]:
    if not cases:
        return []
    shown = f"; the first {len(cases)}" if len(cases) == _CASES_SHOWN else ""
    head = f"<details{' open' if opened else ''}><summary>{title}{shown}</summary>"
    limit = _MOST_CHARACTERS // 2 if len(cases) == _CASES_SHOWN else _MOST_CHARACTERS
    return [head, *(_block([case[:limit]]) for case in cases), "</details>"]


def _ticks(content: str, least: int) -> str:
    """Return at least `least` backticks, and more than any run of them in `content`.

    Users' text is shown as code, so that its markup, links and mentions have no effect.
    """
    return "`" * max(least, 1 + max(map(len, re.findall("`+", content)), default=0))


def _block(lines: Iterable[str]) -> str:
    content = text.printable("\n".join(lines))
    return f"{_ticks(content, 3)}text\n{content}\n{_ticks(content, 3)}"


def _code(name: str, limit: int = 60) -> str:
    content = text.one_line(name, limit).replace("\\", "⧵").replace("|", "\\|")
    return f"{_ticks(content, 1)} {content} {_ticks(content, 1)}"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
