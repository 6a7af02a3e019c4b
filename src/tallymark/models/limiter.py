"""How many calls an endpoint is given at once."""

import asyncio
import math
from collections import deque
from time import monotonic

Turn = asyncio.Future[None]

_SLOW_GROWTH = 0.1
_CALM_AFTER = 20
_OVERLOADED_AFTER = 3


class Limiter:
    """Follows what an endpoint will take. There is no limit until it throttles a call.

    The limit then falls to the calls that are still being served, and creeps up with each reply.
    A lone 429, at a load that the endpoint has been seen to bear, is put down to other traffic:
    backing off for those too would bring a run to a crawl.
    """

    def __init__(self) -> None:
        self._limit = math.inf
        self._borne = 0
        self._loads: dict[Turn, int] = {}
        """For each call under way, in order: how many were under way as it began."""
        self._streak = 0
        """Replies in a row; or, below zero, throttled calls in a row."""
        self._shut_until = 0.0
        self._queue: deque[Turn] = deque()

    async def acquire(self) -> Turn:
        """Wait for a turn, which must be released."""
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        self._admit()
        try:
            await turn
            while (pause := self._shut_until - monotonic()) > 0:
                await asyncio.sleep(pause)
        except asyncio.CancelledError:
            self.release(turn)
            raise
        return turn

    def release(self, turn: Turn) -> None:
        """End a turn, after `served` or `throttled` if it showed anything."""
        self._loads.pop(turn, None)
        self._admit()

    def served(self, turn: Turn) -> None:
        """Note a reply."""
        self._streak = max(self._streak, 0) + 1
        self._borne = max(self._borne, self._loads[turn])
        growth = 1 if self._streak > _CALM_AFTER else _SLOW_GROWTH
        self._limit = max(self._limit, self._borne) + growth

    def throttled(self, turn: Turn, wait: float) -> None:
        """Record a 429 response. If no other call is running, pause all for `wait` seconds."""
        self._streak = min(self._streak, 0) - 1
        others = len(self._loads) - 1
        if self._streak <= -_OVERLOADED_AFTER:
            self._borne = min(self._borne, others)
            if not others:
                self._shut_until = monotonic() + wait
        if self._loads[turn] > self._borne:
            self._limit = max(1, min(self._limit, max(self._borne, others)))
        for later in reversed(self._loads):  # remove this call from later calls' loads
            if later is turn:
                break
            self._loads[later] -= 1

    def _admit(self) -> None:
        while self._queue and len(self._loads) + 1 <= self._limit:
            if not (turn := self._queue.popleft()).done():
                self._loads[turn] = len(self._loads) + 1
                turn.set_result(None)
