"""Audit a judge against people's labels."""

import csv
import os
import random
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from tallymark.analysis.trust import unfinished
from tallymark.auditing.agreement import JudgeAudit, agreement
from tallymark.auditing.labels import answer_key, origin, save_labels, stored_labels
from tallymark.core.errors import DatasetError, NotFoundError, UsageError
from tallymark.core.fields import field_name
from tallymark.core.files import PathLike, is_taken, replacing
from tallymark.core.location import Location
from tallymark.core.records import CaseResult
from tallymark.core.settings import positive_int
from tallymark.core.values import as_text, count, is_blank, quoted
from tallymark.datasets.dataset import Dataset
from tallymark.reports.exports import spreadsheet_cell
from tallymark.runs.lookup import scorer_of, stored_run
from tallymark.runs.results import EvalResults
from tallymark.store.runs import Store, StoredRun

Labels = PathLike | Mapping[Any, Any]

_WORDS = dict.fromkeys(("pass", "passed", "true", "yes", "y", "1", "1.0", "good", "correct"), True)
_WORDS |= dict.fromkeys(
    ("fail", "failed", "false", "no", "n", "0", "0.0", "bad", "incorrect"), False
)


def audit_judge(
    run: EvalResults | str,
    scorer: str | None = None,
    labels: Labels | None = None,
    *,
    save: bool = False,
    db: Location = None,
) -> JudgeAudit:
    """Compare a scorer's verdicts in a run with labels on some of its cases.

    Args:
        run: The results of a run, its id or its name.
        scorer: The scorer's name, if the run has several.
        labels: A file with the columns `id` and `label`, or a dict from id to label; by default,
            the labels in the store.
        save: Whether to put the labels in the store.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

    Returns:
        How far they agree, and the pass rate corrected for the judge's mistakes.

    Example:
        >>> run = evaluate(None, [{"id": "a", "input": 1, "expected": 1, "output": 1}])
        >>> audit_judge(run, labels={"a": "pass"}).agreement.count
        1
    """
    stored = stored_run(run, db)
    name = scorer_of(stored, scorer)
    obstacle = (state := unfinished(stored)) and f"the run {state}"

    def home() -> Store:
        """Return the store for labels: the local one, if the run is only a temporary copy."""
        return stored.store if stored.store.lasting else Store.open(db)

    if labels is None:
        labelled, changed = _from_store(home(), stored, name)
        if changed:  # The labels that still match are not a random sample.
            obstacle = f"the answer has changed in {count(changed, 'labelled case')}; label anew"
    else:
        labelled = _matched(stored, labels)
    judged = [(case, label) for case, label in labelled if case.scores[name].score is not None]
    if not judged:
        raise NotFoundError(
            f"No answer that {name} judged in the run {stored.info.label} has a label. "
            "sample_to_label(), or `tallymark eval audit --sample`, writes a file to fill in. "
            "A judge with no name= of its own has no labels once its criteria are reworded."
        )
    if save:
        save_labels(home(), stored, name, labelled)
    found = agreement(name, judged, stored.totals.scorers[name])
    if obstacle:
        found = replace(found, corrected_pass_rate=None, corrected_interval=None)
    return replace(found, unjudged=len(labelled) - len(judged), uncorrected=obstacle)


def sample_to_label(
    run: EvalResults | str,
    path: PathLike,
    scorer: str | None = None,
    n: int = 50,
    *,
    seed: int = 0,
    db: Location = None,
) -> int:
    """Write random cases of a run to a CSV file, with an empty `label` column to fill in.

    The judge's verdicts are left out, so that they cannot sway whoever labels.

    Args:
        run: The results of a run, its id or its name.
        path: The file to write.
        scorer: The scorer's name, if the run has several.
        n: How many cases to write.
        seed: Chooses them.
        db: The store's path or URL; else `TALLYMARK_DB`, else `.tallymark/local.db`.

    Returns:
        How many were written.
    """
    stored = stored_run(run, db)
    name = scorer_of(stored, scorer)
    if os.path.splitext(path)[1].lower() != ".csv" or is_taken(path):
        raise UsageError(f"Name a new .csv file for the sample, not {os.fspath(path)}.")
    trials = list(map(stored.result, labelling_order(stored, name, seed)[: positive_int("n", n)]))
    extras = [
        field
        for field in ("context", "retrieval_context", "tool_calls")
        if any(field in trial.fields or field in trial.measured for trial in trials)
    ]
    with replacing(path, "utf-8-sig") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["id", "label", "input", "expected", "output", *[f"shown_{f}" for f in extras], "key"]
        )
        for trial in trials:
            more = [trial.measured.get(field, trial.fields.get(field)) for field in extras]
            shown = [trial.input, trial.expected, trial.output, *more]
            writer.writerow(map(spreadsheet_cell, [trial.id, "", *shown, answer_key(trial)]))
    return len(trials)


def labelling_order(run: StoredRun, scorer: str, seed: int = 0) -> list[int]:
    """Return one trial of each case that a scorer judged, in a random order."""
    trials, repeats = run.judged_trials(scorer), run.info.spec.repeats
    rng = random.Random(seed)
    if repeats > 1:
        trials = [rng.choice(list(case)) for _, case in groupby(trials, lambda t: t // repeats)]
    return sorted(trials, key=lambda _: rng.random())


def _from_store(
    store: Store, run: StoredRun, scorer: str
) -> tuple[list[tuple[CaseResult, bool]], int]:
    """Return the labelled trials, and how many labelled cases now have another answer."""
    known = stored_labels(store, run, scorer)
    results = run.results_of({label.case_id for label in known.values()})
    found = [(key, result) for result in results if (key := answer_key(result)) in known]
    if run.info.spec.repeats > 1 and any(known[key].run_id != origin(run) for key, _ in found):
        # Another run's label fits only the trials that answered as it did, which are no random
        # sample. So it counts only for the trial that labelling this run would draw.
        drawn = set(labelling_order(run, scorer))
        found = [
            (key, result)
            for key, result in found
            if known[key].run_id == origin(run) or run.trial_of(result) in drawn
        ]
    changed = {result.id for result in results} - {result.id for _, result in found}
    # Repeats that gave one answer were labelled once.
    return [(result, known[key].passed) for key, result in dict(found).items()], len(changed)


def _matched(run: StoredRun, labels: Labels) -> list[tuple[CaseResult, bool]]:
    """Find the trial that each label is about: by its `key` if it has one, else by its `id`."""
    wanted: dict[Any, tuple[str, bool]] = {}
    for id, key, repeat, text in _rows(labels):
        if (label := _WORDS.get(as_text(text).strip().lower())) is None:
            raise DatasetError(f"The label of the case {id} is {quoted(text)}. Write pass or fail.")
        if wanted.setdefault(key or (id, repeat), (id, label))[1] != label:
            raise DatasetError(f"The case {id} has two labels that differ. Keep one.")
    has_keys = any(isinstance(key, str) for key in wanted)
    labelled = []
    for result in run.results():
        for known_as in (has_keys and answer_key(result), (result.id, str(result.repeat))):
            if known_as in wanted:
                labelled.append((result, wanted.pop(known_as)[1]))
                break
    if wanted:
        ids = ", ".join(id for id, _ in list(wanted.values())[:5])
        raise DatasetError(
            f"The run {run.info.label} has no such case or answer for "
            f"{count(len(wanted), 'label')} ({ids}). Labels hold for the answers that were "
            "labelled; audit that run, or rescore it."
        )
    return labelled


def _rows(labels: Labels) -> Iterator[tuple[str, str, str, Any]]:
    if isinstance(labels, Mapping):
        yield from ((str(id), "", "0", label) for id, label in labels.items())
        return
    for item in Dataset.load(labels, {"input": "id", "label": "label"}):
        row = {field_name(key): value for key, value in item.items()}
        if not is_blank(row["label"]):
            id, key, repeat = (
                as_text(row.get(name)).strip() for name in ("input", "key", "repeat")
            )
            yield id, key, repeat or "0", row["label"]
