"""The judge of a simulated conversation."""

from dataclasses import dataclass

from msgspec import Struct

from tallymark.core.records import ScorerResult
from tallymark.models.replies import BadReply
from tallymark.scorers.judges.qualities import ReadyJudge
from tallymark.scorers.sample import Sample

_WRONG = {"success": "not met", "failure": "happened"}
_FORM = '{"statements": [{"statement": <number>, "reason": "<brief>", "holds": <true|false>}]}'


class Statement(Struct):
    statement: int
    reason: str
    holds: bool


class Statements(Struct):
    statements: list[Statement]


@dataclass(frozen=True)
class ScenarioCriteria(ReadyJudge):
    """The share of a scenario's criteria that went well. To pass, all of them must."""

    name: str = "criteria"
    prompt = "scenario_criteria"
    whole_case = True

    async def check(self, sample: Sample) -> ScorerResult:
        criteria = [
            (kind, text)
            for kind in ("success", "failure")
            for text in sample.input[f"{kind}_criteria"]
        ]
        if not criteria:
            return ScorerResult.not_applicable("the scenario has no criteria")
        numbers = list(range(1, len(criteria) + 1))
        shown = {
            "conversation": sample.get("conversation"),
            "tool_calls": sample.measured.get("tool_calls", "not reported"),
            "statements": "\n".join(f"{n}. {text}" for n, (_, text) in enumerate(criteria, 1)),
        }

        def validate(reply: Statements) -> None:
            reply.statements.sort(key=lambda one: one.statement)
            if [one.statement for one in reply.statements] != numbers:
                raise BadReply(f"does not judge each of the {len(numbers)} statements once")

        reply = await self.ask(self.render(sample, shown), Statements, _FORM, validate)
        verdicts = [
            {
                "criterion": text,
                "kind": kind,
                "passed": one.holds == (kind == "success"),
                "reason": one.reason,
            }
            for (kind, text), one in zip(criteria, reply.statements, strict=True)
        ]
        wrong = [
            f"{_WRONG[str(one['kind'])]}: {one['criterion']} ({one['reason']})"
            for one in verdicts
            if not one["passed"]
        ]
        score = 1 - len(wrong) / len(verdicts)
        reason = "; ".join(wrong) or "every criterion went well"
        return ScorerResult(score, not wrong, reason, details={"verdicts": verdicts})
