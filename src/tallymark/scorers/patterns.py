"""Users' regular expressions, searched with a limit on time."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tallymark.core.errors import UsageError
from tallymark.core.values import composed, quoted

_SECONDS = 1.0
_SECONDS_PER_CHARACTER = 1e-6
_FLAGS = ("ASCII", "DOTALL", "IGNORECASE", "MULTILINE", "VERBOSE")


def check_pattern(pattern: Any) -> re.Pattern[str]:
    """Return a pattern compiled, or raise `UsageError` if Python's `re` would not take it."""
    if pattern == "":
        raise UsageError("regex_match needs a pattern that is not empty.")
    try:
        return re.compile(composed(pattern) if isinstance(pattern, str) else pattern)
    except (re.error, TypeError, OverflowError) as error:
        raise UsageError(f"{quoted(pattern)} is not a regular expression: {error}.") from None


def matches(pattern: str | re.Pattern[str], texts: Sequence[str]) -> bool:
    """Tell whether a pattern matches anywhere in any text. One that takes too long raises.

    The search lets other threads run, and so belongs in a scorer that is not `inline`.
    """
    pattern = re.compile(pattern)
    search = _interruptible(pattern).search
    for text in texts:
        seconds = _SECONDS + _SECONDS_PER_CHARACTER * len(text)
        try:
            if search(text, timeout=seconds, concurrent=True):
                return True
        except TimeoutError:
            raise TimeoutError(
                f"/{pattern.pattern}/ gave no result in {seconds:.0f} s. Rewrite it so that no "
                "repeated part is inside another, as in (a+)+"
            ) from None
    return False


@lru_cache(maxsize=1024)
def _interruptible(pattern: re.Pattern[str]) -> Any:
    import regex  # a search by `re` can be neither timed out nor interrupted

    flags = sum(getattr(regex, name) for name in _FLAGS if pattern.flags & getattr(re, name))
    return regex.compile(pattern.pattern, flags | regex.V0)
