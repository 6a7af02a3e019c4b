"""What is checked before any money is spent."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from tallymark.core.errors import DatasetError, UsageError, suggest
from tallymark.core.fields import ANY_FIELD, RECORDED, can_be_measured, spellings, spelt_out
from tallymark.core.records import CaseResult
from tallymark.core.values import is_empty, quoted
from tallymark.runs.engine.trials import Trial, sample_of
from tallymark.runs.options import DECLARED
from tallymark.scorers.base import Scorer, fields_read
from tallymark.scorers.sample import Sample

_PATIENCE = 10


def checked_keywords(
    keywords: dict[str, Any], scorers: Sequence[Scorer], parameters: Iterable[str] = ()
) -> dict[str, Any]:
    """Return the keywords for scorers, rejecting any that no scorer reads as a likely typo."""
    if not keywords:
        return keywords
    if "expected_output" in keywords:
        keywords["expected"] = keywords.pop("expected_output")
    options = [*DECLARED, *parameters]
    read = fields_read(scorers)
    for keyword in keywords:
        if keyword in DECLARED and not parameters:
            raise UsageError(f"This kind of run has no option {keyword!r}.")
        if keyword in ("input", "output"):
            raise UsageError(f"{keyword!r} cannot be a keyword; each case has its own.")
        # A scorer with **kwargs takes anything, but a near miss of an option is still a slip.
        if keyword not in read and (ANY_FIELD not in read or suggest(keyword, options, 0.85)):
            hint = suggest(keyword, [*options, *read])
            if owner := next((s for s in scorers if keyword in s.describe()["settings"]), None):
                hint = f" It is a setting: give it to the scorer {owner.name} when you make it."
            raise UsageError(f"No scorer reads the keyword {keyword!r}.{hint}")
    return {k: v for k, v in keywords.items() if k != "expected" or not is_empty(v)}


def check_fields(
    samples: Iterable[Sample], scorers: Sequence[Scorer], dataset: str, live: bool
) -> dict[str, str]:
    """Refuse a scorer whose required field no case has, or that can never score some case.

    Returns the fields that only a `live` agent can still supply, each with a scorer that needs it.
    """
    unseen = {field: scorer.name for scorer in scorers for field in scorer.requires}
    if live:
        unseen.pop("latency_ms", None)
    checking = [scorer for scorer in scorers if type(scorer).precheck is not Scorer.precheck]
    present: dict[str, None] = {}
    for sample in samples:
        if sample.case.fields.get("needs_review"):  # no scorer will see it
            continue
        if unseen:
            unseen = {
                field: name
                for field, name in unseen.items()
                if sample.get(field) is None or (live and field in RECORDED)
            }
            if len(present) < 50:
                present.update(dict.fromkeys(sample.case.to_item()))
        elif not checking:
            break
        for scorer in checking:
            try:
                if all(can_be_measured(f) or sample.get(f) is not None for f in scorer.requires):
                    scorer.precheck(sample)
            except ValueError as error:
                case = f"case {sample.case.id} ({quoted(sample.input, 40)})"
                raise DatasetError(f"{dataset}, {case}: for {scorer.name}, {error}") from None
    for field, name in unseen.items():
        if present and not (live and can_be_measured(field)):
            raise UsageError(
                f"The scorer {name} needs {spelt_out(field)}, and no case of {dataset} has "
                f"it; the cases have {', '.join(present)}.{suggest(field, present)} "
                "Add it, pass it as a keyword, or map its column with Dataset.load or --column. "
                "The agent's answer is named 'output', and the right one 'expected'."
            )
    return unseen if present else {}


class AgentFields:
    """Watches a run's first answers for the fields that only the agent can supply."""

    def __init__(
        self, needed: dict[str, str], trials: Iterable[Trial], keywords: dict[str, Any]
    ) -> None:
        self._needed, self._keywords = needed, keywords
        self._answers = 0
        # An answer that has the field takes longer to score, so later ones can overtake it.
        self._awaited = {(trial.index, trial.repeat) for trial in islice(trials, _PATIENCE)}

    def __call__(self, result: CaseResult) -> None:
        self._awaited.discard((result.index, result.repeat))
        if not self._needed or result.error is not None:
            return
        self._answers += 1
        sample = sample_of(result.case, result.output, result.measured, self._keywords)
        self._needed = {f: name for f, name in self._needed.items() if sample.get(f) is None}
        if self._needed and self._answers >= _PATIENCE and not self._awaited:
            (field, name), self._needed = next(iter(self._needed.items())), {}
            remedy = "Add it to the cases, or return it in an AgentResult."
            if "context" in spellings(field):
                remedy += " If a search tool returns it, name that tool in context_tools."
            if field in RECORDED:
                remedy = "Return it in an AgentResult: a dataset cannot say what an agent did."
            raise UsageError(
                f"The scorer {name} needs {spelt_out(field)}, and none of the agent's first "
                f"{_PATIENCE} answers had it. {remedy} If later answers will have it, resume "
                "the run."
            )
