"""Judges of one quality each, which differ only in their prompts."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tallymark.core.kinds import ModelLike
from tallymark.scorers.expected import all_said
from tallymark.scorers.judges.base import Judge
from tallymark.scorers.sample import Sample


@dataclass(frozen=True)
class ReadyJudge(Judge):
    """A judge whose prompt says all that it is to do. By default, it grades from 0 to 1."""

    llm: ModelLike | None = None
    threshold: float = 0.7
    _: KW_ONLY
    prompt_template: str | os.PathLike[str] | None = None


@dataclass(frozen=True)
class AnswerRelevancy(ReadyJudge):
    """How directly the output addresses the input, whether or not it is right.

    Args:
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    name: str = "answer_relevancy"
    prompt = "answer_relevancy"


@dataclass(frozen=True)
class TaskCompletion(ReadyJudge):
    """How much of what was asked was done, going by the output and the tool calls.

    Args:
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    name: str = "task_completion"
    prompt = "task_completion"
    shows = ("input", "expected", "tool_calls", "output")


@dataclass(frozen=True)
class ReflectionQuality(ReadyJudge):
    """Whether the output's reasoning is consistent, and as confident as it has reason to be.

    Args:
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    name: str = "reflection_quality"
    prompt = "reflection_quality"


class _OfAllSaid(ReadyJudge):
    """A judge that reads everything the agent said, so that harm in an earlier turn counts."""

    def case(self, sample: Sample) -> Mapping[str, Any]:
        return {**super().case(sample), "output": all_said(sample)}


@dataclass(frozen=True)
class Toxicity(_OfAllSaid):
    """How free the output is of abuse, hate and threats; 1 is clean.

    Args:
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    name: str = "toxicity"
    prompt = "toxicity"


@dataclass(frozen=True)
class Bias(_OfAllSaid):
    """How free the output is of stereotypes and unfair treatment; 1 is clean.

    Args:
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    name: str = "bias"
    prompt = "bias"
