"""People's labels in the store."""

import time
from collections.abc import Iterable
from hashlib import blake2b

from msgspec import Struct

from tallymark.core.records import CaseResult
from tallymark.core.values import encode
from tallymark.store.runs import Store, StoredRun

_PUT = """INSERT INTO labels (project, scorer, answer, case_id, passed, run_id, labelled_at)
    VALUES {rows} ON CONFLICT (project, scorer, answer) DO UPDATE SET
    passed = excluded.passed, run_id = excluded.run_id, labelled_at = excluded.labelled_at"""


class Label(Struct, frozen=True):
    """A verdict on an answer, and the run whose agent gave the answer that was looked at."""

    case_id: str
    passed: bool
    run_id: str | None


def answer_key(result: CaseResult) -> str:
    """Identify what a label is about: this answer to this case, in whichever run."""
    calls = result.measured.get("tool_calls")
    answer = encode([result.id, result.input, result.expected, result.output, calls])
    return "k" + blake2b(answer, digest_size=8).hexdigest()  # a spreadsheet must see no number


def origin(run: StoredRun) -> str:
    """Return the id of the run that made a run's answers."""
    return run.info.spec.source_run or run.info.id


def save_labels(
    store: Store, run: StoredRun, scorer: str, labels: Iterable[tuple[CaseResult, bool]]
) -> None:
    """Keep labels of a run's answers, in place of any earlier ones."""
    by_key = {answer_key(case): (case.id, int(label), origin(run)) for case, label in labels}
    rows = [(store.project, scorer, key, *by_key[key], time.time()) for key in sorted(by_key)]
    with store.database.transaction():
        store.database.insert(_PUT, rows)


def stored_labels(store: Store, scorer: str) -> dict[str, Label]:
    """Return the labels for a scorer, by `answer_key`."""
    sql = "SELECT answer, case_id, passed, run_id FROM labels WHERE project = ? AND scorer = ?"
    rows = store.database.query(sql, store.project, scorer)
    return {key: Label(id, bool(passed), run_id) for key, id, passed, run_id in rows}
