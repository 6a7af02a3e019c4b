"""People's labels in the store."""

import time
from collections.abc import Iterable
from hashlib import blake2b

from tallymark.core.records import CaseResult
from tallymark.core.values import encode
from tallymark.store.runs import Store

_PUT = """INSERT INTO labels (project, scorer, answer, case_id, passed, labelled_at)
    VALUES {rows} ON CONFLICT (project, scorer, answer)
    DO UPDATE SET passed = excluded.passed, labelled_at = excluded.labelled_at"""


def answer_key(result: CaseResult) -> str:
    """Identify what a label is about: this answer to this case, in whichever run."""
    calls = result.measured.get("tool_calls")
    answer = encode([result.id, result.input, result.expected, result.output, calls])
    return "k" + blake2b(answer, digest_size=8).hexdigest()  # a spreadsheet must see no number


def save_labels(store: Store, scorer: str, labels: Iterable[tuple[CaseResult, bool]]) -> None:
    """Keep labels of answers, in place of any earlier ones."""
    by_key = {answer_key(case): (case.id, int(label)) for case, label in labels}
    rows = [(store.project, scorer, key, *by_key[key], time.time()) for key in sorted(by_key)]
    with store.database.transaction():
        store.database.insert(_PUT, rows)


def stored_labels(store: Store, scorer: str) -> dict[str, tuple[str, bool]]:
    """Return the labels for a scorer, each with its case's id, by `answer_key`."""
    sql = "SELECT answer, case_id, passed FROM labels WHERE project = ? AND scorer = ?"
    rows = store.database.query(sql, store.project, scorer)
    return {key: (id, bool(passed)) for key, id, passed in rows}
