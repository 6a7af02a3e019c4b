"""How whatever a check returns or raises becomes a valid result."""

import math
from typing import Any

from tallymark.core.describing import describe_error
from tallymark.core.errors import ModelError
from tallymark.core.loop import raise_if_it_ends_the_run
from tallymark.core.records import PASS as PASS
from tallymark.core.records import ScorerResult
from tallymark.core.values import plain, quoted

FAIL = ScorerResult(0.0, False)


def fail(reason: str, details: dict[str, Any] | None = None) -> ScorerResult:
    """Return a score of 0 with its reason."""
    return ScorerResult(0.0, False, reason, details=details)


def reaches(score: float, threshold: float) -> bool:
    """Tell whether a score passes. The rounding of floats does not decide a tie."""
    return score >= threshold - 1e-12 and (score > 0 or threshold <= 0)


def error_result(error: BaseException) -> ScorerResult:
    """Return the error result for a check that raised."""
    raise_if_it_ends_the_run(error)
    message, traceback = describe_error(error)
    if isinstance(error, ModelError):  # its message says it all
        return ScorerResult.error(message.partition(": ")[2])
    return ScorerResult.error(message, {"traceback": traceback})


def valid_result(threshold: float, verdict: Any) -> ScorerResult:
    """Turn whatever a check returned into a valid result."""
    if isinstance(verdict, ScorerResult):
        return _checked(verdict, threshold)
    if hasattr(verdict, "item"):  # a numpy scalar
        verdict = verdict.item()
    if isinstance(verdict, bool):
        return PASS if verdict else FAIL
    if not hasattr(verdict, "__float__"):
        return ScorerResult.error(
            f"the scorer returned {quoted(verdict)}; "
            "return a ScorerResult, a bool or a number from 0 to 1"
        )
    if not math.isfinite(number := float(verdict)):
        return ScorerResult.error(f"the scorer returned {number}, which is not a score")
    number = min(max(number, 0.0), 1.0)
    return ScorerResult(number, reaches(number, threshold))


def _checked(result: ScorerResult, threshold: float) -> ScorerResult:
    """Return the result with exactly the types that the store reads back."""
    reason = None if result.reason is None else str(result.reason)
    details = plain(result.details)
    if details is not None and not isinstance(details, dict):
        details = {"value": details}
    if result.errored or result.skipped:
        errored = bool(result.errored)
        return ScorerResult(None, False, reason, errored, not errored, details)
    score = result.score
    if score is None or not hasattr(score, "__float__") or not 0 <= score <= 1:
        return ScorerResult.error(f"the score must be a number from 0 to 1, not {score!r}", details)
    if result.passed not in (True, False):
        return ScorerResult.error(f"passed must be True or False, not {result.passed!r}", details)
    passed = reaches(score, threshold) if result.by_threshold else result.passed
    return ScorerResult(float(score), bool(passed), reason, details=details)
