"""Hands trials out to workers on Ray, and takes their results to the store."""

import asyncio
import logging
import pickle
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from time import perf_counter
from typing import Any

from msgspec import Raw

from tallymark.core.loop import network_loop
from tallymark.core.records import CaseResult
from tallymark.core.run import RunInfo
from tallymark.core.scope import RunScope
from tallymark.core.values import count, encode
from tallymark.runs.engine.pipeline import Pipeline
from tallymark.runs.engine.runner import Sink
from tallymark.runs.engine.trials import Trial
from tallymark.runs.ray.backlog import Backlog, number_of
from tallymark.runs.ray.pool import WorkerLost, WorkerPool
from tallymark.runs.ray.protocol import Number, WorkerUpdate, read_update
from tallymark.runs.ray.shipping import Shipment
from tallymark.tracing.switch import flush, keep_spans

_MOST_AHEAD = 2000
_ORDER_BYTES = 4 * 2**20
_QUICK = 0.02
_GRACE = 5.0
_LAST_WAIT = 4.0
_LONG_WAIT = 30.0
_CRASHED = "WorkerCrashed: its process died each time, the last time with no other case in it"


class _WorkerState:
    """One worker, and what it has been given."""

    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.trials: dict[Number, Trial] = {}
        self.lanes = self.running = self.ahead = 0
        """`lanes` is how many trials the worker may run at once, and `ahead` how many may queue."""
        self.answers: list[str | None] = []
        self.is_alone = self.is_retiring = False
        self.answered: CaseResult | None = None
        """A suspect's result so far, once only its scorers are left."""


class Driver:
    """Does a `Runner`'s job with one worker for each CPU. All of it runs on the network's loop."""

    abandoned = False
    """No call outlives its worker."""

    def __init__(self, shipment: Shipment, pipeline: Pipeline, scope: RunScope, lanes: int) -> None:
        self._pool, self._pipeline, self._scope = WorkerPool(shipment), pipeline, scope
        self._concurrency = lanes
        self._workers: list[_WorkerState] = []
        self._agreed: dict[str, str] = {}
        self._error: BaseException | None = None
        self._is_staffed = threading.Event()
        self._given: Future[Sink] = Future()
        self._work: Future[None] | None = None

    def start(self) -> None:
        """Join the cluster, and wait until one worker has shown that it can load the agent."""
        places = min(self._pool.join(), self._concurrency)
        self._work = asyncio.run_coroutine_threadsafe(self._drive(places), network_loop())
        while not self._is_staffed.wait(_QUICK) and not self._work.done():
            pass
        if self._error is not None:
            raise self._error

    def give(
        self, info: RunInfo, trials: Iterator[Trial], may_start: Callable[[], bool], may_stop: bool
    ) -> None:
        """Set the trials to run. If the run `may_stop` early, none are queued on the workers."""
        self._info, self._backlog = info, Backlog(trials, may_start)
        self._most_ahead = 0 if may_stop else _MOST_AHEAD

    def stop(self, error: BaseException) -> None:
        """End the run with `error`. Any thread may call this."""
        self._error = self._error or error

    def close(self, error: BaseException | None) -> None:
        """Wait until the workers have handed in what they have, and are ended."""
        if error is not None:
            self.stop(error)
        if self._work is not None:
            with suppress(TimeoutError):
                self._work.result(2 * _LAST_WAIT)

    def run_blocking(self, sink: Sink) -> None:
        """Work until no trial is left."""
        self._given.set_result(sink)
        while self._work is not None and not self._work.done():
            with suppress(TimeoutError):
                self._work.result(0.1)
        if self._error is not None:
            raise self._error

    async def run(self, sink: Sink) -> None:
        """The same, awaited."""
        await asyncio.to_thread(self.run_blocking, sink)

    async def _drive(self, places: int) -> None:
        self._changed, staffed_at = asyncio.Event(), perf_counter()
        tasks = [asyncio.ensure_future(self._fill_a_place()) for _ in range(places)]
        try:
            while self._error is None and not self._is_done():
                await asyncio.sleep(_QUICK)
                self._changed.set()
                if self._workers or perf_counter() - staffed_at > _LONG_WAIT:
                    staffed_at = perf_counter()
                    if not self._workers:
                        message = "Waiting for Ray: for a free CPU, or for the agent to load."
                        logging.getLogger("tallymark").warning(message)
            deadline = perf_counter() + _LAST_WAIT
            while any(worker.trials for worker in self._workers) and perf_counter() < deadline:
                await asyncio.sleep(_QUICK)
            if self._given.done() and (hangs := self._backlog.hangs) and self._error is None:
                self._info.doubts.append(
                    f"{count(len(hangs), 'worker')} hung past the timeout, and no case did so when "
                    "it ran again (to accept that, resume the run)"
                )
        finally:
            for task in tasks:
                task.cancel()
            self._pool.dismiss_all()
            await asyncio.to_thread(flush)

    def _is_done(self) -> bool:
        return self._given.done() and not self._backlog and not any(s.trials for s in self._workers)

    async def _fill_a_place(self) -> None:
        try:
            while self._error is None:
                self._workers.append(worker := _WorkerState(await self._pool.hire()))
                self._is_staffed.set()
                try:
                    self._sink = await asyncio.shield(asyncio.wrap_future(self._given))
                    await self._serve(worker)
                finally:
                    self._workers.remove(worker)
                self._pool.dismiss(worker.actor)
        except Exception as error:
            self.stop(error)

    async def _serve(self, worker: _WorkerState) -> None:
        """Exchange orders and reports, until the worker is lost or is to be replaced."""
        while True:
            stop = self._error is not None
            trials = [] if stop or worker.is_retiring else self._more_for(worker)
            if not worker.trials:
                worker.lanes = worker.running = 0
                if stop or worker.is_retiring:
                    return None
                self._changed.clear()
                await self._changed.wait()
                continue
            order = {"lanes": worker.lanes, "trials": trials, "answers": worker.answers}
            call = worker.actor.exchange.remote(
                encode(order | {"is_alone": worker.is_alone, "stop": stop})
            )
            began, limit = perf_counter(), self._pipeline.patience(worker.answered is not None)
            try:
                async with asyncio.timeout(limit and limit + _GRACE):
                    report = read_update(await self._pool.reply(call))
            except (TimeoutError, WorkerLost) as error:
                return self._lose(worker, has_hung=isinstance(error, TimeoutError))
            await self._take(worker, report, perf_counter() - began)
            if stop:
                return None

    def _more_for(self, worker: _WorkerState) -> list[Raw]:
        """Set the worker's share of the concurrency, and return the next trials to send to it."""
        backlog = self._backlog
        if not worker.trials:
            worker.is_alone, worker.answered = backlog.has_suspects, None
        elif worker.is_alone or backlog.has_suspects:
            return []
        taking = [other for other in self._workers if not other.is_retiring]
        share, spare = divmod(self._concurrency, len(taking) + self._pool.expected)
        share += taking.index(worker) < spare
        held = sum(
            max(other.lanes, other.running) for other in self._workers if other is not worker
        )
        worker.lanes = max(0, min(1 if worker.is_alone else share, self._concurrency - held))
        room = 1 if worker.is_alone else worker.lanes + worker.ahead
        trials, size = [], 0
        while worker.lanes and len(worker.trials) < room and size < _ORDER_BYTES:
            if (trial := backlog.take(suspect=worker.is_alone)) is None:
                break
            worker.trials[number_of(trial)] = trial
            trials.append(Raw(encode(trial)))
            size += len(trials[-1])
        return trials

    async def _take(self, worker: _WorkerState, report: WorkerUpdate, seconds: float) -> None:
        if worker.is_alone and (report.has_abandoned or seconds > self._pipeline.timeout):
            self._backlog.blame(worker.trials)
        self._account(report)
        must_wait = False
        for result in report.results:
            del worker.trials[result.index, result.repeat]
            must_wait |= self._sink.put(result, perf_counter())
        self._backlog.give_back(map(worker.trials.pop, report.unstarted), suspect=worker.is_alone)
        worker.running, worker.is_retiring = report.running, report.has_abandoned
        worker.lanes = 0 if worker.is_retiring else worker.lanes
        worker.answered = report.answered or worker.answered
        if report.unstarted:
            worker.ahead = 0
        elif report.results and seconds < _QUICK and report.queued < worker.ahead / 2 + 1:
            worker.ahead = min(2 * worker.ahead + 1, self._most_ahead)
        if report.error is not None:
            self.stop(pickle.loads(report.error))
        if report.spans:
            keep_spans(report.spans, self._scope.db, self._scope.run_id)
        worker.answers = [await self._answer(key, text) for key, text in report.questions]
        if must_wait:
            await self._sink.drained()

    def _account(self, report: WorkerUpdate) -> None:
        if budget := self._scope.budget:
            for cost, spender in report.spent:
                budget.spend(cost, spender)
            if report.has_silent_agent:
                budget.note_silent_agent()
        if cache := self._scope.cache:
            for key, reply in report.replies:
                cache.put(key, reply)

    async def _answer(self, key: str, text: str | None) -> str | None:
        if text is not None:
            return self._agreed.setdefault(key, text)
        return await self._scope.cache.get(key) if self._scope.cache else None

    def _lose(self, worker: _WorkerState, has_hung: bool) -> None:
        self._info.lost_workers += 1
        if self._scope.budget:
            self._scope.budget.spend_on_lost_answers(min(len(worker.trials), worker.lanes or 1))
        if not worker.is_alone:
            self._backlog.lose(worker.trials.values(), has_hung=has_hung)
            return
        [trial] = worker.trials.values()
        if has_hung:
            self._backlog.blame(worker.trials)
        result = self._pipeline.ended(trial, worker.answered, None if has_hung else _CRASHED)
        self._sink.put(result, perf_counter())
