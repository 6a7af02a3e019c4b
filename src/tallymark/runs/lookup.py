"""Finds a run by its id, its name, or the file that it was exported to."""

import os
from typing import Protocol, runtime_checkable

from tallymark.core.errors import UsageError, suggest
from tallymark.core.files import PathLike
from tallymark.core.location import Location
from tallymark.core.run import PUBLISHED, is_export
from tallymark.store.runs import Store, StoredRun


@runtime_checkable
class Results(Protocol):
    """An `EvalResults`."""

    stored: StoredRun


def stored_run(run: Results | str, db: Location) -> StoredRun:
    """Accept a run as its results, its id or its name."""
    if isinstance(run, Results):
        return run.stored
    if not isinstance(run, str):
        raise UsageError(f"A run is its EvalResults, its id or its name, not {run!r}.")
    if run.startswith(PUBLISHED):
        from tallymark.remote.runs import fetch_run

        return fetch_run(run.removeprefix(PUBLISHED))
    return Store.existing(db).run(run)


def run_or_export(run: Results | PathLike, db: Location, beside: Store | None = None) -> StoredRun:
    """Accept an exported file too. Without `db`, a name is looked for in the store `beside`."""
    if isinstance(run, Results):
        return run.stored
    if isinstance(run, os.PathLike) or is_export(str(run)):
        from tallymark.reports.imports import read_export

        return read_export(os.fspath(run))
    if os.path.splitext(str(run))[1] and os.path.isfile(str(run)):
        raise UsageError(f"Only a .json or .jsonl export can be read as a run, not {run}.")
    if db is None and beside is not None and beside.lasting and isinstance(run, str):
        if not run.startswith(PUBLISHED):
            return beside.run(run)
    return stored_run(run, db)


def scorer_of(run: StoredRun, scorer: str | None) -> str:
    """Return the name of one of a run's scorers. It need not be given if there is only one."""
    names = run.info.spec.scorer_names
    if scorer is None and len(names) == 1:
        return names[0]
    if scorer is None:
        raise UsageError(f"Name one of the run's scorers: {', '.join(names)}.")
    if scorer not in names:
        raise UsageError(f"The run has no scorer {scorer!r}.{suggest(str(scorer), names)}")
    return scorer
