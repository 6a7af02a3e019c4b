"""A model gets its own state back with its replies, and never another's."""

import json

import pytest

from provider import KEY, Reply
from tallymark import Agent, LLMClient

CALL = Reply("Looking.", tool_calls=[("weather", '{"city": "Oslo"}')] * 2)
SIGNS = {
    "openai:gpt-6-luna": "gAAA",
    "azure:gpt-6-luna": "gAAA",
    "anthropic:claude": '"signature": "s"',
    "gemini:gemini-3.5-flash": "c2ln",
    "deepseek:deepseek-v4": "Let me think.",
    "mistral:plain": None,
}
QUESTION = {"role": "user", "content": "Oslo?"}
RESULTS = [{"role": "tool", "tool_call_id": f"call_{n}", "content": "rain"} for n in range(2)]


def weather(city: str):
    return "rain"


def client(provider, name):
    return LLMClient(name, base_url=provider.url, api_key=KEY)


@pytest.mark.parametrize("second", SIGNS)
@pytest.mark.parametrize("first", SIGNS)
def test_a_conversation_goes_on_with_any_model(provider, first, second):
    provider.says(CALL, "Rain.")
    tools = [{"name": "weather"}]
    reply = client(provider, first).complete([QUESTION], tools)
    last = client(provider, second).complete([QUESTION, reply.message, *RESULTS], tools)
    sent = json.dumps(provider.seen[-1].body)
    found = {sign for sign in SIGNS.values() if sign and sign in sent}
    assert found == ({SIGNS[first]} - {None} if first == second else set())
    assert (last.content, sent.count("call_1"), sent.count("Looking.")) == ("Rain.", 2, 1)
    assert "state_of" not in sent


@pytest.mark.parametrize("name", [name for name in SIGNS if SIGNS[name]])
def test_an_agent_sends_its_models_state_back(provider, name):
    provider.says(CALL, "Rain.")
    assert Agent(tools=[weather], llm=client(provider, name)).run("Oslo?").output == "Rain."
    assert SIGNS[name] in json.dumps(provider.seen[-1].body)


def test_gemini_and_deepseek_get_a_stand_in_for_state_that_is_missing(provider):
    function = {"name": "weather", "arguments": "{}"}
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n in range(2)]
    chat = [QUESTION, {"role": "assistant", "tool_calls": calls}, *RESULTS]
    for name in ("gemini:gemini-3.5-flash", "deepseek:deepseek-v4", "gemini:gemini-2.5-flash"):
        client(provider, name).complete(chat, [{"name": "weather"}])
    gemini, deepseek, older = (seen.body["messages"][1] for seen in provider.seen)
    signature = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert [call.get("extra_content") for call in gemini["tool_calls"]] == [signature, None]
    assert deepseek["reasoning_content"] == " "
    assert older == chat[1] == {"role": "assistant", "tool_calls": calls}
