"""Runs cases again until a gate against a baseline is settled, and stores the results."""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from tallymark.analysis.decision import reruns_wanted
from tallymark.analysis.trust import Rules, distrust
from tallymark.core.hiding import encoded_without_secrets
from tallymark.core.records import CaseResult
from tallymark.store.runs import StoredRun

_MOST_PER_CASE, _LEAST_LIMIT = 6, 600
_MOST_ERRORS = 0.2

Round = dict[int, list[int]]
"""For the case at each position, the `repeat` numbers of the trials to run."""


class Reruns:
    """A run's reruns: which are due, and the way for their results into the store."""

    def __init__(self, run: StoredRun, rules: Rules, limit: int | None) -> None:
        self._run, self._rules = run, rules
        usual = max(_MOST_PER_CASE * run.info.spec.dataset.size, _LEAST_LIMIT)
        self._limit = usual if limit is None else limit

    def rounds(self) -> Iterator[Round]:
        """Yield each round, once the results of the one before have been saved.

        A run that will be invalid whatever its reruns show gets none.
        """
        run, rules, before = self._run, self._rules, -1
        lenient = Rules(None, max(rules.max_error_rate, _MOST_ERRORS), 1, allow_changes=True)
        if rules.baseline is None or distrust(run, lenient):
            return
        while wanted := reruns_wanted(run, rules.baseline, rules):
            room = self._limit - run.totals.reruns
            if room <= 0 or before == run.totals.reruns:  # or the limit on cost let none start
                self._note_running_out(True)
                return
            before, due = run.totals.reruns, Round()
            for position, repeat in islice(self._missing(wanted), room):
                due.setdefault(position, []).append(repeat)
            yield due
        self._note_running_out(False)

    def save(self, results: Sequence[CaseResult]) -> None:
        """Store reruns with their cases, and add what they cost to the run's totals."""
        cases: dict[int, CaseResult] = {}
        for rerun, _ in encoded_without_secrets(results):
            if rerun.index not in cases:
                cases[rerun.index] = self._holder(rerun.index)
            case = cases[rerun.index]
            # In the order in which they began, as failures often take longer.
            case.reruns = tuple(sorted((*case.reruns, rerun), key=lambda one: one.repeat))
        self._run.save_reruns(list(cases.values()), results)

    def beat(self) -> None:
        """Record that the run's process lives."""
        self._run.beat()

    def _missing(self, wanted: dict[int, int]) -> Iterator[tuple[int, int]]:
        first = self._run.info.spec.repeats
        for position, target in sorted(wanted.items()):
            done = [
                rerun.repeat for case in self._run.results_at(position) for rerun in case.reruns
            ]
            start = max(done, default=first - 1) + 1
            yield from ((position, start + number) for number in range(target - len(done)))

    def _holder(self, position: int) -> CaseResult:
        """Return the trial that keeps a case's reruns: one that resuming will not replace."""
        trials = self._run.results_at(position)
        return min(trials, key=lambda trial: (not trial.reruns, trial.problem is not None))

    def _note_running_out(self, has_run_out: bool) -> None:
        if (gated := self._run.info.gated) and gated.ran_out != has_run_out:
            self._run.info.gated = replace(gated, ran_out=has_run_out)
            self._run.save_info()
