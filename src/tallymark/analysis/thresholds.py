"""Thresholds and ceilings, as users write them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from tallymark.analysis.slices import Slice
from tallymark.core.errors import UsageError, suggest
from tallymark.core.kinds import Thresholds
from tallymark.core.records import Case, CaseResult

_MEASURES = ("pass_rate", "avg_score")
_CEILING = r"(latency_ms|cost)\.(mean|median|max|p(?:100|[1-9]\d?(?:\.\d+)?))"


class Threshold(Struct, frozen=True):
    """The least that a measure of verdicts may be, or the most that one of latency or cost may."""

    subject: str
    """A scorer's name, `overall`, `cases`, `latency_ms` or `cost`."""
    measure: str
    limit: float
    slice: Slice | None = None

    @property
    def is_ceiling(self) -> bool:
        """Whether `limit` is the most that is allowed."""
        return self.measure not in _MEASURES

    @property
    def metric(self) -> str:
        """The threshold's name, such as `overall.pass_rate` or `contains[refund].avg_score`."""
        return f"{self.subject}{f'[{self.slice.text}]' if self.slice else ''}.{self.measure}"

    def __str__(self) -> str:
        return f"{self.metric}{'<=' if self.is_ceiling else '='}{self.limit:.12g}"

    def holds(self, case: Case | CaseResult) -> bool:
        """Tell whether a case counts towards it."""
        return self.slice is None or self.slice.holds(case)


def parse_thresholds(fail_under: Thresholds, scorers: Sequence[str]) -> list[Threshold]:
    """Read thresholds such as `overall.pass_rate=0.9`, for a run with these scorers."""
    return [_threshold(text, scorers) for text in threshold_texts(fail_under)]


def check_slices(thresholds: Iterable[Threshold], cases: Iterable[Case | CaseResult]) -> None:
    """Refuse a threshold on a slice that has none of the cases."""
    empty, tags = [threshold for threshold in thresholds if threshold.slice], set[str]()
    for case in cases if empty else ():
        tags.update(case.tags if len(tags) < 1000 else ())
        if not (empty := [threshold for threshold in empty if not threshold.holds(case)]):
            return
    for chosen in filter(None, (threshold.slice for threshold in empty)):
        raise UsageError(
            f"No case is in the slice [{chosen.text}].{suggest(chosen.text, tags)} Write a tag, as "
            "in contains[refund]=0.9, or a field and its value, as in contains[tenant=acme]=0.9."
        )


def covers(fail_under: Thresholds, scorer: str, case: CaseResult) -> bool:
    """Tell whether a scorer's verdict on a case counts towards any of the thresholds."""
    subjects = (scorer, "overall", "cases")
    names = {*subjects, *(f"{subject}.{measure}" for subject in subjects for measure in _MEASURES)}
    parts = (_parts(text, [scorer]) for text in threshold_texts(fail_under))
    return any(name in names and (not part or part.holds(case)) for name, part, _ in parts)


def threshold_texts(fail_under: Thresholds) -> list[str]:
    """Return thresholds as texts, each with a metric and a number, whatever the run's scorers."""
    texts: Any = () if fail_under is None else fail_under
    if isinstance(texts, Mapping):
        texts = [f"{metric}={limit}" for metric, limit in texts.items()]
    elif isinstance(texts, str) or not isinstance(texts, Iterable):
        texts = [texts]
    found = list(map(str, texts))
    for text in found:
        _parts(text, ())
    return found


def _parts(text: str, scorers: Sequence[str]) -> tuple[str, Slice | None, float]:
    """Return a threshold's metric without its slice, the slice, and the limit."""
    metric, equals, number = (part.strip() for part in text.rpartition("="))
    sign, metric, chosen = metric[-1:], metric.rstrip("<>").strip(), None
    is_a_name = any("[" in name and metric.startswith(name) for name in scorers)
    if not is_a_name and (sliced := re.fullmatch(r"(?s)([^[]*)\[(.+)\]([^]]*)", metric)):
        metric, chosen = sliced[1].strip() + sliced[3].strip(), Slice(sliced[2].strip())
    try:
        limit = float(number[:-1]) / 100 if number.endswith("%") else float(number)
    except ValueError:
        limit = -1
    if re.fullmatch(_CEILING, metric):
        is_readable = sign != ">" and 0 <= limit < math.inf and not number.endswith("%")
    else:
        is_readable = sign != "<" and 0 <= limit <= 1
    if not (equals and metric and is_readable):
        raise UsageError(
            f"Cannot read the threshold {text!r}. Write a metric and a number from 0 to 1, "
            "such as overall.pass_rate=0.9, or a percentage; or a ceiling, such as "
            "latency_ms.p95<=2000 or cost.mean<=0.01, in quotes in a shell."
        )
    return metric, chosen, limit


def _threshold(text: str, scorers: Sequence[str]) -> Threshold:
    metric, chosen, limit = _parts(text, scorers)
    if ceiling := re.fullmatch(_CEILING, metric):
        return Threshold(ceiling[1], ceiling[2], limit, chosen)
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
    return Threshold(*known[metric], limit, chosen)
