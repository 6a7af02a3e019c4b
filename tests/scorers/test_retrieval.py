import math

import pytest

from support import outcomes, write
from tallymark import MRR, AgentResult, NDCGAtK, PrecisionAtK, RecallAtK, evaluate


def scores(retrieved, relevant, k):
    kinds = (RecallAtK, PrecisionAtK, MRR, NDCGAtK)
    return [kind(k).score(retrieved_ids=retrieved, relevant_ids=relevant).score for kind in kinds]


def test_the_formulas():
    ideal = 1 + 1 / math.log2(3) + 1 / 2
    assert scores(list("xaybc"), list("abc"), 4) == pytest.approx(
        [2 / 3, 2 / 4, 1 / 2, (1 / math.log2(3) + 1 / math.log2(5)) / ideal]
    )
    assert scores(["a"], ["a"], 5) == [1, 1 / 5, 1, 1]
    assert scores([], ["a"], None) == [0] * 4


def test_a_document_counts_once():
    assert scores(list("aaa"), list("ab"), None)[:2] == pytest.approx([1 / 2, 1 / 3])


def test_graded_relevance():
    result = NDCGAtK().score(retrieved_ids=["b", "a"], relevant_ids={"a": 3, "b": 1, "c": 0})
    assert result.score == pytest.approx((1 + 3 / math.log2(3)) / (3 + 1 / math.log2(3)))


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ([7, 8], "passed"),
        ([(7, 0.9), (8, 0.5)], "passed"),
        ([["7", "8"]], "errored"),
        (AgentResult("text", retrieved_ids=[7, 8]), "passed"),
        (AgentResult("text", context=[{"id": 7}, {"metadata": {"doc_id": "8"}}]), "passed"),
        (AgentResult("text", context=[]), "failed"),
        (AgentResult("text", context=["no ids here"]), "errored"),
    ],
)
def test_where_the_ids_come_from(reply, outcome):
    path = write("cases.csv", "input,relevant_ids\nq,7;8\n")
    assert outcomes(evaluate(lambda _: reply, path, [RecallAtK(threshold=1), "mrr"])) == [outcome]


def test_the_cases_ideal_context_is_not_the_agents_retrieval():
    row = {
        "input": "q",
        "context": [{"id": "a"}],
        "relevant_ids": [{"id": "a"}, {"id": "z", "gain": 0}],
    }
    assert evaluate(lambda _: ["z"], [row], ["recall_at_k"]).metrics["recall_at_k"].avg_score == 0
