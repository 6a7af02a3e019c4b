"""Every provider's way of counting tokens, and the list prices of the counts."""

from datetime import UTC, datetime
from types import SimpleNamespace

import genai_prices
import pytest
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st

from tallymark import set_rate_overrides
from tallymark.core.pricing import price_of_another_library
from tallymark.core.usage import Tokens, read_tokens

SOME = Tokens(1000, 100)
MODELS = [
    (provider.id, model.id)
    for provider in providers
    for model in provider.models
    if "input_mtok" in repr(model.prices)
]
INTRICATE = [
    (provider.id, model.id)
    for provider in providers
    for model in provider.models
    if (provider.id, model.id) in MODELS
    and any(word in repr(model.prices) for word in ("Tier", "Constraint", "requests"))
]


def price(name, tokens=SOME, given=None, when=None):
    return price_of_another_library(name, tokens, given, {}, when)


def as_objects(value):
    if isinstance(value, dict):
        return SimpleNamespace(**{key: as_objects(item) for key, item in value.items()})
    return list(map(as_objects, value)) if isinstance(value, list) else value


GEMINI = {"prompt_token_count": 90, "tool_use_prompt_token_count": 10}
GEMINI |= {"candidates_token_count": 5, "thoughts_token_count": 15}
GEMINI_JSON = {"promptTokenCount": 90, "toolUsePromptTokenCount": 10, "totalTokenCount": 120}
GEMINI_JSON |= {"candidatesTokenCount": 5, "thoughtsTokenCount": 15}
BEDROCK = {"inputTokens": 30, "outputTokens": 20, "totalTokens": 120, "cacheReadInputTokens": 40}
BEDROCK |= {"cacheWriteInputTokens": 30}
VERCEL = {"inputTokens": 100, "outputTokens": 20}
CHAT = {"prompt_tokens": 100, "completion_tokens": 20}
PLAIN = {"input_tokens": 100, "output_tokens": 20}
LIFETIMES = {"ephemeral_5m_input_tokens": 20, "ephemeral_1h_input_tokens": 10}
ANTHROPIC = {"input_tokens": 30, "output_tokens": 20, "cache_read_input_tokens": 40}
ANTHROPIC |= {"cache_creation_input_tokens": 30}
LITELLM = {"cached_tokens": 40, "cache_creation_tokens": 30}


@pytest.mark.parametrize("form", [dict, as_objects])
@pytest.mark.parametrize(
    ("usage", "cached"),
    [
        (GEMINI | {"cached_content_token_count": 40}, (40, 0, 0)),
        (GEMINI_JSON | {"cachedContentTokenCount": 40}, (40, 0, 0)),
        (BEDROCK, (40, 30, 0)),
        (BEDROCK | {"cacheDetails": [{"ttl": "1h", "inputTokens": 10}]}, (40, 30, 10)),
        ({"promptTokens": 100, "completionTokens": 20}, (0, 0, 0)),
        (VERCEL | {"cachedInputTokens": 40}, (40, 0, 0)),
        (VERCEL | {"inputTokenDetails": {"cacheReadTokens": 4, "cacheWriteTokens": 3}}, (4, 3, 0)),
        (CHAT | {"prompt_cache_hit_tokens": 40, "prompt_cache_miss_tokens": 60}, (40, 0, 0)),
        (CHAT | {"prompt_tokens_details": LITELLM}, (40, 30, 0)),
        (CHAT | {"cache_read_input_tokens": 40, "cache_creation_input_tokens": 30}, (40, 30, 0)),
        (
            CHAT | {"prompt_tokens_details": LITELLM | {"cache_creation_token_details": LIFETIMES}},
            (40, 30, 10),
        ),
        (ANTHROPIC | {"cache_creation": LIFETIMES, "service_tier": "standard"}, (40, 30, 10)),
        (PLAIN | {"input_token_details": {"cache_read": 40} | LIFETIMES}, (40, 30, 10)),
        (PLAIN | {"cache_write_tokens": 30, "details": LIFETIMES}, (0, 30, 10)),
        ({"prompt_tokens": 100, "total_tokens": 120}, (0, 0, 0)),
    ],
)
def test_each_spelling_of_usage(form, usage, cached):
    read, stored, for_an_hour = cached
    assert read_tokens(form(usage)) == Tokens(100, 20, read, stored, None, for_an_hour)


@pytest.mark.parametrize(
    "rest",
    [
        {},
        {"generated": 20},
        *({"completion_tokens": odd} for odd in ({"total": 20}, "many", -1, float("nan"), True)),
        {"completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": "some"}},
        {"completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 101}},
    ],
)
def test_counts_that_are_missing_or_not_understood_have_no_price(rest):
    tokens = read_tokens({"prompt_tokens": 100} | rest)
    assert (tokens.input, price("openai:gpt-6-luna", tokens)) == (100, None)
    assert price_of_another_library("openai:m", tokens, None, {"m": (1, 1, 1, 1)}) is None
    assert (price("ollama:m", tokens), price("openai:m", tokens, 0.5)) == (0, 0.5)


@pytest.mark.parametrize(
    ("rest", "dollars_for_a_million"),
    [
        ({"speed": "standard", "inference_geo": "global"}, 100 * 4 + 20 * 20),
        ({"speed": "fast"}, 100 * 8 + 20 * 40),
        ({"server_tool_use": {"web_search_requests": 2}}, 100 * 4 + 20 * 20 + 20_000),
        (
            {"cache_creation_input_tokens": 30, "cache_creation": LIFETIMES},
            100 * 4 + 20 * 20 + 20 * 5 + 10 * 8,
        ),
        ({"speed": "ludicrous"}, None),
        ({"service_tier": "priority"}, None),
        ({"inference_geo": "us"}, None),
        ({"input_tokens_details": {"audio_tokens": 5}}, None),
        ({"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 5}]}, None),
    ],
)
def test_other_terms_are_priced_rightly_or_not_at_all(rest, dollars_for_a_million):
    expected = dollars_for_a_million and pytest.approx(dollars_for_a_million / 1e6)
    assert price("anthropic:claude-opus-5-6", read_tokens(PLAIN | rest)) == expected


def test_a_rate_that_a_model_lacks_is_not_replaced_by_a_lower_one():
    assert price("openai:gpt-6-luna", Tokens(100, 20, 0, 30, cache_write_1h=10)) is None
    assert price("azure:gpt-6-luna", Tokens(100, 20, terms=(("service_tier", "fast"),))) is None
    assert price("openai:whisper-1") is None


def test_openrouter_with_the_users_own_key_costs_its_fee_and_the_providers_price():
    own_key = CHAT | {"cost": 0.25, "is_byok": True}
    assert read_tokens(own_key | {"cost_details": {"upstream_inference_cost": 5}}).billed == 5.25
    assert read_tokens(own_key).billed is None


@settings(max_examples=600)
@given(
    st.sampled_from(MODELS) | st.sampled_from(INTRICATE),
    st.integers(0, 2_000_000) | st.sampled_from([32_000, 128_000, 200_000, 272_000]),
    st.tuples(st.integers(0, 1), st.integers(0, 99_999), st.floats(0, 0.5), st.floats(0, 0.5)),
    st.datetimes(datetime(2024, 1, 1), datetime(2028, 1, 1), timezones=st.just(UTC)),
)
def test_prices_equal_those_of_genai_prices(listed, used, rest, moment):
    (provider, model), used = listed, used + rest[0]
    tokens = Tokens(used, rest[1], int(used * rest[2]), int(used * rest[3]))
    usage = genai_prices.Usage(
        input_tokens=used,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    try:
        theirs = genai_prices.calc_price(
            usage, model, provider_id=provider, genai_request_timestamp=moment
        )
    except LookupError:
        theirs = None
    ours = price(f"{provider}:{model}", tokens, when=moment.timestamp())
    assert ours == (theirs and float(theirs.total_price))


def test_a_call_has_the_price_of_its_date_and_hour():
    moments = [(2025, 3, 1, 0, 29), (2025, 3, 1, 0, 30), (2025, 9, 5, 0, 0)]
    times = [datetime(*moment, tzinfo=UTC).timestamp() for moment in moments]
    prices = [price("deepseek:deepseek-chat", Tokens(10**6, 0), when=when) for when in times]
    assert prices == [0.135, 0.27, 0.56]


@pytest.mark.parametrize(
    ("ours", "model", "others"),
    [
        ("openai", "gpt-6-luna", "OpenAI openai.chat openai.responses unknown"),
        ("anthropic", "claude-haiku-5-5", "Anthropic anthropic.messages unknown"),
        ("azure", "phi-4", "azure.ai.openai az.ai.openai azure.ai.inference azure_openai"),
        ("gemini", "gemini-2.5-flash", "gcp.gemini gcp.vertex_ai gcp.gen_ai vertex_ai unknown"),
        ("gemini", "models/gemini-2.5-flash", "google.generative-ai google_genai google_vertexai"),
        ("gemini", "gemini-2.5-flash", "google-gla google-vertex Google"),
        ("gemini", "google/gemini-2.5-flash", "vertex_ai"),
        ("bedrock", "amazon.nova-pro-v1:0", "aws.bedrock amazon-bedrock bedrock_converse AWS"),
        ("mistral", "mistral-large-latest", "mistral_ai mistralai mistral.chat MistralAI"),
        ("x-ai", "grok-4.3", "x_ai xai xai.chat unknown"),
    ],
)
def test_the_names_that_instrumentation_gives_providers(ours, model, others):
    assert price(f"{ours}:{model}") > 0
    assert {price(f"{name}:{model}") for name in others.split()} == {price(f"{ours}:{model}")}


@pytest.mark.parametrize("name", ["Ollama", "ollama.chat", "hosted_vllm", "llama.cpp", "lm-studio"])
def test_self_hosted_providers_cost_nothing_by_any_name(name):
    assert price(f"{name}:deepseek-chat") == 0


@pytest.mark.parametrize(
    "model",
    ["deepseek-r1:8b", "deepseek-chat", "llama-3.3-70b", "gpt-oss-20b", "gemma-3", "claude-2:8b"],
)
def test_open_weights_have_no_price_without_a_provider(model):
    assert price(f"unknown:{model}") is None


def test_an_override_holds_under_any_name_of_its_provider():
    set_rate_overrides({"gemini:": (1, 0)})
    try:
        assert price("gcp.gemini:house") == 0.001
    finally:
        set_rate_overrides(None)


def test_a_cost_that_is_given_needs_no_counts():
    assert price("openai:gpt-6-luna", None, 0.5) == 0.5
