"""Real DeepEval and aimu. `make test-peers` gives them an environment of their own."""

import json
import os
from importlib.util import find_spec

import pytest

from provider import Reply
from tallymark import AgentResult, Benchmark, DeepEvalModel, DeepEvalScorer, evaluate

if not os.environ.get("TALLYMARK_TEST_PEERS") and not (find_spec("deepeval") and find_spec("aimu")):
    pytest.skip("needs DeepEval and aimu; `make test-peers` runs these", allow_module_level=True)

os.environ |= {"DEEPEVAL_TELEMETRY_OPT_OUT": "1", "DEEPEVAL_DISABLE_DOTENV": "1"}

ROWS = [{"content": f"q{n}", "reference": "right", "context": ["A fact."]} for n in range(6)]


def judge(seen):
    """Gives DeepEval each thing that it asks for, and marks down the answer that is wrong."""
    wrong = "answer-wrong" in seen.prompt
    answer = {
        "score": 2 if wrong else 10,
        "reason": "Wrong." if wrong else "Right.",
        "truths": ["A fact."],
        "claims": ["answer-wrong" if wrong else "answer-right"],
        "verdicts": [{"verdict": "no" if wrong else "yes", "reason": "So it is."}],
    }
    return json.dumps(answer)


def half_right(text):
    return "answer-wrong" if int(text[1:]) % 2 else "answer-right"


def geval(client):
    from deepeval.metrics import GEval
    from deepeval.test_case import SingleTurnParams

    shown = [SingleTurnParams.ACTUAL_OUTPUT, SingleTurnParams.EXPECTED_OUTPUT]
    return GEval("Correct", shown, evaluation_steps=["Compare."], model=DeepEvalModel(client))


def aimu_client(provider):
    from aimu.models.providers.openai_compat import VLLMOpenAIClient

    return VLLMOpenAIClient(VLLMOpenAIClient.TOOL_MODELS[0], base_url=provider.url)


def test_metrics_are_averaged_and_share_nothing_between_cases(provider):
    from deepeval.metrics import FaithfulnessMetric
    from deepeval.models import DeepEvalBaseLLM

    provider.answer = judge
    model = DeepEvalModel("openai:house")
    assert isinstance(model, DeepEvalBaseLLM)
    metrics = [geval("openai:house"), FaithfulnessMetric(model=model)]
    run = Benchmark("{content}", ROWS, DeepEvalScorer(metrics)).run({"m": half_right}).runs["m"]
    assert [verdict.score for verdict in run.scores["deepeval"]] == pytest.approx([1, 0.1] * 3)
    assert (metrics[0].score, run.usage["judges"].calls) == (None, len(provider.seen))
    assert any(
        "right" in seen.prompt and "Expected Output" in seen.prompt for seen in provider.seen
    )


def test_tool_calls_are_passed_on_and_what_is_missing_is_an_error(provider):
    from deepeval.metrics import ToolCorrectnessMetric

    scorer = DeepEvalScorer([ToolCorrectnessMetric(model=DeepEvalModel("openai:house"))])
    cases = [{"input": name, "expected_tools": ["look"]} for name in ("look", "leap")]
    run = evaluate(
        lambda name: AgentResult("ok", [{"name": name}]), [*cases, {"input": "x"}], [scorer]
    )
    assert [case.outcome for case in run.cases] == ["passed", "failed", "errored"]


def test_other_fields_and_an_aimu_judge(provider):
    provider.answer = judge
    scorer = DeepEvalScorer([geval(aimu_client(provider))], "topic", "draft")
    case = {"input": "q", "expected": "right", "topic": "t", "draft": "answer-wrong"}
    assert evaluate(str.upper, [case], [scorer]).metrics["deepeval"].avg_score == pytest.approx(0.2)


def test_telemetry_goes_off_though_deepeval_was_imported_first(monkeypatch):
    from deepeval.config.settings import get_settings
    from deepeval.telemetry.client import telemetry_opt_out

    with monkeypatch.context() as patch:  # nothing is measured in here
        patch.delenv("DEEPEVAL_TELEMETRY_OPT_OUT")
        assert not get_settings().DEEPEVAL_TELEMETRY_OPT_OUT
        DeepEvalModel(str.upper)
        assert telemetry_opt_out()


def test_aimus_client_and_its_agent(provider):
    from aimu.agents import Agent
    from aimu.tools import tool

    @tool
    def look() -> str:
        """Look it up."""
        return "right"

    def answer(seen):
        last = seen.body["messages"][-1]
        if last["role"] == "tool":
            return last["content"]
        return Reply(tool_calls=[("look", "{}")]) if seen.body.get("tools") else "guess"

    provider.answer = answer
    plain, earlier = aimu_client(provider), [{"role": "user", "content": "earlier"}]
    plain.messages = list(earlier)
    view = Agent(aimu_client(provider), tools=[look]).as_model_client()
    results = Benchmark("{content}", ROWS, "exact_match").run({"plain": plain, "agent": view})
    assert results.metrics[["score", "error_rate"]].values.tolist() == [[0, 0], [1, 0]]
    assert (plain.messages, any("earlier" in seen.prompt for seen in provider.seen)) == (
        earlier,
        False,
    )
