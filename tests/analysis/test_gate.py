import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import shout, shouting_cases
from tallymark import ScorerResult, UsageError, evaluate, gate


@pytest.fixture
def results():
    """`a` passes 9 of 10 with an average of 0.8; `b` passes another 7."""

    def a(input):
        return 0.8 if input == 9 else 0.9 if input else 0.0

    def b(input):
        return input < 7

    return evaluate(str, [{"input": n} for n in range(10)], [a, b], persist=False)


@pytest.mark.parametrize(
    ("metric", "value"),
    [
        ("a", 0.9),
        ("a.pass_rate", 0.9),
        ("a.avg_score", 0.8),
        ("overall.pass_rate", 0.8),
        ("overall.avg_score", 0.75),
        ("cases.pass_rate", 0.6),
    ],
)
def test_each_metric_passes_at_its_value_and_fails_above(results, metric, value):
    passed, failed = (
        gate(results, [f"{metric}={value}"]),
        gate(results, f"{metric}={value + 0.001}"),
    )
    assert (passed.outcome, passed.exit_code, bool(passed)) == ("passed", 0, True)
    assert (failed.outcome, failed.exit_code, bool(failed)) == ("failed", 1, False)
    assert failed.checks[0].value == pytest.approx(value)


def test_other_ways_to_write_thresholds(results):
    assert gate(results, ["a >= 90%", "b=0.7"])
    assert not gate(results, {"a": 0.9, "b": 0.71})


@pytest.mark.parametrize(
    "text", ["c=0.5", "a.pas_rate=0.5", "cases.avg_score=0.5", "a=90", "a=nan", "a<=0.5", "a", 0.9]
)
def test_a_bad_threshold_is_a_usage_error(results, text):
    with pytest.raises(UsageError, match="threshold"):
        gate(results, [text])


@given(text=st.text("ab.=>% 019e-", max_size=8))
def test_any_threshold_is_read_or_refused(results, text):
    try:
        [check] = gate(results, [text]).checks
    except UsageError:
        return
    assert 0 <= check.minimum <= 1
    assert check.metric in ("a.pass_rate", "b.pass_rate")


def test_scores_that_are_not_numbers_stay_out_of_the_mean_and_spoil_the_gate():
    def wobbly(input):
        return 1 / 0 if input == 2 else [1, 1, None, float("nan"), float("inf")][input]

    results = evaluate(str, [{"input": n} for n in range(5)], [wobbly])
    metric = results.metrics["wobbly"]
    assert (metric.avg_score, metric.n, metric.errored) == (1.0, 2, 3)
    assert "3 errored" in results.summary().splitlines()[2]
    assert gate(results, ["wobbly=0.5"]).outcome == "invalid"
    assert gate(results, ["wobbly=0.5"], max_error_rate=0.59).outcome == "invalid"
    assert gate(results, ["wobbly=0.5"], max_error_rate=0.6).outcome == "passed"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"input": 7, "expected": "7"}, "agent failed"),
        ({"input": "q"}, "not judged"),
        ({"input": "q", "expected": "Q", "needs_review": True}, "needs review"),
    ],
)
def test_what_counts_as_an_error(row, cause):
    results = evaluate(shout, [*shouting_cases(3), row])
    report = gate(results, ["exact_match=0"])
    assert (report.outcome, report.errored, results.error_rate) == ("invalid", 1, 0.25)
    assert f"1 {cause}" in str(report)


def test_unreviewed_cases_cannot_lift_a_rate():
    rows = [{"input": "a", "expected": "no"}, *shouting_cases(9, needs_review="TRUE")]
    assert gate(evaluate(shout, rows), ["exact_match=0.5"], max_error_rate=1).outcome == "failed"


def test_a_failed_case_stays_failed_when_another_scorer_errors():
    def shaky(input):
        return input == "q0" or ScorerResult.error("down")

    results = evaluate(lambda text: "Q0", shouting_cases(2), ["exact_match", shaky])
    assert gate(results, ["cases.pass_rate=0.6"], max_error_rate=0.5).outcome == "failed"


def test_nothing_scored_is_never_a_pass():
    def aloof(output):
        return ScorerResult.not_applicable("no opinion")

    assert gate(evaluate(shout, []), max_error_rate=1).outcome == "invalid"
    assert gate(evaluate(shout, shouting_cases(2), [aloof]), max_error_rate=1).outcome == "invalid"
    mixed = evaluate(shout, shouting_cases(2), ["exact_match", aloof])
    assert gate(mixed, "overall=1").problems == ["aloof scored no case"]


def test_a_near_miss_is_not_rounded_into_a_pass():
    results = evaluate(lambda text: text != "q0" and shout(text), shouting_cases(5000))
    assert "avg=0.9998 pass_rate=99.98%" in results.summary()
    assert "is 0.9998; it needs 1" in str(gate(results, "exact_match=1"))
