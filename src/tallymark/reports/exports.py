"""A run as files that other programs read."""

import csv
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from shutil import copyfileobj
from tempfile import SpooledTemporaryFile
from typing import Any, TextIO

from msgspec import to_builtins
from msgspec.structs import asdict

from tallymark.analysis.decision import Decision
from tallymark.analysis.edits import case_digester, is_live
from tallymark.analysis.metrics import error_rate, scorer_metrics
from tallymark.core.files import is_formula
from tallymark.core.records import CaseResult, ScorerResult
from tallymark.core.values import as_text, encode
from tallymark.reports.text import printable
from tallymark.store.runs import StoredRun


def write_json_report(decision: Decision, file: TextIO) -> None:
    """Write one JSON document with a run's gate, rates, comparison and cases."""
    run, gate = decision.run, decision.report
    head = {"gate": {"outcome": gate.outcome, **to_builtins(gate)}, **run_record(run)}
    if found := decision.comparison:
        shown = {name: v for name, v in asdict(found).items() if name not in ("drops", "baselines")}
        runs = {"baseline": found.baseline.info.id, "current": run.info.id}
        head["comparison"] = to_builtins(shown | runs | {"verdict": decision.verdict})
    file.write(f'{as_text(head)[:-1]}, "cases": [')
    for position, result in enumerate(run.results()):
        file.write(f"{',' if position else ''}\n  {encode(case_record(result)).decode()}")
    file.write("\n]}\n")


def run_record(run: StoredRun) -> dict[str, Any]:
    """Return what is known of a run apart from its cases."""
    return {
        "run": to_builtins(run.info) | {"complete": run.complete},
        "metrics": to_builtins(scorer_metrics(run.totals)),
        "usage": {
            who: to_builtins(usage) | {"cost": usage.cost}
            for who, usage in (("agent", run.totals.agent), ("judges", run.totals.judges))
        },
        "errored_count": run.totals.cases.errored,
        "error_rate": error_rate(run.totals),
    }


def case_record(result: CaseResult) -> dict[str, Any]:
    """Return all of a trial, with every key present."""
    record = {name: getattr(result, name) for name in result.__struct_fields__}
    record["scores"] = {name: _verdict(verdict) for name, verdict in result.scores.items()}
    record["reruns"] = list(map(case_record, result.reruns))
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
    score, passed, reason = verdict.score, verdict.passed, verdict.reason
    record = {"score": score, "passed": passed, "reason": reason, "outcome": verdict.outcome}
    return record | {"details": verdict.details} if verdict.details else record


def write_scores(run: StoredRun, file: TextIO) -> None:
    """Write each scorer's results. The very first holds the `run`, which a baseline needs."""
    with ExitStack() as stack:
        # One pass over the store fills a scratch file for each scorer.
        parts = {
            name: stack.enter_context(SpooledTemporaryFile(2**20, "w+", encoding="utf-8"))
            for name in run.info.spec.scorer_names
        }
        results, separator = run.results(), "\n    "
        about = {"run": run.info}
        digest = case_digester(run.info.spec, is_live(run.info.spec))
        while page := list(islice(results, 500)):
            cases = [{"id": result.id, "case": digest(result)} for result in page]
            for name, part in parts.items():
                entries = [_verdict(r.scores[name]) | c for r, c in zip(page, cases, strict=True)]
                for entry, result in zip(entries, page, strict=True):
                    if result.reruns:
                        entry["reruns"] = [_verdict(one.scores[name]) for one in result.reruns]
                cases = [{"id": result.id} for result in page]  # one scorer's digests are enough
                entries[0], about = entries[0] | about, {}
                part.write(separator + b",\n    ".join(map(encode, entries)).decode())
            separator = ",\n    "
        for position, (name, part) in enumerate(parts.items()):
            file.write(f"{',' if position else '{'}\n  {encode(name).decode()}: [")
            part.seek(0)
            copyfileobj(part, file)
            file.write("\n  ]")
        file.write("\n}\n")


def write_case_lines(run: StoredRun, file: TextIO) -> None:
    """Write a line for each trial. The first holds the `run`, which a baseline needs."""
    about = {"run": run.info}
    for result in run.results():
        file.write(f"{encode(case_record(result) | about).decode()}\n")
        about = {}


def write_table(run: StoredRun, file: TextIO) -> None:
    """Write `flat_rows` as CSV."""
    writer = csv.writer(file)
    writer.writerow(map(spreadsheet_cell, columns(run)))
    writer.writerows(map(spreadsheet_cell, row) for row in flat_rows(run))


def spreadsheet_cell(value: Any) -> str:
    """Return a value as text that a spreadsheet shows, and does not run."""
    if value is None or (type(value) in (int, float) and 0 <= value < 1e15):
        return "" if value is None else str(value)
    text = printable(as_text(None if value == [] else value))
    return f"'{text}" if is_formula(text) else text
