"""Stores results as they finish, in batches, on a thread of its own."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from tallymark.core.errors import EvalError
from tallymark.core.records import CaseResult
from tallymark.core.totals import Counter
from tallymark.store.cache import JudgeCache

_HEARTBEAT = 5.0
_GATHER = 0.02
_MAX_AGE = 0.04


class Destination(Protocol):
    """A stored run, or its reruns."""

    def save(self, results: Sequence[CaseResult]) -> None:
        """Store some results."""

    def beat(self) -> None:
        """Record that the run's process lives."""


class Writer:
    """The one writer of a run.

    Whoever finishes a case calls `put`, and awaits `drained` when told to. So no case starts
    while a result older than `_MAX_AGE` is unsaved, however slow or locked the store is: that
    bounds both what a kill can lose and the memory that results can take.
    """

    def __init__(
        self,
        run: Destination,
        counter: Counter,
        on_error: Callable[[BaseException], None],
        clean: Callable[[list[CaseResult]], list[CaseResult]],
        cache: JudgeCache | None = None,
    ) -> None:
        self.error: BaseException | None = None
        self._run, self._cache = run, cache
        self._counter = counter
        self._on_error, self._clean = on_error, clean
        self._pending: deque[CaseResult] = deque()
        self._queued_at: deque[float] = deque()
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._arrived = threading.Event()
        self._hurry = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._work, name="tallymark-writer", daemon=True)

    def start(self) -> None:
        """Begin to save what is queued."""
        self._thread.start()

    def put(self, result: CaseResult, now: float) -> bool:
        """Queue a result. Returns whether the caller must await `drained` before going on."""
        self._queued_at.append(now)
        self._pending.append(result)
        if not self._arrived.is_set():
            self._arrived.set()
        try:
            return now - self._queued_at[0] > _MAX_AGE
        except IndexError:  # saved already
            return False

    async def drained(self) -> None:
        """Wait until all that is queued has been saved."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._hurry.set()
        self._arrived.set()
        await waiter

    def close(self) -> None:
        """Save what is left. `error` tells whether a write has failed."""
        closed, self._closing = self._closing, True
        self._hurry.set()
        self._arrived.set()
        if self._thread.is_alive():
            self._thread.join()
        if self.error is not None and not closed:
            with suppress(EvalError):  # a lock may have been let go since
                self._flush()

    @property
    def unsaved(self) -> int:
        """How many results are queued."""
        return len(self._pending)

    def _work(self) -> None:
        try:
            while not self._closing:
                while not self._arrived.wait(_HEARTBEAT):
                    with suppress(EvalError):  # the next result will meet the same fault
                        self._run.beat()
                self._hurry.wait(_GATHER)
                self._arrived.clear()
                self._hurry.clear()
                self._flush()
            self._flush()
        except BaseException as error:
            self.error = error
            self._on_error(error)

    def _flush(self) -> None:
        waiters = [self._waiters.popleft() for _ in range(len(self._waiters))]
        if batch := list(self._pending.copy()):
            self._run.save(self._clean(batch))
            self._counter.add(batch)
            for _ in batch:
                self._pending.popleft()
                self._queued_at.popleft()
        if self._cache is not None:
            self._cache.flush()
        for loop in {waiter.get_loop() for waiter in waiters}:
            with suppress(RuntimeError):  # the loop has been closed
                loop.call_soon_threadsafe(_wake, [w for w in waiters if w.get_loop() is loop])


def _wake(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
