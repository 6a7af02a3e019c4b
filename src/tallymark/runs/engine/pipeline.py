"""The work on one trial: call the agent, then every scorer."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import copy_context
from time import perf_counter, thread_time
from typing import Any

from msgspec.structs import replace

from tallymark.agents.under_test import AgentUnderTest
from tallymark.core.describing import describe_error
from tallymark.core.fields import ANY_FIELD, CONTEXT_TOOLS
from tallymark.core.hiding import altered_parts
from tallymark.core.loop import isolated, raise_if_it_ends_the_run, together
from tallymark.core.records import CaseResult, Measured, ScorerResult
from tallymark.core.scope import RunScope, TrialContext, current_trial, settle_agent_cost
from tallymark.core.values import encode, fresh
from tallymark.messages.endings import UnfinishedReplyError
from tallymark.messages.reply import read_reply
from tallymark.runs.engine import answers
from tallymark.runs.engine.pacing import ScoringTime, interpreter
from tallymark.runs.engine.threads import Threads
from tallymark.runs.engine.trials import Trial, TrialProgress, result_of, sample_of
from tallymark.scorers import base
from tallymark.scorers.base import Scorer, aapply, apply, is_async
from tallymark.scorers.sample import Sample

SCORING_TIMEOUT = 600.0
MAX_ANSWER = 32 * 2**20

_NO_OUTPUT = ScorerResult.error("the agent gave no output to score")
_ALTERED = ScorerResult.error(
    "a part of the answer was hidden before it was stored, so it cannot be scored; run it again"
)
_UNREVIEWED = ScorerResult.not_applicable("the case needs review")


class Pipeline:
    """Runs trials. With no agent, it scores the outputs that the cases already hold."""

    def __init__(
        self,
        agent: AgentUnderTest | None,
        scorers: Sequence[Scorer],
        keywords: Mapping[str, Any],
        timeout: float | None,
        scope: RunScope,
    ) -> None:
        self._agent, self._scope = agent, scope
        self._names = [scorer.name for scorer in scorers]
        self._awaited = [scorer for scorer in scorers if is_async(scorer)]
        self._inline = [s for s in scorers if s.inline and not is_async(s)]
        self._blocking = [s for s in scorers if not s.inline and not is_async(s)]
        self._keywords = keywords
        self._scoring_time = ScoringTime(are_known_quick=not base.runs_users_code(scorers))
        self._scorers, self._are_all_inline = scorers, len(self._inline) == len(scorers)
        self.timeout = timeout or math.inf
        self._scoring_timeout = max(timeout or 0, SCORING_TIMEOUT)
        self.before_scoring: Callable[[CaseResult], Awaitable[None]] | None = None

    async def run(self, trial: Trial, progress: TrialProgress, threads: Threads) -> CaseResult:
        """Return the trial's result, whatever users' code does."""
        context = progress.context = TrialContext(self._scope, trial.repeat)
        current_trial.set(context)
        if self._agent is None or trial.earlier is not None:
            result = self._recorded(trial)
            output = result.output
        else:
            if interpreter.waiting or interpreter.scoring:
                await interpreter.until_free()
            try:
                output, result = await self._answer(self._agent, trial, progress, threads)
            except BaseException as error:
                raise_if_it_ends_the_run(error)
                output, result = None, self._failed(trial, *describe_error(error))
                result.measured = Measured(**(context.so_far or Measured()))
            finally:
                interpreter.calls.pop(progress, None)
            has_spent = context.calls or trial.spent or self._scope.budget
            if has_spent or context.spans or output is None:
                result = self._completed(result, trial, context, has_output=output is not None)
        if len(result.scores) == len(self._names):
            return result
        if self.before_scoring is not None:
            progress.result, progress.deadline = result, math.inf
            await self.before_scoring(result)
        context.scoring, context.calls = True, result.calls
        sample = sample_of(trial.case, output, result.measured, self._keywords)
        size = 0 if self._agent is None else _size(result.output, result.expected)
        if size <= self._scoring_time.light_size and self._are_all_inline and not trial.earlier:
            for scorer in self._inline:
                result.scores[scorer.name] = apply(scorer, sample)
            return result
        progress.result, progress.deadline = result, math.inf
        return await self._score(sample, size, trial, progress, result, threads)

    async def _score(
        self,
        sample: Sample,
        size: int,
        trial: Trial,
        progress: TrialProgress,
        result: CaseResult,
        threads: Threads,
    ) -> CaseResult:
        """Give a result the verdicts that it lacks, without holding up any agent's call."""
        if expected := size and self._scoring_time.if_heavy(size):
            await interpreter.begin_scoring(progress, expected, (result.latency_ms or 0) / 1000)
        scores, began = result.scores, perf_counter()
        progress.deadline = began + self._scoring_timeout
        for scorer in self._inline:
            if scorer.name not in scores:
                scores[scorer.name] = apply(scorer, sample)
        seconds = perf_counter() - began
        is_slow = self._awaited or self._blocking
        try:
            if is_slow:
                seconds += await self._score_slowly(sample, scores, threads)
        finally:
            if expected:
                interpreter.end_scoring(progress, seconds)
        if size:
            self._scoring_time.took(size, seconds)
        if trial.earlier is not None and trial.earlier.hidden:
            self._withhold_verdicts(scores, trial.earlier)
        return self.cut_short(result, "") if is_slow or trial.earlier is not None else result

    def _withhold_verdicts(self, scores: dict[str, ScorerResult], stored: CaseResult) -> None:
        """Replace a new verdict with an error if it depends on data altered during storage."""
        altered = altered_parts(stored)
        for scorer in self._scorers if altered else ():
            verdict = scores.get(scorer.name, _ALTERED)
            if verdict.score is None or verdict is stored.scores.get(scorer.name):
                continue
            read = base.fields_used([scorer])
            read |= {"output", "expected", "messages"} if scorer._reads_output else set()
            read |= (
                {"tool_calls"}
                if CONTEXT_TOOLS in read and self._has_context_tools(stored)
                else set()
            )
            finds_leaks = any(part._fails_hidden_secrets for part in base.with_parts([scorer]))
            is_leak = finds_leaks and not verdict.passed
            if not is_leak and (ANY_FIELD in read or altered & read):
                scores[scorer.name] = _ALTERED

    def _has_context_tools(self, result: CaseResult) -> bool:
        return CONTEXT_TOOLS in result.fields or CONTEXT_TOOLS in self._keywords

    def _completed(
        self, result: CaseResult, trial: Trial, context: TrialContext, *, has_output: bool
    ) -> CaseResult:
        """Add what the agent's model calls and spans show to its result.

        An output of `None` is an error unless the agent called a tool.
        """
        if context.spans:
            from tallymark.runs.engine.traced import read_trace

            try:
                read_trace(result, context)
            except ValueError as error:
                result = self._failed(trial, f"the agent's trace cannot be read: {error}")
        if context.system_prompts and result.error is None:
            answers.note_leaked_prompt(result, context)
        if context.calls or result.error is None:
            settle_agent_cost(context, result.measured)
        result.calls = [*trial.spent, *context.calls]
        if has_output or result.error is not None or result.measured.get("tool_calls"):
            return result
        failed = self._failed(trial, "the agent returned None, which is no answer")
        return replace(failed, measured=result.measured, calls=result.calls)

    def patience(self, has_answer: bool) -> float | None:
        """Return the seconds allowed for the agent or for scoring, or `None` if unlimited."""
        seconds = self._scoring_timeout if has_answer or self._agent is None else self.timeout
        return None if seconds == math.inf else seconds

    def timed_out(self, trial: Trial, progress: TrialProgress) -> CaseResult:
        """Return the result of a trial that has passed its deadline."""
        interpreter.forget(progress)
        progress.context.give_up()
        result = self.ended(trial, progress.result, None)
        if progress.result is None:
            if progress.context.spans:
                from tallymark.runs.engine.traced import charge_traced

                charge_traced(progress.context)
            result.calls = [*trial.spent, *progress.context.calls]
        return result

    def ended(self, trial: Trial, answered: CaseResult | None, reason: str | None) -> CaseResult:
        """Return the result of a trial that was ended: for a `reason`, else for being late."""
        if answered is not None:
            late = f"TimeoutError: no verdict in {self._scoring_timeout:g} s"
            return self.cut_short(answered, reason or late)
        return self._failed(trial, reason or f"TimeoutError: no answer within {self.timeout:g} s")

    def cut_short(self, result: CaseResult, reason: str) -> CaseResult:
        """Return a result as it stands, in the scorers' order. Missing verdicts are errors."""
        scores = dict.fromkeys(self._names, ScorerResult.error(reason)) | result.scores
        return replace(result, scores=scores, calls=list(result.calls))

    async def _answer(
        self, agent: AgentUnderTest, trial: Trial, progress: TrialProgress, threads: Threads
    ) -> tuple[Any, CaseResult]:
        started = interpreter.calls[progress] = perf_counter()
        progress.deadline = started + self.timeout
        input = trial.case.input if trial.asked is None else trial.asked
        input = input if type(input) is str else fresh(input)
        if agent.is_async:
            reply = await isolated(agent.function(input))
            seconds = perf_counter() - started
        else:
            reply, crash, seconds = await threads.call(_timed, agent.function, input)
            if crash is not None:
                raise_if_it_ends_the_run(crash)
                return None, self._failed(trial, *describe_error(crash))
        if type(reply) is not str and hasattr(reply, "__await__"):
            reply = await isolated(reply)
            seconds = perf_counter() - started
        if seconds > self.timeout:
            return None, self.ended(trial, None, None)
        latency_ms = int(seconds * 1e6) / 1000
        context = progress.context
        if (
            type(reply) is str
            and len(reply) <= MAX_ANSWER
            and not (context.replies or context.spans)
        ):
            make = self._unscored if trial.case.fields else result_of
            return reply, make(trial, reply, {"latency_ms": latency_ms})
        spent: list[Any] = []
        try:
            output, measured = read_reply(reply, trial.case.input, latency_ms, spent)
        finally:
            if spent:  # also for a reply that is no answer
                answers.charge(spent)
        result = self._unscored(trial, output, measured)
        if context.replies:
            answers.check_answering_reply(result.output, context)
        if context.requested or context.spans:
            from tallymark.runs.engine.traced import check_reply

            check_reply(reply, result.output, result.measured, context)
        if len(encode([result.output, measured])) > MAX_ANSWER:
            raise ValueError(f"the agent's answer is over the limit of {MAX_ANSWER >> 20} MB")
        return output, result

    def _recorded(self, trial: Trial) -> CaseResult:
        earlier = trial.earlier
        if earlier is None:
            if "output" not in trial.case.fields:
                return self._failed(trial, "the case has no recorded output")
            try:
                return self._unscored(trial, *answers.read_recorded(trial.case))
            except UnfinishedReplyError as error:
                return self._failed(trial, str(error))
        if earlier.error is not None:
            return self._failed(trial, earlier.error, earlier.traceback)
        result = self._unscored(trial, earlier.output, earlier.measured)
        result.calls, result.hidden = earlier.calls, earlier.hidden
        result.scores |= {name: v for name, v in earlier.scores.items() if not v.errored}
        is_lost = result.output is None and "output_type" in result.measured
        if is_lost or "output_is_repr" in result.measured:
            return self.cut_short(result, "the output was an object that cannot be stored")
        return result

    def _unscored(self, trial: Trial, output: Any, measured: Measured) -> CaseResult:
        result = result_of(trial, output, measured)
        if result.fields and result.fields.get("needs_review"):
            result.scores = dict.fromkeys(self._names, _UNREVIEWED)
        return result

    async def _score_slowly(
        self, sample: Sample, scores: dict[str, ScorerResult], threads: Threads
    ) -> float:
        """Await async scorers side by side, while one thread goes through the blocking ones.

        Returns the seconds for which they computed, or held the loop.
        """
        stretches: list[float] = []

        async def wait(scorer: Scorer) -> None:
            variables = copy_context()

            def step(*call: Any) -> Any:
                began = perf_counter()
                try:
                    return variables.run(*call)
                finally:
                    stretches.append(perf_counter() - began)

            scores[scorer.name] = await isolated(aapply(scorer, sample), step)

        def block() -> None:
            began = thread_time()
            for scorer in blocking:
                scores[scorer.name] = apply(scorer, sample)
            stretches.append(thread_time() - began)

        blocking = [scorer for scorer in self._blocking if scorer.name not in scores]
        jobs: list[Any] = [wait(scorer) for scorer in self._awaited if scorer.name not in scores]
        if blocking:
            jobs.append(threads.call(block))
        await (jobs[0] if len(jobs) == 1 else together(jobs))
        return sum(stretches)

    def _failed(self, trial: Trial, error: str, traceback: str | None = None) -> CaseResult:
        result = result_of(trial, None, {})
        result.error, result.traceback = error, traceback
        result.scores = dict.fromkeys(self._names, _NO_OUTPUT)
        return result


def _size(output: Any, expected: Any) -> int:
    """Return about how many characters the scorers have to get through."""
    if type(output) is type(expected) is str:
        return 100 + len(output) + len(expected)
    return 100 + len(encode((output, expected)))


def _timed(function: Callable[[Any], Any], input: Any) -> tuple[Any, BaseException | None, float]:
    """Call a sync agent. Its exception is returned: a future cannot carry `StopIteration`."""
    started = perf_counter()
    try:
        return function(input), None, perf_counter() - started
    except BaseException as error:
        return None, error, 0.0
