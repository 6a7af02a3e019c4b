"""OpenAI's Responses API: when it is chosen, what is sent, and what is made of its replies."""

import dataclasses

import openai
import pydantic
import pytest
from openai.types.responses import response_create_params

from provider import KEY, Raw, Reply, agreeable, error, response
from support import outcomes, shout, shouting_cases
from tallymark import (
    Agent,
    LLMClient,
    LLMJudge,
    ModelAccessError,
    ModelError,
    Replay,
    UsageError,
    evaluate,
    load_trace,
    tool,
)

CALL = Reply(tool_calls=[("order_status", '{"order": 1042}')])
TOOL = {"name": "order_status", "parameters": {"type": "object", "properties": {}}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SDK_TYPE = pydantic.TypeAdapter(response_create_params.ResponseCreateParamsNonStreaming)


@dataclasses.dataclass
class Place:
    city: str


@tool
def order_status(order: int) -> str:
    """Say where an order is."""
    return "in transit"


@pytest.fixture
def client(provider):
    return LLMClient("openai:gpt-6-luna", api="responses")


def operations(provider):
    return [seen.path.rpartition("/v1/")[2] for seen in provider.seen]


def with_output(*items, **fields):
    return Raw(200, response("m", Reply()) | {"output": list(items)} | fields)


def said(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "role": "assistant", "content": content} | fields


def assert_the_sdk_knows_every_field(body):
    def unpacked(value):  # pydantic checks an iterable only as it is read
        if isinstance(value, dict):
            return {key: unpacked(item) for key, item in value.items()}
        is_many = isinstance(value, list) or hasattr(value, "__next__")
        return list(map(unpacked, value)) if is_many else value

    assert unpacked(SDK_TYPE.validate_python(body)) == body


def test_an_agent_moves_to_responses_when_its_tools_are_refused(provider):
    provider.says(CALL, CALL, "It is in transit.")
    agent = Agent("desk", "You are a help desk.", [order_status], llm="openai:gpt-6-luna")
    result = agent.run("Where is order 1042?")
    assert (result.output, len(result.tool_calls)) == ("It is in transit.", 2)
    assert operations(provider) == ["chat/completions", *["responses"] * 3]
    assert result.cost == load_trace(result.trace_id).cost == pytest.approx(3 * 0.00015)


def test_reasoning_goes_back_in_its_place_and_nothing_is_stored(provider, client):
    provider.says(CALL, CALL, "Done.")
    Agent(tools=[order_status], llm=client).run("Where?")
    body = provider.seen[-1].body
    kinds = [item.get("type") for item in body["input"]]
    assert kinds == [None, *["reasoning", "function_call", "function_call_output"] * 2]
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert_the_sdk_knows_every_field(body)


def test_a_reply_that_was_edited_goes_back_as_it_is_now(provider, client):
    edited = client.complete("Where?").message | {"content": "It is Porto."}
    client.complete([{"role": "user", "content": "Where?"}, edited])
    [_, sent] = provider.seen[-1].body["input"]
    assert sent == {"type": "message", "role": "assistant", "content": "It is Porto."}


def test_what_chat_completions_can_serve_stays_there(provider):
    client = LLMClient("openai:gpt-6-luna")
    client.complete("Hi", [TOOL])
    provider.seen.clear()
    client.complete("Hi")
    client.complete("Hi", [TOOL], reasoning_effort="none", seed=1)
    LLMClient("openai:house").complete("Hi", [TOOL])
    assert operations(provider) == ["chat/completions"] * 3


@pytest.mark.parametrize(
    "refusal",
    [
        error(404, "This model is only supported in v1/responses."),
        error(404, "This is not a chat model."),
        error(400, "The chatCompletion operation does not work with the specified model."),
    ],
)
def test_a_judge_with_no_chat_completions_is_found_out_once(provider, refusal):
    provider.answer = lambda seen: refusal if "messages" in seen.body else agreeable(seen)
    judge = LLMJudge(llm="openai:house")
    results = evaluate(shout, shouting_cases(8), [judge], 1, check_judges=False)
    assert outcomes(results) == ["passed"] * 8
    assert operations(provider) == ["chat/completions", *["responses"] * 8]
    assert_the_sdk_knows_every_field(provider.seen[-1].body)


def test_a_judge_leaves_out_the_temperature_that_is_refused(provider, client):
    assert LLMJudge(llm=client).score(input="q", output="a").passed
    assert ["temperature" in seen.body for seen in provider.seen] == [True, False]


def test_a_gateway_without_responses_gives_the_first_refusal(provider):
    provider.says(error(404, "No such route."))
    with pytest.raises(ModelError, match="Function tools with reasoning_effort") as caught:
        LLMClient("openai:gpt-6-luna").complete("Hi", [TOOL])
    assert not isinstance(caught.value, ModelAccessError)


def test_chat_can_be_forced(provider):
    with pytest.raises(ModelAccessError, match="only supported in v1/responses"):
        LLMClient("openai:gpt-5.5-pro", api="chat").complete("Hi")
    assert operations(provider) == ["chat/completions"]


@pytest.mark.parametrize(("model", "api"), [("openai:m", "response"), ("anthropic:m", "chat")])
def test_an_api_that_cannot_be_is_refused(provider, model, api):
    with pytest.raises(UsageError, match="api"):
        LLMClient(model, api=api)


def test_a_chats_parameters_and_parts_are_translated(provider, client):
    file = {"type": "file", "file": {"file_id": "file-1"}}
    asked = {"role": "user", "content": [{"type": "text", "text": "Where?"}, IMAGE, file]}
    reply = client.complete(
        [{"role": "system", "content": "Be brief."}, asked],
        [TOOL],
        output_type=Place,
        max_tokens=50,
        reasoning_effort="low",
        reasoning={"summary": "auto"},
        verbosity="low",
        tool_choice={"type": "function", "function": {"name": "order_status"}},
    )
    body = provider.seen[0].body
    assert_the_sdk_knows_every_field(body)
    assert (reply.parsed, body["max_output_tokens"]) == (Place("Lisbon"), 50)
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert (body["text"]["verbosity"], body["text"]["format"]["strict"]) == ("low", True)
    assert body["tool_choice"] == {"type": "function", "name": "order_status"}
    assert body["tools"] == [TOOL | {"type": "function", "strict": False}]
    kinds = [part["type"] for part in body["input"][1]["content"]]
    assert kinds == ["input_text", "input_image", "input_file"]


def test_what_has_no_translation_is_an_error(provider, client):
    with pytest.raises(UsageError, match="not 'input_audio'"):
        client.complete([{"role": "user", "content": [{"type": "input_audio"}]}])
    with pytest.raises(ModelError, match="Unknown parameter: 'seed'"):
        client.complete("Hi", seed=1)


def test_the_sdk_reads_a_reply_as_we_do(provider, client):
    provider.says(Reply("Looking.", tool_calls=CALL.tool_calls, usage=(50, 5, 20)))
    ours = client.complete("Hi", [TOOL])
    official = openai.OpenAI(_strict_response_validation=True, max_retries=0)
    theirs = official.responses.create(**provider.seen[0].body)
    assert provider.seen[0].path == provider.seen[1].path
    assert (ours.content, ours.finish_reason) == (theirs.output_text, "tool_calls")
    assert ours.tool_calls[0].id == theirs.output[2].call_id
    assert ours.usage.input_tokens == theirs.usage.input_tokens


@pytest.mark.parametrize("path", ["", "/openai/deployments/gpt-6-prod"])
@pytest.mark.parametrize("version", ["", "2024-10-21"])
def test_azure_is_asked_at_its_v1_api_for_the_deployment(provider, monkeypatch, path, version):
    monkeypatch.setenv("OPENAI_API_VERSION", version)
    name = "gpt-6-other" if path else "gpt-6-prod"
    LLMClient("azure", name, base_url=provider.root + path, api_key=KEY).complete("Hi", [TOOL])
    seen = provider.seen[-1]
    assert provider.origin + seen.path == f"{provider.root}/openai/v1/responses"
    assert (seen.body["model"], seen.headers["api-key"]) == ("gpt-6-prod", KEY)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply("It is", "length"), "cut off"),
        (Reply(None, "length", tool_calls=CALL.tool_calls), "cut off"),
        (Reply("It is", "content_filter"), "filtered"),
        (Reply("It is", "max_messages"), "not finished"),
        (Reply(), "no content"),
        (with_output(said("It is"), status="in_progress"), "not finished"),
        (with_output(said("It is", status="incomplete")), "not finished"),
        (with_output(status="failed"), "failed to reply"),
        (with_output(status="failed", error={"code": "bio_policy", "message": "No."}), "'No.'"),
        (with_output(said("Hi"), {"type": "web_search_call"}), "cannot read: 'web_search_call'"),
        (with_output(said("", content=[{"type": "output_audio"}])), "cannot read: 'output_audio'"),
    ],
)
def test_a_reply_that_is_no_answer_is_an_error_that_was_paid_for(provider, client, reply, message):
    provider.says(reply)
    results = evaluate(Agent(tools=[order_status], llm=client), shouting_cases(1))
    assert (outcomes(results), len(provider.seen)) == (["errored"], 1)
    assert message in results.cases[0].error
    assert results.usage["agent"].cost == pytest.approx(0.00015)


def test_a_failure_of_the_server_is_tried_again(provider, client):
    provider.says(with_output(status="failed", error={"code": "server_error"}), "fine")
    assert client.complete("Hi").content == "fine"


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_refusal_is_an_agents_answer_but_no_structured_reply(provider, api):
    provider.says(Reply(refusal="I will not."))
    client = LLMClient("openai:m", api=api)
    assert Agent(llm=client).run("Hi").output == "I will not."
    with pytest.raises(ModelError, match="was a refusal"):
        client.complete("Hi", output_type=Place)


def test_commentary_is_no_part_of_the_answer_but_goes_back(provider, client):
    items = [said("Let me see.", phase="commentary"), said("Lisbon.", phase="final_answer")]
    provider.says(with_output(*items))
    reply = client.complete("Where?")
    client.complete([reply.message])
    assert (reply.content, provider.seen[-1].body["input"]) == ("Lisbon.", items)


def test_a_replay_goes_on_after_a_tool_call(provider):
    provider.says(CALL, "Soon.")
    result = Agent("desk", "Old.", [order_status], "openai:gpt-6-luna").run("Where?")
    provider.says("Later.")
    rerun = Replay.load(result.trace_id).fork_at(2).modify_prompt("New.").rerun()
    assert (rerun.new_output, operations(provider)[-1]) == ("Later.", "responses")
