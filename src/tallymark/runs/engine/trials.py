"""The records that carry a trial, which is one run of one case, through the engine."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from tallymark.core.hiding import altered_parts
from tallymark.core.records import Case, CaseResult, Measured
from tallymark.core.scope import TrialContext
from tallymark.core.usage import ModelCall
from tallymark.core.values import is_opaque, is_plain, plain
from tallymark.scorers.sample import Sample


class Trial(Struct, gc=False):
    """One attempt at one case. The output and valid verdicts of an `earlier` result are reused."""

    case: Case
    index: int
    repeat: int = 0
    earlier: CaseResult | None = None
    spent: Sequence[ModelCall] = ()
    """The model calls of an earlier failed attempt, which still count towards the cost."""
    asked: str | None = None
    """What the agent is given, if that is not the case's input as it is."""


class TrialProgress:
    """Where a trial has got to, for whoever enforces its deadline."""

    __slots__ = ("context", "deadline", "result")

    context: TrialContext

    def __init__(self) -> None:
        self.deadline = math.inf
        self.result: CaseResult | None = None
        """Set once the agent has answered."""


def sample_of(
    case: Case, output: Any, measured: Mapping[str, Any], keywords: Mapping[str, Any]
) -> Sample:
    """Return what scorers see of a trial."""
    expected = keywords.get("expected") if case.expected is None else case.expected
    return Sample(case.input, output, expected, case, keywords, measured)


def can_reuse(result: CaseResult) -> bool:
    """Tell whether to score a stored output again, instead of asking the agent for a new one.

    The agent is asked again if it raised, or if its output was not stored intact. An output that a
    scorer failed is always reused.
    """
    failed = any(verdict.outcome == "failed" for verdict in result.scores.values())
    is_whole = "output_type" not in result.measured and not altered_parts(result)
    return result.error is None and (failed or is_whole)


def result_of(trial: Trial, output: Any, measured: Measured) -> CaseResult:
    """Return the result of a trial that has been answered, and not yet scored."""
    case = trial.case
    data = output
    if type(output) is not str:
        if not is_opaque(output):
            data = plain(output)
        elif type(output).__repr__ is object.__repr__:  # type: ignore[comparison-overlap]
            data = None
        else:  # for people to read, and never for a scorer
            data, measured["output_is_repr"] = repr(output), True
        if not is_plain(output):
            measured["output_type"] = type(output).__name__
    return CaseResult(
        case.id,
        trial.index,
        case.input,
        case.expected,
        data,
        None,
        {},
        trial.repeat,
        case.tags,
        case.fields,
        measured,
    )
