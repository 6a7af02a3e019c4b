"""Judges of criteria that the user writes."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tallymark.core.errors import UsageError
from tallymark.core.kinds import ModelLike
from tallymark.core.loop import once
from tallymark.core.records import ScorerResult
from tallymark.core.scope import current_trial
from tallymark.models.replies import BadReply
from tallymark.scorers.base import PlannedCall
from tallymark.scorers.judges.asking import ask
from tallymark.scorers.judges.base import Judge
from tallymark.scorers.judges.known_wrong import KnownWrong
from tallymark.scorers.judges.templates import Template, load_template
from tallymark.scorers.sample import Sample

Rubric = Mapping[Any, str] | Sequence[tuple[Any, str]]

SHOWN = ("input", "context", "expected", "tool_calls", "output")

_STEPS_FORM = 'Reply with JSON only: {"steps": ["<step>", ...]}'


class Steps(Struct):
    steps: list[str]


def checked_criteria(criteria: Any) -> None:
    """Refuse criteria that say nothing."""
    if not isinstance(criteria, str) or not criteria.strip():
        raise UsageError(f"criteria must be text that says what to judge, not {criteria!r}.")


class _CriteriaJudge(Judge):
    criteria: str
    scale: Any
    evaluation_steps: Sequence[str] | None
    rubric: Rubric | None
    auto_steps: bool
    fields: Sequence[str] | None
    prompt = "criteria"
    _bounds: tuple[float, float]
    _levels: str
    _steps_template: Template
    _generated: dict[Any, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_criteria(self.criteria)
        for name in ("evaluation_steps", "fields"):
            texts = getattr(self, name) or ()
            if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
                raise UsageError(f"{name} must be a list of texts, not {texts!r}.")
        bounds = _bounds(self.scale)
        self._keep(_bounds=bounds, _levels=_levels(self.rubric, bounds))
        self._keep(_steps_template=load_template("steps"), _generated={})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_generated": {}}

    @property
    def shows(self) -> tuple[str, ...]:
        return SHOWN if self.fields is None else tuple(dict.fromkeys([*self.fields, "output"]))

    @property
    def requires(self) -> tuple[str, ...]:
        return (*super().requires, *(name for name in self.fields or () if name != "output"))

    @property
    def is_ready_made(self) -> bool:
        own = (self.evaluation_steps, self.rubric, self.prompt_template, self.fields)
        return self.criteria.lower() == "correctness" and not any(own)

    def planned_calls(self) -> Sequence[PlannedCall]:
        calls = list(super().planned_calls())
        if self.auto_steps and not self.evaluation_steps:
            calls.append(PlannedCall(self.client, (self.criteria, self.shows), once=True))
        return calls

    async def check(self, sample: Sample) -> ScorerResult:
        steps = self.evaluation_steps or (await self._steps() if self.auto_steps else [])
        numbered = "".join(f"\n{number}. {step}" for number, step in enumerate(steps, 1))
        guidance = (numbered and f"\nFollow these steps:{numbered}\n") + self._levels
        # A template with its own question needs no default criteria added to it.
        is_default = self.criteria == "correctness" and "criteria" not in self._template.names
        criteria = "" if is_default else self.criteria
        rendered = self.render(sample, criteria=criteria, guidance=guidance)
        result = await self.grade(rendered, self._bounds, binary=self.scale == "binary")
        if steps and not self.evaluation_steps:
            return replace(result, details={**(result.details or {}), "steps": steps})
        return result

    async def _steps(self) -> list[str]:
        """Have the model write the steps: once in a run, else once for this judge."""

        def validate(reply: Steps) -> None:
            if not reply.steps or not all(step.strip() for step in reply.steps):
                raise BadReply("has no steps")

        client, values = self.client, {"criteria": self.criteria, "fields": ", ".join(self.shows)}
        prompt = self._steps_template.fill(values)
        write = partial(ask, client, _STEPS_FORM, prompt, Steps, validate, per_trial=False)
        context = current_trial.get()
        in_run = context is not None and context.scoring
        return (await (write() if in_run else once(self._generated, client.name, write))).steps

    def _question(self) -> Any:
        settings = (self.criteria, self.scale, self.evaluation_steps, self._levels, self.auto_steps)
        return repr((self._template.text, self.shows, settings))


@dataclass(frozen=True)
class LLMJudge(_CriteriaJudge):
    """Asks a model how well the output meets `criteria`.

    Args:
        criteria: What the output is to be judged by, in plain words.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        scale: `"binary"`, or a range such as `"1-5"`. The score is the place on it, from 0 to 1.
        evaluation_steps: Steps for the model to follow.
        rubric: What each score, or range of scores, means.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        auto_steps: Whether the model first writes its steps from the criteria, once for a run.
        fields: The fields of a case to show beside the output. They are then required.
        known_wrong: Outputs, or whole cases, that it must fail. They show whether its model is fit.

    Example:
        >>> judge = LLMJudge("It is polite.", llm=lambda prompt: {"reasoning": "Kind.", "score": 1})
        >>> judge.score(input="Hi", output="Good morning!").outcome
        'passed'
    """

    criteria: str = "correctness"
    prompt_template: str | os.PathLike[str] | None = None
    llm: ModelLike | None = None
    scale: str | tuple[float, float] = "binary"
    _: KW_ONLY
    evaluation_steps: Sequence[str] | None = None
    rubric: Rubric | None = None
    threshold: float = 0.5
    name: str = "llm_judge"
    auto_steps: bool = False
    fields: Sequence[str] | None = None
    known_wrong: KnownWrong | None = None


@dataclass(frozen=True)
class GEval(_CriteriaJudge):
    """Has a model turn `criteria` into steps, once, and then grade each output by them.

    Args:
        name: Its name in results. It comes first, so give `criteria` by keyword.
        criteria: What the output is to be judged by, in plain words.
        evaluation_steps: Steps for the model to follow.
        rubric: What each score, or range of scores, means.
        scale: `"binary"`, or a range such as `"1-5"`. The score is the place on it, from 0 to 1.
        threshold: The score, from 0 to 1, at which a case passes.
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        auto_steps: Whether the model first writes its steps from the criteria, once for a run.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
        fields: The fields of a case to show beside the output. They are then required.
        known_wrong: Outputs, or whole cases, that it must fail. They show whether its model is fit.
    """

    name: str = "g_eval"
    criteria: str = "correctness"
    evaluation_steps: Sequence[str] | None = None
    rubric: Rubric | None = None
    scale: str | tuple[float, float] = "1-5"
    threshold: float = 0.5
    llm: ModelLike | None = None
    auto_steps: bool = True
    _: KW_ONLY
    prompt_template: str | os.PathLike[str] | None = None
    fields: Sequence[str] | None = None
    known_wrong: KnownWrong | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        # Every other judge takes its criteria first.
        is_misplaced = bool(self._arguments[0]) or " " in self.name.strip()
        if is_misplaced and self.is_ready_made and self.name.lower() != "correctness":
            if len(self._arguments[0]) < 2 and "criteria" not in self._arguments[1]:
                raise UsageError(
                    f"{self.name!r} is only this GEval's name, so it would judge correctness. "
                    f"Write GEval(criteria={self.name!r})."
                )


def _range(text: Any) -> tuple[float, float] | None:
    text = "-".join(map(str, text)) if isinstance(text, list | tuple) else str(text)
    number = r"\s*(-?\d{1,9}(?:\.\d+)?)\s*"
    found = re.fullmatch(f"{number}(?:(?:-|to|\\.\\.){number})?", text)
    return found and (float(found[1]), float(found[2] or found[1]))


def _bounds(scale: Any) -> tuple[float, float]:
    bounds = (0.0, 1.0) if scale == "binary" else _range(scale)
    if not bounds or bounds[0] >= bounds[1]:
        raise UsageError(f'scale must be "binary", or a range such as "1-5", not {scale!r}.')
    return bounds


def _levels(rubric: Rubric | None, bounds: tuple[float, float]) -> str:
    lines = []
    for level in rubric.items() if isinstance(rubric, Mapping) else rubric or ():
        span = _range(level[0]) if isinstance(level, list | tuple) and len(level) == 2 else None
        if not span or not bounds[0] <= span[0] <= span[1] <= bounds[1]:
            raise UsageError(
                f"A rubric lists (score, description), with scores from {bounds[0]:g} to "
                f"{bounds[1]:g}, its scale; {level!r} is not one of those."
            )
        lines.append(f"\n{'-'.join(f'{end:g}' for end in dict.fromkeys(span))}: {level[1]}")
    return f"\nScore by this rubric:{''.join(lines)}\n" if lines else ""
