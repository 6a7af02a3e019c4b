"""The attributes of Langfuse's SDK."""

from typing import Any

from msgspec.structs import replace

from tallymark.core.usage import Tokens, read_tokens
from tallymark.core.values import part
from tallymark.messages.traces.step import Kind
from tallymark.tracing.attributes import Attributes, Facts, called_with, counted, data, first

MARKS = ("langfuse.observation.type", "langfuse.observation.input", "langfuse.trace.input")

_KINDS: dict[str, Kind] = {
    "generation": "model",
    "tool": "tool",
    "agent": "agent",
    "retriever": "retriever",
    "guardrail": "guardrail",
}
_READ = ("input_cache_read", "input_cached_tokens", "cache_read_input_tokens")
_STORED = ("input_cache_creation", "input_cache_write_tokens", "cache_creation_input_tokens")
_AT_THE_OUTPUTS_RATE = ("output", "output_reasoning", "output_reasoning_tokens")


def read(attributes: Attributes) -> Facts:
    """Read an observation."""

    def get(name: str) -> Any:
        return data(first(attributes, f"langfuse.observation.{name}", f"langfuse.trace.{name}"))

    kind, costs = _KINDS.get(str(get("type"))), get("cost_details")
    amounts = list(costs.values()) if isinstance(costs, dict) else []
    is_a_sum = amounts and all(type(amount) in (int, float) for amount in amounts)
    return Facts(
        kind=kind,
        input=called_with(get("input"), is_tool=kind == "tool"),
        output=get("output"),
        error=(get("status_message") or "error") if get("level") == "ERROR" else None,
        model=get("model.name"),
        tokens=_tokens(get("usage_details"), is_embedding=get("type") == "embedding"),
        cost=costs.get("total", sum(amounts)) if is_a_sum else None,
    )


def _tokens(usage: Any, is_embedding: bool) -> Tokens | None:
    """A usage is a provider's own, or has each token under exactly one name."""
    if not isinstance(usage, dict) or "input" not in usage:
        return read_tokens(usage)
    counts = {name: n for name, n in usage.items() if type(n) is int and n and name != "total"}
    read, stored = (sum(counts.pop(name, 0) for name in names) for names in (_READ, _STORED))
    written = sum(counts.pop(name, 0) for name in _AT_THE_OUTPUTS_RATE)
    tokens = counted(counts.pop("input", 0) + read + stored, written, None, read, stored)
    is_complete = not counts and (is_embedding or part(usage, "output") is not None)
    return tokens and replace(tokens, is_complete=is_complete)
