"""Deletes a run with its traces, in steps so small that they fit on a nearly full disk."""

from collections.abc import Callable
from functools import partial

from tallymark.core.errors import StoreFullError
from tallymark.store.database import Database
from tallymark.store.runs import Store, StoredRun
from tallymark.store.space import release_reserve

_LARGEST_STEP = 8192


def delete_run(run: StoredRun) -> None:
    """Remove a run, its results and its traces, and give their space back.

    The run goes out of sight at once. What an interrupted call leaves, the next one removes.
    """
    database, project = run.store.database, run.store.project
    bin = Store(database, f"{project}/deleted")
    release_reserve(database.name)
    database.empty_log()
    hide = "UPDATE runs SET project = ?, id = ?, attempt = attempt + 1 WHERE pk = ?"
    database.execute(hide, bin.project, f"{run.pk}", run.pk)
    for gone in list(bin.all_runs()):
        if gone.info.spec.source_run is None:  # else its results name another run's traces
            _claim_traces(gone, project)
        _in_steps(database, partial(_delete_traces, gone, project))
        _in_steps(database, partial(_delete_results, gone))
        gone.delete()
    _in_steps(database, database.give_back_space)


def _in_steps(database: Database, step: Callable[[int], int]) -> None:
    """Call `step(size)` until it does nothing more, with a smaller size when the disk is full."""
    size = _LARGEST_STEP
    while True:
        try:
            if not step(size):
                return
        except StoreFullError:
            if (size := size // 2) == 0:
                raise
        database.empty_log()


def _claim_traces(run: StoredRun, project: str) -> None:
    """A trace that was sent from elsewhere does not name its run, but a result names it."""
    sql = "UPDATE traces SET run_id = ? WHERE project = ? AND id = ? AND experiment = 1"
    database = run.store.database
    if database.query("SELECT 1 FROM traces WHERE project = ? AND run_id IS NULL LIMIT 1", project):
        for result in (one for trial in run.results() for one in (trial, *trial.reruns)):
            if isinstance(id := result.measured.get("trace_id"), str) and id.isalnum():
                database.execute(f"{sql} AND run_id IS NULL", run.info.id, project, id.lower())


def _delete_traces(run: StoredRun, project: str, size: int) -> int:
    database = run.store.database
    chosen = "SELECT id FROM traces WHERE project = ? AND run_id = ? ORDER BY id LIMIT ?"
    with database.transaction():
        for table, key in (("spans", "trace_id"), ("replays", "trace_id"), ("traces", "id")):
            sql = f"DELETE FROM {table} WHERE project = ? AND {key} IN ({chosen})"
            deleted = database.execute(sql, project, project, run.info.id, size)
    return deleted


def _delete_results(run: StoredRun, size: int) -> int:
    database = run.store.database
    [(first,)] = database.query("SELECT MIN(trial) FROM cases WHERE run = ?", run.pk)
    with database.transaction():
        for table in ("verdicts", "cases"):
            sql = f"DELETE FROM {table} WHERE run = ? AND trial < ?"
            deleted = database.execute(sql, run.pk, (first or 0) + size)
    return deleted
