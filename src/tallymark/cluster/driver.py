"""Hands trials out to workers on Ray, and takes their results to the store."""

import asyncio
import logging
import os
import pickle
import threading
from collections.abc import Iterator
from functools import cached_property
from time import perf_counter
from typing import Any

from msgspec import Raw

from tallymark.cluster.backlog import Backlog, number_of
from tallymark.cluster.joining import join, ray_module
from tallymark.cluster.messages import Number, Report, read_report
from tallymark.cluster.shipping import Shipment
from tallymark.cluster.worker import Worker
from tallymark.core.errors import UsageError
from tallymark.core.loop import network_loop, on_loop
from tallymark.core.scope import RunScope
from tallymark.core.secrets import describe_error
from tallymark.core.values import encode
from tallymark.core.version import __version__
from tallymark.engine.pipeline import Pipeline, Trial
from tallymark.engine.runner import Sink
from tallymark.store.runs import Store
from tallymark.store.traces import Traces
from tallymark.tracing.switch import destination

_MOST_AHEAD = 2000
_ORDER_BYTES = 4 * 2**20
_QUICK = 0.02
_GRACE = 5.0
_TICK = 0.05
_LAST_WAIT = 4.0
_LONG_WAIT = 30.0
_FAILED_STARTS = 3


class _Seat:
    """One worker, and what it has been given."""

    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.trials: dict[Number, Trial] = {}
        self.lanes = self.running = self.ahead = 0
        """`ahead` is how many trials may wait there for a lane."""
        self.answers: list[str | None] = []
        self.is_isolating = self.is_retiring = False


class Driver:
    """Does a `Runner`'s job with one worker for each CPU. A lost worker is replaced."""

    abandoned = False
    """No call outlives its worker."""

    def __init__(
        self, shipment: Shipment, pipeline: Pipeline, scope: RunScope, concurrency: int
    ) -> None:
        """Join the cluster, and wait until one worker has shown that it can load the agent."""
        self._ray, self._shipment = ray_module(), shipment
        self._pipeline, self._scope, self._concurrency = pipeline, scope, concurrency
        self._actors: list[Any] = []
        self._seats: set[_Seat] = set()
        self._agreed: dict[str, str] = {}
        self._error: BaseException | None = None
        self._failed_starts = 0
        if join():
            shipment.environment = dict(os.environ)
        cpus = max(1, int(self._ray.cluster_resources().get("CPU", 0)))
        self._hired = [self._hire() for _ in range(min(cpus, concurrency))]
        try:
            loads = [load for _, load in self._hired]
            while not (ready := self._ray.wait(loads, timeout=_LONG_WAIT)[0]):
                _note_waiting()
            self._check(ready[0].future())
        except BaseException:
            self.close()
            raise

    def give(self, trials: Iterator[Trial], may_stop: bool) -> None:
        """Set the work. If the run `may_stop` by itself, no trial is sent before it can start."""
        self._backlog, self._most_ahead = Backlog(trials), 0 if may_stop else _MOST_AHEAD

    def stop(self, error: BaseException) -> None:
        """End the run with `error`. Any thread may call this."""
        self._error = self._error or error

    def close(self) -> None:
        """End every worker, and whatever it is doing."""
        while self._actors:
            self._ray.kill(self._actors.pop())

    def run_blocking(self, sink: Sink) -> None:
        """Work until no trial is left."""
        ended = threading.Event()
        work = asyncio.run_coroutine_threadsafe(self._drive(sink), network_loop())
        work.add_done_callback(lambda _: ended.set())
        try:
            while not ended.wait(0.1):
                pass
        except BaseException as error:
            self.stop(error)
            ended.wait(_LAST_WAIT + 1)
            raise
        work.result()
        if self._error is not None:
            raise self._error

    async def run(self, sink: Sink) -> None:
        """The same, awaited."""
        work = asyncio.ensure_future(on_loop(network_loop(), self._drive(sink)))
        try:
            await asyncio.shield(work)
        except BaseException as error:
            self.stop(error)
            await asyncio.wait([work])
            raise
        if self._error is not None:
            raise self._error

    async def _drive(self, sink: Sink) -> None:
        self._sink, self._changed = sink, asyncio.Event()
        places = [asyncio.ensure_future(self._fill_a_place(*hired)) for hired in self._hired]
        try:
            staffed_at = perf_counter()
            while self._error is None and (self._backlog or self._is_busy()):
                await asyncio.wait(places, timeout=_TICK)
                if self._seats or perf_counter() - staffed_at > _LONG_WAIT:
                    staffed_at = perf_counter()
                    if not self._seats:
                        _note_waiting()
            deadline = perf_counter() + _LAST_WAIT
            while self._error is not None and self._is_busy() and perf_counter() < deadline:
                self._changed.set()  # each worker hands in the answers that it has
                await asyncio.sleep(_QUICK)
        finally:
            for place in places:
                place.cancel()
            self.close()

    def _is_busy(self) -> bool:
        return any(seat.trials for seat in self._seats)

    def _hire(self) -> tuple[Any, Any]:
        self._actors.append(actor := self._ray.remote(Worker).options(num_cpus=1).remote())
        return actor, actor.load.remote(self._shipment, __version__)

    def _check(self, load: Any) -> bool:
        """Tell whether a worker is ready. Its death may be its node's; several are the agent's."""
        try:
            fault = load.result()
        except self._ray.exceptions.RayError as error:
            self._failed_starts += 1
            if self._failed_starts < _FAILED_STARTS * len(self._hired) and hasattr(self, "_sink"):
                return False
            fault = f"{describe_error(error)[0]}\nTallymark must be installed on every node."
        if fault is not None:
            raise UsageError(f"A Ray worker could not load the agent and the scorers: {fault}")
        self._failed_starts = 0
        return True

    async def _fill_a_place(self, actor: Any, load: Any) -> None:
        try:
            while True:
                await asyncio.wait([loaded := asyncio.wrap_future(load.future())])
                if self._check(loaded):
                    self._seats.add(seat := _Seat(actor))
                    try:
                        await self._serve(seat)
                    finally:
                        self._seats.remove(seat)
                        self._changed.set()
                self._actors.remove(actor)
                self._ray.kill(actor)
                if self._error is not None:
                    return
                actor, load = self._hire()
        except Exception as error:
            self.stop(error)

    async def _serve(self, seat: _Seat) -> None:
        """Exchange orders and reports, until the worker is lost or is to be replaced."""
        limit = self._pipeline.timeout + _GRACE
        while True:
            stop = self._error is not None
            trials = [] if stop or seat.is_retiring else self._more_for(seat)
            if not seat.trials:
                seat.lanes = seat.running = 0
                if stop or seat.is_retiring:
                    return None
                self._changed.clear()
                await self._changed.wait()
                continue
            order = {"lanes": seat.lanes, "trials": trials, "answers": seat.answers, "stop": stop}
            began = perf_counter()
            reply = asyncio.wrap_future(seat.actor.exchange.remote(encode(order)).future())
            await asyncio.wait([reply], timeout=None if limit == float("inf") else limit)
            if not reply.done() or isinstance(reply.exception(), self._lost):
                reply.cancel()
                return self._lose(seat, has_hung=reply.cancelled())
            await self._take(seat, read_report(reply.result()), perf_counter() - began)
            if stop:
                return None

    @property
    def _lost(self) -> tuple[type[Exception], ...]:
        errors = self._ray.exceptions
        return errors.RayActorError, errors.OutOfMemoryError, errors.ObjectLostError

    def _more_for(self, seat: _Seat) -> list[Raw]:
        """Set the worker's lanes to its share of the concurrency, and fill them."""
        backlog, others = self._backlog, self._seats - {seat}
        free = self._concurrency - sum(max(other.lanes, other.running) for other in others)
        share = -(-self._concurrency // (1 + sum(not other.is_retiring for other in others)))
        if not seat.trials:
            seat.is_isolating = bool(backlog.suspects)
        elif seat.is_isolating or backlog.suspects:
            return []
        seat.lanes = max(0, min(1 if seat.is_isolating else share, free))
        room = 1 if seat.is_isolating else seat.lanes + seat.ahead
        trials, size = [], 0
        while seat.lanes and len(seat.trials) < room and size < _ORDER_BYTES:
            trial = backlog.suspects.popleft() if seat.is_isolating else backlog.take()
            if trial is None:
                break
            seat.trials[number_of(trial)] = trial
            trials.append(Raw(encode(trial)))
            size += len(trials[-1])
        return trials

    async def _take(self, seat: _Seat, report: Report, seconds: float) -> None:
        cache, budget, must_wait = self._scope.cache, self._scope.budget, False
        for cost, spender in report.spent if budget else ():
            budget.spend(cost, spender)  # type: ignore[union-attr]
        if budget and report.has_silent_agent:
            budget.note_silent_agent()
        for key, reply in report.replies if cache else ():
            cache.put(key, reply)  # type: ignore[union-attr]
        if report.spans:
            await asyncio.to_thread(lambda: self._traces.add(report.spans))
        for result in report.results:
            del seat.trials[result.index, result.repeat]
            must_wait |= self._sink.put(result, perf_counter())
        self._backlog.give_back(seat.trials.pop(number) for number in report.unstarted)
        seat.running, seat.is_retiring = report.running, report.has_abandoned
        seat.lanes = 0 if seat.is_retiring else seat.lanes
        if report.unstarted:
            seat.ahead = 0
        elif report.results and seconds < _QUICK and report.queued < seat.ahead / 2 + 1:
            seat.ahead = min(2 * seat.ahead + 1, self._most_ahead)
        seat.answers = [await self._answer(key, text) for key, text in report.questions]
        if report.error is not None:
            self.stop(pickle.loads(report.error))
        self._changed.set()
        if must_wait:
            await self._sink.drained()

    @cached_property
    def _traces(self) -> Traces:
        return Traces(Store.open(destination(self._scope.db)))

    async def _answer(self, key: str, text: str | None) -> str | None:
        if text is not None:
            return self._agreed.setdefault(key, text)
        return await self._scope.cache.get(key) if self._scope.cache else None

    def _lose(self, seat: _Seat, has_hung: bool) -> None:
        trials = list(seat.trials.values())
        if not seat.is_isolating and not (has_hung and len(trials) == 1):
            self._backlog.lose(trials, suspect=has_hung)
            return
        [trial], pipeline = trials, self._pipeline
        crash = "WorkerCrashed: its process died each time, the last time with no other case in it"
        result = pipeline.late(trial) if has_hung else pipeline.failed(trial, crash)
        self._sink.put(result, perf_counter())


def _note_waiting() -> None:
    logging.getLogger("tallymark").warning("Waiting for a free CPU on the Ray cluster.")
