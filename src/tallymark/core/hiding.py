"""Takes secrets out of a trial's result once it is scored, and puts them back to score it again."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from tallymark.core.records import CaseResult
from tallymark.core.secrets import HIDDEN, MARK, hide_secrets, known_secrets, secrets_in
from tallymark.core.values import as_text, map_texts

REDACTED = "redacted"
"""Among what is `hidden` of a result, says that the user's `redact` has changed its output."""
_FRAGMENT = 8


def without_secrets(result: CaseResult) -> CaseResult:
    """Return a result with a mark in place of each real key or password in it."""
    if not (secrets := secrets_in(result)):
        return result
    # A reason or an error may quote only a piece of the output, and so only a piece of a secret.
    pieces = {s[n : n + _FRAGMENT].lower() for s in secrets for n in range(len(s) - _FRAGMENT + 1)}

    def hide(value: Any) -> Any:
        return hide_secrets(value, secrets)

    def hide_pieces(value: Any) -> Any:
        return map_texts(hide(value), lambda text: _without_pieces(text, pieces))

    result = with_remarks_changed(_with_content_changed(result, hide), hide_pieces)
    result.hidden = sorted({*result.hidden, *secrets.values()})
    return result


def with_secrets(result: CaseResult) -> CaseResult:
    """Undo `without_secrets` as far as the environment allows.

    What is returned has something `hidden` only if its output is still not the agent's own.
    """
    if not result.hidden:
        return result
    values = {name: secret for secret, name in known_secrets().items() if name.isupper()}
    values = {name: values[name] for name in result.hidden if name in values}

    def show(text: str) -> str:
        return re.sub(MARK, lambda mark: values.get(mark[1], mark[0]), text)

    result = _with_content_changed(result, lambda value: map_texts(value, show))
    left = {REDACTED, *re.findall(MARK, as_text(result.output))}
    result.hidden = [name for name in result.hidden if name in left]
    return result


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
