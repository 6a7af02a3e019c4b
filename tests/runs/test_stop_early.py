import asyncio
import json
import random
import shlex

import pytest

from support import graded, shout, tallymark, write
from tallymark import UsageError, evaluate, gate, load_run
from tallymark.analysis.sequential import RISK, Bet

MARK = "overall.pass_rate=0.9"


def cases(n):
    return [{"input": i, "expected": True} for i in range(n)]


@pytest.mark.parametrize(("passing", "outcome"), [(1600, "failed"), (1960, "passed")])
def test_a_clear_verdict_needs_few_cases_though_the_failures_come_last(passing, outcome, db):
    run = evaluate(lambda n: n < passing, cases(2000), stop_early=MARK, db=db)
    assert len(run.cases) < 500
    assert "stopped early" in run.summary()
    assert gate(load_run(run.run_id, db=db), MARK).outcome == outcome


def test_slow_failures_do_not_make_a_pass():
    async def agent(n):
        await asyncio.sleep(0 if n % 2 else 0.3)
        return n % 2 == 1

    run = evaluate(agent, cases(1000), concurrency=400, stop_early=MARK)
    assert (run.info.settled.missed, gate(run, MARK).outcome) == ([MARK], "failed")


def test_the_run_is_finished_for_its_thresholds_only_until_it_is_resumed():
    run = evaluate(lambda n: True, cases(500), stop_early=MARK)
    assert gate(run, MARK)
    for other in (None, "overall.pass_rate=0.99", [MARK, "cases=0.5"]):
        assert gate(run, other).outcome == "invalid"
    later = graded([1] * 500)
    assert gate(later, baseline=run).outcome == "invalid"
    assert gate(run, MARK, baseline=later).outcome == "invalid"
    whole = evaluate(lambda n: True, cases(500), resume=run.run_id)
    assert (whole.complete, whole.info.settled) == (True, None)
    assert gate(later, baseline=whole)


def test_errors_spoil_a_settled_gate():
    run = evaluate(lambda n: bool(1 / (n % 10)), cases(1000), stop_early="exact_match=0.5")
    assert gate(run, "exact_match=0.5").outcome == "invalid"
    assert gate(run, "exact_match=0.5", max_error_rate=0.5)


def test_the_seed_chooses_the_cases_and_each_keeps_its_identity():
    rows = [{"input": n % 100, "expected": True} for n in range(300)]
    ids = [case.id for case in evaluate(lambda n: True, rows).cases]
    first, again, other = (
        evaluate(lambda n: True, rows, concurrency=1, repeats=2, stop_early=MARK, seed=seed).cases
        for seed in (1, 1, 2)
    )
    assert [c.id for c in first] == [c.id for c in again] != [c.id for c in other]
    assert all(case.id == ids[case.index] for case in first)


def test_a_dataset_on_the_mark_is_judged_exactly():
    assert gate(graded([1] * 18 + [0] * 2, stop_early=MARK), MARK)
    assert not gate(graded([1] * 17 + [0] * 3, stop_early=MARK), MARK)


@pytest.mark.parametrize("passing", [269, 270])
def test_at_most_one_verdict_in_a_hundred_is_wrong_right_at_the_mark(passing):
    rng, wrong = random.Random(passing), 0
    for _ in range(600):
        bet = Bet(0.9, 300)
        for number in rng.sample(range(300), 300):
            bet.add(number < passing)
            if max(bet.above, bet.below) >= 1 / RISK:
                break
        wrong += (bet.above > bet.below) != (passing >= 270)
    assert wrong <= 6


@pytest.mark.parametrize("thresholds", [True, [], "nothing=0.5"])
def test_stopping_early_needs_thresholds(thresholds):
    with pytest.raises(UsageError):
        evaluate(shout, cases(3), stop_early=thresholds)


def test_the_command_says_how_to_run_the_rest():
    write("cases.json", json.dumps([{"input": n, "expected": 1, "output": 1} for n in range(900)]))
    write("agent.py", "def agent(n): return 1")
    flags = ["--agent", "agent.py:agent", "--fail-under", MARK, "--stop-early"]
    done = tallymark("eval", "run", "--dataset", "cases.json", *flags)
    assert (done.returncode, "is at least 0.9 on all 900 cases" in done.stdout) == (0, True)
    rest = shlex.split(done.stdout.partition("To run the rest: tallymark")[2])
    assert tallymark(*rest).returncode == 0
    assert load_run("latest").complete


def test_resuming_retries_an_error_that_lies_past_the_settling_point():
    calls = []

    def agent(n):
        calls.append(n)
        return len(calls) != 200 or 1 / 0

    first = evaluate(agent, cases(1000), concurrency=1, stop_early="overall=0.98")
    assert first.errored_count == 1
    assert gate(evaluate(agent, cases(1000), stop_early=MARK, resume=first.run_id), MARK)


def at_rate(rate, size=2000, tags=(), **options):
    rows = [case | {"tags": tags if case["input"] < 20 else []} for case in cases(size)]
    return evaluate(lambda n: n % 100 < rate, rows, **options)


@pytest.mark.parametrize(("rate", "outcome"), [(70, "failed"), (99, "passed")])
def test_a_clear_verdict_against_a_baseline_needs_few_cases(rate, outcome):
    old = at_rate(90)
    new = at_rate(rate, baseline=old, stop_early=True)
    assert (len(new.cases) < 300, gate(new, baseline=old).outcome) == (True, outcome)
    assert (old.compare(new).verdict == "worse") == (outcome == "failed")
    assert [gate(new, baseline=b).outcome for b in (None, at_rate(90))] == ["invalid", "invalid"]


def test_an_early_verdict_holds_for_no_tolerance_that_it_did_not_test():
    old = at_rate(90)
    new = at_rate(70, baseline=old, stop_early=True)
    assert gate(new, baseline=old, tolerance=0.3).outcome == "invalid"


def test_a_doubt_runs_to_the_end_and_is_settled_by_reruns():
    old = at_rate(90, 500)
    new = at_rate(89, 500, baseline=old, stop_early=True)
    assert (new.complete, new.rerun_count > 0, old.compare(new).verdict) == (True, True, "worse")


def test_stopping_early_passes_no_run_whose_tag_has_dropped():
    rows = [case | {"tags": ["refund"] * (case["input"] < 3)} for case in cases(2000)]
    old = evaluate(lambda n: n < 1000, rows)
    new = evaluate(lambda n: n >= 3, rows, baseline=old, stop_early=True)
    assert gate(new, baseline=old).outcome == "failed"


def test_a_slice_can_settle_the_gate_and_a_ceiling_keeps_it_from_passing_early():
    mark = "exact_match[refund]=0.9"
    assert gate(at_rate(0, tags=["refund"], stop_early=mark), mark).outcome == "failed"
    assert at_rate(100, stop_early=[MARK, "latency_ms.p95<=1000"]).complete


def test_stopping_early_passes_no_run_whose_scores_sank_from_full_marks():
    def run(score, **options):
        return evaluate(lambda _: score, cases(1000), [lambda output: output], **options)

    old = run(1.0)
    new = run(0.6, baseline=old, baseline_tolerance=0.05, stop_early=True, max_reruns=0)
    assert gate(new, baseline=old, tolerance=0.05).outcome == "failed"
