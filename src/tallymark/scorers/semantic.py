"""The scorer of how near the output is to the expected text in meaning."""

import math
import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tallymark.core.records import ScorerResult
from tallymark.core.settings import positive_int, proportion
from tallymark.models.embeddings import Embedder, Vector, as_embedder
from tallymark.scorers.base import PlannedCall, Scorer
from tallymark.scorers.expected import NO_TEXT, references, text_in, without_echo
from tallymark.scorers.results import fail
from tallymark.scorers.sample import Sample


@dataclass(frozen=True)
class SemanticSimilarity(Scorer):
    """The cosine of the embeddings of the output and the nearest expected text, from 0 to 1.

    Args:
        embedder: A model on the Hugging Face hub or in a folder, `"provider:model"`, an
            `LLMClient`, or a function or object that embeds a list of texts. The default is a small
            English model.
        threshold: The score, from 0 to 1, at which a case passes.
        chunk_size: The bytes in each piece of a long text.
        name: Its name in results and in thresholds.
    """

    embedder: Any = None
    threshold: float = 0.7
    _: KW_ONLY
    chunk_size: int | None = None
    name: str = "semantic_similarity"
    requires = ("expected",)

    def __post_init__(self) -> None:
        proportion("threshold", self.threshold)
        size = None if self.chunk_size is None else positive_int("chunk_size", self.chunk_size)
        object.__setattr__(self, "embedder", as_embedder(self.embedder, size))

    def prepare(self) -> None:
        self.embedder.load()

    def planned_calls(self) -> Sequence[PlannedCall]:
        client = self.embedder.client
        return [PlannedCall(client, "embeddings")] if client else []

    async def check(self, sample: Sample) -> ScorerResult:
        if not (texts := references(sample)):
            return NO_TEXT
        if not (said := text_in(without_echo(sample))).strip():
            return fail("the output is empty")
        embedder: Embedder = self.embedder
        output, *others = await embedder.embed([said, *texts])
        cosine = round(max(_cosine(output, other) for other in others), 6)
        return ScorerResult(min(max(cosine, 0.0), 1.0), reason=f"the cosine is {cosine:.3f}")

    def __tallymark_settings__(self) -> dict[str, Any]:
        description = super().__tallymark_settings__()
        description["settings"]["embedder"] = self.embedder.description
        return description


def _cosine(a: Vector, b: Vector) -> float:
    size = math.hypot(*a) * math.hypot(*b)
    if len(a) != len(b) or not 0 < size < math.inf:
        raise ValueError("the embedder gave vectors that are zero, not finite, or of two sizes")
    return float(sum(map(operator.mul, a, b))) / size
