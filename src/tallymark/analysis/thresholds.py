"""Thresholds, as users write them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from tallymark.analysis.metrics import pooled, summarise
from tallymark.core.errors import UsageError, suggest
from tallymark.core.kinds import Thresholds
from tallymark.core.totals import Totals

_MEASURES = ("pass_rate", "avg_score")


class Threshold(Struct, frozen=True):
    """The least that one measure of a scorer, of `overall` or of `cases` may be."""

    subject: str
    measure: str
    minimum: float

    @property
    def metric(self) -> str:
        """The threshold's name, such as `overall.pass_rate`."""
        return f"{self.subject}.{self.measure}"

    def __str__(self) -> str:
        return f"{self.metric}={self.minimum:.12g}"

    def value(self, totals: Totals) -> float | None:
        """Return the measure, or `None` if there is no verdict behind it."""
        tallies = {**totals.scorers, "overall": pooled(totals), "cases": totals.cases}
        value: float | None = getattr(summarise("", tallies[self.subject]), self.measure)
        return value


def parse_thresholds(fail_under: Thresholds, scorers: Sequence[str]) -> list[Threshold]:
    """Read thresholds such as `overall.pass_rate=0.9`, for a run with these scorers."""
    return [_threshold(text, scorers) for text in threshold_texts(fail_under)]


def covers(fail_under: Thresholds, scorer: str) -> bool:
    """Tell whether a scorer's verdicts count towards any of the thresholds."""
    metrics = [_parts(text)[0] for text in threshold_texts(fail_under)]
    subjects = {m.removesuffix(f".{measure}") for m in metrics for measure in _MEASURES}
    return not subjects.isdisjoint({scorer, "overall", "cases"})


def threshold_texts(fail_under: Thresholds) -> list[str]:
    """Return thresholds as texts, each with a metric and a number, whatever the run's scorers."""
    texts: Any = () if fail_under is None else fail_under
    if isinstance(texts, Mapping):
        texts = [f"{metric}={minimum}" for metric, minimum in texts.items()]
    elif isinstance(texts, str) or not isinstance(texts, Iterable):
        texts = [texts]
    found = list(map(str, texts))
    for text in found:
        _parts(text)
    return found


def _parts(text: str) -> tuple[str, float]:
    metric, equals, number = text.rpartition("=")
    metric, number = metric.removesuffix(">").strip(), number.strip()
    try:
        minimum = float(number[:-1]) / 100 if number.endswith("%") else float(number)
    except ValueError:
        minimum = -1
    if not equals or not metric or not 0 <= minimum <= 1:
        raise UsageError(
            f"Cannot read the threshold {text!r}. Write a metric and a number from 0 to 1, "
            "such as overall.pass_rate=0.9, or a percentage."
        )
    return metric, minimum


def _threshold(text: str, scorers: Sequence[str]) -> Threshold:
    metric, minimum = _parts(text)
    subjects = [*scorers, "overall", "cases"]
    known = {subject: (subject, "pass_rate") for subject in subjects}
    known = {f"{s}.{measure}": (s, measure) for s in subjects for measure in _MEASURES} | known
    del known["cases.avg_score"]
    if metric not in known:
        raise UsageError(
            f"The threshold {text!r} names no metric of this run.{suggest(metric, known)} Use "
            f"overall.pass_rate, cases.pass_rate, or NAME or NAME.avg_score with one of: "
            f"{', '.join(scorers)}."
        )
    return Threshold(*known[metric], minimum)
