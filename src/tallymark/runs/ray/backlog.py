"""The trials that are still to be done, and what becomes of those whose worker is lost."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator

from tallymark.runs.engine.trials import Trial
from tallymark.runs.ray.protocol import Number


def number_of(trial: Trial) -> Number:
    """Return what a trial is known by."""
    return trial.index, trial.repeat


class Backlog:
    """A trial that loses its worker runs again. The second time it is a suspect, to run alone."""

    def __init__(self, trials: Iterator[Trial], may_start: Callable[[], bool]) -> None:
        self._fresh: Iterator[Trial] | None = trials
        self._may_start = may_start
        self._again: deque[Trial] = deque()
        self._suspects: deque[Trial] = deque()
        self._losses = Counter[Number]()
        self.hangs: list[set[Number]] = []
        """For each worker that hung, its trials; until one of them is found to be the cause."""

    def __bool__(self) -> bool:
        return bool(self._fresh or self._again or self._suspects)

    @property
    def has_suspects(self) -> bool:
        """Whether a trial waits to run alone."""
        return bool(self._suspects)

    def take(self, *, suspect: bool) -> Trial | None:
        """Return the next suspect, or the next trial that is none."""
        if queue := self._suspects if suspect else self._again:
            if self._may_start():
                return queue.popleft()
            queue.clear()
        if suspect or self._fresh is None:
            return None
        if (trial := next(self._fresh, None)) is None:
            self._fresh = None
        return trial

    def give_back(self, trials: Iterable[Trial], *, suspect: bool) -> None:
        """Take trials that were never started."""
        (self._suspects if suspect else self._again).extend(trials)

    def lose(self, trials: Iterable[Trial], *, has_hung: bool) -> None:
        """Take the trials of a lost worker. If it hung, they are suspects at once."""
        numbered = {number_of(trial): trial for trial in trials}
        self.hangs += [set(numbered)] * has_hung
        for number, trial in numbered.items():
            self._losses[number] += 1
            self.give_back([trial], suspect=has_hung or self._losses[number] > 1)

    def blame(self, numbers: Iterable[Number]) -> None:
        """Note that a trial has been too slow by itself."""
        guilty = set(numbers)
        self.hangs = [trials for trials in self.hangs if trials.isdisjoint(guilty)]
