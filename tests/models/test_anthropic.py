"""What is particular to Anthropic's protocol."""

import pytest

from provider import Reply
from tallymark import Agent, LLMClient, ModelError

CACHED = {"cache_control": {"type": "ephemeral"}}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


@pytest.fixture
def client(provider):
    return LLMClient("anthropic:m", base_url=provider.url)


def test_effort_and_a_schema_share_the_output_config(provider, client):
    provider.says({"city": "Oslo"})
    client.complete("Where?", output_type=SCHEMA, output_config={"effort": "low"})
    config = provider.seen[0].body["output_config"]
    assert (config["effort"], config["format"]["type"]) == ("low", "json_schema")


def test_cache_control_is_sent_wherever_it_is(provider, client):
    text = [{"type": "text", "text": "Long."} | CACHED]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}} | CACHED
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    chat = [
        {"role": "system", "content": text},
        {"role": "system", "content": "Short."},
        {"role": "user", "content": [image]},
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": text},
    ]
    client.complete(chat, [{"name": "look"} | CACHED])
    body = provider.seen[0].body
    asked, said, result = (message["content"][0] for message in body["messages"])
    assert body["system"] == [*text, {"type": "text", "text": "Short."}]
    for block in (body["tools"][0], asked, said, result["content"][0]):
        assert block.items() >= CACHED.items()


def test_openai_is_not_sent_a_tools_cache_control(provider):
    LLMClient("openai:m").complete("Hi", [{"name": "look"} | CACHED])
    assert "cache_control" not in str(provider.seen[0].body)


@pytest.mark.parametrize("ending", ["schema_enforcement_failed", "refusal"])
def test_a_reply_that_must_be_discarded_asks_for_no_tool(provider, client, ending):
    ran = []

    def refund():
        ran.append(True)

    provider.says(Reply("Here.", ending, tool_calls=[("refund", "{}")]))
    reply = client.complete("Refund.", [{"name": "refund"}])
    assert (reply.tool_calls, reply.finish_reason) == ([], ending)
    assert "tool_use" not in str(reply.message)
    with pytest.raises(ModelError, match=ending):
        Agent(tools=[refund], llm=client).run("Refund.")
    assert not ran
