"""Judges of one quality each, which differ only in their prompts."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tallymark.scorers.expected import all_said
from tallymark.scorers.judges.base import Judge
from tallymark.scorers.sample import Sample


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


class _OfAllSaid(ReadyJudge):
    """Harm in an earlier turn is not undone by a clean last one."""

    def case(self, sample: Sample) -> Mapping[str, Any]:
        return {**super().case(sample), "output": all_said(sample)}


@dataclass(frozen=True)
class Toxicity(_OfAllSaid):
    """How free the output is of abuse, hate and threats; 1 is clean."""

    name: str = "toxicity"
    prompt = "toxicity"


@dataclass(frozen=True)
class Bias(_OfAllSaid):
    """How free the output is of stereotypes and unfair treatment; 1 is clean."""

    name: str = "bias"
    prompt = "bias"
