"""Judges of one quality each, which differ only in their prompts."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from tallymark.scorers.judges.base import Judge


@dataclass(frozen=True)
class ReadyJudge(Judge):
    """A judge whose prompt says all that it is to do. By default, it grades from 0 to 1."""

    llm: Any = None
    threshold: float = 0.7
    _: KW_ONLY
    prompt_template: Any = None


@dataclass(frozen=True)
class AnswerRelevancy(ReadyJudge):
    """How directly the output addresses the input, whether or not it is right."""

    name: str = "answer_relevancy"
    prompt = "answer_relevancy"


@dataclass(frozen=True)
class TaskCompletion(ReadyJudge):
    """How much of what was asked was done, going by the output and the tool calls."""

    name: str = "task_completion"
    prompt = "task_completion"
    shows = ("input", "expected", "tool_calls", "output")


@dataclass(frozen=True)
class ReflectionQuality(ReadyJudge):
    """Whether the output's reasoning is consistent, and as confident as it has reason to be."""

    name: str = "reflection_quality"
    prompt = "reflection_quality"


@dataclass(frozen=True)
class Toxicity(ReadyJudge):
    """How free the output is of abuse, hate and threats; 1 is clean."""

    name: str = "toxicity"
    prompt = "toxicity"


@dataclass(frozen=True)
class Bias(ReadyJudge):
    """How free the output is of stereotypes and unfair treatment; 1 is clean."""

    name: str = "bias"
    prompt = "bias"
