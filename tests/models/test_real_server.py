"""Against a real model server, however badly its model judges. See CONTRIBUTING.md."""

import os

import pytest

from tallymark import AgentResult, LLMClient, evaluate

URL = os.environ.get("TALLYMARK_TEST_MODEL_URL")
MODEL = os.environ.get("TALLYMARK_TEST_MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct")
JUDGES = ["llm_judge", "g_eval", "faithfulness", "context_precision", "toxicity", "pairwise_judge"]
FACTS = {"France": "Paris", "Japan": "Tokyo", "Kenya": "Nairobi"}


@pytest.mark.skipif(not URL, reason="opt-in: needs a model server in TALLYMARK_TEST_MODEL_URL")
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
