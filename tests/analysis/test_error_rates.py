"""A quick, seeded part of the benchmark of how often the gate fails simulated agents."""

import gates
import pytest


def failures(make, runs):
    return sum(make(seed).gate(seed)[0] for seed in range(runs))


@pytest.mark.parametrize(
    ("kind", "size", "shape"),
    [
        (0.9, 10, {"scorers": 10}),
        (0.9, 20, {"repeats": 3}),
        (0.8, 50, {"group": 5}),
        (0.98, 50, {"graded": True}),
        (0.98, 30, {"graded": "steps", "scorers": 3}),
        ("mix", 50, {"tags": list("abcde")}),
        ("wide mix", 30, {}),
    ],
)
def test_an_unchanged_agent_seldom_fails(kind, size, shape):
    assert failures(lambda seed: gates.unchanged(kind, size, seed, **shape), 40) <= 2


@pytest.mark.parametrize("shape", [{}, {"scorers": 10}, {"group": 5}, {"repeats": 3}])
@pytest.mark.parametrize("size", [10, 300])
def test_a_deterministic_agent_fails_on_one_lost_case(size, shape):
    assert gates.one_lost(size, **shape).gate(0)[0]


def test_five_broken_cases_cannot_hide_behind_thirty_flaky_ones():
    assert failures(gates.five_broken, 20) == 20


def test_a_drop_of_ten_points_on_200_cases_is_mostly_caught():
    assert failures(gates.ten_points_down, 40) >= 30


@pytest.mark.parametrize("group", [1, 5, 10, 20])
def test_a_tag_cannot_hide_behind_gains_elsewhere(group):
    assert failures(lambda seed: gates.one_tag_lost(group=group), 5) == 5
