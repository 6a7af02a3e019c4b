"""A run as files that other programs read."""

import csv
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

from msgspec import to_builtins

from tallymark.analysis.gate import GateReport
from tallymark.analysis.metrics import error_rate, errored_count, scorer_metrics
from tallymark.core.errors import UsageError
from tallymark.core.files import PathLike, is_formula, replacing
from tallymark.core.records import CaseResult, ScorerResult
from tallymark.core.values import as_text, encode
from tallymark.reports.text import printable
from tallymark.store.runs import StoredRun


def export(run: StoredRun, path: PathLike, format: str | None = None) -> None:
    """Write a run in `format`, or in the one that the file's name says."""
    format = format or os.path.splitext(path)[1].lower().removeprefix(".")
    if format not in FORMATS:
        raise UsageError(
            f"Cannot export to {os.fspath(path)}: name the file .{', .'.join(FORMATS)}, "
            "or give one of those as the format."
        )
    with replacing(path, "utf-8-sig" if format == "csv" else "utf-8") as file:
        FORMATS[format](run, file)


def write_report(run: StoredRun, gate: GateReport, path: PathLike) -> None:
    """Write one JSON document with a run's gate, rates and cases."""
    head = {"gate": {"outcome": gate.outcome, **to_builtins(gate)}, **run_record(run)}
    with replacing(path) as file:
        file.write(f'{as_text(head)[:-1]}, "cases": ')
        _write_list(file, map(case_record, run.results()), "")
        file.write("}\n")


def run_record(run: StoredRun) -> dict[str, Any]:
    """Return what is known of a run apart from its cases."""
    return {
        "run": to_builtins(run.info) | {"complete": run.complete},
        "metrics": to_builtins(scorer_metrics(run.totals)),
        "errored_count": errored_count(run.totals),
        "error_rate": error_rate(run.totals),
    }


def case_record(result: CaseResult) -> dict[str, Any]:
    """Return all of a trial, with every key present."""
    record = {name: getattr(result, name) for name in result.__struct_fields__}
    record["scores"] = {name: _verdict(verdict) for name, verdict in result.scores.items()}
    record["outcome"] = result.outcome
    return record


def columns(run: StoredRun) -> list[str]:
    """Return the headings of `flat_rows`."""
    own = ["id", "repeat", "outcome", "input", "expected", "output", "error", "tags"]
    own += ["latency_ms", "cost"]
    scorers = [f"{name}.score" if name in own else name for name in run.info.spec.scorer_names]
    per_scorer = zip(scorers, run.info.spec.scorer_names, strict=True)
    return own + [c for score, n in per_scorer for c in (score, f"{n}.outcome", f"{n}.reason")]


def flat_rows(run: StoredRun) -> Iterator[list[Any]]:
    """Yield one row for each trial."""
    for case in run.results():
        row = [case.id, case.repeat, case.outcome, case.input, case.expected, case.output]
        row += [case.error, list(case.tags), case.latency_ms, case.cost]
        for verdict in case.scores.values():
            row += [verdict.score, verdict.outcome, verdict.reason]
        yield row


def _verdict(verdict: ScorerResult) -> dict[str, Any]:
    record = {
        "score": verdict.score,
        "passed": verdict.passed,
        "reason": verdict.reason,
        "outcome": verdict.outcome,
    }
    return record | {"details": verdict.details} if verdict.details else record


def _write_list(file: TextIO, items: Iterable[Any], indent: str) -> None:
    separator = "["
    for item in items:
        file.write(f"{separator}\n{indent}  {encode(item).decode()}")
        separator = ","
    file.write("[]" if separator == "[" else f"\n{indent}]")


def _scores_by_scorer(run: StoredRun, file: TextIO) -> None:
    separator = "{"
    for name in run.info.spec.scorer_names:
        file.write(f"{separator}\n  {encode(name).decode()}: ")
        verdicts = (_verdict(r.scores[name]) | {"id": r.id} for r in run.results())
        _write_list(file, verdicts, "  ")
        separator = ","
    file.write("\n}\n")


def _case_lines(run: StoredRun, file: TextIO) -> None:
    file.writelines(f"{encode(case_record(result)).decode()}\n" for result in run.results())


def _table(run: StoredRun, file: TextIO) -> None:
    def cell(value: Any) -> str:
        text = printable(as_text(None if value == [] else value))
        return f"'{text}" if is_formula(text) else text

    writer = csv.writer(file)
    writer.writerow(map(cell, columns(run)))
    writer.writerows(map(cell, row) for row in flat_rows(run))


FORMATS: dict[str, Callable[[StoredRun, TextIO], None]] = {
    "json": _scores_by_scorer,
    "jsonl": _case_lines,
    "csv": _table,
}
