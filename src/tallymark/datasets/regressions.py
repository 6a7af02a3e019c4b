"""A trace's case as a line of a regression suite."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.files import PathLike, append_lines
from tallymark.core.values import encode, is_blank, is_empty, plain


def case_from_trace(
    input: Any, expected: Any, observed: Any, source_trace_id: str, **provenance: Any
) -> dict[str, Any]:
    """Return the case. With nothing expected it needs review, and shows what was observed."""
    if is_blank(input):
        raise UsageError(f"The trace {source_trace_id} has no input. Give one, as input=.")
    unreviewed = {"needs_review": True, "observed_output": observed}
    case = {"input": input, **(unreviewed if is_empty(expected) else {"expected_output": expected})}
    created = datetime.now(UTC).isoformat(timespec="seconds")
    case |= {"source_trace_id": source_trace_id, **provenance, "created_at": created}
    return {name: value for name, value in case.items() if value is not None}


def check_jsonl(path: PathLike) -> None:
    """Refuse a file of another format, which a line of JSON would break."""
    if not os.fspath(path).lower().endswith((".jsonl", ".ndjson")):
        raise UsageError(f"Name a .jsonl file, not {os.fspath(path)}.")


def append_case(path: PathLike, case: Mapping[str, Any]) -> None:
    """Add a case to a JSONL file, which others may be adding to."""
    check_jsonl(path)
    append_lines(path, encode(plain(case)) + b"\n")
