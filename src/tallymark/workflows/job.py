"""A checked run that is ready to go, and the two ways to see it through."""

import asyncio
import functools
import inspect
import logging
import sys
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, ParamSpec

from tallymark.core.errors import EvalError, UsageError
from tallymark.core.records import CaseResult
from tallymark.core.run import Attempt, RunSpec
from tallymark.core.scorer import Scorer
from tallymark.core.settings import amount, whole
from tallymark.core.values import count
from tallymark.core.version import __version__
from tallymark.engine.agent import Agent
from tallymark.engine.pipeline import Pipeline, Trial, can_reuse
from tallymark.engine.runner import Runner, Sink
from tallymark.reports.progress import progress_bar
from tallymark.results.run import EvalResults
from tallymark.store.runs import LATEST, Store, StoredRun
from tallymark.store.writer import Writer
from tallymark.workflows.checkout import current_checkout
from tallymark.workflows.checks import check_resumable

P = ParamSpec("P")
Observer = Callable[[CaseResult], None]

MAX_CONCURRENCY = 10_000

_MISSING, _DONE, _ERRORED = range(3)


class Job:
    """Takes trials through the engine into the store."""

    def __init__(
        self,
        spec: RunSpec,
        trials: Iterable[Trial],
        agent: Agent | None,
        scorers: Sequence[Scorer],
        keywords: Mapping[str, Any],
        *,
        store: Callable[[], Store],
        run_name: str | None,
        resume: str | None,
        concurrency: int,
        timeout: float | None,
        progress: bool | None,
        observers: Sequence[Observer] = (),
    ) -> None:
        """Check the options and find the run to resume. No run is written yet."""
        self._concurrency = whole("concurrency", concurrency, MAX_CONCURRENCY)
        if timeout is not None and not amount("timeout", timeout):
            raise UsageError("timeout must be more than 0 seconds; inf waits for ever.")
        _check_name(run_name)
        self.spec, self._trials, self._name = spec, iter(trials), run_name
        self._agent, self._progress, self._observers = agent, progress, observers
        self._timeout = None if timeout is None else float(timeout)
        self._open_store = store
        self._resumed: StoredRun | None = None
        if resume is not None:
            self._resumed = store().run(resume)
            check_resumable(self._resumed.info.label, self._resumed.info.spec, spec)
            order = self._resumed.info.spec.scorer_names
            scorers = sorted(scorers, key=lambda scorer: order.index(scorer.name))
        self._pipeline = Pipeline(agent, scorers, keywords, self._timeout)
        self.resume_hint: Callable[[str], str] = lambda id: f'the same call, with resume="{id}"'
        """Says how to go on with the run that has this id."""

    def run(self) -> EvalResults:
        """Do the job, and wait for it."""
        self._begin()
        try:
            with self._progress_bar():
                self._runner.run_blocking(self._sink())
                self._writer.close()
        except BaseException as error:
            self._end(error)
            raise
        return self._end(None)

    async def arun(self) -> EvalResults:
        """Do the job on the running loop, which never waits for the store."""
        await asyncio.to_thread(self._begin)
        try:
            with self._progress_bar():
                await self._runner.run(self._sink())
                await asyncio.to_thread(self._writer.close)
        except BaseException as error:
            await asyncio.to_thread(self._end, error)
            raise
        return await asyncio.to_thread(self._end, None)

    @property
    def abandoned(self) -> bool:
        """Whether a call was given up on, and may still be running."""
        return hasattr(self, "_runner") and self._runner.abandoned

    def _begin(self) -> None:
        agent = self._agent.name if self._agent else None
        timeout = self._timeout if self._timeout != float("inf") else None
        attempt = Attempt(
            time.time(), agent, current_checkout(), self._concurrency, timeout, __version__
        )
        self._run = self._resumed or self._open_store().create_run(self._name, self.spec, attempt)
        self._counter = self._run.counter()
        if self._resumed:
            self._run.claim(attempt)
            self._trials = self._remaining(self._trials)
        workers = min(self._concurrency, max(1, self.spec.trials))
        self._runner = Runner(self._pipeline, self._trials, workers)
        self._writer = Writer(self._run, self._counter, self._runner.stop)

    def _sink(self) -> Sink:
        self._writer.start()
        if not self._observers:
            return self._writer
        return _Observed(self._writer, self._observers, self._runner)

    def _progress_bar(self) -> AbstractContextManager[Any]:
        return progress_bar(self._progress, self._counter.totals, self.spec.trials)

    def _remaining(self, trials: Iterator[Trial]) -> Iterator[Trial]:
        """Count the sound results that are stored, and return the trials that have none."""
        run, repeats = self._run, self.spec.repeats
        states = bytearray(self.spec.trials)
        for result in run.results():
            redo = result.problem in ("agent failed", "scorer errored")
            states[result.index * repeats + result.repeat] = _ERRORED if redo else _DONE
            if not redo:
                self._counter.add((result,))
        if self._counter.totals.trials == self.spec.trials:
            logging.getLogger("tallymark").warning(
                "The run %s has nothing missing or errored, so no case is run.", run.info.label
            )

        def remaining() -> Iterator[Trial]:
            for trial in trials:
                number = trial.index * repeats + trial.repeat
                if states[number] == _ERRORED:
                    earlier = run.result(number)
                    if can_reuse(earlier) or (trial.earlier and earlier.error is None):
                        trial.earlier = earlier
                if states[number] != _DONE:
                    yield trial

        return remaining()

    def _end(self, error: BaseException | None) -> EvalResults:
        """However the work ended, save what is finished and record how it ended."""
        self._writer.close()
        if error is not None:
            self._stopped(error)
        elif self._writer.unsaved and self._writer.error is not None:
            self._stopped(self._writer.error)
            raise self._writer.error
        else:
            self._run.end(self._counter.close(), None)
        return EvalResults(self._run)

    def _stopped(self, error: BaseException) -> None:
        run, unsaved = self._run, self._writer.unsaved
        interrupted = isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
        totals = self._counter.close()
        if not unsaved:
            with suppress(EvalError):
                # After a resume, errored results that were not reached are still in the store.
                totals = run.recount() if self._resumed else totals
                run.end(totals, "interrupted" if interrupted else str(error) or repr(error))
        if not run.store.lasting:
            return
        lost = f"; {unsaved} more could not be" if unsaved else ""
        advice = (
            f"{totals.trials} of {count(self.spec.trials, 'result')} are stored{lost}. "
            f"To go on: {self.resume_hint(run.info.id)}"
        )
        if interrupted:
            print(f"\nInterrupted. {advice}", file=sys.stderr)
        else:
            error.add_note(advice)


class _Observed:
    """A sink that shows each result to observers, any of which may raise to stop the run."""

    def __init__(self, sink: Sink, observers: Sequence[Observer], runner: Runner) -> None:
        self._sink, self._observers, self._runner = sink, observers, runner

    def put(self, result: CaseResult, now: float) -> bool:
        try:
            for observe in self._observers:
                observe(result)
        except EvalError as error:
            self._runner.stop(error)
        return self._sink.put(result, now)

    async def drained(self) -> None:
        await self._sink.drained()


def _check_name(name: str | None) -> None:
    if name is not None and (not isinstance(name, str) or not name.isprintable() or name == LATEST):
        raise UsageError(f"A run's name is one line of text other than {LATEST!r}, not {name!r}.")


def blocking(plan: Callable[P, Job], name: str) -> Callable[P, EvalResults]:
    """Make the public function that plans a job and waits for it."""

    @functools.wraps(plan)
    def run(*args: P.args, **kwargs: P.kwargs) -> EvalResults:
        return plan(*args, **kwargs).run()

    _rename(run, plan, name)
    return run


def awaitable(plan: Callable[P, Job], name: str) -> Callable[P, Coroutine[Any, Any, EvalResults]]:
    """Make the public coroutine function that plans a job and awaits it."""

    @functools.wraps(plan)
    async def run(*args: P.args, **kwargs: P.kwargs) -> EvalResults:
        job = await asyncio.to_thread(plan, *args, **kwargs)
        return await job.arun()

    _rename(run, plan, name)
    return run


def _rename(function: Any, plan: Callable[..., Job], name: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__signature__ = inspect.signature(plan).replace(return_annotation=EvalResults)
