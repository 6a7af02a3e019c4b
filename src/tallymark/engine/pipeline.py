"""The work on one trial: call the agent, then every scorer."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import copy_context
from time import perf_counter, thread_time
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tallymark.core.describing import describe_error
from tallymark.core.endings import UnfinishedReplyError
from tallymark.core.fields import ANY_FIELD
from tallymark.core.hiding import altered_parts
from tallymark.core.loop import isolated, raise_if_it_ends_the_run, together
from tallymark.core.records import Case, CaseResult, Sample, ScorerResult
from tallymark.core.reply import read_reply
from tallymark.core.scope import Ledger, RunScope, current_ledger, settle_agent_cost
from tallymark.core.scorer import (
    Scorer,
    aapply,
    apply,
    fields_used,
    is_async,
    runs_users_code,
    with_parts,
)
from tallymark.core.usage import ModelCall
from tallymark.core.values import encode, fresh, is_opaque, is_plain, plain
from tallymark.engine.agent import Agent, charge, read_recorded
from tallymark.engine.answers import check_answering_reply, note_leaked_prompt, read_trace
from tallymark.engine.pacing import ScoringTime, interpreter
from tallymark.engine.threads import Threads

SCORING_TIMEOUT = 600.0
MAX_ANSWER = 32 * 2**20

_NO_OUTPUT = ScorerResult.error("the agent gave no output to score")
_ALTERED = ScorerResult.error(
    "a part of the answer was hidden before it was stored, so it cannot be scored; run it again"
)
_ONLY_A_REPR = "output_is_repr"
_UNREVIEWED = ScorerResult.not_applicable("the case needs review")


class Trial(Struct, gc=False):
    """One go at one case. With an `earlier` result, its output and sound verdicts are kept."""

    case: Case
    index: int
    repeat: int = 0
    earlier: CaseResult | None = None
    spent: Sequence[ModelCall] = ()
    """The calls of an earlier go that came to nothing, which were paid for all the same."""
    asked: str | None = None
    """What the agent is given, if that is not the case's input as it is."""


class Watch:
    """Where a trial has got to, for whoever enforces its deadline."""

    __slots__ = ("deadline", "ledger", "result")

    ledger: Ledger

    def __init__(self) -> None:
        self.deadline = math.inf
        self.result: CaseResult | None = None
        """Set once the agent has answered."""


def sample_of(
    case: Case, output: Any, measured: Mapping[str, Any], keywords: Mapping[str, Any]
) -> Sample:
    """Return what scorers see of a trial."""
    expected = keywords.get("expected") if case.expected is None else case.expected
    return Sample(case.input, output, expected, case, keywords, measured)


def can_reuse(result: CaseResult) -> bool:
    """Tell whether to score a stored output again, instead of asking the agent for a new one.

    It is asked for again if the store lacks a part of it, as of an object. A wrong answer never is.
    """
    failed = any(verdict.outcome == "failed" for verdict in result.scores.values())
    is_whole = "output_type" not in result.measured and not altered_parts(result)
    return result.error is None and (failed or is_whole)


class Pipeline:
    """Runs trials. With no agent, it scores the outputs that the cases already hold."""

    def __init__(
        self,
        agent: Agent | None,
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
        self._scoring_time = ScoringTime(are_known_quick=not runs_users_code(scorers))
        self._scorers, self._are_all_inline = scorers, len(self._inline) == len(scorers)
        self.timeout = timeout or math.inf
        self._scoring_timeout = max(timeout or 0, SCORING_TIMEOUT)
        self.before_scoring: Callable[[CaseResult], Awaitable[None]] | None = None

    async def run(self, trial: Trial, watch: Watch, threads: Threads) -> CaseResult:
        """Return the trial's result, whatever users' code does."""
        ledger = watch.ledger = Ledger(self._scope, trial.repeat)
        current_ledger.set(ledger)
        if self._agent is None or trial.earlier is not None:
            result = self._recorded(trial)
            output = result.output
        else:
            if interpreter.waiting or interpreter.scoring:
                await interpreter.until_free()
            try:
                output, result = await self._answer(self._agent, trial, watch, threads)
            except BaseException as error:
                raise_if_it_ends_the_run(error)
                output, result = None, self._failed(trial, *describe_error(error))
                result.measured = dict(ledger.so_far or ())
            finally:
                interpreter.calls.pop(watch, None)
            if ledger.spans or ledger.calls or trial.spent or self._scope.budget or output is None:
                result = self._completed(result, trial, ledger, has_output=output is not None)
        if len(result.scores) == len(self._names):
            return result
        if self.before_scoring is not None:
            watch.result, watch.deadline = result, math.inf
            await self.before_scoring(result)
        ledger.scoring, ledger.calls = True, result.calls
        sample = sample_of(trial.case, output, result.measured, self._keywords)
        size = 0 if self._agent is None else _size(result.output, result.expected)
        if size <= self._scoring_time.light_size and self._are_all_inline and not trial.earlier:
            for scorer in self._inline:
                result.scores[scorer.name] = apply(scorer, sample)
            return result
        watch.result, watch.deadline = result, math.inf
        return await self._score(sample, size, trial, watch, result, threads)

    async def _score(
        self,
        sample: Sample,
        size: int,
        trial: Trial,
        watch: Watch,
        result: CaseResult,
        threads: Threads,
    ) -> CaseResult:
        """Give a result the verdicts that it lacks, without holding up any agent's call."""
        if expected := size and self._scoring_time.if_heavy(size):
            await interpreter.begin_scoring(watch, expected, (result.latency_ms or 0) / 1000)
        scores, began = result.scores, perf_counter()
        watch.deadline = began + self._scoring_timeout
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
                interpreter.end_scoring(watch, seconds)
        if size:
            self._scoring_time.took(size, seconds)
        if trial.earlier is not None and trial.earlier.hidden:
            self._withhold_verdicts(scores, trial.earlier)
        return self.cut_short(result, "") if is_slow or trial.earlier is not None else result

    def _withhold_verdicts(self, scores: dict[str, ScorerResult], stored: CaseResult) -> None:
        """Make an error of each new verdict that rests on something which the store has altered."""
        altered = altered_parts(stored)
        for scorer in self._scorers if altered else ():
            read, verdict = fields_used([scorer]), scores.get(scorer.name)
            read |= {"output", "expected", "messages"} if scorer._reads_output else set()
            if (
                verdict is None
                or verdict.score is None
                or verdict is stored.scores.get(scorer.name)
            ):
                continue
            is_leak = not verdict.passed and any(
                s._fails_hidden_secrets for s in with_parts([scorer])
            )
            if not is_leak and (ANY_FIELD in read or altered & read):
                scores[scorer.name] = _ALTERED

    def _completed(
        self, result: CaseResult, trial: Trial, ledger: Ledger, *, has_output: bool
    ) -> CaseResult:
        """Add what the agent's calls and spans show. `None` is an answer only beside an action."""
        if ledger.spans:
            read_trace(result, ledger)
        if ledger.system_prompts and result.error is None:
            note_leaked_prompt(result, ledger)
        if ledger.calls or result.error is None:
            settle_agent_cost(ledger, result.measured)
        result.calls = [*trial.spent, *ledger.calls]
        if has_output or result.error is not None or result.measured.get("tool_calls"):
            return result
        failed = self._failed(trial, "the agent returned None, which is no answer")
        return replace(failed, measured=result.measured, calls=result.calls)

    def patience(self, has_answer: bool) -> float | None:
        """Return the seconds that a trial has before its answer, or after; `None` is for ever."""
        seconds = self._scoring_timeout if has_answer or self._agent is None else self.timeout
        return None if seconds == math.inf else seconds

    def timed_out(self, trial: Trial, watch: Watch) -> CaseResult:
        """Return the result of a trial that has passed its deadline."""
        interpreter.forget(watch)
        watch.ledger.give_up()
        result = self.ended(trial, watch.result, None)
        if watch.result is None:
            result.calls = [*trial.spent, *watch.ledger.calls]
        return result

    def ended(self, trial: Trial, answered: CaseResult | None, reason: str | None) -> CaseResult:
        """Return the result of a trial that was ended: for a `reason`, else for being late."""
        if answered is not None:
            late = f"TimeoutError: no verdict in {self._scoring_timeout:g} s"
            return self.cut_short(answered, reason or late)
        return self._failed(trial, reason or f"TimeoutError: no answer within {self.timeout:g} s")

    def cut_short(self, result: CaseResult, reason: str) -> CaseResult:
        """Return a result as it stands, in the scorers' order. Missing verdicts are errors."""
        scores = result.scores
        return replace(
            result,
            scores={
                n: scores[n] if n in scores else ScorerResult.error(reason) for n in self._names
            },
            calls=list(result.calls),
        )

    async def _answer(
        self, agent: Agent, trial: Trial, watch: Watch, threads: Threads
    ) -> tuple[Any, CaseResult]:
        started = interpreter.calls[watch] = perf_counter()
        watch.deadline = started + self.timeout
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
        if type(reply) is str and len(reply) <= MAX_ANSWER and not watch.ledger.replies:
            return reply, self._unscored(trial, reply, {"latency_ms": latency_ms})
        spent: list[Any] = []
        try:
            output, measured = read_reply(reply, trial.case.input, latency_ms, spent)
        finally:
            if spent:  # also for a reply that is no answer
                charge(spent)
        if watch.ledger.requested and hasattr(reply, "finish_reason"):
            measured.pop("tool_calls", None)  # its last reply's only; the ledger has them all
        result = self._unscored(trial, output, measured)
        if watch.ledger.replies:
            check_answering_reply(result.output, watch.ledger)
        if len(encode([result.output, measured])) > MAX_ANSWER:
            raise ValueError(f"the agent's answer is over the limit of {MAX_ANSWER >> 20} MB")
        return output, result

    def _recorded(self, trial: Trial) -> CaseResult:
        earlier = trial.earlier
        if earlier is None:
            if "output" not in trial.case.fields:
                return self._failed(trial, "the case has no recorded output")
            try:
                return self._unscored(trial, *read_recorded(trial.case))
            except UnfinishedReplyError as error:
                return self._failed(trial, str(error))
        if earlier.error is not None:
            return self._failed(trial, earlier.error, earlier.traceback)
        result = self._unscored(trial, earlier.output, earlier.measured)
        result.calls, result.hidden = earlier.calls, earlier.hidden
        result.scores |= {name: v for name, v in earlier.scores.items() if not v.errored}
        is_lost = result.output is None and "output_type" in result.measured
        if is_lost or _ONLY_A_REPR in result.measured:
            return self.cut_short(result, "the output was an object that cannot be stored")
        return result

    def _unscored(self, trial: Trial, output: Any, measured: dict[str, Any]) -> CaseResult:
        result = _result(trial, output, measured)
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
            context = copy_context()

            def step(*call: Any) -> Any:
                began = perf_counter()
                try:
                    return context.run(*call)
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
        result = _result(trial, None, {})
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


def _result(trial: Trial, output: Any, measured: dict[str, Any]) -> CaseResult:
    case = trial.case
    data = output
    if type(output) is not str:
        if not is_opaque(output):
            data = plain(output)
        elif type(output).__repr__ is object.__repr__:  # type: ignore[comparison-overlap]
            data = None
        else:  # for people to read, and never for a scorer
            data, measured[_ONLY_A_REPR] = repr(output), True
        if not is_plain(output):
            measured["output_type"] = type(output).__name__
    return CaseResult(
        case.id,
        trial.index,
        case.input,
        case.expected,
        data,
        None,
        {},
        trial.repeat,
        case.tags,
        case.fields,
        measured,
    )
