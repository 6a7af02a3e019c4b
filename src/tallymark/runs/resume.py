"""Finishing a run that was started earlier."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.hiding import with_secrets
from tallymark.core.records import RETRIED, CaseResult
from tallymark.core.run import COLLECTED, RunSpec, is_same_scorer
from tallymark.core.totals import Counter
from tallymark.core.values import count, quoted
from tallymark.identity.hashing import are_of_one_function
from tallymark.runs.engine.trials import Trial, can_reuse
from tallymark.store.runs import StoredRun

_DONE, _ERRORED = 1, 2


def remaining(
    run: StoredRun,
    trials: Iterator[Trial],
    counter: Counter,
    observe: Callable[[CaseResult, bool], None] | None,
) -> Iterator[Trial]:
    """Count the sound results that are stored, and return the trials that have none."""
    spec = run.info.spec
    states = bytearray(spec.trials)
    for result in run.results():
        redo = result.problem in RETRIED
        states[run.trial_of(result)] = _ERRORED if redo else _DONE
        if not redo:
            counter.add((result,))
        if observe:
            observe(result, redo)
    if counter.totals.trials == spec.trials:
        logging.getLogger("tallymark").warning(
            "The run %s has nothing missing or errored, so no case is run.", run.info.label
        )

    def unfinished() -> Iterator[Trial]:
        for trial in trials:
            number = trial.index * spec.repeats + trial.repeat
            if states[number] == _ERRORED:
                stored = with_secrets(run.result(number))
                if can_reuse(stored) or (trial.earlier and stored.error is None):
                    trial.earlier = stored
                else:
                    trial.spent = stored.calls
            if states[number] != _DONE:
                yield trial

    return unfinished()


def check_resumable(label: str, then: RunSpec, now: RunSpec) -> list[str]:
    """Raise `UsageError` if a run's settings have changed since it was started.

    A change in a scorer's data is returned as a message instead, because the scorer may only have
    recovered from a failure.
    """
    if (change := _change(then, now)) is not None:
        raise UsageError(
            f"Cannot resume the run {label}: {change}. Undo that change, or start a new run. "
            "To score its outputs in another way, rescore it."
        )
    changed = (
        old["name"] for old in then.scorers if not is_same_scorer(old, now.scorer(old["name"]))
    )
    return [f"the data that the scorer {name} uses changed" for name in changed]


def _change(then: RunSpec, now: RunSpec) -> str | None:
    if (then.kind, then.source_run) != (now.kind, now.source_run):
        kinds = {
            "evaluate": "calls an agent",
            "recorded": "scores recorded outputs",
            "simulate": "simulates conversations",
            COLLECTED: "was made by pytest",
        }
        return f"it {kinds.get(then.kind, f'rescores run {then.source_run}')}"
    if then.dataset.fingerprint != now.dataset.fingerprint:
        was, size = count(then.dataset.size, "case"), now.dataset.size
        how = "other contents" if then.dataset.size == size else str(size)
        return f"the dataset has changed ({then.dataset.name} had {was}, and now has {how})"
    if then.repeats != now.repeats:
        return f"repeats was {then.repeats}, and is now {now.repeats}"
    if sorted(then.scorer_names) != sorted(now.scorer_names):
        return f"its scorers were {then.scorer_names}, and are now {now.scorer_names}"
    scorers = {scorer["name"]: scorer for scorer in now.scorers}
    for old in then.scorers:
        new = scorers[old["name"]]
        is_itself = old["settings"] == new["settings"] and are_of_one_function(
            old.get("code"), new.get("code")
        )
        if not (is_itself or is_same_scorer(old, new)):
            what = _difference(old["settings"], new["settings"]) or "its code was edited"
            return f"the scorer {old['name']} has changed ({what})"
    difference = _difference(then.keywords, now.keywords)
    return difference and f"the keyword {difference}"


def _difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            return f"{key} was {quoted(old.get(key))}, and is now {quoted(new.get(key))}"
    return None
