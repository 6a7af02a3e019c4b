"""Takes secrets out of a trial's result once it is scored, and puts them back to score it again."""

import re
from collections.abc import Callable, Iterator, Sequence
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace

from tallymark.core.records import CaseResult
from tallymark.core.secrets import HIDDEN, MARK, hide_secrets, known_secrets, secrets_in
from tallymark.core.values import as_text, encode, encode_each, map_texts

REDACTED = "redacted "
"""Among what is `hidden` of a result, comes before a part that was changed for privacy."""
_FRAGMENT = 8


def encoded_without_secrets(results: Sequence[CaseResult]) -> Iterator[tuple[CaseResult, bytes]]:
    """Return each result, and its JSON, with a mark in place of each real key or password."""
    records = encode_each(results)
    if secrets_in(b"\n".join(records)):
        results = list(map(_without_secrets, results))
        records = encode_each(results)
    return zip(results, records, strict=True)


def _without_secrets(result: CaseResult) -> CaseResult:
    if not (secrets := secrets_in(result)):
        return result
    # A reason or an error may quote only a piece of the output, and so only a piece of a secret.
    pieces = {s[n : n + _FRAGMENT].lower() for s in secrets for n in range(len(s) - _FRAGMENT + 1)}

    def hide(value: Any) -> Any:
        return hide_secrets(value, secrets)

    def hide_pieces(value: Any) -> Any:
        return map_texts(hide(value), lambda text: _without_pieces(text, pieces))

    result = with_remarks_changed(_with_content_changed(result, hide), hide_pieces)
    result.reruns = tuple(map(_without_secrets, result.reruns))
    result.hidden = sorted({*result.hidden, *map(_label, secrets.items())})
    return result


def _label(named: tuple[str, str]) -> str:
    """Return a secret's name and a 12-bit checksum of its value.

    The checksum is enough to notice a changed secret, and too short to help guess it.
    """
    secret, name = named
    return f"{name} {blake2b(encode(secret)).hexdigest()[:3]}"


def with_secrets(result: CaseResult) -> CaseResult:
    """Put back each hidden secret that its environment variable still holds."""
    if not result.hidden:
        return result
    known = (named for named in known_secrets().items() if _label(named) in result.hidden)
    values = {name: secret for secret, name in known if name.isupper()}

    def show(text: str) -> str:
        return re.sub(MARK, lambda mark: values.get(mark[1], mark[0]), text)

    return _with_content_changed(result, lambda value: map_texts(value, show))


def altered_parts(result: CaseResult) -> set[str]:
    """Name the parts of a stored result, such as `output`, that are not as they were given."""
    parts = {"output": result.output, "expected": result.expected, **result.measured}
    marked = {name for name in parts if result.hidden and re.search(MARK, as_text(parts[name]))}
    return marked | {name.removeprefix(REDACTED) for name in result.hidden if REDACTED in name}


def with_remarks_changed(result: CaseResult, change: Callable[[Any], Any]) -> CaseResult:
    """Return a result with its error, reasons and details passed through a function."""
    scores = {
        name: replace(verdict, reason=change(verdict.reason), details=change(verdict.details))
        for name, verdict in result.scores.items()
    }
    error, traceback = change(result.error), change(result.traceback)
    return replace(result, scores=scores, error=error, traceback=traceback)


def _with_content_changed(result: CaseResult, change: Callable[[Any], Any]) -> CaseResult:
    names = ("id", "input", "expected", "output", "fields", "measured")
    changed = {name: change(getattr(result, name)) for name in names}
    return replace(result, tags=tuple(change(result.tags)), **changed)


def _without_pieces(text: str, pieces: set[str]) -> str:
    kept, end = [], -1
    for start in range(len(text) - _FRAGMENT + 1):
        if text[start : start + _FRAGMENT].lower() in pieces:
            if start > end:
                kept += [text[max(end, 0) : start], HIDDEN]
            end = start + _FRAGMENT
    return "".join(kept) + text[max(end, 0) :]
