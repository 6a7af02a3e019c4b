"""Thresholds on a tag or a field, and ceilings on latency and cost."""

import json
import time
from pathlib import Path

import pytest

from support import tallymark, write
from tallymark import AgentResult, UsageError, evaluate, gate

CASES = [
    {
        "input": n,
        "expected": True,
        "tags": ["refund"] * (n < 4),
        "tenant": "acme" if n % 2 else "b=c",
    }
    for n in range(20)
]


@pytest.fixture
def run():
    return evaluate(lambda n: AgentResult(n > 0, latency_ms=100 * (n + 1), cost=n / 1000), CASES)


@pytest.mark.parametrize(
    ("met", "missed"),
    [
        ("exact_match[refund]=0.75", "exact_match[refund]=0.76"),
        ("exact_match[tenant=acme]=1", "exact_match[ tenant = b=c ]>=91%"),
        ("exact_match[refund].avg_score=0.75", "exact_match.avg_score[refund]=0.8"),
        ("cases[refund]=0.75", "overall[refund].pass_rate=0.8"),
        ("latency_ms.p95<=1900", "latency_ms.p95<=1899"),
        ("latency_ms.mean<=1050", "latency_ms.max<=1999"),
        ("latency_ms[refund].median<=200", "latency_ms[refund].p99.9<=399"),
        ({"cost.mean": 0.0095}, "cost.mean<=0.0094"),
    ],
)
def test_a_slice_or_a_ceiling_is_held_to_its_limit(run, met, missed):
    assert (gate(run, met).outcome, gate(run, missed).outcome) == ("passed", "failed")


@pytest.mark.parametrize(
    "text",
    [
        "exact_match[refnd]=0.9",
        "exact_match[tenant=x]=0",
        "exact_match<=0.9",
        "cost.mean>=1",
        "cost.p101<=1",
    ],
)
def test_a_threshold_that_could_never_fail_as_meant_is_refused(run, text):
    with pytest.raises(UsageError):
        gate(run, text)


def test_the_command_refuses_an_empty_slice_before_any_call():
    write("cases.json", json.dumps(CASES))
    flags = ("--agent", "bot.py:never_called", "--fail-under", "exact_match[refnd]=0.9")
    write("bot.py", "def never_called(n): open('agent-was-called', 'w')")
    done = tallymark("eval", "run", "--dataset", "cases.json", *flags)
    assert (done.returncode, "Did you mean 'refund'" in done.stderr) == (2, True)
    assert not Path("agent-was-called").exists()


def test_a_ceiling_on_an_unknown_cost_is_invalid():
    partly = evaluate(lambda n: AgentResult(True, cost=0.0 if n else None), CASES)
    assert "cost is unknown for 1 of 20 trials" in gate(partly, "cost.mean<=1").problems[0]


def test_a_timeout_counts_as_slow():
    run = evaluate(lambda n: n > 0 or time.sleep(0.5), CASES, timeout=0.2)
    assert gate(run, "latency_ms.max<=150", max_error_rate=0.1).outcome == "failed"


def test_errors_that_are_few_in_all_cannot_empty_a_slice():
    run = evaluate(lambda n: n > 1 or 1 / 0, CASES)
    assert gate(run, "exact_match=1", 0.1)
    assert gate(run, "exact_match[refund]=1", 0.1).outcome == "invalid"


def test_metrics_by_a_field(run):
    rates = {value: metrics["exact_match"].pass_rate for value, metrics in run.by("tenant").items()}
    assert rates == {"acme": 1, "b=c": 0.9}
    with pytest.raises(UsageError, match="Did you mean 'tenant'"):
        run.by("tenat")


def test_values_of_any_kind_make_slices():
    values = ["b", 2, None, ["b", "a"], {"x": 1}, 0]
    run = evaluate(str, [{"input": "a", "expected": "a", "kind": value} for value in values])
    sizes = {value: metrics["exact_match"].n for value, metrics in run.by("kind").items()}
    assert list(sizes.items()) == [(0, 1), (2, 1), ("a", 1), ("b", 2), ('{"x": 1}', 1), (None, 1)]


@pytest.mark.parametrize("tags", [("a", "b"), {"b", "a"}])
def test_tags_may_be_a_tuple_or_a_set(tags):
    assert list(evaluate(str, [{"input": "a", "tags": tags}], ["latency"]).by_tag()) == ["a", "b"]
