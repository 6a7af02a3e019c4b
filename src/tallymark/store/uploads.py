"""Runs that were made elsewhere. Each is checked, and is out of sight until it is whole."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b

from msgspec.structs import replace

from tallymark.core.errors import NotFoundError, StoreError, UsageError
from tallymark.core.records import CaseResult
from tallymark.core.run import MAX_REPEATS, RunInfo, RunSpec, check_run_name
from tallymark.core.values import MAX_NESTING, encode, quoted, too_deep
from tallymark.store.database import storable
from tallymark.store.runs import Store, StoredRun

MAX_TRIALS = 10**9
MAX_SCORERS = 1000

_ABANDONED_AFTER = 86_400
_CONTAINERS = frozenset({dict, list})
_LAST_TIME = 2**35
_NAME = """INSERT INTO run_names VALUES {rows}
    ON CONFLICT (project, name, run_id) DO UPDATE SET given_at = excluded.given_at"""


class Uploads:
    """One project's uploads. Every step may be repeated."""

    def __init__(self, store: Store) -> None:
        self._store, self._database = store, store.database
        self._waiting = Store(store.database, f"{store.project}/uploads")

    def begin(self, info: RunInfo) -> tuple[str | None, int]:
        """Return the upload's id and how many results it has; no id if the run is there."""
        check_info(info)
        if info.status == "running":
            raise UsageError(f"The run {info.label} has not ended. Resume it, then publish it.")
        if (known := self._earlier(info)) and known.info == replace(info, name=known.info.name):
            return None, known.totals.trials
        for run in list(self._waiting.all_runs()):
            if run.updated_at < time.time() - _ABANDONED_AFTER:
                run.delete()
        id = blake2b(encode(info), digest_size=12).hexdigest()
        sql = "SELECT COUNT(*) FROM cases WHERE run = ?"
        return id, self._database.query(sql, self._waiting.adopt(info, id).pk)[0][0]

    def add(self, id: str, results: Sequence[CaseResult]) -> None:
        """Store some of an upload's results."""
        run = self._upload(id)
        check_results(results, run.info)
        by_trial = {run.trial_of(result): result for result in results}
        with self._unless_finished(id):
            run.save([by_trial[trial] for trial in sorted(by_trial)])

    def finish(self, id: str, results: int) -> StoredRun:
        """Show a run that has all of its `results`, in place of an earlier state of it."""
        run = self._upload(id)
        with self._unless_finished(id):
            totals, info = run.recount(), run.info
        with self._database.transaction():
            self._database.take_turn(f"publish {self._store.project} {info.id}")
            self._database.execute("UPDATE runs SET name = name WHERE pk = ?", run.pk)  # a lock
            if self._upload(id).stamp != run.stamp:  # another client is sending it too
                totals = run.recount()
            if totals.trials != results:
                raise NotFoundError(f"The upload has {totals.trials} results, not {results}.")
            must_be_whole = info.status == "finished" and not info.spec.source_run
            if must_be_whole and results < info.spec.trials:
                raise UsageError(f"The run is finished, so it has {info.spec.trials} results.")
            if known := self._earlier(info):
                if known.totals.trials > results:
                    raise UsageError(f"The run {info.id} is here already, with more results.")
                known.delete()
            self._database.execute(
                "UPDATE runs SET project = ?, id = ?, attempt = 2, totals = ? WHERE pk = ?",
                *(self._store.project, info.id, encode(totals).decode(), run.pk),
            )
            run = self._store.run(info.id)
            if known:
                run.rename(known.info.name)
            elif info.name:
                self.name(run, info.name)
        return run

    def name(self, run: StoredRun, name: str) -> None:
        """Make a name mean this run. The names that it had go on meaning it, too."""
        check_run_name(name)
        with self._database.transaction():
            self._database.insert(_NAME, [(self._store.project, name, run.info.id, time.time())])
            run.rename(name)

    def find(self, ref: str) -> StoredRun | None:
        """Look for a run by its id, as the last to be given a name, or as `latest`."""
        return self._store.with_id(ref) or next(self.named(ref), None) or self._store.find(ref)

    def named(self, name: str) -> Iterator[StoredRun]:
        """Yield the runs that were given a name, the last first."""
        sql = "SELECT run_id FROM run_names WHERE project = ? AND name = ? ORDER BY given_at DESC"
        ids = [id for (id,) in self._database.query(sql, self._store.project, storable(name))]
        return filter(None, map(self._store.with_id, ids))

    @contextmanager
    def _unless_finished(self, id: str) -> Iterator[None]:
        """Work on an upload fails if another client finishes it, which is no fault of the store."""
        try:
            yield
        except StoreError:
            self._upload(id)
            raise

    def _upload(self, id: str) -> StoredRun:
        if run := self._waiting.with_id(id):
            return run
        raise NotFoundError("There is no such upload: it is finished, or was abandoned.")

    def _earlier(self, info: RunInfo) -> StoredRun | None:
        """Return the stored run that `info` is a later state of, or the same one."""
        known = self._store.with_id(info.id)
        if known and known.info.attempts != info.attempts[: len(known.info.attempts)]:
            raise UsageError(f"Another run, or a later state of this one, has the id {info.id}.")
        return known


def check_info(info: RunInfo) -> None:
    """Refuse what no run could have recorded."""
    check_run_name(info.name)
    spec = info.spec
    names = [scorer.get("name") for scorer in spec.scorers]
    times = [attempt.started_at for attempt in info.attempts] + [info.ended_at or 0]
    faults = {
        "an id of up to 64 lower-case hex digits": not re.fullmatch("[0-9a-f]{1,64}", info.id),
        "at least one attempt": not info.attempts,
        "times in seconds since 1970": not all(0 <= moment < _LAST_TIME for moment in times),
        f"1 to {MAX_REPEATS} repeats": not 1 <= spec.repeats <= MAX_REPEATS,
        f"at most {MAX_TRIALS:,} trials": not 0 <= spec.trials <= MAX_TRIALS,
        f"at most {MAX_SCORERS} scorers, each with settings and a name of its own": not (
            all(isinstance(name, str) and name and name.isprintable() for name in names)
            and len(set(names)) == len(names) <= MAX_SCORERS
            and all(isinstance(scorer.get("settings"), dict) for scorer in spec.scorers)
        ),
        "settings that nest less deeply": too_deep([spec.scorers, spec.keywords]),
    }
    for needed, is_lacking in faults.items():
        if is_lacking:
            raise UsageError(f"A run must have {needed}.")


def check_results(results: Iterable[CaseResult], info: RunInfo) -> None:
    """Refuse a result that cannot be one of this run's. Verdicts are put in the run's order."""
    names = info.spec.scorer_names
    for result in results:
        for one in (result, *result.reruns):
            if list(one.scores) != names and one.scores.keys() == set(names):
                one.scores = {name: one.scores[name] for name in names}
            if fault := _fault(one, info.spec, names, is_rerun=one is not result):
                raise UsageError(f"The case {quoted(result.id)} {fault}.")


def _fault(result: CaseResult, spec: RunSpec, names: list[str], is_rerun: bool) -> str | None:
    has_its_place = not result.reruns if is_rerun else 0 <= result.repeat < spec.repeats
    if not (0 <= result.index < spec.dataset.size and has_its_place):
        return "is not one of the run's"
    if not result.id.isprintable():
        return "has an id that is not one line of text"
    if list(result.scores) != names:
        return "does not have one verdict for each of the run's scorers"
    nested = [result.input, result.expected, result.output]
    for verdict in result.scores.values():
        score = verdict.score
        if verdict.errored == verdict.skipped if score is None else not 0 <= score <= 1:
            return "has a verdict with no score from 0 to 1, that neither errored nor was skipped"
        if result.error is not None and verdict.score is not None:
            return "has both an error and a score"
        if verdict.details:
            nested += verdict.details.values()
    if result.measured or result.fields or result.calls:
        amounts = [n for c in result.calls for n in (c.input_tokens, c.output_tokens, c.cost)]
        amounts += [result.measured.get("latency_ms"), result.measured.get("cost")]
        if not all(n is None or (isinstance(n, int | float) and 0 <= n < 2**50) for n in amounts):
            return "has a latency, a cost or a count of tokens that is not a number, 0 or more"
        nested += [*result.fields.values(), *result.measured.values()]
    if not _CONTAINERS.isdisjoint(map(type, nested)) and any(map(too_deep, nested)):
        return f"is nested more than {MAX_NESTING} levels deep"
    return None
