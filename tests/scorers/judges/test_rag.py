import pytest

from support import shout, shouting_cases
from tallymark import (
    AgentResult,
    ContextPrecision,
    ContextRecall,
    Faithfulness,
    UsageError,
    evaluate,
)

CHUNKS = [f"Passage {n}." for n in range(5)]
RAG = ["faithfulness", "hallucination", "answer_relevancy", "context_precision", "context_recall"]


def claims(*verdicts):
    return {
        "claims": [
            {"claim": f"Claim {n}", "reason": f"Reason {n}", "supported": verdict}
            for n, verdict in enumerate(verdicts)
        ]
    }


def chunks(verdicts):
    return {"chunks": [{"chunk": n, "reason": "So.", "relevant": v} for n, v in verdicts]}


@pytest.mark.parametrize("scorer", [Faithfulness, ContextRecall])
def test_the_share_of_supported_claims(provider, scorer):
    provider.says(claims(True, False, True))
    result = scorer(threshold=0.7).score("q", "a", "b", context=CHUNKS)
    assert (result.score, result.passed) == (pytest.approx(2 / 3), False)
    assert result.reason == "the context supports 2 of 3 claims; not 'Claim 1' (Reason 1)"
    assert result.details == claims(True, False, True)


def test_an_answer_with_no_claims_is_skipped(provider):
    provider.says(claims())
    result = Faithfulness().score("q", "No idea, sorry.", context="c")
    assert (result.outcome, result.reason) == ("skipped", "the output makes no claim to check")
    assert ContextRecall().score("q", "a", "b", context="c").errored


@pytest.mark.parametrize(
    "reply",
    [
        {},
        {"claims": None},
        claims("maybe"),
        {"claims": [{"claim": "A", "reason": "B"}]},
        {"claims": claims(True)["claims"] * 3},
    ],
)
def test_broken_claims_are_an_error(provider, reply):
    provider.says(reply)
    assert Faithfulness().score("q", "a", context="c").errored


def test_precision_rewards_relevant_chunks_that_come_first(provider):
    provider.says(chunks([(3, True), (1, True), (2, False), (4, False), (5, False)]))
    result = ContextPrecision().score("q", "a", contexts=CHUNKS)
    assert result.score == pytest.approx((1 / 1 + 2 / 3) / 2)
    assert result.reason == "2 of 5 chunks relevant, at rank 1, 3"
    provider.says(chunks([(1, False)]))
    assert ContextPrecision().score("q", "a", context="one").score == 0


@pytest.mark.parametrize(
    "numbers", [[1, 2, 3, 4], [], [1, 1, 2, 3, 4], [0, 1, 2, 3, 4], range(1, 7)]
)
def test_each_chunk_needs_one_verdict(provider, numbers):
    provider.says(chunks((n, True) for n in numbers))
    result = ContextPrecision().score("q", "a", context=CHUNKS)
    assert (result.outcome, "chunks 1 to 5" in result.reason) == ("errored", True)


def test_retrieving_nothing_fails_without_a_call(provider):
    results = [s().score("q", "a", "b", context=[]) for s in (ContextPrecision, ContextRecall)]
    assert ([result.outcome for result in results], provider.seen) == (["failed"] * 2, [])


def test_five_scorers_take_four_calls_with_the_agents_own_context(provider):
    def agent(text):
        return AgentResult(
            "a", context=[{"page_content": text, "metadata": {"id": 1}} for text in CHUNKS]
        )

    results = evaluate(agent, shouting_cases(3), RAG, cache=False)
    assert [metric.passed for metric in results.metrics.values()] == [3] * 5
    assert len(provider.seen) == 3 * 4
    assert sum("Passage 4." in seen.prompt for seen in provider.seen) == 3 * 3
    assert not any("metadata" in seen.prompt for seen in provider.seen)


def test_what_was_retrieved_wins_over_the_ideal_context(provider):
    Faithfulness().score("q", "a", context=["ideal"], retrieval_context=["found"])
    assert "found" in provider.seen[0].prompt
    assert "ideal" not in provider.seen[0].prompt


def test_faithfulness_with_no_context_anywhere(provider):
    with pytest.raises(UsageError, match="needs 'context', and no case"):
        evaluate(None, shouting_cases(50, output="a"), ["faithfulness"])
    with pytest.raises(UsageError, match="first 10 answers"):
        evaluate(shout, shouting_cases(50), ["faithfulness"])
    assert not provider.seen


def test_no_claim_is_supported_by_an_empty_context(provider):
    assert Faithfulness().score("q", "a", context=[]).score == 0


def test_a_context_that_is_a_record_reaches_the_judge_whole(provider):
    Faithfulness().score("q", "a", context={"text": "hi", "limit": 50})
    assert '"limit": 50' in provider.seen[0].prompt


def test_the_agents_own_context_is_judged_and_not_the_cases(provider):
    cases = shouting_cases(3, context="c")
    results = evaluate(lambda _: AgentResult("a", context=[]), cases, ["context_precision"])
    assert results.scores["context_precision"][0].reason == "nothing was retrieved"
