"""Several judges of one question."""

from collections.abc import Sequence
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.kinds import ModelLike, ScorerLike
from tallymark.core.records import ScorerResult
from tallymark.core.values import shorten
from tallymark.scorers.base import PlannedCall, Scorer
from tallymark.scorers.combining import Combination
from tallymark.scorers.judges.asking import opinion
from tallymark.scorers.judges.criteria import LLMJudge
from tallymark.scorers.sample import Sample


class JudgePanel(Combination):
    """The mean score of several judges. It passes if more than half of them pass the output.

    Args:
        judges: Two or more scorers, or models to ask about `criteria`.
        criteria: What the output is to be judged by, in plain words.
        name: Its name in results and in thresholds.
    """

    def __init__(
        self,
        judges: Sequence[ScorerLike | ModelLike],
        criteria: str = "correctness",
        *,
        name: str = "judge_panel",
    ) -> None:
        if not isinstance(judges, list | tuple) or len(judges) < 2:
            raise UsageError("A panel takes a list of two or more judges or models.")
        if criteria != "correctness" and all(isinstance(judge, Scorer) for judge in judges):
            raise UsageError("A panel's criteria are for models. Give each scorer its own.")
        members = [j if isinstance(j, Scorer) else LLMJudge(criteria, llm=j) for j in judges]
        super().__init__(members, name)

    def planned_calls(self) -> Sequence[PlannedCall]:
        return [
            call if call.once else PlannedCall(call.client, (seat, call.question))
            for seat, judge in enumerate(self.parts)
            for call in judge.planned_calls()
        ]

    def known_wrong_cases(self) -> Sequence[dict[str, Any]]:
        """Return the members' known wrong cases if all members have the same ones, else none."""
        first, *others = (list(judge.known_wrong_cases()) for judge in self.parts)
        return first if all(other == first for other in others) else ()

    async def ask(self, seat: int, sample: Sample) -> ScorerResult:
        opinion.set((*opinion.get(), seat))
        return await super().ask(seat, sample)

    def label(self, seat: int) -> str:
        calls = self.parts[seat].planned_calls()
        return super().label(seat) + (f" ({calls[0].client.name})" if calls else "")

    def join(self, judged: dict[int, ScorerResult], details: dict[str, Any]) -> ScorerResult:
        results = judged.values()
        scores = [result.score or 0.0 for result in results]
        passes = sum(result.passed for result in results)
        passed, spread = passes > len(self.parts) / 2, round(max(scores) - min(scores), 12)
        reason = f"{passes} of {len(self.parts)} judges pass it, with a spread of {spread:.2g}"
        if agreeing := [r.reason for r in results if r.passed == passed and r.reason]:
            reason += f": {shorten(agreeing[0], 300)}"
        details = {"spread": spread, **details}
        return ScorerResult(sum(scores) / len(scores), passed, reason, details=details)
