import random
import re

import pytest
from scipy import stats

from support import shout, shouting_cases
from tallymark import LengthBetween, ScorerResult, compare_runs, evaluate


def grade(output):
    return ScorerResult.not_applicable("no") if output == "skip" else output


def run(scores, **options):

    rows = [{"id": id, "input": "q", "output": score} for id, score in dict(scores).items()]
    return evaluate(None, rows, [grade], **options)


def test_31_regressions_against_34_improvements_is_unclear():
    before = run(enumerate([1] * 31 + [0] * 34 + [1] * 100))
    comparison = before.compare(run(enumerate([0] * 31 + [1] * 34 + [1] * 100)))
    change = comparison.scorers["grade"]
    assert (change.verdict, round(change.p_value, 2)) == ("unclear", 0.80)
    assert change.interval[0] < 0 < change.delta == pytest.approx(3 / 165)
    assert (len(comparison.regressed), len(comparison.improved)) == (31, 34)


def test_a_comparison_prints_each_scorers_change():
    before, after = run(enumerate([1] * 6 + [0] * 4)), run(enumerate([1] * 7 + [0] * 3))
    lines = str(before.compare(after)).splitlines()
    assert lines[:2] == ["Comparison", "=" * 50]
    assert lines[2].startswith("grade: 0.60 → 0.70 (+0.10) unclear")


def test_graded_scores_get_a_paired_t_test():
    rng = random.Random(5)
    before = [rng.uniform(0.3, 0.7) for _ in range(40)]
    after = [score + rng.gauss(-0.08, 0.08) for score in before]
    change = run(enumerate(before)).compare(run(enumerate(after))).scorers["grade"]
    reference = stats.ttest_rel(after, before)
    assert (change.verdict, change.p_value) == ("worse", pytest.approx(reference.pvalue))
    assert change.interval == pytest.approx(tuple(reference.confidence_interval()))


def test_repeats_are_not_evidence_of_their_own():
    before, after = run(enumerate([0, 0, 1]), repeats=50), run(enumerate([1, 1, 1]), repeats=50)
    assert before.compare(after).scorers["grade"].p_value == pytest.approx(0.5)


def test_cases_pair_by_identity_not_position(db):
    run({"a": 1, "b": 0, "gone": 1}, db=db, run_name="main")
    run({"new": 1, "b": 0, "a": 0}, db=db, run_name="pr")
    comparison = compare_runs("main", "pr", db=db)
    [change] = comparison.regressed
    assert (change.id, comparison.added, comparison.removed) == ("a", ["new"], ["gone"])
    assert [trials[0].output for trials in comparison.trials(change)] == [1, 0]
    assert comparison.scorers["grade"].delta == -0.5


def test_the_gate_on_a_comparison():
    before = run(enumerate([1] * 50))
    comparison = before.compare(run(enumerate([0] + [1] * 49)))
    assert [comparison.gate(t).outcome for t in (0, 0.019, 0.02)] == ["failed", "failed", "passed"]
    crashed = before.compare(run(enumerate(["oops"] + [1] * 49)))
    assert (crashed.errored, crashed.gate().outcome) == (["0"], "invalid")
    assert before.compare(run({"other": 1})).gate().outcome == "invalid"
    assert before.compare(before).gate().outcome == "invalid"


def test_a_changed_scorer_is_pointed_out():
    before, after = (evaluate(shout, shouting_cases(2), [LengthBetween(0, n)]) for n in (1, 9))
    assert "Scorers that changed in between: length_between" in str(before.compare(after))
    assert before.compare(after).gate().outcome == "invalid"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"a": 1, "b": 1}, {"a": 1}),
        ({"a": 1, "b": 1}, {"a": 1, "reworded": 0}),
        ({"a": 1, "b": 1}, {"a": 1, "b": "skip"}),
        ({"a": 1, "b": "error"}, {"a": 1, "b": 0}),
    ],
)
def test_a_case_that_cannot_be_compared_cannot_hide_a_regression(before, after):
    comparison = run(before).compare(run(after))
    assert "could hide in 1 case" in comparison.gate(max_error_rate=1).problems[0]
    assert comparison.gate(tolerance=0.5, max_error_rate=1)
    assert comparison.gate(max_error_rate=1, allow_changes=True)


def test_changes_that_can_hide_nothing_are_no_obstacle():
    before = run({"a": 1, "failing": 0, "fixed": "error"})
    assert before.compare(run({"a": 1, "fixed": 1, "new": 0})).gate().outcome == "passed"


def test_a_dropped_scorer_cannot_hide_a_regression():
    before = evaluate(shout, shouting_cases(2), ["contains", "latency"])
    after = evaluate(str, shouting_cases(2), ["latency"])
    assert "lacks the scorer contains" in before.compare(after).gate().problems[0]


def test_a_clear_drop_in_the_average_fails_though_every_case_still_passes():
    comparison = run(enumerate([1.0] * 10)).compare(run(enumerate([0.55] * 10)))
    assert [comparison.gate(tolerance).outcome for tolerance in (0.1, 0.5)] == ["failed", "passed"]


@pytest.mark.parametrize("seed", range(3))
def test_a_large_graded_comparison_is_the_same_as_one_made_case_by_case(seed, monkeypatch):
    rng = random.Random(seed)

    def graded_run():
        scores = (rng.choice([1, 0.5, "skip", "error", rng.random() ** 2]) for _ in range(400))
        rows = [{"input": n, "output": s, "tags": [f"t{n % 3}"]} for n, s in enumerate(scores)]
        return evaluate(None, rows, [grade])

    def figures(comparison):
        changes = [comparison.scorers, *comparison.by_tag.values()]
        return [
            re.sub(r"(\.\d{9})\d+", r"\1", repr(one["grade"])) for one in changes
        ], comparison.regressed

    before, after = graded_run(), graded_run()
    quick = figures(before.compare(after))
    monkeypatch.setattr("tallymark.analysis.gathering._MANY_PATTERNS", 10**9)
    assert figures(before.compare(after)) == quick
