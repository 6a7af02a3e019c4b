"""The conventions for a span's attributes.

Each has `MARKS`, the attributes that show it to be in use, and `read`, which returns `Facts`. A
span may follow several. Where they differ, the one that is listed first counts.
"""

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

DIALECTS = tuple(
    (dialect.MARKS, dialect.read)
    for dialect in (own, openllmetry, vercel, adk, genai, openinference, langfuse, mlflow)
)
