"""A benchmark's scorer: one of ours or one that scores a row, held to the benchmark's mark."""

import inspect
from asyncio import to_thread
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from tallymark.core.fields import OWN_FIELD, field_name
from tallymark.core.loop import is_coroutine_callable
from tallymark.core.records import Case, ScorerResult
from tallymark.core.settings import proportion
from tallymark.core.values import fresh
from tallymark.identity.hashing import fingerprint
from tallymark.scorers.base import Scorer, apply_any
from tallymark.scorers.resolving import resolve_all
from tallymark.scorers.results import reaches
from tallymark.scorers.sample import Sample


class Row(dict[str, Any]):
    """A row's columns, as keys and as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the row has no column {name!r}") from None


def row_of(case: Case) -> Row:
    """Return a case under the names that benchmarks use, and under its own."""
    reference = {} if case.expected is None else {"reference": case.expected}
    return Row(case.to_item() | {"content": case.input} | reference)


def column(row: Row, name: str) -> Any:
    """Return a column by the name that its file gave it, though the dataset has renamed it."""
    keys = (f"original_{name}", name, OWN_FIELD.get(name, name))
    return next((row[key] for key in keys if key in row), None)


class RowScorer(Scorer):
    """An object whose `score(row)` returns a score and its feedback."""

    def __init__(self, scorer: Any) -> None:
        self._scorer, self.name = scorer, field_name(type(scorer).__name__.strip("_"))
        given = inspect.signature(type(scorer).__init__).parameters
        kept = getattr(scorer, "__dict__", {}).items()
        self._settings = {key: value for key, value in kept if key.lstrip("_") in given}

    async def check(self, sample: Sample) -> ScorerResult:
        row, method = Row(fresh({**row_of(sample.case), **sample.measured})), self._scorer.score
        row["output"] = sample.output
        given = method(row) if is_coroutine_callable(method) else await to_thread(method, row)
        given = await given if inspect.isawaitable(given) else given
        score, feedback = given if isinstance(given, tuple) else (given, None)
        return ScorerResult(score, reason=feedback or None)

    def __tallymark_settings__(self) -> dict[str, Any]:
        code = fingerprint(type(self._scorer))
        return {"name": self.name, "type": "row", "settings": self._settings, "code": code}


class AtMark(Scorer):
    """Wraps a scorer so that it passes at `pass_threshold` instead of its own threshold."""

    def __init__(self, scorer: Any, pass_threshold: float) -> None:
        scores_rows = hasattr(scorer, "score") and not isinstance(scorer, Scorer | type)
        self.parts = tuple(resolve_all([RowScorer(scorer) if scores_rows else scorer]))
        self.name, self.threshold = self.parts[0].name, proportion("pass_threshold", pass_threshold)

    def known_wrong_cases(self) -> Sequence[dict[str, Any]]:
        return self.parts[0].known_wrong_cases()

    async def check(self, sample: Sample) -> ScorerResult:
        verdict = await apply_any(self.parts[0], sample)
        if verdict.score is None:
            return verdict
        is_vetoed = not verdict.passed and reaches(verdict.score, self.parts[0].threshold)
        return replace(verdict, passed=reaches(verdict.score, self.threshold) and not is_vetoed)

    def __tallymark_settings__(self) -> dict[str, Any]:
        inner = self.parts[0].__tallymark_settings__()
        return inner | {"settings": inner["settings"] | {"pass_threshold": self.threshold}}
