"""Runs and their results in the store."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from operator import itemgetter
from typing import Any, Self

import msgspec

from tallymark.core.errors import NotFoundError, StoreError, UsageError, suggest
from tallymark.core.hiding import encoded_without_secrets
from tallymark.core.location import Location, locate
from tallymark.core.records import CaseResult, full_marks_of
from tallymark.core.run import LATEST, Attempt, RunInfo
from tallymark.core.totals import Counter, Totals
from tallymark.core.values import encode
from tallymark.store.database import Database, SQLite, connect, exists, storable
from tallymark.store.migrations import migrate

_PAGE = 200
_RUN_COLUMNS = "pk, attempt, updated_at, info, totals, heartbeat_at"
_MOST_PARAMETERS = 10_000

decode_result = msgspec.json.Decoder(CaseResult).decode

_PUT_CASES = """INSERT INTO cases (run, trial, case_id, outcome, record) VALUES {rows}
    ON CONFLICT (run, trial) DO UPDATE SET outcome = excluded.outcome, record = excluded.record"""
_PUT_VERDICTS = """INSERT INTO verdicts (run, trial, scorer, outcome, score) VALUES {rows}
    ON CONFLICT (run, trial, scorer)
    DO UPDATE SET outcome = excluded.outcome, score = excluded.score"""

# Cases and verdicts are never joined. PostgreSQL expects no rows of a run that is newer than its
# statistics, and would then read all of one table for each row of the other.
_ITS_VERDICTS = "FROM verdicts v WHERE v.run = c.run AND v.trial = c.trial"


def with_verdicts_of(scorer: int) -> str:
    """Return SQL for every trial, with the verdict of the scorer at a position.

    Most trials get full marks from all scorers, and have no verdict rows.
    """
    verdict = f"{_ITS_VERDICTS} AND v.scorer = {scorer:d}"
    return f"""(SELECT run, trial, record,
        COALESCE((SELECT v.outcome {verdict}), c.outcome) AS outcome,
        CASE WHEN c.outcome = 'passed' AND (SELECT 1 {verdict}) IS NULL THEN 1
            ELSE (SELECT v.score {verdict}) END AS score
        FROM cases c)"""


class Store:
    """One project's part of a database."""

    def __init__(self, database: Database, project: str = "default") -> None:
        if not database.is_migrated:
            migrate(database)
            database.is_migrated = True
        self.database = database
        self.project = project

    @classmethod
    def open(cls, db: Location = None) -> Self:
        """Open the store at `db`, making it if need be."""
        return cls(connect(db))

    @classmethod
    def existing(cls, db: Location = None) -> Self:
        """Open a store that must be there already."""
        if not exists(db):
            raise UsageError(
                f"There is no store at {locate(db)}. Run an evaluation in this folder first, "
                "or name the store with db=, --db or TALLYMARK_DB."
            )
        return cls.open(db)

    @classmethod
    def temporary(cls) -> Self:
        """Open a private store that lasts as long as it is referred to."""
        return cls(_empty(os.getpid()).private_copy())

    @property
    def lasting(self) -> bool:
        """Whether what is written here outlives the process."""
        return self.database.name not in ("", ":memory:")

    def create_run(self, info: RunInfo) -> "StoredRun":
        """Record a run that is about to start."""
        self.database.check_encoding()
        return self.adopt(info)

    def runs_of_experiments(self, limit: int) -> list["StoredRun"]:
        """Return the runs that are part of an experiment, newest first."""
        return self._select("AND experiment IS NOT NULL", limit=limit)

    def adopt(self, info: RunInfo, key: str | None = None) -> "StoredRun":
        """Record a run without its results, under its id or another `key`, unless it is there."""
        self.database.execute(
            "INSERT INTO runs (project, id, name, attempt, updated_at, info, experiment) "
            "VALUES (?, ?, ?, 1, ?, ?, ?) ON CONFLICT DO NOTHING",
            *(self.project, key or info.id, info.name, time.time(), encode(info).decode()),
            info.experiment and storable(info.experiment.name),
        )
        return self.run(key or info.id)

    def with_id(self, id: str) -> "StoredRun | None":
        """Return the run that has this id, if there is one."""
        return next(iter(self._select("AND id = ?", storable(id))), None)

    def find(self, ref: str, before: "StoredRun | None" = None) -> "StoredRun | None":
        """Look for a run by its id, by its name (the newest of that name), or as `latest`."""
        named = ("",) if ref == LATEST else ("AND name = ?", storable(ref))
        if before is not None:
            return next(iter(self._select(f"{named[0]} AND pk < {before.pk}", *named[1:])), None)
        return self.with_id(ref) or next(iter(self._select(*named) or self.runs_named(ref)), None)

    def run(self, ref: str) -> "StoredRun":
        """Find a run that must be there."""
        if found := self.find(ref):
            return found
        known = [text for run in self.runs(200) for text in (run.info.id, run.info.name) if text]
        raise NotFoundError(
            f"No run has the id or name {ref!r} in {self.database.name}.{suggest(ref, known)} "
            "`tallymark eval list` shows the stored runs."
        )

    def run_to_resume(self, ref: str) -> "StoredRun":
        """Find a run. A name also means the last run that lost it by not passing its gate."""
        lost = filter(None, (self.find(f"{ref} ({outcome})") for outcome in ("failed", "invalid")))
        found = filter(None, (self.find(ref), *lost))
        return max(found, key=lambda run: run.pk, default=None) or self.run(ref)

    def runs_named(self, name: str) -> list["StoredRun"]:
        """Return the runs that have a name, or had it before they were accepted, newest first."""
        sql, renamed = "AND (name = ? OR info LIKE ?)", '%"former_names":{"%'
        runs = self._select(sql, storable(name), renamed, limit=2**31)
        return [run for run in runs if name == run.info.name or name in run.info.former_names]

    def runs(self, limit: int) -> list["StoredRun"]:
        """Return the newest runs, newest first."""
        return self._select("", limit=limit)

    def all_runs(self, before: "StoredRun | None" = None) -> Iterator["StoredRun"]:
        """Stream the runs, newest first; or those that were stored before another."""
        while page := self._select("AND pk < ?", before.pk if before else 2**62, limit=_PAGE):
            yield from page
            before = page[-1]

    def _select(self, condition: str, *values: Any, limit: int = 1) -> list["StoredRun"]:
        rows = self.database.query(
            f"SELECT {_RUN_COLUMNS} FROM runs WHERE project = ? {condition} "
            "ORDER BY pk DESC LIMIT ?",
            *(self.project, *values, limit),
        )
        return [StoredRun(self, *row) for row in rows]


@cache
def _empty(process: int) -> SQLite:
    """Copying the tables takes a tenth of the time of making them, and each test needs some."""
    Store(database := SQLite(""))
    return database


class StoredRun:
    """One run in a store. Its results are read a page at a time, in dataset order."""

    def __init__(
        self,
        store: Store,
        pk: int,
        attempt: int,
        updated_at: float,
        info: str,
        totals: str | None,
        heartbeat_at: float | None,
    ) -> None:
        self.store, self.pk, self.updated_at = store, pk, updated_at
        self.alive_at = max(updated_at, heartbeat_at or 0)
        """When the process that works on the run last showed that it lives."""
        self.info = msgspec.json.decode(info, type=RunInfo)
        self.has_totals = totals is not None
        """Whether `totals` were recorded, so that they need no counting."""
        self._database = store.database
        self._attempt = attempt
        self._recorded = totals

    @cached_property
    def totals(self) -> Totals:
        """The totals that were recorded when the run ended; else they are counted now."""
        if self._recorded:
            return msgspec.json.decode(self._recorded, type=Totals)
        totals = self.recount()
        if self.info.status != "running":
            with suppress(StoreError):  # it can be counted again
                self._update("totals = ?", encode(totals).decode())
        return totals

    @property
    def stamp(self) -> tuple[Any, ...]:
        """Differs once the run has been written to."""
        return self.pk, self._attempt, self.updated_at, self.info.status

    def recount(self) -> Totals:
        """Count the results that are stored now."""
        return self.counter().add(self.results()).close()

    @property
    def complete(self) -> bool:
        """Whether every trial has a result."""
        return self.totals.trials == self.info.spec.trials

    def counter(self) -> Counter:
        """Return a counter that has none of this run's results yet."""
        counter = Counter(self.info.spec.scorer_names, self.info.spec.repeats)
        return counter.add_judge_calls(self.info.check_calls)

    def results(self, first: int = 0, last: int = 2**62) -> Iterator[CaseResult]:
        """Stream the results of the trials numbered `first` to `last`."""
        for page in self.records(first, last):
            yield from map(decode_result, page)

    def records(self, first: int = 0, last: int = 2**62) -> Iterator[Iterable[str]]:
        """Stream the same as JSON, a page at a time."""
        while True:
            rows = self._database.query(
                "SELECT trial, record FROM cases WHERE run = ? AND trial BETWEEN ? AND ? "
                f"ORDER BY trial LIMIT {_PAGE}",
                *(self.pk, first, last),
            )
            yield map(itemgetter(1), rows)
            if len(rows) < _PAGE:
                break
            first = rows[-1][0] + 1
        if not self._database.query("SELECT 1 FROM runs WHERE pk = ?", self.pk):
            raise StoreError(f"The run {self.info.label} has been deleted from the store.")

    def results_of(self, case_ids: Iterable[str]) -> list[CaseResult]:
        """Return every trial of the cases that have these ids."""
        ids, rows = list(map(storable, case_ids)), []
        for start in range(0, len(ids), _MOST_PARAMETERS):
            some = ids[start : start + _MOST_PARAMETERS]
            rows += self._database.query(
                "SELECT trial, record FROM cases "
                f"WHERE run = ? AND case_id IN ({','.join('?' * len(some))})",
                *(self.pk, *some),
            )
        return [decode_result(record) for _, record in sorted(rows)]

    def judged_trials(self, scorer: str) -> list[int]:
        """Return the numbers of the trials that a scorer gave a score."""
        trials = with_verdicts_of(self.info.spec.scorer_names.index(scorer))
        sql = f"SELECT trial FROM {trials} t WHERE run = ? AND score IS NOT NULL ORDER BY trial"
        return [trial for (trial,) in self._database.query(sql, self.pk)]

    def trial_of(self, result: CaseResult) -> int:
        """Return the number that a result is stored under."""
        return result.index * self.info.spec.repeats + result.repeat

    def result(self, trial: int) -> CaseResult:
        """Return the result of one trial."""
        return next(self.results(trial, trial))

    def results_at(self, index: int) -> list[CaseResult]:
        """Return every trial of the case at a position in the dataset."""
        repeats = self.info.spec.repeats
        return list(self.results(index * repeats, (index + 1) * repeats - 1))

    def results_between(self, start: int, stop: int) -> list[CaseResult]:
        """Return a slice of the results that are stored."""
        if self.complete:
            return list(self.results(start, stop - 1))
        sql = "SELECT trial FROM cases WHERE run = ? ORDER BY trial LIMIT ? OFFSET ?"
        rows = self._database.query(sql, self.pk, stop - start, start)
        return list(self.results(rows[0][0], rows[-1][0])) if rows else []

    def worst(self, limit: int, scorer: str | None = None) -> list[CaseResult]:
        """Return trials that errored or failed. Errors come first, but leave room for failures."""
        if limit <= 0 or self.totals.cases.passed == self.totals.trials:
            return []
        errored = self._lowest("errored", limit, scorer)
        failed = self._lowest("failed", limit - min(len(errored), (limit + 1) // 2), scorer)
        return errored[: limit - len(failed)] + failed

    def _lowest(self, outcome: str, limit: int, scorer: str | None) -> list[CaseResult]:
        """Return trials with an outcome, or with it from one scorer, lowest mean score first."""
        if scorer is None:
            source = "cases c WHERE outcome <> 'passed'"  # as the index has it
            score = f"(SELECT AVG(v.score) {_ITS_VERDICTS})"
        else:
            source = f"verdicts WHERE scorer = {self.info.spec.scorer_names.index(scorer)}"
            score = "score"
        rows = self._database.query(
            f"SELECT trial FROM {source} AND run = ? AND outcome = ? "
            f"ORDER BY COALESCE({score}, 0), trial LIMIT ?",
            *(self.pk, outcome, limit),
        )
        return [self.result(trial) for (trial,) in rows]

    def save(self, results: Sequence[CaseResult], *, with_info: bool = False) -> None:
        """Store results, each in place of any earlier result of its trial; and `info`, if asked.

        No result reaches the store by another way, so this is where secrets are taken out.
        """
        pk, repeats = self.pk, self.info.spec.repeats
        full_marks = full_marks_of(self.info.spec.scorer_names)
        cases: list[tuple[Any, ...]] = []
        verdicts: list[tuple[Any, ...]] = []
        for result, record in encoded_without_secrets(results):
            trial, outcome = result.index * repeats + result.repeat, "passed"
            if result.scores != full_marks or result.error:
                scores, outcome = result.scores.values(), result.outcome
                verdicts += [(pk, trial, n, v.outcome, v.score) for n, v in enumerate(scores)]
            cases.append((pk, trial, result.id, outcome, record.decode()))

        def write() -> None:
            self._update("updated_at = ?", time.time())
            if with_info:
                self._update("info = ?", encode(self.info).decode())
            self._database.insert(_PUT_CASES, cases)
            self._forget_verdicts(list(map(itemgetter(1), cases)))
            self._database.insert(_PUT_VERDICTS, verdicts)

        self._database.keep_reserve(sum(map(len, map(itemgetter(-1), cases))))
        self._database.atomically(write)

    def save_reruns(self, cases: Sequence[CaseResult], new: Iterable[CaseResult]) -> None:
        """Store results that have gained reruns, together with what the `new` ones have used."""
        counter = self.counter()
        counter.totals = msgspec.json.decode(encode(self.totals), type=Totals)
        counter.add_reruns(new)

        def write() -> None:
            self.save(cases)
            self._update("totals = ?", encode(counter.totals).decode())

        self._database.atomically(write)
        self.totals = counter.totals

    def _forget_verdicts(self, trials: list[int]) -> None:
        """Delete what earlier results of these trials have left."""
        sql = "SELECT trial FROM verdicts WHERE run = ? AND trial BETWEEN ? AND ? AND scorer = 0"
        rows = self._database.query(sql, self.pk, min(trials), max(trials)) if trials else []
        for trial in {trial for (trial,) in rows}.intersection(trials):
            self._database.execute(
                "DELETE FROM verdicts WHERE run = ? AND trial = ?", self.pk, trial
            )

    def beat(self) -> None:
        """Record that the run's process lives, though it has no new result."""
        self._update("heartbeat_at = ?", time.time())

    def claim(self, attempt: Attempt) -> None:
        """Take the run over to resume it. A process that still works on it stops."""
        self._database.check_encoding()
        self.info.attempts.append(attempt)
        self.info.status, self.info.stop_reason, self.info.ended_at = "running", None, None
        self.info.settled = None
        self._update("attempt = attempt + 1, totals = NULL, info = ?", encode(self.info).decode())
        self._attempt += 1
        self._recorded = None
        vars(self).pop("totals", None)

    def end(self, totals: Totals, stop_reason: str | None) -> None:
        """Record that work on the run has ended, and why if it ended too soon."""
        self.totals = totals
        self.info.status = "stopped" if stop_reason else "finished"
        self.info.stop_reason, self.info.ended_at = stop_reason, time.time()
        self._update("info = ?, totals = ?", encode(self.info).decode(), encode(totals).decode())

    def rename(self, name: str | None) -> None:
        """Give the run another name."""
        self.info.name = name
        self.save_info()

    def save_info(self) -> None:
        """Store the run's `info` as it is now."""
        info = encode(self.info).decode()
        self._update("name = ?, info = ?, updated_at = ?", self.info.name, info, time.time())

    def delete(self) -> None:
        """Remove the run and its results."""
        with self._database.transaction():
            self._database.execute("DELETE FROM runs WHERE pk = ?", self.pk)
            self._database.execute("DELETE FROM cases WHERE run = ?", self.pk)
            self._database.execute("DELETE FROM verdicts WHERE run = ?", self.pk)

    def _update(self, assignments: str, *values: Any) -> None:
        sql = f"UPDATE runs SET {assignments} WHERE pk = ? AND attempt = ?"
        if not self._database.execute(sql, *values, self.pk, self._attempt):
            raise StoreError(f"Another process has resumed or deleted the run {self.info.label}.")
