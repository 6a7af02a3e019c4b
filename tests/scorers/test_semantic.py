import os
import shutil

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

from provider import error, letter_counts
from support import never_called, outcomes, python, shouting_cases
from tallymark import ModelAccessError, SemanticSimilarity, UsageError, evaluate


def recorded(n):
    return [{"input": i, "output": f"cab {i}", "expected": ["zzz", "abc"]} for i in range(n)]


def test_a_paraphrase_is_near_and_another_subject_is_not(embedding_model):
    scorer, expected = SemanticSimilarity(), "Your parcel arrives tomorrow."
    assert scorer.score(output="The package will be delivered tomorrow.", expected=expected)
    assert not scorer.score(output="Penguins cannot fly.", expected=expected)
    assert scorer.score(output=expected, expected=expected).score == 1
    assert scorer.score(output=" ", expected=expected).outcome == "failed"


def test_the_end_of_a_long_text_counts(embedding_model):
    start = "The parcel left our depot and is on its way to you. " * 60
    ends = ["Penguins live on ice and eat fish. " * 80, "Interest rates rose again. " * 100]
    assert SemanticSimilarity().score(output=start + ends[0], expected=start + ends[1]).score < 0.8


def test_a_score_does_not_depend_on_its_batch(embedding_model):
    rows = [{"input": n, "output": "a cat " * n, "expected": "a dog"} for n in range(1, 30)]
    batched = evaluate(None, rows, ["semantic_similarity"], 30).scores["semantic_similarity"]
    alone = [SemanticSimilarity().score(**row).score for row in rows]
    assert [result.score for result in batched] == pytest.approx(alone, abs=1e-5)


@pytest.mark.parametrize("place", ["'model'", ""], ids=["folder", "downloaded"])
def test_a_model_on_disk_opens_no_socket_and_reports_no_usage(embedding_model, place):
    os.mkdir("model")
    for file in ("onnx/model.onnx", "tokenizer.json"):
        shutil.copy(hf_hub_download(embedding_model, file), "model")
    done = python(f"""
        import os, sys, tallymark
        del os.environ["ORT_DISABLE_TELEMETRY"]
        def audit(event, args):
            if event == "socket.connect":
                raise SystemExit(args)
            if event == "import" and args[0].startswith("onnxruntime"):
                assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
        sys.addaudithook(audit)
        print(tallymark.SemanticSimilarity({place}).score(output="a", expected="a").score)
    """)
    assert done.stdout == "1.0\n", done.stderr


@pytest.mark.parametrize("folder", ["./missing", "."])
def test_a_model_that_cannot_be_loaded_is_refused_up_front(folder):
    with pytest.raises(UsageError, match="folder"):
        evaluate(never_called, shouting_cases(1), [SemanticSimilarity(folder)])


@pytest.mark.parametrize("kind", ["function", "async", "object"])
def test_the_users_embedder_gets_batches_across_cases(kind):
    batches = []

    def embed(texts):
        batches.append(texts)
        return np.array([letter_counts(text) for text in texts])

    async def embed_later(texts):
        return embed(texts)

    holder = type("Model", (), {"embed": staticmethod(embed)})()
    embedder = {"function": embed, "async": embed_later, "object": holder}[kind]
    results = evaluate(None, recorded(100), [SemanticSimilarity(embedder)], concurrency=50)
    assert results.metrics["semantic_similarity"].avg_score == 1
    assert len(batches) <= 10
    assert all(len(set(batch)) == len(batch) for batch in batches)


def test_a_long_text_reaches_the_users_embedder_in_pieces():
    seen = []

    def embed(texts):
        seen.extend(texts)
        return map(letter_counts, texts)

    text = "".join(f"a{n} " for n in range(1000)) + "".join(f"語b{n}" for n in range(3000))
    result = SemanticSimilarity(embed).score(output=text, expected="a")
    assert max(len(text.encode()) for text in seen) <= 1000
    assert "".join(seen) == text + "a"
    assert result.score < 0.7


@pytest.mark.parametrize("vectors", [[], [[0, 0], [1, 1]], [[1], [1, 1]], [[float("nan")], [1]]])
def test_a_broken_embedder_gives_an_error(vectors):
    assert SemanticSimilarity(lambda texts: vectors).score(output="a", expected="b").errored


def test_an_endpoint_is_batched_and_charged(provider):
    scorer = SemanticSimilarity("openai:text-embedding-3-small")
    results = evaluate(None, recorded(100), [scorer], concurrency=50)
    assert outcomes(results) == ["passed"] * 100
    assert results.usage["judges"].calls == len(provider.seen) <= 20
    assert results.usage["judges"].cost == pytest.approx(len(provider.seen) * 0.00002)
    provider.says(error(401))
    with pytest.raises(ModelAccessError):
        evaluate(None, recorded(10), [scorer])


def test_text_that_the_model_cannot_read_is_an_error_of_its_case_alone(embedding_model):
    rows = [{"input": n, "output": "a cat", "expected": "a cat"} for n in range(20)]
    rows[3] |= {"output": "👍", "expected": "👎"}
    results = evaluate(None, rows, ["semantic_similarity"], concurrency=10)
    assert outcomes(results) == ["passed"] * 3 + ["errored"] + ["passed"] * 16
