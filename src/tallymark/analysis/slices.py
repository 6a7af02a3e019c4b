"""Some of a run's cases: those with a tag, or with a value in a field."""

from collections.abc import Hashable
from typing import Any

from msgspec import Struct

from tallymark.analysis.metrics import MetricSummary, scorer_metrics
from tallymark.core.errors import UsageError, suggest
from tallymark.core.fields import field_name
from tallymark.core.records import Case, CaseResult
from tallymark.core.totals import Counter
from tallymark.core.values import as_text, composed, is_blank
from tallymark.store.runs import StoredRun


class Slice(Struct, frozen=True):
    """The cases that `refund` or `tenant=acme` stands for, in a threshold."""

    text: str

    def holds(self, case: Case | CaseResult) -> bool:
        """Tell whether a case is one of them."""
        if self.text in case.tags:
            return True
        field, equals, wanted = self.text.partition("=")
        values = values_of(case, field.strip()) if equals else ()
        return any(composed(as_text(value)).strip() == composed(wanted).strip() for value in values)


def values_of(case: Case | CaseResult, field: str) -> list[Any]:
    """Return a case's value in a field or a key of its input; or each item, if it is a list."""
    if field in ("tag", "tags"):
        return list(case.tags)
    value = case.fields.get(field, case.fields.get(field_name(field)))
    if value is None and isinstance(case.input, dict):
        value = case.input.get(field)
    if value is None and field in ("input", "expected"):
        value = getattr(case, field)
    return [one for one in (value if isinstance(value, list) else [value]) if not is_blank(one)]


def metrics_by(run: StoredRun, field: str) -> dict[Any, dict[str, MetricSummary]]:
    """Return each scorer's rates for each value of a field. `None` has the cases with no value."""
    counters: dict[Any, Counter] = {}
    known: set[str] = set()
    for result in run.results():
        values = [
            one if isinstance(one, Hashable) else as_text(one) for one in values_of(result, field)
        ]
        known.update(() if values else result.fields)
        for value in dict.fromkeys(values or [None]):
            if value not in counters:
                counters[value] = run.counter()
            counters[value].add((result,))
    if list(counters) == [None] and field not in ("tag", "tags"):
        listed = ", ".join(sorted(known)[:30]) or "none"
        raise UsageError(
            f"No case has the field {field!r}.{suggest(field, known)} Their fields are: {listed}."
        )

    def place(value: Any) -> tuple[bool, bool, Any]:
        return value is None, isinstance(value, str), value or 0

    return {value: scorer_metrics(counters[value].close()) for value in sorted(counters, key=place)}


def metrics_by_tag(run: StoredRun) -> dict[str, dict[str, MetricSummary]]:
    """Return each scorer's rates over the cases of each tag."""
    return {tag: rates for tag, rates in metrics_by(run, "tags").items() if tag is not None}
