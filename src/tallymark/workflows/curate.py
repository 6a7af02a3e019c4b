"""Writes curated cases to a file, and harms none that people have worked on."""

import os
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.datasets.dataset import Dataset
from tallymark.datasets.regressions import check_jsonl


def curate_to_file(path: str, append: bool, **options: Any) -> Dataset:
    """Return the cases that were written. `options` are those of `Dataset.from_traces`."""
    check_jsonl(path)
    path = os.path.expanduser(path)
    present = Dataset.load(path) if os.path.isfile(path) and os.path.getsize(path) else Dataset([])
    if not append and not all(map(_is_untouched, present)):
        raise UsageError(f"{path} has reviewed cases. Add to it with --append, or name a new file.")
    cases = Dataset.from_traces(known=present if append else (), **options)
    if cases:
        cases.to_jsonl(path, append=append)
    return cases


def _is_untouched(case: dict[str, Any]) -> bool:
    written = {"input", "needs_review", "observed_output", "source_trace_id", "note", "created_at"}
    return bool(case.get("needs_review")) and case.keys() <= written
