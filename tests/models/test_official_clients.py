"""The vendors' own packages send what we send, and accept what the test server replies."""

import anthropic
import openai
import pydantic
import pytest

from provider import KEY, Reply, error, moderation
from tallymark import DecisionJudge, LLMClient, OpenAIModeration, SemanticSimilarity

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Weather?"}]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "weather", "description": "The forecast.", "parameters": PARAMETERS}
STRICT = {"_strict_response_validation": True, "max_retries": 0}
HEADERS = ["authorization", "api-key", "x-api-key", "anthropic-version", "content-type"]
HEADERS += ["openai-organization", "openai-project"]


class Place(pydantic.BaseModel):
    city: str


def assert_last_two_are_the_same(provider):
    ours, theirs = (
        (seen.path, seen.body, [seen.headers.get(name) for name in HEADERS])
        for seen in provider.seen[-2:]
    )
    assert ours == theirs


def test_openai_tool_calls(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_PROJECT_ID", "proj-1")
    provider.says(Reply(tool_calls=[("weather", '{"city": "Oslo"}')], usage=(50, 5, 20)))
    ours = LLMClient("openai:m", temperature=0.2, max_tokens=9).complete(CHAT, [TOOL])
    theirs = openai.OpenAI(**STRICT).chat.completions.create(
        model="m",
        messages=CHAT,
        tools=[{"type": "function", "function": TOOL}],
        temperature=0.2,
        max_completion_tokens=9,
    )
    assert_last_two_are_the_same(provider)
    [call] = theirs.choices[0].message.tool_calls
    assert (ours.tool_calls[0].id, ours.tool_calls[0].arguments) == (call.id, {"city": "Oslo"})
    assert ours.message == theirs.choices[0].message.model_dump(exclude_none=True)
    assert ours.usage.input_tokens == theirs.usage.prompt_tokens == 50


def test_openai_structured_reply(provider):
    ours = LLMClient("openai:m").complete(CHAT, output_type=Place)
    client = openai.OpenAI(**STRICT)
    theirs = client.chat.completions.parse(model="m", messages=CHAT, response_format=Place)
    assert ours.parsed == theirs.choices[0].message.parsed == Place(city="Lisbon")
    provider.seen[-1].body.pop("stream")
    provider.seen[-1].body["response_format"]["json_schema"]["name"] = "reply"
    assert_last_two_are_the_same(provider)


@pytest.mark.parametrize("variable", ["AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"])
def test_azure(provider, monkeypatch, variable):
    monkeypatch.setenv(variable, KEY)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", provider.root)
    monkeypatch.setenv("OPENAI_API_VERSION", "2026-10-01")
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delenv("OPENAI_API_KEY")
    LLMClient("azure:prod-a").complete(CHAT)
    openai.AzureOpenAI(**STRICT).chat.completions.create(model="prod-a", messages=CHAT)
    assert_last_two_are_the_same(provider)


@pytest.mark.parametrize("levels", [None, ["poor", ("good", "nothing to fix")]])
def test_decisions(provider, levels):
    ours = DecisionJudge("It is polite.", levels=levels).score(input="q", output="a")
    sent = provider.seen[0].body
    [answer] = openai.OpenAI(**STRICT).decisions.create(**sent).answers
    assert_last_two_are_the_same(provider)
    assert ours.score == (answer.score if levels else answer.probability)
    kinds = openai.types.decision_create_params
    question = kinds.QuestionQuestionParamScore if levels else kinds.QuestionQuestionParamPredicate
    assert pydantic.TypeAdapter(question).validate_python(sent["questions"][0])


def test_moderation(provider):
    provider.says(moderation("violence"))
    client = openai.OpenAI(**STRICT)
    ours = OpenAIModeration(client=client).score(output="text")
    [theirs] = client.moderations.create(model="omni-moderation-latest", input="text").results
    assert_last_two_are_the_same(provider)
    assert (theirs.categories.violence, ours.reason) == (True, "flagged for violence")


def test_embeddings(provider):
    SemanticSimilarity("openai:m").score(output="a", expected="b")
    client = openai.OpenAI(**STRICT)
    assert client.embeddings.create(model="m", input=["a", "b"], encoding_format="float").data
    assert_last_two_are_the_same(provider)


def test_openai_errors(provider):
    provider.says(error(429, "Pay up.", type="insufficient_quota", code="insufficient_quota"))
    with pytest.raises(openai.RateLimitError) as caught:
        openai.OpenAI(**STRICT).chat.completions.create(model="m", messages=CHAT)
    assert caught.value.code == "insufficient_quota"


@pytest.fixture
def claude(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.root)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    return LLMClient("anthropic:m", temperature=0, max_tokens=99), anthropic.Anthropic(**STRICT)


def test_anthropic_tool_calls_and_their_results(provider, claude):
    client, official = claude
    terms = {"model": "m", "max_tokens": 99, "system": "Be brief."}
    terms["tools"] = [
        {"name": "weather", "description": "The forecast.", "input_schema": PARAMETERS}
    ]
    provider.says(
        Reply("Looking.", tool_calls=[("weather", '{"city": "Oslo"}')] * 2, usage=(50, 5, 20))
    )
    ours = client.complete(CHAT, [TOOL])
    theirs = official.messages.create(messages=CHAT[1:], **terms)
    assert_last_two_are_the_same(provider)
    assert (ours.content, ours.finish_reason) == ("Looking.", "tool_calls")
    assert ours.tool_calls[1].arguments == theirs.content[3].input
    assert (theirs.usage.input_tokens, ours.usage.input_tokens) == (30, 50)

    results = [{"role": "tool", "tool_call_id": c.id, "content": "rain"} for c in ours.tool_calls]
    client.complete([*CHAT, ours.message, *results], [TOOL])
    blocks = [
        {"type": "tool_result", "tool_use_id": c.id, "content": "rain"} for c in ours.tool_calls
    ]
    turns = [{"role": "assistant", "content": theirs.content}, {"role": "user", "content": blocks}]
    official.messages.create(messages=CHAT[1:] + turns, **terms)
    assert_last_two_are_the_same(provider)


def test_anthropic_structured_reply(provider, claude):
    client, official = claude
    provider.says({"city": "Oslo"})
    ours = client.complete(CHAT[1:], output_type=Place)
    theirs = official.messages.parse(
        model="m", max_tokens=99, messages=CHAT[1:], output_format=Place
    )
    assert_last_two_are_the_same(provider)
    assert ours.parsed == theirs.parsed_output
