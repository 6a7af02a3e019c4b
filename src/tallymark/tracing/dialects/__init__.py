"""The conventions for a span's attributes.

Each has `MARKS`, the attributes that show it to be in use, and `read`, which returns `Facts`. A
span may follow several. Where they differ, the one that is listed first counts.
"""

from collections.abc import Callable
from functools import lru_cache

from tallymark.tracing.attributes import Attributes, Facts
from tallymark.tracing.dialects import (
    adk,
    genai,
    langfuse,
    mlflow,
    openinference,
    openllmetry,
    own,
    vercel,
)

_DIALECTS = (own, openllmetry, vercel, adk, genai, openinference, langfuse, mlflow)
_MARKS = frozenset(mark for dialect in _DIALECTS for mark in dialect.MARKS)


def readers_for(attributes: Attributes) -> list[Callable[[Attributes], Facts]]:
    """Return the readers of the conventions that a span follows."""
    return _readers(_MARKS.intersection(attributes))


@lru_cache(maxsize=256)
def _readers(marks: frozenset[str]) -> list[Callable[[Attributes], Facts]]:
    return [dialect.read for dialect in _DIALECTS if not marks.isdisjoint(dialect.MARKS)]
