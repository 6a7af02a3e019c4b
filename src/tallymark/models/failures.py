"""What a provider's refusal means: wait, give up on this call, or stop the run."""

import re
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
    *("_spend_limit_reached",),
)
_QUOTA_MESSAGE = r"your credit balance|you have reached your specified .{0,40}usage limits"
_USE_RESPONSES = (
    r"v1/responses|responses api|not a chat model"
    r"|chatcompletion operation does not work|requested operation is unsupported"  # Azure's words
)
# The Responses API reports a failure with the status 200. These may pass, as their statuses do.
_STATUS_OF_CODE = {"server_error": 500, "rate_limit_exceeded": 429}
_KEY = ("api_key_invalid", "invalid_api_key", "organization_on_hold")
_KEY_MESSAGES = ("api key not valid", "please pass a valid api key")
_VALUE = (
    r"too (?:large|long|big)|exceed|context (?:length|window)|maximum|minimum|between|[<>]=|range"
)
_GATEWAY_TIMEOUTS = (504, 524)
# A 403 with these words is about one input, not about the key.
_CONTENT = ("moderation", "flagged", "guardrail", "content_filter", "content policy")


class Failure(Struct, frozen=True):
    """One attempt that gave no reply."""

    kind: Kind
    message: str
    wait: float | None = None
    """The seconds that the server asked for."""
    subject: str = ""
    """The parameter that the server objects to, else all that it said; in lower case."""
    about_value: bool = False
    """Whether it objects to a parameter's value here, rather than to the parameter."""
    may_be_billed: bool = False
    """Whether the model may have done the work, though its reply never came."""
    status: int | None = None
    needs_responses: bool = False
    """Whether it says that Chat Completions cannot serve this request."""


def failure_of(status: int, headers: Mapping[str, str], data: bytes) -> Failure | None:
    """Classify a response. Returns `None` for a reply to go on with."""
    if status == 200 and b'"error"' not in data:
        return None
    error, is_response = _error(data)
    if status == 200:  # OpenRouter reports a failure during generation this way
        code = error.get("code")
        if not error or (is_response and str(code) not in _STATUS_OF_CODE):
            return None
        status = code if isinstance(code, int) else _STATUS_OF_CODE.get(str(code), 502)
    body = data[:4000].decode(errors="replace")
    message = as_text(error.get("message") or body) or "(no message)"
    subject = as_text(error.get("param") or body).lower()
    # The message may quote the request, so it is not searched for the codes.
    codes = as_text({key: value for key, value in error.items() if key != "message"}).lower()
    kind = _kind(status, bool(error), codes, message.lower(), headers.get("x-should-retry"))
    shown = f"HTTP {status}: {shorten(scrub(' '.join(message.split())), 400)}"
    about_value = bool(re.search(_VALUE, message.lower()))
    is_billed = status in _GATEWAY_TIMEOUTS
    elsewhere = bool(re.search(_USE_RESPONSES, message.lower()))
    return Failure(kind, shown, _wait(headers), subject, about_value, is_billed, status, elsewhere)


def _kind(status: int, is_json: bool, codes: str, message: str, should_retry: str | None) -> Kind:
    is_quota = any(code in codes for code in _QUOTA) or re.match(_QUOTA_MESSAGE, message)
    if status == 402 or (status in (400, 403, 429) and is_quota):
        return "quota"
    is_key = any(code in codes for code in _KEY) or message.startswith(_KEY_MESSAGES)
    if status in (401, 407) or (status == 400 and is_key):
        return "key"
    # A page in place of JSON comes from a firewall, which objects to what this one request says.
    is_page = not is_json and "<html" in message
    if status == 403 and not is_page and not any(word in message + codes for word in _CONTENT):
        return "key"
    if status == 429 and message.startswith("request too large"):
        return "rejected"
    if status in (404, 405) or 300 <= status < 400:
        return "missing"
    if should_retry == "false":
        return "rejected"
    if status in (429, 529):
        return "throttled"
    may_pass = should_retry == "true" or status in (408, 409) or status >= 500
    return "passing" if may_pass else "rejected"


def _error(data: bytes) -> tuple[dict[str, Any], bool]:
    """Return a body's error, and whether the body is a reply of the Responses API."""
    try:
        reply = decode(data)
    except (ValueError, RecursionError):
        return {}, False
    reply = reply[0] if isinstance(reply, list) and reply else reply  # as Gemini sends it
    error = reply.get("error") if isinstance(reply, dict) else None
    is_response = isinstance(reply, dict) and reply.get("object") == "response"
    return error if isinstance(error, dict) else {"message": error} if error else {}, is_response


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
