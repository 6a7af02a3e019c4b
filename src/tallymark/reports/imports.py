"""Reads an exported run back, so that CI can keep a baseline as a file."""

import os
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import msgspec

from tallymark.core.errors import UsageError
from tallymark.core.records import CaseResult, ScorerResult
from tallymark.core.run import RunInfo
from tallymark.core.values import decode
from tallymark.datasets.text import json_encoding
from tallymark.store.runs import Store, StoredRun
from tallymark.store.uploads import check_result


def read_export(path: str) -> StoredRun:
    """Load a `.json` or `.jsonl` export, or a JSON report, into a private store."""
    path = os.path.expanduser(path)
    try:
        with open(path, encoding=json_encoding(path)) as file:
            if path.lower().endswith(".jsonl"):
                records: Iterator[Any] = map(decode, filter(str.strip, file))
                first = next(records)
                info, records = first["run"], chain([first], records)
            else:
                info, records = _document(decode(file.read()))
            run = Store.temporary().adopt(msgspec.convert(info, RunInfo))
            while batch := [_result(record, run) for record in islice(records, 500)]:
                run.save(batch)
            return run
    except OSError as error:
        raise UsageError(f"Could not read the exported run {path}: {error.strerror}.") from None
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        StopIteration,
        RecursionError,
    ) as error:
        raise UsageError(
            f"{path} is not a whole export of a run ({type(error).__name__}: {error}). "
            "Write one with `tallymark eval export`, --json or results.export()."
        ) from None


def _document(document: Any) -> tuple[Any, Iterator[Any]]:
    if isinstance(document.get("run"), dict):
        return document["run"], iter(document["cases"])
    info = next(iter(document.values()))[0]["run"]
    rows = zip(*document.values(), strict=True)
    trials = (
        {"id": row[0]["id"], "input": None, "scores": dict(zip(document, row, strict=True))}
        | dict(zip(("index", "repeat"), divmod(number, info["spec"]["repeats"]), strict=True))
        for number, row in enumerate(rows)
    )
    return info, trials


def _result(record: dict[str, Any], run: StoredRun) -> CaseResult:
    result = msgspec.convert(record | {"scores": {}}, CaseResult)
    for name in run.info.spec.scorer_names:
        given = record["scores"][name]
        flags = {outcome: given["outcome"] == outcome for outcome in ("errored", "skipped")}
        verdict = {key: given.get(key) for key in ("score", "passed", "reason", "details")} | flags
        result.scores[name] = msgspec.convert(verdict, ScorerResult)
    check_result(result, run.info)
    return result
