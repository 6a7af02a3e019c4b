import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from tallymark import CaseResult, ScorerResult, evaluate
from tallymark.analysis import statistics
from tallymark.analysis.metrics import scorer_metrics
from tallymark.core.totals import Counter


def recorded(passes, **options):
    rows = [{"input": n, "expected": True, "output": bool(p)} for n, p in enumerate(passes)]
    return evaluate(None, rows, persist=False, **options)


@settings(max_examples=25)
@given(st.lists(st.booleans(), min_size=1, max_size=60))
def test_the_interval_is_wilsons(passes):
    reference = stats.binomtest(sum(passes), len(passes)).proportion_ci(method="wilson")
    assert recorded(passes).metrics["exact_match"].interval == pytest.approx(tuple(reference))


@pytest.mark.parametrize("passed", [0, 7, 10])
def test_repeats_that_always_agree_do_not_narrow_the_interval(passed):
    passes = [n < passed for n in range(10)]
    once, often = (recorded(passes, repeats=n).metrics["exact_match"] for n in (1, 30))
    assert often.n == 300
    assert often.interval == pytest.approx(once.interval)


def test_cases_of_one_group_are_not_independent():
    rows = [{"input": n, "expected": 1, "output": n % 4, "group": n % 4} for n in range(40)]
    grouped = evaluate(None, rows).metrics["exact_match"].interval
    assert grouped == pytest.approx(recorded([1, 0, 0, 0]).metrics["exact_match"].interval)


@pytest.mark.parametrize(("a", "b"), [(0.4, 0.1), (2, 2), (40, 10)])
def test_the_interval_covers_the_true_rate_with_repeats(a, b):
    rng, covered = random.Random(1), 0
    for _ in range(400):
        trials = [
            CaseResult(str(case), case, "", scores={"s": ScorerResult(passed=rng.random() < rate)})
            for case, rate in enumerate(rng.betavariate(a, b) for _ in range(20))
            for _ in range(5)
        ]
        rng.shuffle(trials)
        low, high = scorer_metrics(Counter(["s"], 5).add(trials).close())["s"].interval
        covered += low <= a / (a + b) <= high
    assert covered / 400 >= 0.93


@given(st.floats(0, 12), st.integers(1, 100_000) | st.integers(1, 30))
def test_students_t(t, df):
    assert statistics.t_two_sided(t, df) == pytest.approx(2 * stats.t.sf(t, df), abs=1e-6)
    assert statistics.t_critical(df) == pytest.approx(stats.t.ppf(0.975, df), abs=1e-5)


@given(st.integers(0, 3000), st.integers(1, 3000))
def test_the_sign_test(down, up):
    reference = stats.binomtest(down, down + up).pvalue
    assert statistics.sign_test(down, up) == pytest.approx(reference, rel=1e-7, abs=1e-200)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
@settings(max_examples=15)
def test_holm(p_values):
    assert statistics.holm(p_values) == pytest.approx(
        list(multipletests(p_values, method="holm")[1])
    )
