"""Against a real model server, however badly its model judges. See CONTRIBUTING.md."""

import json
import os

import pytest

from tallymark import AgentResult, LLMClient, evaluate, gate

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
