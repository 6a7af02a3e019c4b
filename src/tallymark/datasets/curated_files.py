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
    if present and not append:
        raise UsageError(f"{path} has cases. Add to it with --append, or name a new file.")
    cases = Dataset.from_traces(known=present, **options)
    if cases:
        cases.to_jsonl(path, append=append)
    return cases
