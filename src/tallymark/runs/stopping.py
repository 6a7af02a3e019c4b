"""Runs cases in a random order, and starts no more once the gate is settled."""

import random
from array import array
from collections.abc import Callable, Iterator, Sequence

from tallymark.analysis.sequential import Settler
from tallymark.analysis.thresholds import parse_thresholds
from tallymark.core.errors import UsageError
from tallymark.core.kinds import Thresholds
from tallymark.core.records import CaseResult
from tallymark.runs.engine.trials import Trial


class EarlyStop:
    """One run's order of cases, and the test that watches their results."""

    def __init__(
        self,
        thresholds: Thresholds,
        scorers: Sequence[str],
        seed: int,
        shape: tuple[int, int],
        trials: Callable[[Sequence[int]], Iterator[Trial]],
    ) -> None:
        """`shape` is the number of cases and of repeats; `trials` gives them in an order."""
        if isinstance(thresholds, bool) or not (parsed := parse_thresholds(thresholds, scorers)):
            raise UsageError(
                "Stopping early needs the thresholds to settle: --fail-under, or "
                'stop_early="overall.pass_rate=0.9".'
            )
        if type(seed) is not int:
            raise UsageError(f"seed must be a whole number, not {seed!r}.")
        self._order, self._trials = array("q", range(shape[0])), trials
        random.Random(seed).shuffle(self._order)
        self.settler = Settler(parsed, self._order, shape[1])
        self._errored: set[int] = set()

    def recall(self, result: CaseResult, redo: bool) -> None:
        """Count a stored result on resuming. Errors are retried even if the gate is settled."""
        if redo:
            self._errored.add(result.index)
        else:
            self.settler(result)

    def trials(self) -> Iterator[Trial]:
        """Yield trials in the drawn order until the verdict is known, a whole case at a time."""
        for trial in self._trials(self._order):
            if not trial.repeat:
                if self.settler.settled is not None and not self._errored:
                    return
                self._errored.discard(trial.index)
            yield trial
