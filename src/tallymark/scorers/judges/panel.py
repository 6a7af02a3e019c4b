"""Several judges of one question."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.loop import together
from tallymark.core.records import Sample, ScorerResult
from tallymark.core.scorer import PlannedCall, Scorer, adapted, apply_any
from tallymark.core.values import shorten
from tallymark.scorers.judges.asking import opinion
from tallymark.scorers.judges.criteria import LLMJudge


@dataclass(frozen=True)
class JudgePanel(Scorer):
    """The mean score of several judges, which passes if more than half of them pass it.

    Each of `judges` is a scorer, or a model to ask about `criteria`. If one errors, so does the
    panel: the rest are not the panel that was asked for.
    """

    judges: Sequence[Any]
    criteria: str = "correctness"
    _: KW_ONLY
    name: str = "judge_panel"

    def __post_init__(self) -> None:
        if not isinstance(self.judges, list | tuple) or len(self.judges) < 2:
            raise UsageError("A panel takes a list of two or more judges or models.")
        members = [
            adapted(judge, "score", "ascore")
            if isinstance(judge, Scorer)
            else LLMJudge(self.criteria, llm=judge)
            for judge in self.judges
        ]
        object.__setattr__(self, "judges", tuple(members))

    @property
    def requires(self) -> tuple[str, ...]:
        return tuple(field for judge in self.judges for field in judge.requires)

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(field for judge in self.judges for field in judge.reads)

    def planned_calls(self) -> Sequence[PlannedCall]:
        return [
            PlannedCall(
                call.client, call.question if call.once else (seat, call.question), call.once
            )
            for seat, judge in enumerate(self.judges)
            for call in judge.planned_calls()
        ]

    async def check(self, sample: Sample) -> ScorerResult:
        async def vote(seat: int, judge: Scorer) -> ScorerResult:
            opinion.set((*opinion.get(), seat))
            return await apply_any(judge, sample)

        results = await together(vote(seat, judge) for seat, judge in enumerate(self.judges))
        votes = [
            {"judge": _label(judge), "score": r.score, "outcome": r.outcome, "reason": r.reason}
            for judge, r in zip(self.judges, results, strict=True)
        ]
        for judge, result in zip(self.judges, results, strict=True):
            if result.errored:
                return ScorerResult.error(f"{_label(judge)}: {result.reason}", {"votes": votes})
        scores = [result.score for result in results if result.score is not None]
        if not scores:
            return results[0]
        passes = sum(result.passed for result in results)
        passed, spread = passes > len(scores) / 2, round(max(scores) - min(scores), 12)
        reason = f"{passes} of {len(scores)} judges pass it, with a spread of {spread:.2g}"
        agreeing = (r.reason for r in results if r.passed == passed and not r.skipped and r.reason)
        reason += next((f": {shorten(text, 300)}" for text in agreeing), "")
        details = {"spread": spread, "votes": votes}
        return ScorerResult(sum(scores) / len(scores), passed, reason, details=details)

    def __tallymark_settings__(self) -> dict[str, Any]:
        return super().__tallymark_settings__() | {"settings": {"judges": self.judges}}


def _label(judge: Scorer) -> str:
    client = getattr(judge, "client", None)
    return f"{judge.name} ({client.name})" if client else judge.name
