"""The trials that are still to be done, and what becomes of those whose worker is lost."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator

from tallymark.runs.engine.trials import Trial
from tallymark.runs.ray.protocol import Number


def number_of(trial: Trial) -> Number:
    """Return the index and repeat number that identify a trial."""
    return trial.index, trial.repeat


class Backlog:
    """The trials that are waiting for a worker.

    A trial whose worker is lost is queued again. After a second loss it becomes a suspect, which
    means that it runs alone on a worker to show whether it is the cause.
    """

    def __init__(self, trials: Iterator[Trial], may_start: Callable[[], bool]) -> None:
        self._fresh: Iterator[Trial] | None = trials
        self._may_start = may_start
        self._again: deque[Trial] = deque()
        self._suspects: deque[Trial] = deque()
        self._losses = Counter[Number]()
        self.hangs: list[set[Number]] = []
        """The trials of each worker that hung, kept until one of them is found to be the cause."""

    def __bool__(self) -> bool:
        return bool(self._fresh or self._again or self._suspects)

    @property
    def has_suspects(self) -> bool:
        """Whether a trial waits to run alone."""
        return bool(self._suspects)

    def take(self, *, suspect: bool) -> Trial | None:
        """Return the next trial to run alone if `suspect` is set, else the next ordinary trial."""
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
        """Requeue the trials of a lost worker. If the worker hung, each of them must run alone."""
        numbered = {number_of(trial): trial for trial in trials}
        self.hangs += [set(numbered)] * has_hung
        for number, trial in numbered.items():
            self._losses[number] += 1
            self.give_back([trial], suspect=has_hung or self._losses[number] > 1)

    def blame(self, numbers: Iterable[Number]) -> None:
        """Record that these trials were too slow, which explains the hangs that involved them."""
        guilty = set(numbers)
        self.hangs = [trials for trials in self.hangs if trials.isdisjoint(guilty)]
