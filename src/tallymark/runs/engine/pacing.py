"""Keeps the time that scoring takes out of the agent's time.

Scorers and agents share one interpreter. A call that ends while a scorer computes is not seen to
end until the scorer has finished, so it would look slow, or time out. Scoring that is heavy enough
for that to matter therefore waits for the calls that it could distort, and new calls wait for it.
"""

import asyncio
import math
from time import perf_counter

_NEGLIGIBLE = 0.005
"""The seconds of scoring, for all calls under way together, that are never waited for."""
_LIGHT = 50e-6
_SHARE = 0.1
"""The part of a call's time that scoring may take up."""
_LONGEST = 2.0
_UNMEASURED = 0.2
"""The seconds to expect of the user's own scorers, for all calls together, until one is timed."""
_OUTLIER = 10
"""A call is not waited for once it has taken this many times as long as the one to be scored."""
_POLL = 0.002


class Interpreter:
    """What every run in this process is doing."""

    def __init__(self) -> None:
        self.calls: dict[object, float] = {}
        """When each agent call that is under way began, oldest first."""
        self.waiting: dict[object, float] = {}
        self.scoring: dict[object, float] = {}
        """The heavy scoring that waits, and that is under way, with the seconds it should take."""
        self._changed_at = 0.0

    async def until_free(self) -> None:
        """Wait until an agent call can begin undisturbed."""
        while self.waiting or self._is_computing():
            await asyncio.sleep(_POLL)

    async def begin_scoring(self, trial: object, seconds: float, latency: float) -> None:
        """Wait until scoring for about `seconds` can add little to any call under way."""
        if seconds <= _SHARE * latency / 2 and seconds * len(self.calls) <= latency / 2:
            await asyncio.sleep(0)  # the calls that have ended get their times first
            return
        self.waiting[trial], most = seconds, max(_LONGEST, _OUTLIER * latency)
        try:
            while self._youngest_call() < min(sum(self.waiting.copy().values()) / _SHARE, most):
                await asyncio.sleep(_POLL)
        finally:
            self.waiting.pop(trial, None)
        self.scoring[trial], self._changed_at = seconds, perf_counter()

    def end_scoring(self, trial: object, seconds: float) -> None:
        """Note that a trial is scored, and expect the others to take as long as it did."""
        if self.scoring.pop(trial, None) is not None:
            for other, due in self.scoring.copy().items():
                self.scoring[other] = max(due, seconds)
            self._changed_at = perf_counter()

    def forget(self, trial: object) -> None:
        """Stop waiting for a trial that has been given up on."""
        for known in (self.calls, self.waiting, self.scoring):
            known.pop(trial, None)

    def _youngest_call(self) -> float:
        began = max(self.calls.copy().values(), default=None)
        return math.inf if began is None else perf_counter() - began

    def _is_computing(self) -> bool:
        """Tell whether scoring is probably still using the CPU.

        Scoring that takes over twice its predicted time is assumed to be waiting for something.
        """
        return perf_counter() < self._changed_at + 2 * sum(self.scoring.copy().values())


interpreter = Interpreter()


class ScoringTime:
    """Predicts how long one run's scorers will compute on a trial, from its size."""

    def __init__(self, are_known_quick: bool) -> None:
        self._last, self._are_known_quick = math.inf, are_known_quick
        self.light_size = 0.0
        """Up to this size, a trial is scored too quickly to be worth timing."""
        self._per_character = 1e-6 if are_known_quick else None

    def if_heavy(self, size: int) -> float:
        """Return the seconds to expect, or 0 if they are too few to matter."""
        if self._per_character is None:
            return _UNMEASURED / (len(interpreter.calls) + len(interpreter.waiting) + 1)
        seconds = self._per_character * size
        return min(seconds, _LONGEST) if seconds * (len(interpreter.calls) + 1) > _NEGLIGIBLE else 0

    def took(self, size: int, seconds: float) -> None:
        """Update the predicted scoring time per character from one trial.

        The faster of the last two trials is used, as another thread may have slowed one of them.
        """
        rate = seconds / size
        self._per_character, self._last = rate if rate < self._last else self._last, rate
        if self._are_known_quick and self._per_character:  # so their time goes by the size alone
            self.light_size = _LIGHT / self._per_character
