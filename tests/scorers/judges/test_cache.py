import sqlite3
from contextlib import closing

import pytest

from provider import Provider, agreeable
from support import outcomes, shout, shouting_cases, tallymark
from tallymark import (
    AgentResult,
    JudgePanel,
    LLMClient,
    LLMJudge,
    clear_judge_cache,
    evaluate,
    rescore,
)

EVERY_KIND = ["llm_judge", "g_eval", "decision_judge", "pairwise_judge", "faithfulness"]
EVERY_KIND += ["context_precision", "toxicity", "moderation"]


@pytest.fixture
def calls(provider):
    """Run an evaluation, and return how many calls it made."""

    def count(agent=shout, cases=None, scorers=("llm_judge",), **options):
        before = len(provider.seen)
        evaluate(agent, cases or shouting_cases(1), scorers, **options)
        return len(provider.seen) - before

    return count


def test_a_second_identical_run_makes_no_call(provider, db):
    terms = (
        str.lower,
        shouting_cases(3, context=["c"]),
        [*EVERY_KIND, JudgePanel(["openai:gpt-4o"] * 2)],
    )
    first = evaluate(*terms, db=db, repeats=2)
    made = len(provider.seen)
    second = evaluate(*terms, db=db, repeats=2)
    third = rescore(first, terms[2])
    assert len(provider.seen) == made == first.usage["judges"].calls
    assert first.scores == second.scores == third.scores
    used = second.usage["judges"]
    assert (used.calls, used.cached, used.cost) == (0, made, 0)


@pytest.mark.parametrize(
    "change",
    [
        {"agent": lambda text: "another answer"},
        {"agent": lambda text: AgentResult(shout(text), tool_calls=[{"name": "refund"}])},
        {"cases": [{"input": "q0", "expected": "other"}]},
        {"cases": shouting_cases(1, context="new")},
        {"scorers": [LLMJudge("tone")]},
        {"scorers": [LLMJudge(scale="1-5")]},
        {"scorers": [LLMJudge(prompt_template="Good? {output}")]},
        {"judge": "openai:other"},
    ],
)
def test_another_question_or_judge_is_asked_afresh(calls, change):
    assert (calls(), calls(), calls(**change)) == (1, 0, 1)


def test_the_same_answer_with_another_tool_call_is_scored_afresh(calls):
    def agent(tool):
        return lambda text: AgentResult("Done.", tool_calls=[{"name": tool}])

    scorers = ["llm_judge", "task_completion"]
    assert [calls(agent(tool), None, scorers) for tool in ("look", "look", "refund")] == [2, 0, 2]


def test_a_models_settings_and_endpoint_are_part_of_the_judge(calls):
    settings = [{}, {"temperature": 1}, {"extra_body": {"reasoning_effort": "high"}}, {}]
    assert [calls(judge=LLMClient("openai:gpt-4o", **s)) for s in settings] == [1, 1, 1, 0]
    with Provider() as other:
        calls(judge=LLMClient("openai:gpt-4o", base_url=other.url))
        assert len(other.seen) == 1


def test_a_new_threshold_needs_no_call_and_is_applied(provider):
    provider.says({"score": 0.6})
    runs = [evaluate(shout, shouting_cases(1), [LLMJudge(threshold=t)]) for t in (0.5, 0.7)]
    assert ([outcomes(run) for run in runs], len(provider.seen)) == ([["passed"], ["failed"]], 1)


def test_repeats_are_separate_calls(calls):
    assert [calls(repeats=3, concurrency=1), calls(repeats=3), calls(repeats=4)] == [3, 0, 1]


def test_a_failure_is_not_cached(provider, calls):
    provider.says("Hard to tell.")
    assert calls() == 2
    provider.answer = agreeable
    assert (calls(), calls()) == (1, 0)


def test_the_agent_is_never_answered_from_the_cache(calls):
    def agent(text):
        LLMJudge().score(input=text, output="draft")
        return LLMClient("openai:gpt-4o").complete(text)

    assert (calls(agent), calls(agent)) == (3, 2)


def test_a_judge_inside_a_code_scorer_is_cached(calls):
    def mine(input, output):
        return LLMJudge().score(input=input, output=output)

    assert (calls(scorers=[mine]), calls(scorers=[mine])) == (1, 0)


def test_a_function_is_cached_only_under_a_name():
    asked = []

    def model(prompt):
        asked.append(prompt)
        return {"score": 1}

    for judge, total in [(model, 2), (LLMClient(model="v1", function=model), 3)]:
        for _ in range(2):
            evaluate(shout, shouting_cases(1), ["llm_judge"], judge=judge)
        assert len(asked) == total


def age_cache(days):
    with closing(sqlite3.connect(".tallymark/local.db")) as store, store:
        store.execute("UPDATE judge_cache SET stored_at = stored_at - ?", [days * 86400])


def test_a_run_without_the_cache_neither_fills_nor_reads_it(calls):
    assert [calls(persist=False), calls(cache=False), calls(), calls(cache=False)] == [1] * 4
    assert calls() == 0


def test_a_reply_older_than_cache_days_is_asked_for_again(calls):
    calls()
    age_cache(29)
    assert (calls(), calls(cache_days=7), calls(cache_days=7)) == (0, 1, 0)


def test_a_later_run_drops_expired_replies(calls):
    calls()
    age_cache(31)
    assert calls(cases=shouting_cases(2)[1:]) == 1
    assert clear_judge_cache() == 1  # only the new reply was left


def test_the_cache_can_be_cleared_from_python(calls):
    calls()
    assert clear_judge_cache() == 1
    assert calls() == 1


def test_the_cache_can_be_cleared_from_the_command_line(calls):
    calls()
    assert tallymark("judges", "clear-cache").stdout == "Removed 1 cached verdict.\n"
    assert calls() == 1


@pytest.mark.parametrize(
    ("name", "weights", "calls"),
    [
        ("ollama", ["a", "a", "b"], 2),
        ("ollama", [None] * 3, 3),
        ("vllm", ["a"] * 3, 3),
        ("openai", ["a"] * 3, 3),
    ],
)
def test_a_local_model_is_cached_only_by_its_weights(provider, name, weights, calls):
    judge = LLMClient(name, "tuned", base_url=provider.url)
    for digest in weights:
        provider.weights = {"tuned:latest": digest} if digest else {}
        provider.says({"reasoning": "So it is.", "score": int(digest != "b")})
        run = evaluate(shout, shouting_cases(1), ["llm_judge"], judge=judge)
        assert outcomes(run) == ["failed" if digest == "b" else "passed"]
    assert len(provider.seen) == calls
