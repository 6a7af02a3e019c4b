"""One process on the cluster. It runs the same engine as a local run, and writes nothing."""

import os
import pickle
import sys
import threading
from contextlib import suppress
from contextvars import copy_context
from time import perf_counter

from tallymark.core.describing import describe_error
from tallymark.core.errors import EvalError, UsageError
from tallymark.core.pricing import set_rate_overrides
from tallymark.core.scope import LIVE_RUNS, RunScope, inside
from tallymark.core.values import encode
from tallymark.core.version import __version__
from tallymark.models.remote import UNCONNECTED, warm_up
from tallymark.runs.engine.pipeline import Pipeline
from tallymark.runs.engine.runner import Runner
from tallymark.runs.ray.backlog import number_of
from tallymark.runs.ray.modules import Importer
from tallymark.runs.ray.outbox import DriversCache, Outbox
from tallymark.runs.ray.protocol import WorkerUpdate, read_order
from tallymark.runs.ray.shipping import USE_A_REFERENCE, Shipment, WorkerSetup
from tallymark.scorers.base import with_parts
from tallymark.tracing import switch
from tallymark.tracing.state import state

_GATHER = 0.02
_HEARTBEAT = 0.2
_LAST_WAIT = 2.0


class Worker:
    """A Ray actor. It has no async method, or Ray would import users' code inside a loop."""

    def __init__(self) -> None:
        self._outbox = Outbox()
        self._low_mark, self._queued_at = 0, 0.0

    def load(self, shipment: Shipment, version: str) -> str | None:
        """Build the agent and the scorers, and begin to work; or return why that failed."""
        if version != __version__:
            return f"it has Tallymark {__version__}, and the driver has {version}"
        for name, value in shipment.environment.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        with suppress(OSError):  # another machine need not have it
            os.chdir(shipment.folder)
        sys.path += [folder for folder in shipment.search_path if folder not in sys.path]
        sys.argv = shipment.arguments
        refusal = None if shipment.has_references else USE_A_REFERENCE
        sys.meta_path.insert(0, Importer(shipment.modules, refusal))
        state.outlet = self._outbox.spans.extend
        try:
            self._pipeline = self._made(pickle.loads(shipment.setup))
        except UsageError as error:
            return str(error)
        except (Exception, SystemExit) as error:
            return _fault(error)
        runner = self._runner = Runner(self._pipeline, None, 0)
        self._outbox.is_running_low = lambda: runner.queued <= self._low_mark
        self._thread = threading.Thread(target=copy_context().run, args=[self._work], daemon=True)
        self._thread.start()
        return None

    def exchange(self, message: bytes) -> bytes:
        """Take an order, and report once there is something to tell, or after a heartbeat."""
        order, runner, outbox = read_order(message), self._runner, self._outbox
        began = perf_counter()
        outbox.answer(order.answers)
        if not runner.queued or order.trials:
            self._queued_at = began
        self._low_mark = max(0, (runner.queued + len(order.trials) - order.lanes) // 2)
        self._pipeline.before_scoring = outbox.hand_in if order.is_alone else None
        runner.offer(order.trials, order.lanes)
        if order.stop:
            runner.stop(EvalError("the run has stopped"))
        while not (runner.error or outbox.is_due.wait(_GATHER) or outbox.results):
            if perf_counter() - began > _HEARTBEAT:
                break
        outbox.is_due.clear()
        return encode(self._report())

    def _report(self) -> WorkerUpdate:
        runner = self._runner
        if (error := runner.error) is not None:  # it hands in the answers that await verdicts
            self._thread.join(_LAST_WAIT)
        report = self._outbox.report(switch.flush)
        if runner.abandoned or perf_counter() - self._queued_at > _HEARTBEAT:
            report.unstarted = list(map(number_of, runner.take_back()))
        report.running, report.queued = runner.running, runner.queued
        report.has_abandoned = runner.abandoned
        report.error = None if error is None else pickle.dumps(_portable(error))
        return report

    def _made(self, setup: WorkerSetup) -> Pipeline:
        set_rate_overrides(setup.rates[0])
        switch.imitate(setup.tracing)
        scope = LIVE_RUNS[id(self)] = RunScope(
            setup.judge,
            budget=self._outbox if setup.has_budget else None,
            cache=DriversCache(self._outbox) if setup.has_cache else None,
            shared={"rates": setup.rates[1]},
            keeps_traces=setup.keeps_traces,
            agree=self._outbox.ask,
        )
        with inside(scope):
            for scorer in with_parts(setup.scorers):
                scorer.prepare()
        if models := list(UNCONNECTED):
            warm_up(models)
        return Pipeline(setup.agent, setup.scorers, setup.keywords, setup.timeout, scope)

    def _work(self) -> None:
        with suppress(BaseException):  # the runner keeps it, for the next report
            self._runner.run_blocking(self._outbox)
        self._outbox.is_due.set()


def _fault(error: BaseException) -> str:
    return "{}\n{}".format(*describe_error(error)).rstrip()


def _portable(error: BaseException) -> BaseException:
    """Return a version of an error that holds only text, and so is safe to send to the driver."""
    if isinstance(error, KeyboardInterrupt) or type(error).__module__ == EvalError.__module__:
        return type(error)(*map(str, error.args))
    return EvalError(f"A worker crashed:\n{describe_error(error)[1]}")
