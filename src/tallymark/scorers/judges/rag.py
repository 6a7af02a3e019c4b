"""Judges of retrieval and of answers made from it. Each takes one call."""

from dataclasses import dataclass

from msgspec import Struct, to_builtins

from tallymark.core.records import ScorerResult
from tallymark.core.values import count, quoted
from tallymark.models.replies import BadReply
from tallymark.scorers.expected import NO_TEXT
from tallymark.scorers.judges.base import passages
from tallymark.scorers.judges.qualities import ReadyJudge
from tallymark.scorers.results import fail
from tallymark.scorers.sample import Sample

_CLAIMS_FORM = '{"claims": [{"claim": "<text>", "reason": "<brief>", "supported": <true|false>}]}'
_CHUNKS_FORM = '{"chunks": [{"chunk": <number>, "reason": "<brief>", "relevant": <true|false>}]}'


class Claim(Struct):
    claim: str
    reason: str
    supported: bool


class Claims(Struct):
    claims: list[Claim]


class Chunk(Struct):
    chunk: int
    reason: str
    relevant: bool


class Chunks(Struct):
    chunks: list[Chunk]


@dataclass(frozen=True)
class Faithfulness(ReadyJudge):
    """The share of the output's claims that the context supports.

    Args:
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    name: str = "faithfulness"
    prompt = "faithfulness"
    needs = ("context",)
    shows = ("input", "context", "output")

    async def check(self, sample: Sample) -> ScorerResult:
        claims = []
        if sample.text.strip():
            claims = (await self.ask(self.render(sample), Claims, _CLAIMS_FORM, _each_once)).claims
        if not claims:
            return ScorerResult.not_applicable("the output makes no claim to check")
        if not passages(sample.get("retrieval_context")):
            claims = [Claim(claim.claim, "nothing was retrieved", False) for claim in claims]
        return _share_supported(claims)


@dataclass(frozen=True)
class Hallucination(Faithfulness):
    """`Faithfulness` by another name, so 1 means that nothing was made up. They share a call.

    Args:
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    name: str = "hallucination"


@dataclass(frozen=True)
class ContextRecall(ReadyJudge):
    """The share of the expected answer's claims that are in the context.

    Args:
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    threshold: float = 0.5
    name: str = "context_recall"
    prompt = "context_recall"
    needs = ("context", "expected")
    shows = ("input", "context", "expected")

    async def check(self, sample: Sample) -> ScorerResult:
        def validate(reply: Claims) -> None:
            if not reply.claims:
                raise BadReply("finds no claim in the expected answer")
            _each_once(reply)

        if sample.expected in ([], {}):
            return NO_TEXT
        if not passages(sample.get("retrieval_context")):
            return fail("nothing was retrieved")
        reply = await self.ask(self.render(sample), Claims, _CLAIMS_FORM, validate)
        return _share_supported(reply.claims)


@dataclass(frozen=True)
class ContextPrecision(ReadyJudge):
    """The average precision of the context's chunks: 1 if the relevant ones all come first.

    Args:
        llm: The model to ask: `"provider:model"`, an `LLMClient` or a function. By default, the
            run's judge.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
        prompt_template: A prompt to use in place of the built-in one, as text or as the path of a
            file.
    """

    threshold: float = 0.5
    name: str = "context_precision"
    prompt = "context_precision"
    needs = ("context",)
    shows = ("input", "context")
    whole_case = True

    async def check(self, sample: Sample) -> ScorerResult:
        texts = passages(sample.get("retrieval_context"))
        if not texts:
            return fail("nothing was retrieved")

        def validate(reply: Chunks) -> None:
            numbers = sorted(chunk.chunk for chunk in reply.chunks)
            if numbers != list(range(1, len(texts) + 1)):
                given = count(len(numbers), "verdict")
                raise BadReply(f"has {given}, not one for each of the chunks 1 to {len(texts)}")

        case = {"input": sample.input} | {f"chunk{n}": text for n, text in enumerate(texts, 1)}
        reply = await self.ask(self.render(sample, case), Chunks, _CHUNKS_FORM, validate)
        chunks = sorted(reply.chunks, key=lambda chunk: chunk.chunk)
        ranks = [chunk.chunk for chunk in chunks if chunk.relevant]
        score = sum(found / rank for found, rank in enumerate(ranks, 1)) / max(len(ranks), 1)
        reason = f"{len(ranks)} of {count(len(chunks), 'chunk')} relevant"
        reason += f", at rank {', '.join(map(str, ranks))}" if ranks else ""
        return ScorerResult(score, reason=reason, details={"chunks": to_builtins(chunks)})


def _each_once(reply: Claims) -> None:
    """A model that is stuck in a loop repeats one claim, which would outvote the others."""
    texts = [claim.claim.strip() for claim in reply.claims]
    if not all(texts) or "<text>" in texts or len(set(texts)) < len(texts):
        raise BadReply("has an empty or repeated claim")


def _share_supported(claims: list[Claim]) -> ScorerResult:
    missing = [claim for claim in claims if not claim.supported]
    supported = len(claims) - len(missing)
    reason = f"the context supports {supported} of {count(len(claims), 'claim')}"
    reason += "".join(f"; not {quoted(c.claim, 160)} ({c.reason.strip()})" for c in missing[:3])
    details = {"claims": to_builtins(claims)}
    return ScorerResult(supported / len(claims), reason=reason, details=details)
