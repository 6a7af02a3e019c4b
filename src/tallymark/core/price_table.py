"""The list prices that come with genai-prices, made quick enough to price every span.

That package takes 0.2 ms for a call. Within one tier a price is linear in the counts, so each
rate is asked of it once, and the sums are done here.
"""

import re
import time
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from tallymark.core.usage import Terms, Tokens

# Each of our providers, with the other names that frameworks and instrumentation give it.
_OTHER_NAMES = {
    "gemini": (
        *("google", "gcp", "google_genai", "google_gla"),
        *("vertex", "vertex_ai", "vertexai", "google_vertex", "google_vertexai"),
    ),
    "bedrock": ("aws", "amazon_bedrock", "bedrock_converse"),
    "azure": ("az", "azure_openai", "azure_ai"),
    "mistral": ("mistral_ai", "mistralai"),
    "together": ("together_ai", "togetherai"),
    "x-ai": ("x_ai", "xai"),
    "ollama": ("ollama_chat",),
    "lmstudio": ("lm_studio",),
    "vllm": ("hosted_vllm",),
    "llama.cpp": ("llama.cpp", "llama_cpp", "llamacpp"),
}
_PROVIDERS = {other: name for name, others in _OTHER_NAMES.items() for other in others}

# The providers that the table knows by another id, and those that cost nothing.
_LISTS: dict[str, str | None] = {"gemini": "google", "bedrock": "aws"}
_LISTS |= dict.fromkeys(("ollama", "lmstudio", "vllm", "llama.cpp"))

# Anyone can host open weights, so only these names say whose prices apply.
_CLOSED_MODELS = {
    "openai": r"(?:chat)?gpt-[3-9]|o[1-9]\b|text-embedding-(?:3|ada)",
    "anthropic": r"claude-",
    "gemini": r"gemini-",
    "x-ai": r"grok-[3-9]",
}

_PARTS_OF_A_DOLLAR = 10**24  # sums of whole numbers are exact, as the package's decimals are
_DAY, _MINUTE = 86_400, 60


class _Tier(NamedTuple):
    """The rates for calls with at least `least` input tokens. A rate of `None` is not listed."""

    least: int
    call: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    """This and `cache_read` are what a cached token costs more than one that is not."""
    cache_write_1h: int | None
    web_search: int | None


_known_tiers: dict[str, tuple[_Tier, ...]] = {}


@lru_cache(maxsize=1024)
def find_listing(name: str) -> tuple[str, str | None]:
    """Return another library's `provider:model` in our spelling, and the provider's id here.

    The id is `None` if the provider is self-hosted.
    """
    provider, _, model = name.partition(":")
    provider, model = provider.strip().lower(), model.removeprefix("models/")
    if provider in ("", "unknown") and re.fullmatch(r"[\w.@-]+", model):
        owners = (who for who, start in _CLOSED_MODELS.items() if re.match(start, model.lower()))
        provider = next(owners, "unknown")
    if provider not in _PROVIDERS:
        provider = provider.partition(".")[0]  # as in openai.chat, or gcp.vertex_ai
    provider = _PROVIDERS.get(provider.replace("-", "_"), provider)
    return f"{provider}:{model}", _LISTS.get(provider, provider)


def listed_price(provider: str, model: str, tokens: Tokens, when: float | None) -> float | None:
    """Return the list price of a call at a time, or `None` if any part of it is not listed."""
    period = _period(provider, model)
    used, written, read, stored = tokens.input, tokens.output, tokens.cache_read, tokens.cache_write
    for_an_hour, searches = tokens.cache_write_1h, tokens.web_searches
    if period is None or min(written, read, stored - for_an_hour, used - read - stored) < 0:
        return None
    start = period and (time.time() if when is None else when) // period * period
    for tier in _tiers_at(provider, model, tokens.terms, start):
        if used >= tier.least:
            total = tier.call + used * tier.input + written * tier.output
            total += read * tier.cache_read + stored * tier.cache_write
            for count, rate in ((for_an_hour, tier.cache_write_1h), (searches, tier.web_search)):
                if count:
                    if rate is None:
                        return None
                    total += count * rate
            return total / _PARTS_OF_A_DOLLAR
    return None


@lru_cache(maxsize=1024)
def _entry(provider: str, model: str) -> Any:
    """Return the table's provider and model, if it has them."""
    from genai_prices.data_snapshot import get_snapshot

    if provider == "google":  # as Vertex's chat endpoint names its models
        model = model.removeprefix("google/")
    try:
        return get_snapshot().find_provider_model(model, None, provider, None)
    except LookupError:
        return None


@lru_cache(maxsize=1024)
def _period(provider: str, model: str) -> int | None:
    """Return the seconds for which a model's rates stay the same; 0 if they never change."""
    if (entry := _entry(provider, model)) is None:
        return None
    listed = entry[1]
    changes = [*(listed.prices if isinstance(listed.prices, list) else ())]
    changes += listed.price_variants or ()
    conditions = [change.constraint for change in changes if change.constraint]
    if all(hasattr(condition, "start_date") for condition in conditions):
        return _DAY if conditions else 0
    return _MINUTE


@lru_cache(maxsize=8192)
def _tiers_at(provider: str, model: str, terms: Terms, start: float) -> tuple[_Tier, ...]:
    seller, listed = _entry(provider, model)
    try:
        moment = datetime.fromtimestamp(start, UTC)
    except (OverflowError, OSError, ValueError):
        return ()
    if terms and not _has_rates(seller, listed, terms, moment):
        return ()
    prices = listed.get_prices(moment, dict(terms))
    if (key := repr(prices)) not in _known_tiers:
        _known_tiers[key] = _tiers(prices)
    return _known_tiers[key]


def _has_rates(seller: Any, listed: Any, terms: Terms, moment: datetime) -> bool:
    """Tell whether these terms have rates. If not, the package would give the standard ones."""
    is_resold = all(listed is not own for own in seller.models)
    return not is_resold and any(
        variant.when == dict(terms)
        and (not variant.constraint or variant.constraint.active(moment))
        for variant in listed.price_variants or ()
    )


def _tiers(prices: Any) -> tuple[_Tier, ...]:
    """Return the tiers of one set of prices, highest first."""
    rates = [rate for rate in vars(prices).values() if rate is not None]
    if rates and prices.input_mtok is None and prices.requests_kcount is None:
        return ()  # it is sold by the minute or by the page
    starts = {0, *(tier.start + 1 for rate in rates for tier in getattr(rate, "tiers", ()))}
    try:
        return tuple(_tier(prices, least) for least in sorted(starts, reverse=True))
    except ValueError:
        return ()


def _tier(prices: Any, least: int) -> _Tier:
    from genai_prices import Usage

    def cost(**counts: int) -> int:
        none = {"output_tokens": 0, "cache_read_tokens": 0, "cache_write_tokens": 0}
        usage = Usage(**{"input_tokens": least + 1} | none | counts)
        return int(prices.calc_price(usage)["total_price"] * _PARTS_OF_A_DOLLAR)

    plain, stored = cost(), cost(cache_write_tokens=1)
    input = cost(input_tokens=least + 2) - plain
    for_an_hour = cost(cache_write_tokens=1, cache_write_1h_tokens=1) - stored
    return _Tier(
        least,
        plain - (least + 1) * input,
        input,
        cost(output_tokens=1) - plain,
        cost(cache_read_tokens=1) - plain,
        stored - plain,
        None if prices.cache_write_1h_mtok is None else for_an_hour,
        None if prices.web_searches_kcount is None else cost(web_searches=1) - plain,
    )
