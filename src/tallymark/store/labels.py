"""People's labels in the store."""

import time
from collections.abc import Mapping
from hashlib import blake2b

from tallymark.core.records import CaseResult
from tallymark.core.values import encode
from tallymark.store.runs import Store

_PUT = """INSERT INTO labels (project, scorer, answer, passed, labelled_at) VALUES {rows}
    ON CONFLICT (project, scorer, answer)
    DO UPDATE SET passed = excluded.passed, labelled_at = excluded.labelled_at"""


def answer_key(result: CaseResult) -> str:
    """Identify what a label is about: this answer to this case, in whichever run."""
    calls = result.measured.get("tool_calls")
    answer = encode([result.id, result.input, result.expected, result.output, calls])
    return "k" + blake2b(answer, digest_size=8).hexdigest()  # a spreadsheet must see no number


def save_labels(store: Store, scorer: str, labels: Mapping[str, bool]) -> None:
    """Keep labels, by `answer_key`, in place of any earlier ones."""
    rows = [(store.project, scorer, key, int(labels[key]), time.time()) for key in sorted(labels)]
    with store.database.transaction():
        store.database.insert(_PUT, rows)


def stored_labels(store: Store, scorer: str) -> dict[str, bool]:
    """Return the labels for a scorer, by `answer_key`."""
    sql = "SELECT answer, passed FROM labels WHERE project = ? AND scorer = ?"
    return {key: bool(passed) for key, passed in store.database.query(sql, store.project, scorer)}
