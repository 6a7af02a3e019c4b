"""Prints results, with colour where there is a terminal."""

import re
from collections.abc import Sequence

import click

from tallymark.analysis.gate import GateReport, gate_run
from tallymark.core.files import PathLike
from tallymark.reports import text
from tallymark.results.run import EvalResults

_COLOURS = {"PASSED": "green", "FAILED": "red", "REGRESSED": "red"}


def say(block: str) -> None:
    """Print a block of a report, and colour the words of ours that start its lines."""
    click.echo(
        re.sub(
            r"(?m)^(?:Gate: )?(PASSED|FAILED|REGRESSED|ERRORED|INVALID)\b",
            lambda found: click.style(found[0], fg=_COLOURS.get(found[1], "yellow"), bold=True),
            block,
        )
    )


def show_worst(results: EvalResults, limit: int, scorer: str | None = None) -> None:
    """Print the worst cases, and how to see the rest."""
    worst = results.worst(limit, scorer)
    for case in worst:
        say(text.case_text(case) + "\n")
    rest = len(results.cases) - results.stored.totals.cases.passed - len(worst)
    if worst and rest and scorer is None:
        say(f"{rest} more did not pass; --show {rest + len(worst)} shows them all.\n")


def conclude(
    results: EvalResults,
    fail_under: Sequence[str],
    max_error_rate: float,
    json_path: PathLike | None,
) -> GateReport:
    """Print a run's gate, and write the reports that were asked for."""
    report = gate_run(results.stored, fail_under, max_error_rate)
    say(f"\n{text.printable(str(report))}")
    if json_path:
        from tallymark.reports.exports import write_report

        write_report(results.stored, report, json_path)
    return report
