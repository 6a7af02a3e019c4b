"""A judge that compares the output with another answer."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from msgspec import Struct

from tallymark.core.errors import UsageError
from tallymark.core.fields import PARAMETER_FIELD
from tallymark.core.kinds import ModelLike
from tallymark.core.loop import together
from tallymark.core.records import ScorerResult
from tallymark.core.values import as_text
from tallymark.scorers.base import PlannedCall
from tallymark.scorers.judges.base import NO_REASON, Judge, field_text
from tallymark.scorers.judges.criteria import checked_criteria
from tallymark.scorers.judges.known_wrong import KnownWrong
from tallymark.scorers.sample import Sample

_FORM = '{"reasoning": "<brief>", "winner": <"A", "B" or "tie">}'
_WORDS = {1.0: "better", 0.5: "as good", 0.0: "worse"}


class Preference(Struct):
    reasoning: str
    winner: Literal["A", "B", "tie"]


@dataclass(frozen=True)
class PairwiseJudge(Judge):
    """Asks, in both orders, whether the output beats the answer in the field `against`.

    A win is 1, a tie 0.5 and a loss 0. The score is the mean of the two orders, and each of them
    must reach the threshold: a judge that always picks the first answer passes nothing.

    Args:
        criteria: What the output is to be judged by, in plain words.
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        against: The field of the case that has the other answer.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
        known_wrong: Outputs, or whole cases, that it must fail. They show whether its model is fit.
    """

    criteria: str = "which answer is more correct and more helpful"
    llm: ModelLike | None = None
    _: KW_ONLY
    against: str = "expected"
    threshold: float = 0.5
    name: str = "pairwise_judge"
    prompt_template: str | os.PathLike[str] | None = None
    known_wrong: KnownWrong | None = None
    prompt = "pairwise"
    whole_case = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checked_criteria(self.criteria)
        if PARAMETER_FIELD.get(self.against) == "output":
            raise UsageError(
                "An output cannot be judged against itself; a row's own is 'recorded_output'."
            )

    @property
    def is_ready_made(self) -> bool:
        return self.criteria == PairwiseJudge.criteria

    def known_wrong_cases(self) -> Sequence[dict[str, Any]]:
        cases = super().known_wrong_cases()
        return [{self.against: c["expected"], **c} if "expected" in c else c for c in cases]

    @property
    def requires(self) -> tuple[str, ...]:
        return (*super().requires, self.against)

    def planned_calls(self) -> Sequence[PlannedCall]:
        question = (self._template.text, self.criteria, self.against)
        return [PlannedCall(self.client, (question, place)) for place in "AB"]

    async def check(self, sample: Sample) -> ScorerResult:
        output, other = sample.text, as_text(field_text(sample, self.against))
        if output.strip() == other.strip():
            return ScorerResult(0.5, reason=f"the output is the same as {self.against}")
        orders = [self._judge(sample, output, other, "A"), self._judge(sample, other, output, "B")]
        (first, why_first), (second, why_second) = await together(orders)
        details = {
            "consistent": first == second,
            "output_first": {"score": first, "reason": why_first},
            "output_second": {"score": second, "reason": why_second},
        }
        if first == second:
            reason = f"{_WORDS[first]} in both orders; shown as A: {why_first}"
        else:
            reason = (
                f"the orders disagree: {_WORDS[first]} when first, {_WORDS[second]} when second"
            )
        passed = min(first, second) >= self.threshold
        return ScorerResult((first + second) / 2, passed, reason, details=details)

    async def _judge(self, sample: Sample, a: str, b: str, place: str) -> tuple[float, str]:
        case = {"input": sample.input, "answer_A": a, "answer_B": b}
        reply = await self.ask(self.render(sample, case, criteria=self.criteria), Preference, _FORM)
        score = 0.5 if reply.winner == "tie" else float(reply.winner == place)
        return score, reply.reasoning.strip() or NO_REASON
