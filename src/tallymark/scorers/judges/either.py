"""Scorers that go by a rule of thumb, or ask a model."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tallymark.core.errors import UsageError
from tallymark.core.kinds import ModelLike
from tallymark.core.records import ScorerResult
from tallymark.core.values import as_text
from tallymark.scorers.base import PlannedCall, Scorer
from tallymark.scorers.judges.base import Judge
from tallymark.scorers.sample import Sample

_LONG = 20_000


@dataclass(frozen=True, kw_only=True)
class HeuristicOrJudge(Judge):
    """`mode` is `heuristic` or `llm`. Without one it is `usual_mode`, or `llm` if one is given."""

    usual_mode: ClassVar[str] = "llm"

    mode: str | None = None
    llm: ModelLike | None = None
    threshold: float = 0.5
    prompt_template: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        self._keep(mode=self.mode or (self.usual_mode if self.llm is None else "llm"))
        if self.mode not in ("heuristic", "llm"):
            raise UsageError(f'mode must be "heuristic" or "llm", not {self.mode!r}.')
        super().__post_init__()

    def planned_calls(self) -> Sequence[PlannedCall]:
        try:
            return super().planned_calls() if self.mode == "llm" else ()
        except UsageError as error:
            raise UsageError(
                f'{error} To have {self.name} count words, with no model, give it mode="heuristic".'
            ) from None

    async def check(self, sample: Sample) -> ScorerResult:
        if self.mode == "llm":
            return await super().check(sample)
        if sum(len(as_text(sample.get(name))) for name in (*self.shows, "output")) > _LONG:
            return await asyncio.to_thread(self.estimate, sample)
        return self.estimate(sample)

    def estimate(self, sample: Sample) -> ScorerResult:
        """Return the verdict of the rule of thumb."""
        raise NotImplementedError

    def __tallymark_settings__(self) -> dict[str, Any]:
        if self.mode == "llm":
            return super().__tallymark_settings__()
        return Scorer.__tallymark_settings__(self)
