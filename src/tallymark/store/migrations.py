"""Brings a store up to date. Add steps; never change one that has been released."""

import os
from collections.abc import Callable

from tallymark.core.errors import StoreError
from tallymark.core.run import scorer_in_labels
from tallymark.core.values import decode, encode
from tallymark.store.database import Database

_FIRST_FORMAT = 6


def _make_tables(database: Database) -> None:
    with open(os.path.join(os.path.dirname(__file__), "format_6.sql"), encoding="utf-8") as file:
        for statement in file.read().split(";")[:-1]:
            _execute(database, statement)


def _find_benchmarks(database: Database) -> None:
    """Format 6 knows a benchmark's run by a keyword, and by the end of its name."""
    sql = "SELECT pk, info FROM runs WHERE info LIKE ?"
    for pk, text in database.query(sql, '%"benchmarked"%'):
        info = decode(text)
        model, name = info["attempts"][0]["agent"], info["name"] or ""
        if "benchmarked" in info["spec"]["keywords"] and name.endswith(f"/{model}"):
            name = name.removesuffix(f"/{model}")
            info["experiment"] = {"kind": "benchmark", "name": name, "variant": model}
            change = "UPDATE runs SET info = ?, experiment = ? WHERE pk = ?"
            database.execute(change, encode(info).decode(), name, pk)


def _move_labels(database: Database) -> None:
    """Give each label to the judge of that name which scored the answer, else to the newest."""
    judges: dict[tuple[str, str | None, str], str] = {}
    for project, text in database.query("SELECT project, info FROM runs ORDER BY pk"):
        info = decode(text)
        for scorer in info["spec"]["scorers"]:
            for run in (info["spec"].get("source_run") or info["id"], None):
                judges[project, run, scorer["name"]] = scorer_in_labels(scorer)
    columns = "project, scorer, answer, case_id, passed, labelled_at, run_id"
    for project, name, answer, case, passed, at, run in database.query(
        f"SELECT {columns} FROM labels"
    ):
        judge = judges.get((project, run, name)) or judges.get((project, None, name), name)
        record = encode({"value": passed, "case_id": case, "run_id": run}).decode()
        sql = "INSERT INTO assessments VALUES (?, 'answer', ?, 'label', ?, '', ?, ?)"
        database.execute(sql, project, answer, judge, at, record)


MIGRATIONS: dict[int, tuple[str | Callable[[Database], None], ...]] = {
    6: (_make_tables,),
    7: (
        "UPDATE runs SET totals = NULL",  # they lack the kinds of skips, and are counted when read
        # The first condition lets the index of cases that did not pass be used.
        """UPDATE cases SET outcome = 'failed' WHERE outcome <> 'passed' AND outcome = 'errored'
            AND EXISTS (SELECT 1 FROM verdicts v
                WHERE v.run = cases.run AND v.trial = cases.trial AND v.outcome = 'failed')""",
        "ALTER TABLE traces ADD COLUMN run_id TEXT",
        "CREATE INDEX traces_by_run ON traces (project, run_id) WHERE run_id IS NOT NULL",
    ),
    8: (
        """CREATE TABLE assessments (
            project TEXT NOT NULL, subject_kind TEXT NOT NULL, subject TEXT NOT NULL,
            kind TEXT NOT NULL, name TEXT NOT NULL, author TEXT NOT NULL,
            created_at DOUBLE PRECISION NOT NULL, record TEXT NOT NULL,
            PRIMARY KEY (project, subject_kind, subject, kind, name, author)
        )""",
        "CREATE INDEX assessments_by_name ON assessments (project, kind, name, created_at)",
        _move_labels,
        "DROP TABLE labels",
        "ALTER TABLE runs ADD COLUMN heartbeat_at DOUBLE PRECISION",
        "ALTER TABLE runs ADD COLUMN experiment TEXT",
        "CREATE INDEX runs_by_experiment ON runs (project, experiment)",
        _find_benchmarks,
        "ALTER TABLE traces ADD COLUMN arrived_at DOUBLE PRECISION",
        "UPDATE traces SET arrived_at = started_at",
        "CREATE INDEX traces_by_arrival ON traces (project, arrived_at, id)",
        """CREATE TABLE cursors (
            project TEXT NOT NULL, name TEXT NOT NULL,
            arrived_at DOUBLE PRECISION NOT NULL, trace_id TEXT NOT NULL,
            PRIMARY KEY (project, name)
        )""",
    ),
}
"""For each format, the steps that lead to it from the one before."""


def migrate(database: Database) -> None:
    """Bring a store up to date, all at once or not at all."""
    if (found := _version(database)) == max(MIGRATIONS):
        return
    if not found:
        database.check_encoding()
    with database.transaction():
        database.take_turn("tallymark")
        database.execute("CREATE TABLE IF NOT EXISTS tallymark_schema (version INTEGER NOT NULL)")
        for version in range(max(_version(database) + 1, _FIRST_FORMAT), max(MIGRATIONS) + 1):
            for step in MIGRATIONS[version]:
                step(database) if callable(step) else _execute(database, step)
            database.execute("INSERT INTO tallymark_schema VALUES (?)", version)


def _execute(database: Database, statement: str) -> None:
    database.execute(statement.format(identity=database.identity, keyed_table=database.keyed_table))


def _version(database: Database) -> int:
    if not database.has_table("tallymark_schema"):
        return 0
    version: int = database.query("SELECT MAX(version) FROM tallymark_schema")[0][0] or 0
    if version and version not in MIGRATIONS:
        remedy = "Upgrade Tallymark" if version > _FIRST_FORMAT else "Use a new store"
        raise StoreError(
            f"The store {database.name} has format {version}, and this Tallymark reads "
            f"{_FIRST_FORMAT} up to {max(MIGRATIONS)}. {remedy}; the store was not changed."
        )
    return version
