"""One process on the cluster. It runs the same engine as a local run, and writes nothing."""

import asyncio
import pickle
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from time import perf_counter
from typing import Any, TypeVar

from tallymark.cluster.messages import Report, read_order
from tallymark.cluster.shipping import Cargo, Shipment
from tallymark.core.errors import EvalError
from tallymark.core.records import CaseResult
from tallymark.core.scope import LIVE_RUNS, Budget, RunScope, inside
from tallymark.core.scorer import with_parts
from tallymark.core.secrets import describe_error
from tallymark.core.traces import Step
from tallymark.core.values import encode
from tallymark.core.version import __version__
from tallymark.engine.pipeline import Pipeline
from tallymark.engine.runner import Runner
from tallymark.models.pricing import set_rate_overrides
from tallymark.models.remote import UNCONNECTED, warm_up
from tallymark.tracing import switch

T = TypeVar("T")

_GATHER = 0.02
_HEARTBEAT = 0.2
_LAST_WAIT = 2.0


class Worker:
    """A Ray actor. What would go to the store, the judge cache or the budget goes in a report."""

    def __init__(self) -> None:
        self._results: deque[CaseResult] = deque()
        self._spans: deque[Step] = deque()
        self._replies: deque[tuple[str, str]] = deque()
        self._questions: deque[tuple[str, str | None, Future[str | None]]] = deque()
        self._asked: list[Future[str | None]] = []
        self._budget = _ReportedBudget()
        self._is_due = threading.Event()
        self._low_mark, self._queued_at = 0, 0.0

    def load(self, shipment: Shipment, version: str) -> str | None:
        """Get ready; or return why this process cannot."""
        if version != __version__:
            return f"it has Tallymark {__version__}, and the driver has {version}"
        switch.state.outlet = self._spans.extend
        try:
            pipeline = self._pipeline(shipment.unpack())
        except (Exception, SystemExit) as error:
            return "{}\n{}".format(*describe_error(error)).rstrip()
        self._runner = Runner(pipeline, None, 0)
        self._thread = threading.Thread(target=self._work, name="tallymark-runner", daemon=True)
        self._thread.start()
        return None

    def exchange(self, message: bytes) -> bytes:
        """Take an order, and report once there is something to tell, or after a heartbeat."""
        order, runner, began = read_order(message), self._runner, perf_counter()
        for question, answer in zip(self._asked, order.answers, strict=False):
            question.set_result(answer)
        if not runner.queued or order.trials:
            self._queued_at = began
        self._low_mark = (runner.queued + len(order.trials) - order.lanes) // 2
        runner.offer(order.trials, order.lanes)
        if order.stop:
            runner.stop(EvalError("the run has stopped"))
        while not (runner.error or self._is_due.wait(_GATHER) or self._results):
            if perf_counter() - began > _HEARTBEAT:
                break
        self._is_due.clear()
        return encode(self._report())

    def _report(self) -> Report:
        runner = self._runner
        if (error := runner.error) is not None:  # it hands in the answers that await verdicts
            self._thread.join(_LAST_WAIT)
        results, questions = _drain(self._results), _drain(self._questions)
        switch.flush()
        self._asked = [question for _, _, question in questions]
        is_stale = runner.abandoned or perf_counter() - self._queued_at > _HEARTBEAT
        return Report(
            results,
            [(trial.index, trial.repeat) for trial in runner.take_back()] if is_stale else [],
            runner.running,
            runner.queued,
            [(key, text) for key, text, _ in questions],
            _drain(self._replies),
            _drain(self._budget.spent),
            self._budget.has_silent_agent,
            _drain(self._spans),
            runner.abandoned,
            None if error is None else pickle.dumps(_portable(error)),
        )

    def _pipeline(self, cargo: Cargo) -> Pipeline:
        set_rate_overrides(cargo.rates[0])
        switch.imitate(cargo.tracing)
        scope = LIVE_RUNS[id(self)] = RunScope(
            cargo.judge,
            budget=self._budget if cargo.has_budget else None,
            cache=_ReportedCache(self) if cargo.has_cache else None,
            shared={"rates": cargo.rates[1]},
            keeps_traces=cargo.keeps_traces,
            agree=self.ask,
        )
        with inside(scope):
            for scorer in with_parts(cargo.scorers):
                scorer.prepare()
        if models := list(UNCONNECTED):
            warm_up(models)
        return Pipeline(cargo.agent, cargo.scorers, cargo.keywords, cargo.timeout, scope)

    def _work(self) -> None:
        with suppress(BaseException):  # the runner keeps it, for the next report
            self._runner.run_blocking(self)
        self._is_due.set()

    def put(self, result: CaseResult, now: float) -> bool:
        """Take a result, as the store's writer would."""
        self._results.append(result)
        if self._runner.queued <= max(self._low_mark, 0) and not self._is_due.is_set():
            self._is_due.set()
        return False

    async def drained(self) -> None:
        """There is always room, as the driver sends only so much."""

    async def ask(self, key: str, text: str | None) -> Any:
        """Put a question to the driver."""
        question: Future[str | None] = Future()
        question.set_running_or_notify_cancel()
        self._questions.append((key, text, question))
        self._is_due.set()
        return await asyncio.wrap_future(question)

    def keep(self, key: str, reply: str) -> None:
        """Have the driver cache a judge's reply."""
        self._replies.append((key, reply))


class _ReportedCache:
    def __init__(self, worker: Worker) -> None:
        self._worker, self.put = worker, worker.keep

    async def get(self, key: str) -> str | None:
        reply: str | None = await self._worker.ask(key, None)
        return reply


class _ReportedBudget(Budget):
    def __init__(self) -> None:
        super().__init__(float("inf"))
        self.spent: deque[tuple[float | None, str]] = deque()
        self.has_silent_agent = False

    def spend(self, cost: float | None, spender: str) -> None:
        self.spent.append((cost, spender))

    def note_silent_agent(self) -> None:
        self.has_silent_agent = True


def _drain(queue: deque[T]) -> list[T]:
    return [queue.popleft() for _ in range(len(queue))]


def _portable(error: BaseException) -> BaseException:
    """Our own errors, and an interrupt, hold only their text; any other may hold anything."""
    if isinstance(error, KeyboardInterrupt) or type(error).__module__ == EvalError.__module__:
        return type(error)(*map(str, error.args))
    return EvalError(f"A worker crashed:\n{describe_error(error)[1]}")
