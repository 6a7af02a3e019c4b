"""What is wrong is refused before the agent is called, and leaves no run behind."""

from pathlib import Path

import pytest

import tallymark
from support import never_called, shout, shouting_cases
from tallymark import AgentResult, UsageError, evaluate, load_run


def grounded(output, context):
    return output in context


def takes_all(output, **fields):
    return True


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"concurency": 8}, "No scorer reads the keyword 'concurency'. Did you mean 'concurrency'"),
        ({"scorers": [takes_all], "repeat": 3}, "Did you mean 'repeats'"),
        ({"scorers": ["latency"], "max_ms": 5}, "give it to the scorer latency"),
        ({"concurrency": 0}, "concurrency must be a whole number"),
        ({"concurrency": 10**6}, "at most 10000"),
        ({"repeats": 1.5}, "repeats must be a whole number"),
        ({"timeout": 0}, "timeout must be more than 0"),
        ({"timeout": float("nan")}, "timeout must be a number"),
        ({"run_name": "latest"}, "A run's name"),
        ({"resume": "nothing"}, "There is no store"),
        ({"resume": "nothing", "persist": False}, "persist must be on"),
        ({"db": "mysql://me:hunter22@db/x"}, r"not mysql://me:\*\*\*@db/x"),
        ({"dataset": [*shouting_cases(900), {"expected": "x"}]}, "item 901: no input column"),
        ({"dataset": [{"input": "q", "expcted": "a"}]}, "needs 'expected'.*Did you mean 'expcted'"),
        (
            {"dataset": [{"input": "q", "expected": ""}], "scorers": ["contains"]},
            "needs 'expected'",
        ),
        (
            {"dataset": [{"input": "q", "expected": "("}], "scorers": ["regex_match"]},
            r"case \w+ \(.q.\): for regex_match",
        ),
        ({"dataset": {"input": "q"}}, "A dataset is a path"),
        ({"scorers": [lambda output, tone: True]}, "needs 'tone'"),
        ({"agent_fn": "my_agent"}, "Write 'my_agent' as file.py:name"),
        ({"agent_fn": 5}, "The agent must be a function"),
        ({"params": {"depth": 5}}, "unexpected keyword argument 'depth'"),
        ({"agent_fn": lambda a, b: a}, "must take one argument"),
        ({"agent_fn": None}, "no case of the list has a recorded output"),
        (
            {"agent_fn": None, "dataset": [{"input": "q", "output": "a"}], "scorers": [grounded]},
            "needs 'context'",
        ),
    ],
)
def test_refused_up_front(arguments, message):
    with pytest.raises(UsageError, match=message):
        evaluate(**{"agent_fn": never_called, "dataset": shouting_cases(2)} | arguments)
    assert not list(Path().iterdir())


def test_a_field_that_the_agent_never_supplies_stops_the_run_early():
    with pytest.raises(UsageError, match=r"grounded needs 'context'.*first 10 answers"):
        evaluate(shout, shouting_cases(500), [grounded])
    assert 10 <= len(load_run("latest").cases) < 100


def test_a_field_that_the_agent_sometimes_supplies_is_enough():
    def agent(text):
        return AgentResult("a", context=["a"] if text == "q4" else None)

    metric = evaluate(agent, shouting_cases(30), [grounded], concurrency=1).metrics["grounded"]
    assert (metric.passed, metric.skipped) == (1, 29)


def test_a_keyword_is_the_expected_value_of_cases_that_have_none():
    results = evaluate(shout, [{"input": "a"}, {"input": "b", "expected": "B"}], expected="A")
    assert results.metrics["exact_match"].passed == 2


def test_every_error_of_ours_is_an_eval_error():
    public = [getattr(tallymark, name) for name in tallymark.__all__ if name.endswith("Error")]
    assert all(issubclass(kind, tallymark.EvalError) for kind in public)
    assert all(issubclass(kind, ValueError) for kind in (UsageError, tallymark.DatasetError))


def test_each_scorer_that_users_know_by_name_answers_to_it(provider):
    names = """
        exact_match contains json_valid regex_match length_between latency cost_under
        bleu rouge levenshtein pii_leakage prompt_injection moderation toxicity bias
        faithfulness hallucination answer_relevancy context_precision context_recall
        task_completion reflection_quality
        tool_usage_accuracy step_efficiency path_correctness cycle_efficiency tool_call_correctness
        conversation_coherence goal_completion knowledge_retention role_adherence
        conversation_relevancy
    """
    row = {"input": [{"role": "user", "content": "Total?"}], "expected": "12", "role": "A cashier."}
    row |= {"context": ["It is 12."], "expected_trajectory": ["add"]}
    reply = AgentResult("12", tool_calls=[{"name": "add"}], cost=0.001)
    results = evaluate(lambda _: reply, [row], names.split())
    assert [name for name, metric in results.metrics.items() if metric.n] == names.split()
