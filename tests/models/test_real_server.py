"""Against a real model server, however badly its model judges. See CONTRIBUTING.md."""

import json
import os

import pytest

from tallymark import (
    Agent,
    AgentResult,
    LLMClient,
    LLMJudge,
    ModelAccessError,
    Replay,
    evaluate,
    gate,
    load_trace,
    tool,
)

URL = os.environ.get("TALLYMARK_TEST_MODEL_URL")
MODEL = os.environ.get("TALLYMARK_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
JUDGES = ["llm_judge", "g_eval", "faithfulness", "context_precision", "toxicity", "pairwise_judge"]
FACTS = {"France": "Paris", "Japan": "Tokyo", "Kenya": "Nairobi"}


pytestmark = pytest.mark.skipif(
    not URL, reason="opt-in: needs a model server in TALLYMARK_TEST_MODEL_URL"
)


def test_a_small_model_is_found_unfit_to_judge_hallucinations(public_data):
    lines = (public_data / "halueval" / "qa_one-turn_data.jsonl").read_text("utf-8").splitlines()
    rows = [
        {"input": row["question"], "context": row["knowledge"], "output": row[answer]}
        for row in map(json.loads, lines[:20])
        for answer in ("right_answer", "hallucinated_answer")
    ]
    judge = LLMClient("vllm", MODEL, base_url=URL, max_tokens=200, timeout=600)
    results = evaluate(None, rows, ["faithfulness"], concurrency=1, judge=judge)
    print(results.summary())
    report = gate(results, ["faithfulness=0.9"], max_error_rate=1)
    assert (report.outcome, f"{MODEL} is unfit to judge faithfulness" in str(report)) == (
        "invalid",
        True,
    )


def test_a_real_model_as_agent_and_as_judge():
    client, replies = LLMClient("vllm", MODEL, base_url=URL, max_tokens=96, timeout=600), []

    async def agent(question):
        reply = await client.acomplete(question)
        return AgentResult(
            reply.content, context=[f"{c} is the capital of {k}." for k, c in FACTS.items()]
        )

    async def witnessed(messages, schema, temperature):
        reply = await client.backend.chat(
            client.request(messages, None, schema, temperature=temperature)
        )
        replies.append(reply.content or "")
        return reply

    cases = [{"input": f"What is the capital of {k}?", "expected": c} for k, c in FACTS.items()]
    results = evaluate(agent, cases, ["contains", *JUDGES], concurrency=1, judge=witnessed)
    print(results.summary())
    assert results.metrics["contains"].n == 3
    assert (results.usage["agent"].cost, results.usage["agent"].calls) == (0, 3)
    assert results.usage["agent"].output_tokens > 0
    for name in JUDGES:
        for result in results.scores[name]:
            print(name, result.outcome, result.score, repr(result.reason[:150]))
            if result.errored:
                assert "was asked twice, and its reply" in result.reason
            elif not result.skipped:
                assert 0 <= result.score <= 1
    verdicts = sum(results.metrics[name].n for name in JUDGES)
    assert verdicts <= sum("{" in reply for reply in replies)


@pytest.fixture(params=["chat", "responses"])
def client(request):
    settings = {"base_url": URL, "max_tokens": 300, "temperature": 0, "timeout": 600}
    client = LLMClient("vllm", MODEL, api=request.param, **settings)
    try:
        client.complete("Hi", max_tokens=16)
    except ModelAccessError as error:
        if request.param == "chat" or "was not found" not in str(error):
            raise
        pytest.skip("the server has no Responses API")
    return client


def capital(country: str) -> str:
    """Return the capital of a country."""
    return FACTS.get(country, "unknown")


def conversation_with_a_tool_call():
    """A weak model may call no tool by itself, so the call is made for it."""
    function = {"name": "capital", "arguments": '{"country": "Kenya"}'}
    call = {"id": "call_1", "type": "function", "function": function}
    return [
        {"role": "user", "content": "Hello."},
        {"role": "assistant", "content": "Hello. How can I help?"},
        {"role": "user", "content": "What is the capital of Kenya?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]


def test_a_real_models_tool_call_is_read_and_can_be_sent_back(client):
    chat = [{"role": "user", "content": "Use the tool to find the capital of Kenya."}]
    tools = [tool(capital).definition]
    reply = client.complete(chat, tools, tool_choice="required")
    print(reply)
    if not reply.tool_calls:
        pytest.skip("the server did not make its model call a tool")
    assert {call.name for call in reply.tool_calls} == {"capital"}
    results = [
        {"role": "tool", "tool_call_id": c.id, "content": "Nairobi"} for c in reply.tool_calls
    ]
    after = client.complete([*chat, reply.message, *results], tools)
    assert after.usage.input_tokens > reply.usage.input_tokens


def test_an_agent_with_a_tool_and_its_replay(client):
    agent = Agent("atlas", "Answer in one sentence.", [capital], client)
    result = agent.run(conversation_with_a_tool_call())
    print(result.output, result.tool_calls)
    assert result.tool_calls[0]["output"] == "Nairobi"
    assert (bool(result.output), result.tokens_used > 0, result.cost) == (True, True, 0)

    kinds = [step.kind for step in load_trace(result.trace_id).steps]
    assert kinds[:3] == ["agent", "tool", "model"]
    fork = Replay.load(result.trace_id).fork_at(2).with_model(client)
    rerun = fork.modify_prompt("Answer in a few words.").rerun()
    print(rerun.new_output)
    assert rerun.new_output


def test_a_real_judge_gives_a_verdict_or_says_why_not(client):
    rows = [{"input": f"What is the capital of {k}?", "output": c} for k, c in FACTS.items()]
    results = evaluate(None, rows, [LLMJudge(llm=client)], concurrency=1, check_judges=False)
    print(results.summary())
    assert results.usage["judges"].output_tokens > 0
    for result in results.scores["llm_judge"]:
        print(result.outcome, result.score, repr(result.reason[:150]))
        assert "was asked twice" in result.reason if result.errored else 0 <= result.score <= 1
