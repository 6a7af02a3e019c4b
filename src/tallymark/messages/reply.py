"""Reads what an agent returns."""

import math
from collections.abc import AsyncIterator, Iterator
from typing import Any, cast

from tallymark.core.records import AgentResult, Measured
from tallymark.core.values import plain
from tallymark.messages.chat import is_chat, read_chat

_REPORTED = AgentResult.__struct_fields__[1:]
_AMOUNTS = frozenset({"cost", "latency_ms", "tokens_used"})
_BARE = frozenset({str, int, float, bool, type(None)})


def read_reply(
    reply: Any, input: Any, latency_ms: float | None, spent: list[Any]
) -> tuple[Any, Measured]:
    """Split what an agent returned into its output and what was measured.

    The model calls that a framework's result tells of are added to `spent`.
    """
    measured: Measured = {} if latency_ms is None else {"latency_ms": latency_ms}
    if type(reply) in _BARE:
        return reply, measured
    if isinstance(reply, bytes):
        return reply.decode(errors="replace"), measured
    if isinstance(reply, Iterator | AsyncIterator):
        raise TypeError("the agent returned a stream; join its pieces and return the whole output")
    if isinstance(reply, BaseException):
        raise reply
    if type(reply).__name__ == "CompletedProcess" and reply.returncode:
        said = reply.stderr
        said = said.decode(errors="replace") if type(said) is bytes else said
        raise RuntimeError(f"the agent's command exited with {reply.returncode}: {said or ''}")
    if hasattr(reply, "check_finished"):  # an `LLMResponse`
        reply.check_finished()
    if not isinstance(reply, AgentResult):
        from tallymark.messages.frameworks import recognise

        reply = recognise(reply, input, spent) or reply
        if not hasattr(reply, "output"):
            return reply, measured
    by_name = cast(dict[str, Any], measured)
    for name in _REPORTED:
        value = getattr(reply, name, None)
        if value is None or callable(value):
            continue
        if name not in _AMOUNTS:
            by_name[name] = plain([value])[0]
        elif hasattr(value, "__float__") and math.isfinite(value) and value >= 0:
            by_name[name] = int(value) if name == "tokens_used" else float(value)
    # Other frameworks report a latency that they did not measure as 0.
    if latency_ms is not None:
        measured["latency_ms"] = measured["latency_ms"] or latency_ms
    # Messages with no call in them may have been saved without their calls.
    if is_chat(measured.get("messages")) and (calls := read_chat(measured["messages"]).calls):
        measured.setdefault("tool_calls", calls)
    if "cost" in measured or "cost_known" in measured:
        measured["cost_known"] = "cost" in measured and bool(measured.get("cost_known", True))
    if isinstance(reply, AgentResult) and not isinstance(reply.output, dict | list):
        read_reply(reply.output, input, None, [])  # it may be a failure too
    return reply.output, measured
