from itertools import cycle

import pytest

from tallymark import FlakyCase, UsageError, evaluate

CASES = [{"id": id, "input": id, "expected": 1} for id in ("always", "half", "never")]


def test_pass_at_k_pass_hat_k_and_flaky_cases():
    answers = {"always": cycle([1]), "half": cycle([1, 0]), "never": cycle([0])}
    run = evaluate(lambda id: next(answers[id]), CASES, repeats=4, concurrency=1)
    assert run.pass_at_k("exact_match", 1) == run.pass_hat_k("exact_match", 1) == 0.5
    assert run.pass_at_k("exact_match", 2) == pytest.approx((1 + 5 / 6) / 3)
    assert run.pass_hat_k("exact_match", 2) == pytest.approx((1 + 1 / 6) / 3)
    assert run.flaky() == [FlakyCase("half", "exact_match", 2, 4)]
    with pytest.raises(UsageError, match="each case needs 5 trials"):
        run.pass_at_k("exact_match", 5)


def test_a_case_that_always_errors_is_not_left_out():
    run = evaluate(lambda id: 1 // (id != "never"), CASES, repeats=2)
    with pytest.raises(UsageError, match="1 of 3 have fewer"):
        run.pass_hat_k("exact_match", 2)
