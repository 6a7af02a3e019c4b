"""The trials that are still to be done, and what becomes of those whose worker is lost."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator

from tallymark.cluster.messages import Number
from tallymark.engine.pipeline import Trial


def number_of(trial: Trial) -> Number:
    """Return what a trial is known by."""
    return trial.index, trial.repeat


class Backlog:
    """A trial that loses its worker runs again. The second time it is a suspect, to run alone."""

    def __init__(self, trials: Iterator[Trial]) -> None:
        self.suspects: deque[Trial] = deque()
        self._fresh: Iterator[Trial] | None = trials
        self._again: deque[Trial] = deque()
        self._losses = Counter[Number]()

    def __bool__(self) -> bool:
        return bool(self._fresh or self._again or self.suspects)

    def take(self) -> Trial | None:
        """Return the next trial that is no suspect."""
        if self._again:
            return self._again.popleft()
        if self._fresh is not None and (trial := next(self._fresh, None)) is not None:
            return trial
        self._fresh = None
        return None

    def give_back(self, trials: Iterable[Trial]) -> None:
        """Take trials that were never started."""
        self._again.extend(trials)

    def lose(self, trials: Iterable[Trial], *, suspect: bool) -> None:
        """Take the trials of a lost worker. If it hung, they are `suspect` at once."""
        for trial in trials:
            self._losses[number_of(trial)] += 1
            is_suspect = suspect or self._losses[number_of(trial)] > 1
            (self.suspects if is_suspect else self._again).append(trial)
