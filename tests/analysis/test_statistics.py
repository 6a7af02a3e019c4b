import random
from collections import Counter as Tally

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from support import graded
from tallymark import CaseResult, ScorerResult, evaluate
from tallymark.analysis import statistics
from tallymark.analysis.changes import Changes, Shuffles
from tallymark.analysis.metrics import scorer_metrics
from tallymark.core.totals import Counter


def changes_of(moves):
    changes = Changes()
    for move, times in Tally(moves).items():
        changes.add(move, 1, times)
    return changes


def paired_change(moves, pass_fail):
    changes = changes_of(moves)
    return changes.mean, changes.interval(pass_fail), changes.p_value


@settings(max_examples=25)
@given(st.lists(st.booleans(), min_size=1, max_size=60))
def test_the_interval_is_agresti_and_coulls(passes):
    reference = proportion_confint(sum(passes), len(passes), method="agresti_coull")
    assert graded(passes).metrics["exact_match"].interval == pytest.approx(tuple(reference))


@pytest.mark.parametrize("passed", [0, 7, 10])
def test_repeats_that_always_agree_do_not_narrow_the_interval(passed):
    passes = [n < passed for n in range(10)]
    once, often = (graded(passes, repeats=n).metrics["exact_match"] for n in (1, 30))
    assert often.n == 300
    assert often.interval == pytest.approx(once.interval)


def test_cases_of_one_group_are_not_independent():
    rows = [{"input": n, "expected": 1, "output": n % 4, "group": n % 4} for n in range(40)]
    grouped = evaluate(None, rows).metrics["exact_match"].interval
    assert grouped == pytest.approx(graded([1, 0, 0, 0]).metrics["exact_match"].interval)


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


@pytest.mark.parametrize("n", [20, 50, 2000])
@pytest.mark.parametrize("rate", [0.05, 0.2, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
def test_the_interval_of_a_rate_covers_it(n, rate):
    intervals = [statistics.rate_interval(k / n, n) for k in range(n + 1)]
    covering = [k for k, (low, high) in enumerate(intervals) if low <= rate <= high]
    assert stats.binom.pmf(covering, n, rate).sum() >= 0.93


@pytest.mark.parametrize("n", [20, 2000])
@pytest.mark.parametrize(("down", "up"), [(0.1, 0.1), (0.05, 0.0), (0.3, 0.1), (0.02, 0.2)])
def test_the_interval_of_a_change_covers_it(n, down, up):
    rng, covered, runs = random.Random(2), 0, 2000 if n == 20 else 400
    for _ in range(runs):
        changes = rng.choices([-1, 1, 0], [down, up, 1 - down - up], k=n)
        _, (low, high), _ = paired_change(changes, True)
        covered += low <= up - down <= high
    assert covered / runs >= 0.93


@pytest.mark.parametrize("n", [20, 2000])
def test_the_interval_of_a_graded_change_covers_it(n):
    rng, covered, runs = random.Random(3), 0, 2000 if n == 20 else 300
    for _ in range(runs):
        changes = [rng.betavariate(8, 2) - rng.betavariate(7, 3) for _ in range(n)]
        _, (low, high), _ = paired_change(changes, False)
        covered += low <= 0.1 <= high
    assert covered / runs >= 0.93


def test_the_cases_said_to_settle_a_change_do_so_about_four_times_in_five():
    seen = [-1] * 10 + [1] * 4 + [0] * 86
    n, rng = changes_of(seen).cases_to_settle(0.05), random.Random(4)
    p_values = [paired_change(rng.choices(seen, k=n), True)[2] for _ in range(400)]
    assert 0.72 <= sum(p < 0.05 for p in p_values) / 400 <= 0.88


@pytest.mark.parametrize(
    ("n", "moving"), [(20, 0.05), (20, 0.1), (20, 0.5), (50, 0.05), (200, 0.02)]
)
def test_the_interval_covers_a_graded_change_in_few_cases(n, moving):
    rng, covered = random.Random(5), 0
    for _ in range(1500):
        changes = [-rng.uniform(0.2, 0.6) * (rng.random() < moving) for _ in range(n)]
        _, (low, high), _ = paired_change(changes, False)
        covered += low <= -0.4 * moving <= high
    assert covered / 1500 >= 0.93


@given(st.integers(1, 400), st.integers(0, 400), st.floats(0.001, 0.999))
def test_the_binomial_tail(k, more, chance):
    exact = stats.binom.sf(k - 1, k + more, chance) if k > (k + more) * chance else 1
    assert statistics.binomial_tail(k, k + more, chance) == pytest.approx(exact, 1e-7, 1e-200)


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.98])
@pytest.mark.parametrize(("m", "k"), [(1, 3), (3, 1)])
def test_the_permutation_test_keeps_its_level_with_unequal_repeats(rate, m, k):
    rng, alarms = random.Random(6), 0
    for _ in range(600):
        total = Shuffles()
        trials = (tuple(float(rng.random() < rate) for _ in range(m + k)) for _ in range(100))
        for values, times in Tally(trials).items():
            total.add(Shuffles.of(values[:m], values[m:], 1), times)
        alarms += total.chance(1, 1 / m + 1 / k) < 0.05
    assert alarms / 600 <= 0.06
