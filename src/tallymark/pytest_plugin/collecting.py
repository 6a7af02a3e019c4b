"""A run of results that were made elsewhere, and whose cases and scorers are not known ahead."""

import time
from collections.abc import Callable
from hashlib import blake2b
from time import perf_counter
from typing import Any

from msgspec.structs import replace

from tallymark.analysis.pairing import SETTINGS_KEY
from tallymark.core.errors import StoreError
from tallymark.core.records import CaseResult, ScorerResult
from tallymark.core.run import (
    COLLECTED,
    Attempt,
    DatasetInfo,
    Gated,
    JudgeCheck,
    RunInfo,
    RunSpec,
    in_one_form,
)
from tallymark.core.usage import ModelCall
from tallymark.core.values import count, encode
from tallymark.core.version import __version__
from tallymark.runs.checkout import current_checkout
from tallymark.runs.judge_checks import FEWEST_CASES, is_suspect
from tallymark.store.runs import Store, StoredRun

_FEW_VERDICTS = 1000
_NOT_ASKED = ScorerResult.not_applicable("the test did not use this scorer")
_NO_OUTPUT = ScorerResult.error("the test gave no output to score")


class Collector:
    """Stores each result as it comes. Until `finish`, the run is one short of whole."""

    def __init__(
        self, store: Callable[[], Store], id: str, name: str | None, selection: str | None
    ) -> None:
        """`selection` says how the tests were chosen, if they may be only some of the suite."""
        self._store, self._id, self._name, self._selection = store, id, name, selection
        self.skipped_tests = 0
        self.gated: Gated | None = None
        self.fields_read: set[str] = set()
        self.judge_checks: list[JudgeCheck] = []
        self.check_calls: list[ModelCall] = []
        self._attempt = Attempt(
            time.time(), "the tests' agents", current_checkout(), 1, None, __version__
        )
        self._results: dict[str, CaseResult] = {}
        self._names: set[str] = set()
        self._run: StoredRun | None = None
        self._failure: StoreError | None = None
        self._is_behind, self._rested_at = False, 0.0

    def add(self, result: CaseResult, scorers: list[dict[str, Any]]) -> None:
        """Keep a result, in place of any with its id. A failed write is tried again at the end."""
        has_new_scorer = not self._names >= result.scores.keys()
        self._names |= result.scores.keys()
        for scorer in scorers:  # each test may give a scorer other settings
            verdict = result.scores[scorer["name"]]
            forms = (encode(in_one_form(scorer, part)) for part in (0, 2))
            settings = {
                SETTINGS_KEY: "-".join(blake2b(f, digest_size=8).hexdigest() for f in forms)
            }
            result.scores[scorer["name"]] = replace(
                verdict, details=(verdict.details or {}) | settings
            )
        earlier = self._results.get(result.id)
        result.index = len(self._results) if earlier is None else earlier.index
        self._results[result.id] = result
        # A new scorer has every result written again, which may take a tenth of the time at most.
        self._is_behind = self._is_behind or has_new_scorer
        if self._failure is None and not (self._is_behind and perf_counter() < self._rested_at):
            try:
                began = perf_counter()
                self._save(list(self._results.values()) if self._is_behind else [result], short=1)
                if self._is_behind and len(self._results) * len(self._names) > _FEW_VERDICTS:
                    self._rested_at = began + 10 * (perf_counter() - began)
                self._is_behind = False
            except StoreError as error:
                self._failure = error

    def finish(self, stop_reason: str | None, doubts: list[str], failed_tests: int) -> StoredRun:
        """Put the results in an order that does not depend on which finished first."""
        results = [
            replace(self._results[id], index=n) for n, id in enumerate(sorted(self._results))
        ]
        run = self._save(results, short=int(stop_reason is not None and bool(results)))
        run.info.doubts, run.info.failed_tests = doubts, failed_tests
        run.info.check_calls = self.check_calls
        totals = run.recount()
        run.info.judge_checks = [
            check
            for check in dict.fromkeys(self.judge_checks)
            if totals.trials >= FEWEST_CASES
            and is_suspect(check.scorer, check.judge, totals.scorers[check.scorer])
        ]
        run.end(totals, stop_reason)
        return run

    def _save(self, results: list[CaseResult], short: int) -> StoredRun:
        scorers = [{"name": name, "settings": {}} for name in sorted(self._names)]
        skips = self.skipped_tests and f"{count(self.skipped_tests, 'test')} skipped"
        selection = ", ".join(why for why in (self._selection, skips) if why) or None
        dataset = DatasetInfo(COLLECTED, len(self._results) + short, "", None, selection)
        spec = RunSpec(COLLECTED, dataset, scorers, fields_read=sorted(self.fields_read))
        if self._run is None:
            store = self._store() if self._results else Store.temporary()
            info = RunInfo(self._id, self._name, "running", spec, [self._attempt], gated=self.gated)
            self._run = store.create_run(info)
        self._run.info.spec = spec
        filled = [with_every_scorer(result, spec.scorer_names) for result in results]
        self._run.save(filled, with_info=True)
        return self._run


def with_every_scorer(result: CaseResult, names: list[str]) -> CaseResult:
    """Return a test's result with a verdict for each of the run's scorers."""
    absent = _NOT_ASKED if result.error is None else _NO_OUTPUT
    return replace(result, scores={name: result.scores.get(name, absent) for name in names})
