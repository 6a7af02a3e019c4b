from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import never_called, outcomes, write
from tallymark import (
    AgentResult,
    CycleEfficiency,
    ForbiddenTools,
    PathCorrectness,
    StepEfficiency,
    ToolCallCorrectness,
    ToolUsageAccuracy,
    TrajectoryMatch,
    UsageError,
    evaluate,
)

AGAINST_EXPECTED = [ToolUsageAccuracy, PathCorrectness, ToolCallCorrectness, StepEfficiency]
AGAINST_EXPECTED += [TrajectoryMatch]


def judge(scorer, actual, expected):
    return scorer.score(output="", actual_trajectory=actual, expected_trajectory=expected)


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


@pytest.mark.parametrize("kind", [*AGAINST_EXPECTED, CycleEfficiency])
def test_repeated_calls_score_1_at_most(kind):
    assert judge(kind(), ["ping", "ping"], ["ping", "ping"]).score == 1
    assert 0 <= judge(kind(), ["ping"] * 3, ["ping"]).score <= 1
    assert judge(kind(), [], []).score == 1


@pytest.mark.parametrize("kind", AGAINST_EXPECTED)
def test_a_wrong_or_missing_call_does_not_pass_and_is_named(kind):
    for actual in (["search", "issue_refund"], ["search"], []):
        result = judge(kind(), actual, ["search", "lookup_order"])
        assert (result.outcome, "lookup_order" in result.reason) == ("failed", True)
    assert not judge(kind(), ["issue_refund"], [])


@pytest.mark.parametrize("kind", [*AGAINST_EXPECTED, CycleEfficiency, lambda: ForbiddenTools("x")])
def test_reporting_no_calls_is_not_making_none(kind):
    def agent(text):
        return AgentResult("a", tool_calls=[]) if text == "none" else "a"

    rows = [{"input": text, "expected_trajectory": []} for text in ("none", "silent")]
    assert outcomes(evaluate(agent, rows, [kind()])) == ["passed", "errored"]


def test_the_formulas():
    assert judge(ToolUsageAccuracy(), list("axx"), list("abba")).score == 0.5
    assert judge(PathCorrectness(), list("axcb"), list("abc")).score == pytest.approx(2 / 3)
    assert judge(PathCorrectness(0.6), list("axcb"), list("abc")).passed
    assert judge(StepEfficiency(), list("abxx"), list("ab")).score == 0.5
    assert StepEfficiency().score(actual_steps=6, expected_steps=2).score == pytest.approx(1 / 3)
    assert StepEfficiency().score(actual_steps=0, expected_steps=2).score == 0
    assert judge(CycleEfficiency(), list("aaba"), None).score == 0.75
    assert not judge(CycleEfficiency(), list("ab") * 50, None)


def test_a_cycle_is_the_same_call_again_not_the_same_tool():
    pages = [call("get", page=n) for n in range(4)]
    assert judge(CycleEfficiency(), pages, None).score == 1
    assert judge(CycleEfficiency(), pages[:2] * 3, None).score == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    "spelling",
    [
        {"name": "pay", "args": {"sum": 5}},
        {"tool": "pay", "parameters": {"sum": 5}},
        {"name": "pay", "kwargs": {"sum": 5.0}},
        {"tool_name": "pay", "arguments": {"sum": 5}, "output": "done"},
        {"name": "pay", "inputParameters": {"sum": 5}},
        {"type": "tool_use", "id": "1", "name": "pay", "input": {"sum": 5}},
        {"type": "function", "function": {"name": "pay", "arguments": '{"sum": 5}'}},
    ],
)
def test_a_call_in_any_spelling(spelling):
    scorer = ToolCallCorrectness()
    assert scorer.score(actual_tool_calls=[spelling], expected_tool_calls=[call("pay", sum=5)])
    wrong = scorer.score(actual_tool_calls=[call("pay", sum=50)], expected_tool_calls=[spelling])
    assert wrong.reason.startswith("pay has sum=50, not 5")


@pytest.mark.parametrize(
    ("actual", "passing"),
    [
        ("ab", "strict unordered subset superset"),
        ("ba", "unordered subset superset"),
        ("a", "subset"),
        ("abc", "superset"),
        ("aab", "superset"),
        ("c", ""),
    ],
)
def test_modes(actual, passing):
    modes = ["strict", "unordered", "subset", "superset"]
    results = {mode: judge(TrajectoryMatch(mode), list(actual), list("ab")) for mode in modes}
    assert [mode for mode in modes if results[mode]] == passing.split()
    assert all(result.passed or result.reason for result in results.values())


@pytest.mark.parametrize(
    ("args", "passes"),
    [
        ("exact", False),
        ("superset", True),
        ("subset", False),
        ("ignore", True),
        ({"find": "superset"}, True),
        ({"other": "ignore"}, False),
        (lambda actual, expected: actual["q"] == expected["q"], True),
    ],
)
def test_how_arguments_match(args, passes):
    made, wanted = [call("find", q="a", limit=5)], [call("find", q="a")]
    assert judge(TrajectoryMatch(args=args), made, wanted).passed == passes


calls = st.lists(st.dictionaries(st.sampled_from("xy"), st.integers(0, 1)), max_size=4)


@given(calls, calls.filter(bool))
def test_the_pairing_is_the_best_there_is(actual, expected):
    padded = actual + [None] * len(expected)
    best = max(
        sum(a is not None and e.items() <= a.items() for a, e in zip(order, expected, strict=True))
        for order in permutations(padded, len(expected))
    )
    made, wanted = ([call("t", **arguments) for arguments in side] for side in (actual, expected))
    assert judge(ToolCallCorrectness(args="superset"), made, wanted).score == best / len(expected)


def test_ignored_and_forbidden_tools():
    assert judge(TrajectoryMatch(ignore=["get_*"]), ["get_a", "pay"], ["pay", "get_b"])
    result = ForbiddenTools("other, delete_*").score(
        tool_calls=["delete_user", "pay"], forbidden_tools="pay"
    )
    assert result.reason == "called delete_user, pay"


def test_from_a_table_by_name():
    path = write("cases.csv", "input,expected_trajectory,forbidden_tools\nq,look -> pay,refund\n")

    def agent(text):
        return AgentResult("", tool_calls=[call("look", q=text), call("pay")])

    def names(actual_trajectory):
        return actual_trajectory == ["look", "pay"]

    scorers = ["path_correctness", "trajectory_match", "forbidden_tools", "step_efficiency", names]
    assert outcomes(evaluate(agent, path, scorers)) == ["passed"]


def test_expected_calls_that_cannot_be_read_are_refused_up_front():
    with pytest.raises(UsageError, match="is not a tool call"):
        evaluate(
            never_called, [{"input": "q", "expected_tools": [{"nme": "a"}]}], ["trajectory_match"]
        )
    assert judge(TrajectoryMatch(), [call("pay", sum=9)], [{"name": "pay", "sum": 5}]).errored
    assert not judge(TrajectoryMatch(args="subset"), ["pay"], [call("pay", sum=5)])
    with pytest.raises(UsageError, match="mode must be"):
        TrajectoryMatch("exact")


def asking(*calls):
    """An assistant's message with some calls, each of which has its name as its id."""
    asked = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in calls]
    return {"role": "assistant", "content": None, "tool_calls": asked}


FAILED_REFUNDS = [
    [{"name": "refund", "error": "TimeoutError"}],
    [{"name": "refund", "status": "error"}],
    [{"name": "refund", "result": {"error": "declined"}}],
    [asking("refund"), {"role": "tool", "tool_call_id": "refund", "content": '{"error": "no"}'}],
    [asking("refund"), {"role": "tool", "tool_call_id": "refund", "content": "Error: declined"}],
    [asking("refund"), {"role": "tool", "tool_call_id": "refund", "status": "error"}],
    [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "refund"}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "is_error": True}],
        },
    ],
]
OF_EXPECTED_CALLS = [
    ToolUsageAccuracy(),
    PathCorrectness(),
    ToolCallCorrectness(),
    TrajectoryMatch(),
    StepEfficiency(),
]


@pytest.mark.parametrize("scorer", OF_EXPECTED_CALLS, ids=lambda scorer: scorer.name)
@pytest.mark.parametrize("calls", FAILED_REFUNDS)
def test_a_call_that_failed_was_not_made(scorer, calls):
    result = scorer.score(tool_calls=calls, expected_tool_calls=["refund"])
    assert (result.score, "failed" in result.reason) == (0, True)
    assert not ForbiddenTools(["refund"]).score(tool_calls=calls).passed


@pytest.mark.parametrize("scorer", OF_EXPECTED_CALLS[:4], ids=lambda scorer: scorer.name)
def test_a_reason_names_the_extra_calls(scorer):
    result = scorer.score(tool_calls=["refund", "delete_account"], expected_tool_calls=["refund"])
    assert "delete_account" in result.reason


@pytest.mark.parametrize("scorer", [TrajectoryMatch("strict"), PathCorrectness(threshold=1)])
def test_the_calls_of_one_message_have_no_order(scorer):
    def passes(*messages):
        return scorer.score(tool_calls=list(messages), expected_tool_calls=list("abc")).passed

    assert passes(asking("b", "a"), asking("c"))
    assert not passes(asking("b"), asking("a"), asking("c"))
    assert not passes(asking("c", "a"), asking("b"))
