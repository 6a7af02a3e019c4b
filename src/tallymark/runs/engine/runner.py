"""Drives trials through a pipeline, a fixed number at a time, and enforces their deadlines."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from time import perf_counter
from typing import Protocol

from tallymark.core.loop import background_loop, retire
from tallymark.core.records import CaseResult
from tallymark.runs.engine.pacing import interpreter
from tallymark.runs.engine.pipeline import Pipeline
from tallymark.runs.engine.threads import Threads
from tallymark.runs.engine.trials import Trial, TrialProgress

_TICK = 0.02
_POLL = 0.1
_POLLS_UNTIL_STALLED = 10
_CLEANUP = 1.0


class Sink(Protocol):
    """Where results go."""

    def put(self, result: CaseResult, now: float) -> bool:
        """Take a result, and say whether to await `drained`."""

    async def drained(self) -> None:
        """Wait until there is room."""


class _Worker(TrialProgress):
    __slots__ = ("task", "trial")

    task: asyncio.Task[None]
    trial: Trial | None


class Runner:
    """A set of workers that pull from one iterator.

    A worker that passes its deadline is cancelled, dismissed and replaced. It is never waited
    for, so code that ignores its cancellation or blocks a thread holds nothing up.
    """

    def __init__(
        self, pipeline: Pipeline, trials: Iterator[Trial] | None, concurrency: int
    ) -> None:
        """With no `trials`, it works on those that it is offered, until it is stopped."""
        self._pipeline = pipeline
        self._trials, self._is_open = trials or iter(()), trials is None
        self._wake: Callable[[], object] = lambda: None
        self._concurrency = concurrency
        self._returned: deque[Trial] = deque()
        self._workers: set[_Worker] = set()
        self._error: BaseException | None = None
        self._beats = 0
        self.abandoned = False
        """Whether a call was given up on, and may still be running."""

    def stop(self, error: BaseException) -> None:
        """End the run with `error`. Any thread may call this."""
        self._error = self._error or error

    def offer(self, trials: Iterable[Trial], concurrency: int) -> None:
        """Queue trials, and set how many may be under way. Any thread may call this."""
        self._concurrency = concurrency
        self._returned.extend(trials)
        self._wake()

    def take_back(self) -> list[Trial]:
        """Return the queued trials, none of which will then be started."""
        taken = []
        with suppress(IndexError):
            while True:
                taken.append(self._returned.pop())
        return taken[::-1]

    @property
    def error(self) -> BaseException | None:
        """What has stopped the run, if anything has."""
        return self._error

    @property
    def queued(self) -> int:
        """How many of the offered trials wait."""
        return len(self._returned)

    @property
    def running(self) -> int:
        """How many trials are under way, at most."""
        return len(self._workers)

    async def run(self, sink: Sink) -> None:
        """Work until no trial is left, on the running loop."""
        loop = asyncio.get_running_loop()
        threads = Threads()
        workers = self._workers = set()
        idle = loop.create_future()

        def hire() -> None:
            worker = _Worker()
            worker.trial = None
            workers.add(worker)
            worker.task = loop.create_task(self._work(worker, workers, sink, threads, idle))

        def hire_for_the_queue() -> None:
            for _ in range(min(self._concurrency - len(workers), len(self._returned))):
                if workers is self._workers and self._error is None:
                    hire()

        self._wake = lambda: loop.call_soon_threadsafe(hire_for_the_queue)
        try:
            for _ in range(self._concurrency):
                hire()
            while (workers or self._is_open) and self._error is None:
                if self._is_open:
                    hire_for_the_queue()
                await asyncio.wait([idle], timeout=_TICK)
                self._beats += 1
                for worker in _overdue(workers):
                    self._time_out(worker, workers, sink)
                    worker.task.cancel()
                    hire()
        finally:
            tasks = [worker.task for worker in self._dismiss_all(workers, sink)]
            for task in tasks:
                task.cancel()
            threads.close()
            if tasks:
                await asyncio.wait(tasks, timeout=_CLEANUP)
        if self._error is not None:
            raise self._error

    def run_blocking(self, sink: Sink) -> None:
        """Work until no trial is left, on a background loop that this thread keeps watch over."""
        while not self._supervise(sink):
            pass

    def _supervise(self, sink: Sink) -> bool:
        """Run on one loop. Returns False if an async call blocked that loop past its deadline."""
        loop = background_loop()
        ended = threading.Event()

        async def run() -> None:
            try:
                await self.run(sink)
            except BaseException as error:
                self.stop(error)
            finally:
                ended.set()

        asyncio.run_coroutine_threadsafe(run(), loop)
        beats, silent = -1, 0
        try:
            while not ended.wait(_POLL):
                beats, silent = self._beats, silent + 1 if self._beats == beats else 0
                if silent >= _POLLS_UNTIL_STALLED and self._rescue(loop, sink):
                    return False
        except BaseException as error:
            self.stop(error)
            if not ended.wait(_CLEANUP + _POLL):
                retire(loop)
                self._dismiss_all(self._workers, sink)
            raise
        if self._error is not None:
            raise self._error
        return True

    def _rescue(self, loop: asyncio.AbstractEventLoop, sink: Sink) -> bool:
        """Time out the call that blocks `loop`, and hand the trials behind it to another loop."""
        workers = self._workers
        blocker = asyncio.current_task(loop)
        suspects = {worker for worker in list(workers) if worker.task is blocker} or workers
        guilty = _overdue(suspects)
        if not guilty:
            return False
        retire(loop)
        for worker in guilty:
            self._time_out(worker, workers, sink)
        for worker in list(workers):
            workers.discard(worker)
            interpreter.forget(worker)
            if (trial := worker.trial) is not None:
                if worker.result is not None:
                    trial.earlier = self._pipeline.cut_short(worker.result, "")
                self._returned.append(trial)
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(worker.task.cancel)
        return True

    def _time_out(self, worker: _Worker, workers: set[_Worker], sink: Sink) -> None:
        workers.discard(worker)
        self.abandoned = True
        if worker.trial is not None:
            sink.put(self._pipeline.timed_out(worker.trial, worker), perf_counter())

    def _dismiss_all(self, workers: set[_Worker], sink: Sink) -> list[_Worker]:
        """Stop all work, keeping the answers that were only waiting for their verdicts."""
        dismissed = list(workers)
        workers.clear()
        self.abandoned = self.abandoned or bool(dismissed)
        for worker in dismissed:
            interpreter.forget(worker)
            if worker.result is not None:
                reason = "the run stopped before this was scored"
                sink.put(self._pipeline.cut_short(worker.result, reason), perf_counter())
        return dismissed

    async def _work(
        self,
        worker: _Worker,
        workers: set[_Worker],
        sink: Sink,
        threads: Threads,
        idle: asyncio.Future[None],
    ) -> None:
        run, returned = self._pipeline.run, self._returned
        rested = perf_counter()
        try:
            while self._error is None and worker in workers:
                trial = self._queued() if returned else next(self._trials, None)
                if trial is None:
                    break
                worker.trial = trial
                result = await run(trial, worker, threads)
                if worker not in workers:
                    return
                worker.trial, worker.result, worker.deadline = None, None, math.inf
                now = perf_counter()
                if sink.put(result, now):
                    await sink.drained()
                    rested = perf_counter()
                elif now - rested > _TICK:  # an async agent that never awaits
                    await asyncio.sleep(0)
                    rested = perf_counter()
        except BaseException as error:
            if worker in workers:
                self.stop(error)
        else:
            workers.discard(worker)
        if not idle.done() and (self._error is not None or not (workers or self._is_open)):
            idle.set_result(None)

    def _queued(self) -> Trial | None:
        with suppress(IndexError):  # another thread has taken it back
            return self._returned.popleft() if len(self._workers) <= self._concurrency else None
        return None


def _overdue(workers: set[_Worker]) -> list[_Worker]:
    now = perf_counter()
    return [worker for worker in list(workers) if worker.deadline < now]
