"""Tokens and dollars."""

import math
from typing import Any

from msgspec import Struct

from tallymark.core.values import part

Terms = tuple[tuple[str, str], ...]

_INPUT = ("prompt_tokens", "input_tokens", "inputTokens", "promptTokens")
_OUTPUT = ("completion_tokens", "output_tokens", "outputTokens", "completionTokens")
_TOTAL = ("total_tokens", "totalTokens", "total_token_count", "totalTokenCount")
_INPUT_DETAILS = (
    *("prompt_tokens_details", "input_tokens_details", "input_token_details"),
    *("inputTokenDetails", "promptTokensDetails"),
)
_OUTPUT_DETAILS = (
    *("completion_tokens_details", "output_tokens_details", "output_token_details"),
    *("candidates_tokens_details", "candidatesTokensDetails"),
)
_READ = (
    *("cached_tokens", "cache_read", "cache_read_tokens", "cacheReadTokens", "cachedInputTokens"),
    *("prompt_cache_hit_tokens", "cached_content_token_count", "cachedContentTokenCount"),
)
_WRITTEN = ("cache_write_tokens", "cache_creation_tokens", "cache_creation", "cacheWriteTokens")
# Anthropic and Bedrock count these apart from the input.
_READ_APART = ("cache_read_input_tokens", "cacheReadInputTokens")
_WRITTEN_APART = ("cache_creation_input_tokens", "cacheWriteInputTokens")
_TERMS = ("service_tier", "serviceTier", "speed", "inference_geo", "traffic_type", "trafficType")
_STANDARD = ("standard", "default", "auto", "on_demand", "global", "not_available", "unspecified")


class Tokens(Struct, frozen=True):
    """What a call used. The cached tokens are among the input tokens."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    billed: float | None = None
    """The cost, if the provider gives it."""
    cache_write_1h: int = 0
    """The tokens of `cache_write` that are kept for an hour, which costs more."""
    web_searches: int = 0
    terms: Terms = ()
    """What takes the call off the standard rates, such as `("speed", "fast")`."""
    is_complete: bool = True
    """False if a count is missing or not understood, so that the counts give no price."""


class _Counts:
    """Reads counts of tokens, and notes whether any was something other than a count."""

    is_understood = True

    def find(self, holder: Any, *names: str) -> int | None:
        """Return the first of these counts that is there."""
        if holder is None or (value := part(holder, *names)) is None:
            return None
        try:
            if (number := float(value)) >= 0 and not isinstance(value, bool):
                return int(number)
        except (TypeError, ValueError, OverflowError):
            pass
        self.is_understood = False
        return None

    def of(self, holder: Any, *names: str) -> int:
        """Return a count that is left out when it is zero."""
        return self.find(holder, *names) or 0


def read_tokens(usage: Any, *call: Any) -> Tokens | None:
    """Read a reply's usage, as any provider or framework spells it.

    `call` is the reply and then the request, which may name a tier that the usage does not.
    """
    counts, details = _Counts(), part(usage, *_INPUT_DETAILS)
    used, written = _input_and_output(usage, counts)
    read, stored = counts.of(usage, *_READ_APART), counts.of(usage, *_WRITTEN_APART)
    if used is not None and details is None and part(usage, "prompt_tokens") is None:
        used += read + stored
    if not used:
        return None
    for_minutes, for_an_hour = _writes_by_lifetime(usage, details, counts)
    read = read or counts.of(details, *_READ) or counts.of(usage, *_READ)
    stored = stored or counts.of(details, *_WRITTEN) or counts.of(usage, "cache_write_tokens")
    stored = max(stored, for_minutes + for_an_hour)
    # Some providers count the reasoning in the total only.
    if (total := counts.find(usage, *_TOTAL)) is not None and total >= used:
        written = max(written or 0, total - used)
    searchers = part(usage, "server_tool_use", "server_tool_use_details") or details
    searches = counts.of(searchers, "web_search_requests")
    terms = read_terms(usage, *call) + _media(usage, details)
    is_complete = counts.is_understood and written is not None and read + stored <= used
    return Tokens(
        used, written or 0, read, stored, _billed(usage), for_an_hour, searches, terms, is_complete
    )


def read_terms(*holders: Any) -> Terms:
    """Return the settings that change a call's rates. The first holder to have one decides it."""
    terms = []
    for name in _TERMS:
        for holder in holders:
            if holder is not None and (value := part(holder, name)):
                word = str(getattr(value, "value", value)).lower()
                if not word.endswith(_STANDARD):
                    terms.append(("service_tier" if name == "serviceTier" else name, word))
                break
    return tuple(terms)


def _input_and_output(usage: Any, counts: _Counts) -> tuple[int | None, int | None]:
    if (used := counts.find(usage, "prompt_token_count", "promptTokenCount")) is None:
        return counts.find(usage, *_INPUT), counts.find(usage, *_OUTPUT)
    # Gemini counts the results of its own tools apart from the prompt, and thoughts apart too.
    used += counts.of(usage, "tool_use_prompt_token_count", "toolUsePromptTokenCount")
    said = counts.find(usage, "candidates_token_count", "candidatesTokenCount")
    thought = counts.of(usage, "thoughts_token_count", "thoughtsTokenCount")
    return used, None if said is None else said + thought


def _writes_by_lifetime(usage: Any, details: Any, counts: _Counts) -> tuple[int, int]:
    """Return the tokens that were cached for five minutes, and for an hour."""
    if isinstance(listed := part(usage, "cacheDetails"), list):  # Bedrock
        by_ttl = {part(one, "ttl"): part(one, "inputTokens") for one in listed}
        return counts.of(by_ttl, "5m"), counts.of(by_ttl, "1h")
    split = part(usage, "cache_creation", "details")
    split = split or part(details, "cache_creation_token_details") or details
    if counts.of(split, "ephemeral_12h_input_tokens"):
        counts.is_understood = False
    for_minutes = counts.of(split, "ephemeral_5m_input_tokens")
    return for_minutes, counts.of(split, "ephemeral_1h_input_tokens")


def _media(usage: Any, details: Any) -> Terms:
    """Return a term for sound that was heard, or for anything but text that was made."""
    made = part(usage, *_OUTPUT_DETAILS)
    for holder, kinds in ((details, ("audio",)), (made, ("audio", "image", "video"))):
        for kind in kinds if holder else ():
            listed = holder if isinstance(holder, list) else ()  # as Gemini gives them
            is_listed = any(kind in str(part(one, "modality")).lower() for one in listed)
            if is_listed or part(holder, f"{kind}_tokens", kind):
                return (("modality", kind),)
    return ()


def _billed(usage: Any) -> float | None:
    """Return the cost that OpenRouter gives. With the user's own key, it is in two parts."""
    parts = [part(usage, "cost")]
    if part(usage, "is_byok"):
        parts.append(part(part(usage, "cost_details"), "upstream_inference_cost"))
    is_given = all(isinstance(one, int | float) and 0 <= one < math.inf for one in parts)
    return float(sum(parts)) if is_given else None


class ModelCall(Struct, frozen=True, omit_defaults=True):
    """One call to a model.

    Attributes:
        model: The model, as `provider:model`.
        input_tokens: The tokens that it read. `output_tokens` are those that it wrote.
        cost: The price in US dollars, or `None` if that is not known.
        judge: Whether a scorer made the call, and not the agent.
    """

    model: str
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    judge: bool = False
    """Whether a scorer made the call, rather than the agent."""
    cached: bool = False
    """Whether the judge cache answered, so that no call went out."""
    estimated: bool = False
    """Whether no reply came, so that the tokens and the cost are an estimate."""


def total_cost(costs: list[float | None]) -> float | None:
    """Return the sum of some costs, or `None` if any is unknown."""
    return None if None in costs else sum(filter(None, costs), 0.0)


class Usage(Struct):
    """What the agent, or the judges, used over a run.

    Attributes:
        calls: The model calls that went out. `cached` counts those that the judge cache answered.
        input_tokens: The tokens that were read. `output_tokens` are those that were written.
        cost: The total in US dollars, or `None` if any part is unknown. `known_cost` is the rest.
        models: The models that were called.
    """

    calls: int = 0
    cached: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    known_cost: float = 0.0
    priced: int = 0
    unpriced: int = 0
    """`priced` and `unpriced` count trials for the agent, and calls for the judges."""
    models: list[str] = []
    estimated: int = 0
    """The calls that got no reply, and count at an estimate."""

    @property
    def cost(self) -> float | None:
        """US dollars, or `None` if any part of that is unknown."""
        return None if self.unpriced else round(self.known_cost, 12)

    def add_call(self, call: ModelCall) -> None:
        """Count a call and its tokens."""
        self.calls += not call.cached
        self.cached += call.cached
        self.estimated += call.estimated
        self.input_tokens += call.input_tokens
        self.output_tokens += call.output_tokens
        if call.model not in self.models:
            self.models = sorted([*self.models, call.model])

    def add_cost(self, cost: float | None) -> None:
        """Count an amount, known or not."""
        self.known_cost += cost or 0.0
        self.priced += cost is not None
        self.unpriced += cost is None
