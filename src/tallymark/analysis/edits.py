"""What makes a case the same case in two runs: its input, and all that scorers read of it."""

from collections.abc import Callable
from functools import cache
from hashlib import blake2b
from typing import Any

from tallymark.core.fields import ANY_FIELD, MEASURED, RECORDED, is_expectation
from tallymark.core.records import CaseResult
from tallymark.core.run import COLLECTED, RunSpec
from tallymark.core.values import composed, encode_sorted, is_blank

DIGEST = "case_digest"
"""The one field of a case that was exported without its texts."""
_LIVE_KINDS = ("evaluate", "simulate", COLLECTED)


def is_live(spec: RunSpec) -> bool:
    """Tell whether a run called an agent, so that its dataset holds no part of an answer."""
    return spec.kind in _LIVE_KINDS


def case_digester(spec: RunSpec, live: bool) -> Callable[[CaseResult], str | None]:
    """Return the function that hashes a case as the scorers of this run see it.

    It gives `None` for a result that does not say what its case was.
    """
    read = set(spec.fields_read)
    of_an_answer = {"id", "output", *(RECORDED if live else MEASURED)}

    @cache
    def counts(name: str) -> bool:
        is_read = name in read or (ANY_FIELD in read and not name.startswith("recorded_"))
        return is_expectation(name) or (is_read and name not in of_an_answer)

    def digest(result: CaseResult) -> str | None:
        input, expected, fields = result.input, result.expected, result.fields
        if input is None or result.error is not None:
            return fields.get(DIGEST)
        more: Any = fields and {k: v for k, v in fields.items() if counts(k) and not is_blank(v)}
        if "tags" in read:
            more = [more, sorted(result.tags)]
        text = composed(encode_sorted((input, expected, more)).decode())
        return blake2b(text.encode(), digest_size=6).hexdigest()

    return digest
