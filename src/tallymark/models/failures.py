"""What a provider's refusal means: wait, give up on this call, or stop the run."""

import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from msgspec import Struct

from tallymark.core.secrets import scrub
from tallymark.core.values import as_text, decode, shorten

Kind = Literal["throttled", "passing", "unreachable", "rejected", "key", "quota", "missing"]

_QUOTA = (
    *("insufficient_quota", "credit_balance_exhausted", "billing_not_active"),
    *("_spend_limit_exceeded", "billing_hard_limit_reached", "organization_usage_limit_exceeded"),
    *("enforced_spend_limit_reached", "credit balance"),
)
_KEY = ("api_key_invalid", "api key not valid", "invalid_api_key", "valid api key")
# A 403 with these words is about one input, not about the key.
_CONTENT = ("moderation", "flagged", "guardrail", "content_filter", "content policy")


class Failure(Struct, frozen=True):
    """One attempt that gave no reply."""

    kind: Kind
    message: str
    status: int | None = None
    wait: float | None = None
    """The seconds that the server asked for."""
    subject: str = ""
    """The parameter that the server objects to, else all that it said; in lower case."""


def failure_of(status: int, headers: Mapping[str, str], data: bytes) -> Failure | None:
    """Classify a response. Returns `None` for a reply to go on with."""
    if status == 200 and b'"error"' not in data:
        return None
    error = _error(data)
    if status == 200:  # OpenRouter reports a failure during generation this way
        if not error:
            return None
        status = error["code"] if isinstance(error.get("code"), int) else 502
    body = data[:4000].decode(errors="replace")
    message = as_text(error.get("message") or body) or "(no message)"
    subject = as_text(error.get("param") or body).lower()
    kind = _kind(status, body.lower(), headers.get("x-should-retry"))
    shown = f"HTTP {status}: {shorten(scrub(' '.join(message.split())), 400)}"
    return Failure(kind, shown, status, _wait(headers), subject)


def _kind(status: int, body: str, should_retry: str | None) -> Kind:
    if status == 402 or (status in (400, 403, 429) and any(word in body for word in _QUOTA)):
        return "quota"
    if status in (401, 407) or (status == 400 and any(word in body for word in _KEY)):
        return "key"
    if status == 403 and not any(word in body for word in _CONTENT):
        return "key"
    if status in (404, 405) or 300 <= status < 400:
        return "missing"
    if should_retry == "false":
        return "rejected"
    if status in (429, 529):
        return "throttled"
    return (
        "passing" if should_retry == "true" or status in (408, 409) or status >= 500 else "rejected"
    )


def _error(data: bytes) -> dict[str, Any]:
    try:
        reply = decode(data)
    except (ValueError, RecursionError):
        return {}
    reply = reply[0] if isinstance(reply, list) and reply else reply  # as Gemini sends it
    error = reply.get("error") if isinstance(reply, dict) else None
    return error if isinstance(error, dict) else {"message": error} if error else {}


def _wait(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if (text := headers.get(name)) is None:
            continue
        try:
            seconds = float(text) * unit
        except ValueError:
            try:
                seconds = parsedate_to_datetime(text).timestamp() - time.time()
            except ValueError:
                continue
        return seconds if seconds > 0 else 0.0
    return None
