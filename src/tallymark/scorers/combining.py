"""Scorers made of other scorers. An error in any part is an error of the whole."""

from collections.abc import Mapping, Sequence
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.kinds import ScorerLike
from tallymark.core.loop import together
from tallymark.core.records import ScorerResult
from tallymark.core.settings import non_negative, proportion
from tallymark.core.totals import SKIPPED_PARTS
from tallymark.core.values import shorten
from tallymark.scorers.base import Scorer, apply, apply_any, is_async
from tallymark.scorers.resolving import resolve
from tallymark.scorers.sample import Sample


class Combination(Scorer):
    """Applies its parts, and joins the verdicts of those that did not skip."""

    def __init__(self, parts: Sequence[Any], name: str) -> None:
        if not parts:
            raise UsageError(f"{name} needs scorers to combine.")
        self.parts, self.name = tuple(map(resolve, parts)), name
        self._all_inline = all(part.inline and not is_async(part) for part in self.parts)

    async def check(self, sample: Sample) -> ScorerResult:
        if self._all_inline:
            results = [apply(part, sample) for part in self.parts]
        else:
            results = await together(self.ask(seat, sample) for seat in range(len(self.parts)))
        parts = [
            {"name": self.label(seat), "score": r.score, "outcome": r.outcome, "reason": r.reason}
            for seat, r in enumerate(results)
        ]
        for seat, result in enumerate(results):
            if result.errored:
                details = {**(result.details or {}), "parts": parts}
                return ScorerResult.error(f"{self.label(seat)}: {result.reason}", details)
        judged = {seat: result for seat, result in enumerate(results) if not result.skipped}
        skipped = [
            seat
            for seat, result in enumerate(results)
            if (result.skipped and not result.had_no_expectation)
            or SKIPPED_PARTS in (result.details or ())
        ]
        if not judged:
            return results[skipped[0] if skipped else 0]
        details = {"parts": parts, SKIPPED_PARTS: list(map(self.label, skipped))}
        return self.join(judged, details if skipped else {"parts": parts})

    async def ask(self, seat: int, sample: Sample) -> ScorerResult:
        """Return one part's result."""
        return await apply_any(self.parts[seat], sample)

    def label(self, seat: int) -> str:
        """Return what a part is called in reasons."""
        return self.parts[seat].name

    def join(self, judged: dict[int, ScorerResult], details: dict[str, Any]) -> ScorerResult:
        """Return the whole's verdict, given each part's by its place."""
        raise NotImplementedError

    def _failures(self, judged: dict[int, ScorerResult]) -> str | None:
        reasons = [
            self.label(seat) + (f": {shorten(result.reason, 200)}" if result.reason else " failed")
            for seat, result in judged.items()
            if not result.passed
        ]
        return "; ".join(reasons) or None

    def __tallymark_settings__(self) -> dict[str, Any]:
        settings = {"parts": self.parts, "threshold": vars(self).get("threshold")}
        return {"name": self.name, "type": type(self).__name__, "settings": settings}


class AllOf(Combination):
    """Passes if every part does. Its score is their lowest.

    Args:
        *scorers: Its parts: names, scorers or functions.
        name: Its name in results and in thresholds.
    """

    def __init__(self, *scorers: ScorerLike, name: str = "all_of") -> None:
        first = scorers[0] if len(scorers) == 1 else None
        super().__init__(first if isinstance(first, list | tuple) else scorers, name)

    def join(self, judged: dict[int, ScorerResult], details: dict[str, Any]) -> ScorerResult:
        score = min(result.score or 0.0 for result in judged.values())
        return ScorerResult(score, all(judged.values()), self._failures(judged), details=details)


class Weighted(Combination):
    """The weighted mean of its parts' scores.

    Args:
        scorers: `{scorer: weight}`, or a list of such pairs.
        threshold: The score, from 0 to 1, at which a case passes.
        name: Its name in results and in thresholds.
    """

    def __init__(
        self,
        scorers: Mapping[Any, float] | Sequence[tuple[Any, float]],
        threshold: float = 0.5,
        *,
        name: str = "weighted",
    ) -> None:
        pairs = list(scorers.items() if isinstance(scorers, Mapping) else scorers)
        if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            raise UsageError('Give each scorer its weight, as in {"contains": 2, "rouge": 1}.')
        self.weights = [non_negative("a weight", weight) for _, weight in pairs]
        if not all(0 < weight < float("inf") for weight in self.weights):
            raise UsageError(f"Each weight must be more than 0, not {self.weights}.")
        self.threshold = proportion("threshold", threshold)
        super().__init__([scorer for scorer, _ in pairs], name)

    def join(self, judged: dict[int, ScorerResult], details: dict[str, Any]) -> ScorerResult:
        total = sum(self.weights[seat] * (result.score or 0.0) for seat, result in judged.items())
        score = round(total / sum(self.weights[seat] for seat in judged), 12)
        reason = self._failures(judged) or "every part passed by its own threshold"
        return ScorerResult(score, reason=reason, details=details)

    def __tallymark_settings__(self) -> dict[str, Any]:
        description = super().__tallymark_settings__()
        description["settings"]["weights"] = self.weights
        return description


class Not(Combination):
    """Passes if its part fails. Its score is 1 less the part's.

    Args:
        scorer: Its part: a name, a scorer or a function.
        name: Its name in results; by default, `not_` and its part's.
    """

    def __init__(self, scorer: ScorerLike, *, name: str | None = None) -> None:
        part = resolve(scorer)
        super().__init__([part], name or f"not_{part.name}")

    def join(self, judged: dict[int, ScorerResult], details: dict[str, Any]) -> ScorerResult:
        result = judged[0]
        why = f": {result.reason}" if result.reason else ""
        reason = f"{self.label(0)} {result.outcome}{why}"
        return ScorerResult(1 - (result.score or 0.0), not result.passed, reason, details=details)
