"""Reads an exported run back, so that CI can keep a baseline as a file."""

import os
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from tallymark.analysis.edits import DIGEST
from tallymark.core.errors import UsageError
from tallymark.core.records import CaseResult, Outcome, ScorerResult
from tallymark.core.run import RunInfo
from tallymark.core.values import decode, decode_unambiguous
from tallymark.datasets.text import json_encoding
from tallymark.reports.baseline_file import MARK, read_baseline
from tallymark.store.runs import Store, StoredRun
from tallymark.store.uploads import check_results

_BROKEN = (LookupError, TypeError, ValueError, AttributeError, StopIteration, RecursionError)


class _Verdict(Struct, gc=False):
    """A verdict as exported. In a file of scores it has its case's id, and the first the run."""

    outcome: Outcome
    score: float | None = None
    passed: bool = False
    reason: str | None = None
    details: dict[str, Any] | None = None
    id: str = ""
    case: str | None = None
    run: RunInfo | None = None
    reruns: "tuple[_Verdict, ...]" = ()

    def result(self) -> ScorerResult:
        errored, skipped = self.outcome == "errored", self.outcome == "skipped"
        return ScorerResult(self.score, self.passed, self.reason, errored, skipped, self.details)


def read_export(path: str) -> StoredRun:
    """Load a `.json` or `.jsonl` export, or a JSON report, into a private store."""
    path = os.path.expanduser(path)
    try:
        with open(path, encoding=json_encoding(path)) as file:
            is_lines = path.lower().endswith(".jsonl")
            info, results = _lines(file) if is_lines else _document(file.read())
            run = Store.temporary().adopt(info)
            counter, seen = run.counter(), set[int]()
            while batch := list(islice(results, 2000)):
                check_results(batch, info)
                run.save(batch)
                counter.add(batch)
                seen.update(map(run.trial_of, batch))
            if len(seen) == counter.totals.trials:  # else a line is there twice
                run.totals = counter.close()
            return run
    except OSError as error:
        raise UsageError(f"Could not read the exported run {path}: {error.strerror}.") from None
    except _BROKEN as error:
        raise UsageError(
            f"{path} is not a whole export of a run ({type(error).__name__}: {error}). "
            "Write one with `tallymark eval accept`, `eval export`, --json or results.export()."
        ) from None


def _lines(file: Iterator[str]) -> tuple[RunInfo, Iterator[CaseResult]]:
    records = map(decode, filter(str.strip, file))
    first = next(records)
    return msgspec.convert(first["run"], RunInfo), map(_result, chain([first], records))


def _document(text: str) -> tuple[RunInfo, Iterator[CaseResult]]:
    if "\n<<<<<<< " in text:
        raise ValueError("it has the marks of a merge conflict")
    parts = msgspec.json.decode(text, type=dict[str, Raw])
    if bytes(parts.get(MARK, b"")).isdigit():
        return read_baseline(decode_unambiguous(text))
    if bytes(parts.get("run", b""))[:1] == b"{":  # a report
        return msgspec.json.decode(parts["run"], type=RunInfo), map(_result, decode(parts["cases"]))
    columns = [msgspec.json.decode(part, type=list[_Verdict]) for part in parts.values()]
    if (info := columns[0][0].run) is None:
        raise KeyError("run")

    def results(repeats: int) -> Iterator[CaseResult]:
        for number, row in enumerate(zip(*columns, strict=True)):
            scores = dict(zip(parts, map(_Verdict.result, row), strict=True))
            index, repeat = divmod(number, repeats)
            fields = {DIGEST: row[0].case} if row[0].case else {}
            result = CaseResult(row[0].id, index, None, scores=scores, repeat=repeat, fields=fields)
            if row[0].reruns:
                again = zip(*(map(_Verdict.result, one.reruns) for one in row), strict=True)
                verdicts = [dict(zip(parts, one, strict=True)) for one in again]
                result.reruns = tuple(replace(result, scores=one) for one in verdicts)
            yield result

    return info, results(max(info.spec.repeats, 1))


def _result(record: dict[str, Any]) -> CaseResult:
    result = msgspec.convert(record | {"scores": {}, "reruns": ()}, CaseResult)
    result.reruns = tuple(map(_result, record.get("reruns", ())))
    verdicts = msgspec.convert(record["scores"], dict[str, _Verdict])
    result.scores = {name: verdict.result() for name, verdict in verdicts.items()}
    return result
