"""The work on one trial: call the agent, then every scorer."""

import math
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tallymark.core.loop import ends_the_run, isolated, together
from tallymark.core.records import Case, CaseResult, Sample, ScorerResult
from tallymark.core.scorer import Scorer, aapply, apply, is_async
from tallymark.core.secrets import describe_error
from tallymark.core.values import fresh, is_opaque, is_plain, plain
from tallymark.engine.agent import Agent, read_reply
from tallymark.engine.threads import Threads

SCORING_TIMEOUT = 600.0

_NO_OUTPUT = ScorerResult.error("the agent gave no output to score")
_UNREVIEWED = ScorerResult.not_applicable("the case needs review")


class Trial(Struct, gc=False):
    """One go at one case. With an `earlier` result, its output and sound verdicts are kept."""

    case: Case
    index: int
    repeat: int = 0
    earlier: CaseResult | None = None


class Watch:
    """Where a trial has got to, for whoever enforces its deadline."""

    __slots__ = ("deadline", "result")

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

    An object is asked for again, as the store has only its JSON form; a wrong answer never is.
    """
    failed = any(verdict.outcome == "failed" for verdict in result.scores.values())
    return result.error is None and (failed or "output_type" not in result.measured)


class Pipeline:
    """Runs trials. With no agent, it scores the outputs that the cases already hold."""

    def __init__(
        self,
        agent: Agent | None,
        scorers: Sequence[Scorer],
        keywords: Mapping[str, Any],
        timeout: float | None,
    ) -> None:
        self._agent = agent
        self._names = [scorer.name for scorer in scorers]
        self._awaited = [scorer for scorer in scorers if is_async(scorer)]
        self._inline = [s for s in scorers if s.inline and not is_async(s)]
        self._blocking = [s for s in scorers if not s.inline and not is_async(s)]
        self._keywords = keywords
        self._timeout = timeout or math.inf
        self._scoring_timeout = max(timeout or 0, SCORING_TIMEOUT)

    async def run(self, trial: Trial, watch: Watch, threads: Threads) -> CaseResult:
        """Return the trial's result, whatever users' code does."""
        case, agent, earlier = trial.case, self._agent, trial.earlier
        if earlier is not None:
            if earlier.error is not None:
                return self._failed(trial, earlier.error, earlier.traceback)
            result = _result(trial, earlier.output, earlier.measured)
            result.scores = {name: v for name, v in earlier.scores.items() if not v.errored}
            output = result.output
            if output is None and "output_type" in result.measured:
                return self.cut_short(result, "the output was an object that cannot be stored")
        elif agent is None:
            if "output" not in case.fields:
                return self._failed(trial, "the case has no recorded output")
            output = case.fields["output"]
            result = _result(trial, output, {})
        else:
            started = perf_counter()
            watch.deadline = started + self._timeout
            input = case.input if type(case.input) is str else fresh(case.input)
            try:
                if agent.is_async:
                    reply, crash = await isolated(agent.function(input)), None
                    seconds = perf_counter() - started
                else:
                    reply, crash, seconds = await threads.call(_timed, agent.function, input)
                if crash is not None:
                    raise crash
                if type(reply) is not str and hasattr(reply, "__await__"):
                    reply = await isolated(reply)
                    seconds = perf_counter() - started
                if seconds > self._timeout:
                    return self.timed_out(trial, None)
                output, measured = read_reply(reply, round(seconds * 1000, 3))
                result = _result(trial, output, measured)
            except BaseException as error:
                if ends_the_run(error):
                    raise
                return self._failed(trial, *describe_error(error))

        if case.fields and case.fields.get("needs_review"):
            result.scores = dict.fromkeys(self._names, _UNREVIEWED)
            return result
        sample = sample_of(case, output, result.measured, self._keywords)
        scores = result.scores
        for scorer in self._inline:
            if scorer.name not in scores:
                scores[scorer.name] = apply(scorer, sample)
        if self._awaited or self._blocking:
            watch.result, watch.deadline = result, perf_counter() + self._scoring_timeout
            await self._score_slowly(sample, scores, threads)
        elif earlier is None:
            return result
        return replace(result, scores={name: scores[name] for name in self._names})

    def timed_out(self, trial: Trial, result: CaseResult | None) -> CaseResult:
        """Return the result of a trial that passed its deadline, given its `Watch.result`."""
        if result is None:
            return self._failed(trial, f"TimeoutError: no answer within {self._timeout:g} s")
        return self.cut_short(result, f"TimeoutError: no verdict in {self._scoring_timeout:g} s")

    def cut_short(self, result: CaseResult, reason: str) -> CaseResult:
        """Keep an answer whose scoring was not finished; the missing verdicts are errors."""
        missing = ScorerResult.error(reason)
        return replace(result, scores={n: result.scores.get(n, missing) for n in self._names})

    async def _score_slowly(
        self, sample: Sample, scores: dict[str, ScorerResult], threads: Threads
    ) -> None:
        """Await async scorers side by side, while one thread goes through the blocking ones."""

        async def wait(scorer: Scorer) -> None:
            scores[scorer.name] = await aapply(scorer, sample)

        def block() -> None:
            for scorer in blocking:
                scores[scorer.name] = apply(scorer, sample)

        blocking = [scorer for scorer in self._blocking if scorer.name not in scores]
        jobs: list[Any] = [wait(scorer) for scorer in self._awaited if scorer.name not in scores]
        if blocking:
            jobs.append(threads.call(block))
        await (isolated(jobs[0]) if len(jobs) == 1 else together(jobs))

    def _failed(self, trial: Trial, error: str, traceback: str | None = None) -> CaseResult:
        result = _result(trial, None, {})
        result.error, result.traceback = error, traceback
        result.scores = dict.fromkeys(self._names, _NO_OUTPUT)
        return result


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
        data = None if is_opaque(output) else plain(output)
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
