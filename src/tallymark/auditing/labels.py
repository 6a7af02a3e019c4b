"""People's labels in the store."""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec import Struct

from tallymark.core.records import CaseResult
from tallymark.core.run import scorer_in_labels
from tallymark.core.values import encode
from tallymark.store.assessments import Assessment, find_assessments, save_assessments
from tallymark.store.runs import Store, StoredRun


class Label(Struct, frozen=True):
    """A verdict on an answer, and the run whose agent gave the answer that was looked at."""

    case_id: str
    passed: bool
    run_id: str | None


def answer_key(result: CaseResult) -> str:
    """Identify what a label is about: this answer to this case, in whichever run."""
    calls = result.measured.get("tool_calls")
    answer = encode([result.id, result.input, result.expected, result.output, calls])
    # The letter keeps a spreadsheet from reading the key as a number.
    return "k" + blake2b(answer, digest_size=8).hexdigest()


def origin(run: StoredRun) -> str:
    """Return the id of the run that made a run's answers."""
    return run.info.spec.source_run or run.info.id


def save_labels(
    store: Store,
    run: StoredRun,
    scorer: str,
    labels: Iterable[tuple[CaseResult, bool]],
    author: str = "",
) -> None:
    """Keep labels of a run's answers, in place of any earlier ones by that author."""
    name = scorer_in_labels(run.info.spec.scorer(scorer))
    records = {
        answer_key(case): {"value": int(label), "case_id": case.id, "run_id": origin(run)}
        for case, label in labels
    }
    save_assessments(
        store, (Assessment("answer", key, "label", name, author, records[key]) for key in records)
    )


def stored_labels(store: Store, run: StoredRun, scorer: str) -> dict[str, Label]:
    """Return the newest label of each answer for one of a run's scorers, by `answer_key`."""
    name = scorer_in_labels(run.info.spec.scorer(scorer))
    found = {one.subject: one.record for one in find_assessments(store, kind="label", name=name)}
    return {k: Label(r["case_id"], bool(r["value"]), r["run_id"]) for k, r in found.items()}
