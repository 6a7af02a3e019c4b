"""A validated run that is ready to start, either synchronously or asynchronously."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from tallymark.core.describing import describe_value
from tallymark.core.errors import EvalError
from tallymark.core.loop import run_sync
from tallymark.core.records import CaseResult, Measured
from tallymark.core.run import Attempt, JudgeCheck, RunInfo, RunSpec, new_run_id
from tallymark.core.scope import LIVE_RUNS, inside
from tallymark.core.secrets import scrub
from tallymark.core.usage import ModelCall
from tallymark.core.values import count
from tallymark.core.version import __version__
from tallymark.messages.endings import UnfinishedReplyError
from tallymark.reports.progress import progress_bar
from tallymark.runs.checkout import current_checkout
from tallymark.runs.checks import AgentFields, check_fields
from tallymark.runs.engine.answers import read_recorded
from tallymark.runs.engine.observing import Observed, Observer
from tallymark.runs.engine.pipeline import Pipeline
from tallymark.runs.engine.runner import Runner, Sink
from tallymark.runs.engine.trials import Trial, sample_of
from tallymark.runs.judge_checks import FEWEST_CASES, check_judges, checkable, is_suspect
from tallymark.runs.model_calls import check_models, estimate_calls, warm_up
from tallymark.runs.request import RunRequest, scope_of
from tallymark.runs.resume import check_resumable, remaining
from tallymark.scorers.base import Scorer, fields_used, with_parts
from tallymark.scorers.sample import Sample
from tallymark.store.cache import JudgeCache
from tallymark.store.runs import StoredRun
from tallymark.store.writer import Writer

if TYPE_CHECKING:
    from tallymark.runs.ray.driver import Driver
    from tallymark.runs.ray.shipping import Shipment
    from tallymark.runs.reruns import Round


class Job:
    """Takes trials through the engine into the store."""

    _runner: "Runner | Driver"
    _has_abandoned = False

    def __init__(self, request: RunRequest) -> None:
        """Check all that can be checked. Nothing is called or written yet."""
        self._request, self._options = request, request.options
        scorers, keywords, options = request.scorers, request.keywords, request.options
        self._scope = scope_of(options, has_host=request.host is not None)
        self._scope.first_repeat = request.rerun
        with inside(self._scope):
            self._planned = [(scorer, scorer.planned_calls()) for scorer in scorers]
            check_models(self._planned, limited=self._scope.budget is not None)
            self.checkable_judges = [
                (scorer.name, judge)
                for scorer in (scorers if options["check_judges"] else ())
                for judge in checkable(scorer)
            ]
        # Under pytest each case is a job, and the run that they make up has no one agent.
        self._agent_spec = request.agent.spec() if request.agent and not request.host else None
        every = with_parts(scorers)
        place = f"run {request.source_run}" if request.source_run else request.dataset.name
        from_agent = {}
        if self._request.host is None:  # else other parts of the run may have what this one lacks
            from_agent = check_fields(self._samples(), every, place, live=request.agent is not None)
        for scorer in every:
            scorer.prepare()
        with inside(self._scope):  # only now, as what a scorer has loaded is a part of it
            described = [scorer.describe() for scorer in scorers]
        self.spec = RunSpec(
            request.kind,
            request.dataset,
            described,
            options["repeats"],
            describe_value(keywords),
            request.source_run,
            sorted({"input", *fields_used(scorers)}),
        )
        self._observers: list[Observer] = []
        self._resumed: StoredRun | None = None
        if options["resume"] is not None:
            self._resumed = self._request.open_store().run_to_resume(options["resume"])
            info = self._resumed.info
            info.other_changes += check_resumable(info.label, info.spec, self.spec)
            order = self._resumed.info.spec.scorer_names
            scorers = sorted(scorers, key=lambda scorer: order.index(scorer.name))
        elif from_agent:
            first = (request.early_stop or request).trials()
            self._observers.append(AgentFields(from_agent, first, keywords))
        if request.agent and self._scope.budget:
            self._observers.append(self._scope.budget.note_result)
        if request.early_stop:
            self._observers.append(request.early_stop.settler)
        self._pipeline = Pipeline(request.agent, scorers, keywords, options["timeout"], self._scope)
        self._shipment = self._packed(scorers) if options["backend"] == "ray" else None
        self._driver: Driver | None = None
        self.resume_hint: Callable[[str], str] = lambda id: f'the same call, with resume="{id}"'
        """Says how to go on with the run that has this id."""

    def judge_calls(self) -> dict[str, int]:
        """Return the most calls that each judge model is due, if none is cached or repeated."""
        live = self._request.agent is not None
        return estimate_calls(self._planned, self._samples(), live)

    def run(self) -> StoredRun:
        """Do the job, and wait for it."""
        try:
            self._begin()
            with self._progress_bar(), _own_traces():
                self._runner.run_blocking(self._sink())
                self._writer.close()
                self._check_suspect_judges()
        except BaseException as error:
            self._abort(error)
            raise
        self._end(None)
        for trials in self._rounds_of_reruns():
            with self._rerunning(trials) as sink:
                self._runner.run_blocking(sink)
        return self._run

    async def arun(self) -> StoredRun:
        """Do the job on the running loop, which never waits for the store."""
        beginning = asyncio.ensure_future(asyncio.to_thread(self._begin))
        try:
            await asyncio.shield(beginning)
            with self._progress_bar(), _own_traces():
                await self._runner.run(self._sink())
                await asyncio.to_thread(self._writer.close)
                await asyncio.to_thread(self._check_suspect_judges)
        except BaseException as error:
            if self._driver:
                self._driver.stop(error)
            with suppress(BaseException):  # its thread cannot be cancelled
                await beginning
            await asyncio.to_thread(self._abort, error)
            raise
        await asyncio.to_thread(self._end, None)
        rounds = self._rounds_of_reruns()
        while trials := await asyncio.to_thread(lambda: next(rounds, None)):
            with self._rerunning(trials) as sink:
                await self._runner.run(sink)
        return self._run

    @property
    def stored(self) -> StoredRun:
        """The run, once it has begun, however it has ended."""
        return self._run

    @property
    def abandoned(self) -> bool:
        """Whether a call was given up on, and may still be running."""
        return self._has_abandoned or (hasattr(self, "_runner") and self._runner.abandoned)

    def check_judges(
        self, judges: Sequence[tuple[str, Scorer]]
    ) -> tuple[list[JudgeCheck], list[ModelCall]]:
        """Show wrong answers to some of the `checkable_judges`, once the run has results."""
        examples = list(islice((r for r in self._run.results() if r.error is None), FEWEST_CASES))
        try:
            return run_sync(check_judges(judges, examples, self._request.keywords, self._scope))
        finally:
            if self._cache is not None:
                self._cache.flush()

    def _check_suspect_judges(self) -> None:
        info, early = self._run.info, self._request.early_stop
        is_decided = not self._is_short() or (early and early.settler.settled)
        if not (info.awaits_judge_checks and is_decided) or self._writer.error:
            return
        tallies = self._counter.totals.scorers
        suspects = [(n, j) for n, j in self.checkable_judges if is_suspect(n, j.name, tallies[n])]
        info.judge_checks, calls = self.check_judges(suspects) if suspects else ([], [])
        info.check_calls, info.awaits_judge_checks = [*info.check_calls, *calls], False
        self._counter.add_judge_calls(calls)

    def _samples(self) -> Iterator[Sample]:
        """Yield what can be known of each trial before it is run."""
        keywords = self._request.keywords
        for trial in self._request.trials():
            if (earlier := trial.earlier) is None:
                output, measured = None, Measured()
                with suppress(UnfinishedReplyError):  # its case will be an error
                    if self._request.agent is None:
                        output, measured = read_recorded(trial.case)
                yield sample_of(trial.case, output, measured, keywords)
            elif earlier.error is None:
                yield sample_of(trial.case, earlier.output, earlier.measured, keywords)

    def _packed(self, scorers: Sequence[Scorer]) -> "Shipment":
        from tallymark.runs.ray.shipping import pack

        return pack(self._request, scorers, self._scope)

    def _begin(self) -> None:
        self._start_runner(self._open, self.spec.trials)
        stop = self._runner.stop
        self._writer = Writer(self._run, self._counter, stop, _within_privacy, self._cache)

    def _start_runner(self, trials: Callable[[], Iterator[Trial]], size: int) -> None:
        """Ray workers start before `trials` is called, so no run is stored if they fail to load."""
        lanes = min(self._options["concurrency"], max(1, size))
        if self._shipment is None:
            warm_up(self._planned)
            self._runner = Runner(self._pipeline, trials(), lanes)
            return
        from tallymark.runs.ray.driver import Driver

        driver = self._driver = Driver(self._shipment, self._pipeline, self._scope, lanes)
        driver.start()
        given, may_stop = trials(), bool(self._scope.budget or self._request.early_stop)
        driver.give(self._run.info, given, self._may_start, may_stop)
        self._runner = driver

    def _rounds_of_reruns(self) -> Iterator["Round"]:
        """Yield the reruns that settle a gate against a baseline, and then store its outcome."""
        if (rules := self._request.rules).baseline is None:
            return
        from tallymark.analysis.decision import apply_rules
        from tallymark.runs.baselines import record_outcome
        from tallymark.runs.reruns import Reruns

        self._reruns = Reruns(self._run, rules, self._options["max_reruns"])
        if self._request.agent:
            yield from self._reruns.rounds(lambda: None if self._may_start() else self._held_back)
        if self._request.stores_outcome:
            record_outcome(apply_rules(self._run, rules), rules)

    @contextmanager
    def _rerunning(self, due: "Round") -> Iterator[Sink]:
        """Set up a runner for one round, and save what it has finished however it ends."""
        firsts = (trial for trial in self._request.trials(list(due)) if not trial.repeat)
        trials = (replace(trial, repeat=repeat) for trial in firsts for repeat in due[trial.index])
        size, counter, budget = sum(map(len, due.values())), self._run.counter(), self._scope.budget
        self._has_abandoned = self.abandoned
        try:
            self._start_runner(lambda: takewhile(lambda _: self._may_start(), trials), size)
            stop = self._runner.stop
            self._writer = Writer(self._reruns, counter, stop, _within_privacy, self._cache)
            self._observers = [budget.note_result] if budget else []
            with progress_bar(self._options["progress"], counter.totals, size), _own_traces():
                yield self._sink()
        except BaseException as error:
            if self._driver:
                self._driver.close(error)
            hint = self.resume_hint(self._run.info.id)
            if self._run.store.lasting:
                error.add_note(f"The run is stored, but its gate is not settled. To go on: {hint}")
            raise
        finally:
            self._writer.close()
            LIVE_RUNS.pop(id(self._scope), None)
        if self._writer.unsaved and self._writer.error is not None:
            raise self._writer.error

    def _open(self) -> Iterator[Trial]:
        """Record that the run has begun, and return the trials to do."""
        options, agent = self._options, self._request.agent
        attempt = Attempt(
            time.time(),
            agent.name if agent else None,
            None if self._request.host else current_checkout(),
            options["concurrency"],
            options["timeout"],
            __version__,
            self._agent_spec,
        )
        awaits = bool(self.checkable_judges) and self.spec.dataset.size >= FEWEST_CASES
        info = RunInfo(new_run_id(), options["run_name"], "running", self.spec, [attempt])
        info.experiment, info.awaits_judge_checks = self._request.experiment, awaits
        info.other_changes = self._request.other_changes
        info.gated = self._request.rejection
        if self._request.rules.baseline is not None:
            (self._resumed.info if self._resumed else info).gated = self._request.rules.gated()
        run = self._resumed or self._request.open_store().create_run(info)
        run.info.doubts, run.info.awaits_judge_checks = list(self._request.doubts), awaits
        self._scope.run_id = self._request.host_run_id or run.info.id
        self._run, self._counter, early = run, run.counter(), self._request.early_stop
        trials = early.trials() if early else self._request.trials()
        if self._resumed:
            run.claim(attempt)
            trials = remaining(run, trials, self._counter, early.recall if early else None)
        self._held_back: str | None = None
        if self._scope.budget:
            trials = takewhile(lambda _: self._may_start(), trials)
        self._cache, host = None, self._request.host
        if options["cache"] and (store := host() if host else run.store).lasting:
            self._cache = self._scope.cache = JudgeCache(store, options["cache_days"])
        return trials

    def _may_start(self) -> bool:
        """No case starts once the budget is used up. Those under way finish."""
        self._held_back = self._scope.budget.exhausted if self._scope.budget else None
        return self._held_back is None

    def _sink(self) -> Sink:
        self._writer.start()
        if self._request.agent:
            LIVE_RUNS[id(self._scope)] = self._scope
        if not self._observers:
            return self._writer
        return Observed(self._writer, self._observers, self._runner.stop)

    def _progress_bar(self) -> AbstractContextManager[Any]:
        return progress_bar(self._options["progress"], self._counter.totals, self.spec.trials)

    def _abort(self, error: BaseException) -> None:
        if self._driver:
            self._driver.close(error)
        if hasattr(self, "_writer"):
            self._end(error)

    def _end(self, error: BaseException | None) -> StoredRun:
        """However the work ended, save what is finished and record how it ended."""
        self._writer.close()
        LIVE_RUNS.pop(id(self._scope), None)
        if error is not None:
            self._stopped(error)
        elif self._writer.unsaved and self._writer.error is not None:
            self._stopped(self._writer.error)
            raise self._writer.error
        elif (early := self._request.early_stop) and early.settler.settled and self._is_short():
            self._run.info.settled = early.settled
            self._record_end("the gate was settled")
        else:
            self._record_end(self._held_back)
            if self._scope.budget and self._scope.budget.exhausted and not self._held_back:
                message = "The run has ended, but %s."
                logging.getLogger("tallymark").warning(message, self._scope.budget.exhausted)
        return self._run

    def _is_short(self) -> bool:
        return self._counter.totals.trials < self.spec.trials

    def _record_end(self, stop_reason: str | None) -> None:
        # After a resume, errored results that were not reached are still in the store.
        partly_redone = self._resumed and stop_reason
        self._run.end(self._run.recount() if partly_redone else self._counter.close(), stop_reason)

    def _stopped(self, error: BaseException) -> None:
        run, unsaved = self._run, self._writer.unsaved
        interrupted = isinstance(error, KeyboardInterrupt | asyncio.CancelledError)
        stored = self._counter.totals.trials
        if not unsaved:
            with suppress(EvalError):
                self._record_end("interrupted" if interrupted else scrub(str(error) or repr(error)))
                stored = run.totals.trials
        if not run.store.lasting:
            return
        lost = f"; {unsaved} more could not be" if unsaved else ""
        advice = (
            f"{stored} of {count(self.spec.trials, 'result')} are stored{lost}. "
            f"To go on: {self.resume_hint(run.info.id)}"
        )
        if interrupted:
            print(f"\nInterrupted. {advice}", file=sys.stderr)
        else:
            error.add_note(advice)
        if isinstance(error, EvalError):
            error.run_id = run.info.id


def _within_privacy(results: list[CaseResult]) -> list[CaseResult]:
    """Apply the tracing privacy settings to results, if this process uses tracing."""
    if (switch := sys.modules.get("tallymark.tracing.switch")) is None:
        return results
    return list(switch.privacy().of_results(results))


def _own_traces() -> AbstractContextManager[None]:
    """Keep the cases from sharing the trace of whatever called the run."""
    if "opentelemetry.trace" not in sys.modules:
        return nullcontext()
    from tallymark.tracing.spans import outside_any_trace

    return outside_any_trace()
