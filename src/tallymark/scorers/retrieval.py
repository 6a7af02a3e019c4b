"""Scorers of a ranked list of document ids against the relevant ones."""

import math
from dataclasses import dataclass
from typing import Any

from tallymark.core.records import ScorerResult
from tallymark.core.settings import non_negative, positive_int, proportion
from tallymark.core.values import as_text, count, part, plain, quoted
from tallymark.scorers.base import Scorer
from tallymark.scorers.expected import as_list, parsed
from tallymark.scorers.sample import Sample

_ID_KEYS = ("id", "doc_id", "document_id")


@dataclass(frozen=True)
class _Ranking(Scorer):
    """Looks at the first `k` ids, or at all of them."""

    k: int | None = None
    threshold: float = 0.5
    requires = ("relevant_ids|expected",)
    reads = ("retrieved_ids", "context")
    inline = True

    def __post_init__(self) -> None:
        proportion("threshold", self.threshold)
        if self.k is not None:
            positive_int("k", self.k)

    def precheck(self, sample: Sample) -> None:
        _relevant(sample)

    def check(self, sample: Sample) -> ScorerResult:
        relevant = _relevant(sample)
        if not relevant:
            return ScorerResult.not_applicable("no document is relevant")
        if (ids := _retrieved(sample)) is None:
            return ScorerResult.error(
                "no ids were reported: return a list of them, or an AgentResult with "
                "retrieved_ids, or with a context whose chunks have an id"
            )
        left = dict(relevant)
        gains = [left.pop(id, 0.0) for id in ids[: self.k]]  # a document counts once
        found = f"found {len(relevant) - len(left)} of {count(len(relevant), 'relevant id')}"
        missed = f"; not {', '.join(map(quoted, list(left)[:5]))}" if left else ""
        score = min(self.measure(gains, sorted(relevant.values(), reverse=True)), 1.0)
        return ScorerResult(score, reason=f"{found} in the first {len(gains)}{missed}")

    def measure(self, gains: list[float], best: list[float]) -> float:
        raise NotImplementedError


@dataclass(frozen=True)
class RecallAtK(_Ranking):
    """The share of the relevant documents that were retrieved.

    Args:
        k: How many of the retrieved documents count; by default, all.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
    """

    name: str = "recall_at_k"

    def measure(self, gains: list[float], best: list[float]) -> float:
        return sum(map(bool, gains)) / len(best)


@dataclass(frozen=True)
class PrecisionAtK(_Ranking):
    """The share of the `k` places that hold a relevant document.

    Args:
        k: How many of the retrieved documents count; by default, all.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
    """

    name: str = "precision_at_k"

    def measure(self, gains: list[float], best: list[float]) -> float:
        return sum(map(bool, gains)) / (self.k or len(gains) or 1)


@dataclass(frozen=True)
class MRR(_Ranking):
    """1 over the rank of the first relevant document; its average is the mean reciprocal rank.

    Args:
        k: How many of the retrieved documents count; by default, all.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
    """

    name: str = "mrr"

    def measure(self, gains: list[float], best: list[float]) -> float:
        return next((1 / rank for rank, gain in enumerate(gains, 1) if gain), 0.0)


@dataclass(frozen=True)
class NDCGAtK(_Ranking):
    """The gains, each divided by the log of its rank, as a share of the best possible.

    Args:
        k: How many of the retrieved documents count; by default, all.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
    """

    name: str = "ndcg_at_k"

    def measure(self, gains: list[float], best: list[float]) -> float:
        return _discounted(gains) / _discounted(best[: self.k])


def _discounted(gains: list[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))


def _relevant(sample: Sample) -> dict[str, float]:
    """Return each relevant id with its gain."""
    given = sample.get("relevant_ids|expected")
    if isinstance(given, str) and isinstance(parsed(given), list | dict):
        given = parsed(given)
    items = given if isinstance(given, list | tuple | set) else [given]
    gains: dict[str, Any] = {}
    for item in items:
        if isinstance(item, dict) and part(item, *_ID_KEYS, "metadata") is None:
            gains |= {str(id): gain for id, gain in item.items()}
        else:
            gain = part(item, "relevance", "gain", "grade")
            gains[_id(item)] = 1 if gain is None else gain
    checked = {id: non_negative(f"the gain of {id!r}", gain) for id, gain in gains.items()}
    return {id: gain for id, gain in checked.items() if gain}


def _retrieved(sample: Sample) -> list[str] | None:
    ids = sample.get("retrieved_ids")
    if ids is None:
        # With a live agent, the case's own context is the ideal one and says nothing of the agent.
        reported = sample.measured.get("context")
        context = reported if sample.is_live else sample.get("retrieval_context")
        has_ids = isinstance(context, list) and all(_own_id(chunk) is not None for chunk in context)
        ids = context if has_ids else as_list(plain(sample.output))
    if ids is None:
        return None
    listed = as_list(ids)
    return [_id(item) for item in ([ids] if listed is None else listed)]


def _own_id(document: Any) -> Any:
    own = part(document, *_ID_KEYS)
    return part(part(document, "metadata"), *_ID_KEYS) if own is None else own


def _id(item: Any) -> str:
    if isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[1], float):
        item = item[0]  # a document with its score
    id = _own_id(item) if isinstance(item, dict) else item
    if id is None or isinstance(id, list | tuple | dict):
        raise ValueError(f"{quoted(item)} is not an id, or a document with one")
    return as_text(int(id) if isinstance(id, float) and id.is_integer() else id).strip()
