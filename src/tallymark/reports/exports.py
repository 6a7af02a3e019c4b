"""A run as files that other programs read."""

import csv
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from shutil import copyfileobj
from tempfile import SpooledTemporaryFile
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
    with suppress(OSError):
        if os.path.samefile(path, run.info.spec.dataset.name):
            raise UsageError(f"{os.fspath(path)} is this run's dataset. Export to another file.")
    with replacing(path, "utf-8-sig" if format == "csv" else "utf-8") as file:
        FORMATS[format](run, file)


def write_report(run: StoredRun, gate: GateReport, path: PathLike) -> None:
    """Write one JSON document with a run's gate, rates and cases."""
    head = {"gate": {"outcome": gate.outcome, **to_builtins(gate)}, **run_record(run)}
    with replacing(path) as file:
        file.write(f'{as_text(head)[:-1]}, "cases": [')
        for position, result in enumerate(run.results()):
            file.write(f"{',' if position else ''}\n  {encode(case_record(result)).decode()}")
        file.write("\n]}\n")


def remove_report(path: PathLike) -> None:
    """Remove an earlier report, which would pass for that of a run that never gets to write one."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                is_report = file.read(21) == b'{"gate": {"outcome": '
            if is_report:
                os.remove(path)


def run_record(run: StoredRun) -> dict[str, Any]:
    """Return what is known of a run apart from its cases."""
    return {
        "run": to_builtins(run.info) | {"complete": run.complete},
        "metrics": to_builtins(scorer_metrics(run.totals)),
        "usage": {
            who: to_builtins(usage) | {"cost": usage.cost}
            for who, usage in (("agent", run.totals.agent), ("judges", run.totals.judges))
        },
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


def _scores_by_scorer(run: StoredRun, file: TextIO) -> None:
    with ExitStack() as stack:
        # One pass over the store fills a scratch file for each scorer.
        parts = {
            name: stack.enter_context(SpooledTemporaryFile(2**20, "w+", encoding="utf-8"))
            for name in run.info.spec.scorer_names
        }
        results, separator = run.results(), "\n    "
        while page := list(islice(results, 500)):
            for name, part in parts.items():
                entries = [encode(_verdict(r.scores[name]) | {"id": r.id}) for r in page]
                part.write(separator + b",\n    ".join(entries).decode())
            separator = ",\n    "
        for position, (name, part) in enumerate(parts.items()):
            file.write(f"{',' if position else '{'}\n  {encode(name).decode()}: [")
            part.seek(0)
            copyfileobj(part, file)
            file.write("\n  ]")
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
