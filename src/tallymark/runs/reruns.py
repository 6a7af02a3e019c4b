"""Runs cases again until a gate against a baseline is settled, and stores the results."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from tallymark.analysis.decision import reruns_wanted
from tallymark.analysis.trust import Rules, distrust
from tallymark.core.hiding import encoded_without_secrets
from tallymark.core.records import RETRIED, CaseResult
from tallymark.core.values import count
from tallymark.store.runs import StoredRun

_MOST_PER_CASE, _LEAST_LIMIT = 6, 600
_MOST_ERRORS = 0.2
_PATIENCE = 3
"""A case is given up on once so many more of its reruns have erred than have not."""

Round = dict[int, list[int]]
"""For the case at each position, the `repeat` numbers of the trials to run."""


class Reruns:
    """A run's reruns: which are due, and the way for their results into the store."""

    def __init__(self, run: StoredRun, rules: Rules, limit: int | None) -> None:
        self._run, self._rules = run, rules
        usual = max(_MOST_PER_CASE * run.info.spec.dataset.size, _LEAST_LIMIT)
        self._limit = usual if limit is None else limit
        self._errors = Counter[int]()

    def rounds(self, obstacle: Callable[[], str | None] = lambda: None) -> Iterator[Round]:
        """Yield each round, once the results of the one before have been saved.

        `obstacle` says why no more can start. A run that is invalid in any case gets none.
        """
        run, rules = self._run, self._rules
        lenient = Rules(None, max(rules.max_error_rate, _MOST_ERRORS), 1, allow_changes=True)
        if rules.baseline is None or distrust(run, lenient):
            return
        while wanted := reruns_wanted(run, rules.baseline, rules):
            room, due = max(0, self._limit - run.totals.reruns), Round()
            for position, repeat in islice(self._missing(wanted), room):
                due.setdefault(position, []).append(repeat)
            if (reason := obstacle()) or not due:
                limited = f"the limit of {count(self._limit, 'rerun')} was reached (--max-reruns)"
                self._note_running_out(reason or ("the reruns keep erring" if room else limited))
                return
            yield due
        self._note_running_out(None)

    def save(self, results: Sequence[CaseResult]) -> None:
        """Store reruns with their cases, and add what they cost to the run's totals."""
        cases: dict[int, CaseResult] = {}
        for rerun, _ in encoded_without_secrets(results):
            self._errors[rerun.index] += 1 if rerun.problem in RETRIED else -1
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
        """Yield the position and the number of each rerun to do. One that erred is done again."""
        for position, target in sorted(wanted.items()):
            trials = self._run.results_at(position)
            done = [rerun for trial in trials for rerun in trial.reruns]
            whole = sum(rerun.problem not in RETRIED for rerun in done)
            if whole and all(trial.problem in RETRIED for trial in trials):
                whole -= 1  # The first has taken the place of the run's own trial.
            start = max(one.repeat for one in (*trials, *done)) + 1
            if self._errors[position] < _PATIENCE:
                yield from ((position, start + number) for number in range(max(target - whole, 1)))

    def _holder(self, position: int) -> CaseResult:
        """Return the trial that keeps a case's reruns: one that resuming will not replace."""
        trials = self._run.results_at(position)
        return min(trials, key=lambda trial: (not trial.reruns, trial.problem is not None))

    def _note_running_out(self, reason: str | None) -> None:
        if (gated := self._run.info.gated) and gated.ran_out != reason:
            self._run.info.gated = replace(gated, ran_out=reason)
            self._run.save_info()
