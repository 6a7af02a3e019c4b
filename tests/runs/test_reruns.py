"""Given a baseline, a run repeats the cases that can tell a real drop from chance."""

import asyncio
import json
import random
from collections import Counter
from pathlib import Path

import pytest

from serving import Server
from support import tallymark, write
from tallymark import (
    AgentResult,
    LLMJudge,
    UsageError,
    aevaluate,
    compare_runs,
    evaluate,
    gate,
    load_run,
    rescore,
)

CASES = [{"id": f"c{n}", "input": n, "expected": True} for n in range(20)]


class Bot:
    """Fails the `broken` cases always, and the `flaky` ones the first time."""

    def __init__(self, broken=(), flaky=(), cost=None):
        self.broken, self.flaky, self.cost, self.calls = broken, flaky, cost, Counter()

    async def run(self, n):
        self.calls[n] += 1
        is_right = n not in self.broken and (n not in self.flaky or self.calls[n] > 1)
        return AgentResult(is_right, cost=self.cost)


@pytest.fixture
def old():
    return evaluate(Bot(), CASES)


def test_a_flaky_case_is_run_once_more_and_passes_the_gate(old):
    new = evaluate(bot := Bot(flaky=[3]), CASES, baseline=old)
    assert [n for n, calls in bot.calls.items() if calls > 1] == [3]
    assert (gate(new, baseline=old).outcome, new.rerun_count) == ("passed", 1)
    assert (new.metrics["exact_match"].pass_rate, len(new.cases)) == (0.95, 20)
    assert [rerun.outcome for rerun in load_run(new.run_id).cases[3].reruns] == ["passed"]


def test_each_lost_case_is_shown_as_broken_or_flaky(old):
    comparison = old.compare(evaluate(Bot([7], [3]), CASES, baseline=old))
    assert [(c.id, c.status) for c in comparison.regressed] == [("c7", "broken"), ("c3", "flaky")]
    assert "2 regressed (1 broken, 1 flaky)" in str(comparison)


@pytest.mark.parametrize(
    ("bot", "options", "outcome", "verdict", "heading"),
    [
        ({"broken": [7]}, {}, "failed", "worse", "Worse"),
        ({"flaky": range(8)}, {}, "passed", "unclear", "Unclear"),
        ({"flaky": [7]}, {"max_reruns": 0}, "failed", "unsettled", "Unsettled"),
        ({"broken": [7]}, {"max_reruns": 3}, "failed", "unsettled", "Unsettled"),
    ],
)
def test_the_gate_the_comparison_and_the_page_agree(old, bot, options, outcome, verdict, heading):
    new = evaluate(Bot(**bot), CASES, baseline=old, **options)
    comparison = compare_runs(old.run_id, new.run_id)
    assert (gate(new, baseline=old).outcome, comparison.gate().outcome) == (outcome, outcome)
    assert comparison.verdict == verdict
    assert (comparison.scorers["exact_match"].verdict == "worse") == (verdict == "worse")
    assert new.rerun_count <= options.get("max_reruns", 100)
    with Server("ui", ".tallymark/local.db") as ui:
        assert f"<h2>{heading}</h2>" in ui.get(f"/compare/{old.run_id}/{new.run_id}").text


def test_nothing_is_run_again_if_no_case_is_lost_or_the_loss_is_tolerated(old):
    assert evaluate(Bot(), CASES, baseline=old).rerun_count == 0
    new = evaluate(Bot([7]), CASES, baseline=old, baseline_tolerance=0.05)
    assert (new.rerun_count, gate(new, baseline=old, tolerance=0.05).outcome) == (0, "passed")


def test_a_real_gain_offsets_a_loss_but_a_flaky_one_does_not():
    old = evaluate(Bot([0]), CASES)
    assert gate(evaluate(Bot([1]), CASES, baseline=old), baseline=old)
    seen = Counter()

    def lucky(n):
        seen[n] += 1
        return n > 1 or (n == 0 and seen[n] % 2 == 1)

    assert gate(evaluate(lucky, CASES, baseline=old), baseline=old).outcome == "failed"


def test_a_small_tag_fails_the_gate_whatever_gains_elsewhere():
    cases = [case | {"tags": ["refund"] * (case["input"] < 2)} for case in CASES]
    old = evaluate(Bot(range(10, 20)), cases)
    new = evaluate(Bot([0, 1]), cases, baseline=old)
    assert "FAILED   exact_match[refund].pass_rate moved by -1" in str(gate(new, baseline=old))
    assert old.compare(new).by_tag["refund"]["exact_match"].verdict == "worse"


def test_removing_a_tags_cases_cannot_hide_behind_gains():
    cases = [case | {"tags": ["refund"] * (case["input"] < 2)} for case in CASES]
    report = gate(evaluate(Bot(), cases[2:]), baseline=evaluate(Bot(range(10, 20)), cases))
    assert "a drop in exact_match[refund] could hide in 2 cases" in report.problems[0]


def test_a_fall_in_the_pass_rate_is_worse_though_the_average_rises():
    def run(scores):
        rows = [{"input": n, "output": score} for n, score in enumerate(scores)]
        return evaluate(None, rows, [lambda output: output])

    comparison = run([0.5] * 200).compare(run([0.75] * 140 + [0.25] * 60))
    assert (comparison.verdict, "pass rate 100% → 70%" in str(comparison)) == ("worse", True)


def test_one_lower_score_is_real_though_its_last_digits_wander():
    calls = iter(range(10**6))

    def run(lower, **options):
        def agent(n):
            return 0.8 - 0.1 * (n in lower) + next(calls) % 7 * 1e-8

        return evaluate(agent, CASES, [lambda output: output], **options)

    old = run([])
    assert [gate(run(n, baseline=old), baseline=old).outcome for n in ([], [4])] == [
        "passed",
        "failed",
    ]


def test_reruns_are_costed_and_change_no_mean():
    old = evaluate(Bot(cost=0.01), CASES)
    new = evaluate(Bot(flaky=[1, 2], cost=0.01), CASES, baseline=old)
    assert load_run(new.run_id).usage["agent"].cost == pytest.approx(0.22)
    assert old.compare(new).cost.current == pytest.approx(0.01)
    assert gate(new, "cost.mean<=0.01")


def test_the_limit_on_cost_ends_reruns_and_the_gate_fails(old):
    new = evaluate(Bot([7], cost=0.01), CASES, concurrency=1, baseline=old, max_cost_usd=0.25)
    report = gate(new, baseline=old)
    assert (new.rerun_count, report.outcome) == (5, "failed")
    assert "it has spent its limit of $0.25; resume" in str(report)


def test_resuming_goes_on_with_the_reruns(old):
    new = evaluate(bot := Bot(flaky=[3]), CASES, baseline=old, max_reruns=0)
    assert gate(evaluate(bot, CASES, baseline=old, resume=new.run_id), baseline=old)


def test_reruns_that_err_prove_nothing_and_are_tried_again_on_resuming():
    old, asked = evaluate(Bot([0]), CASES), Counter()

    def agent(n):
        asked[n] += 1
        return 1 / 0 if 1 < asked[n] < 5 else asked[n] > 1 or n not in (1, 2)

    new = evaluate(agent, CASES, baseline=old)
    assert (new.error_rate, old.compare(new).verdict) == (0, "unsettled")
    assert "6 of 6 reruns erred" in str(gate(new, baseline=old))
    assert gate(evaluate(agent, CASES, baseline=old, resume=new.run_id), baseline=old)


@pytest.mark.parametrize(("then", "outcome"), [(True, "passed"), (False, "failed")])
def test_a_case_that_erred_is_run_again_to_see_whether_it_hid_a_loss(old, then, outcome):
    asked = set()

    def agent(n):
        return n != 7 or (then if n in asked else asked.add(n) or 1 / 0)

    new = evaluate(agent, CASES, baseline=old)
    assert [gate(new, None, rate, baseline=old).outcome for rate in (0, 0.1)] == [
        "invalid",
        outcome,
    ]


def test_a_graded_loss_is_real_though_the_scores_jitter():
    rng = random.Random(0)

    def run(lower, **options):
        def agent(n):
            return (0.55 if n in lower else 0.98) + rng.uniform(-0.01, 0.01)

        return evaluate(agent, CASES, [lambda output: output], 1, **options)

    old = run([])
    assert [bool(gate(run(n, baseline=old), baseline=old)) for n in ([], [4])] == [True, False]


def test_a_few_cases_that_now_seldom_pass_are_a_real_drop(old):
    asked = Counter()

    def agent(n):
        asked[n] += 1
        return n > 3 or (asked[n] + n) % 6 == 0

    assert old.compare(evaluate(agent, CASES, baseline=old)).verdict == "worse"


def test_with_repeats_and_no_reruns_one_flaky_case_does_not_excuse_a_broken_one():
    old = evaluate(Bot(), CASES, repeats=3)
    assert gate(evaluate(Bot(flaky=[3]), CASES, repeats=3), baseline=old)
    assert not gate(evaluate(Bot([7], [3]), CASES, repeats=3), baseline=old)


def test_an_interrupted_rerun_loses_nothing_and_makes_no_baseline():
    evaluate(Bot(), CASES, run_name="main")
    calls = []

    def agent(n):
        calls.append(n)
        if len(calls) == 23:
            raise KeyboardInterrupt
        return n != 7

    with pytest.raises(KeyboardInterrupt):
        evaluate(agent, CASES, concurrency=1, baseline="main", run_name="main")
    assert (load_run("latest").complete, load_run("latest").rerun_count) == (True, 2)
    assert gate(evaluate(Bot([7]), CASES), baseline="main").outcome == "failed"


@pytest.mark.parametrize("name", ["run.json", "run.jsonl"])
def test_an_export_keeps_its_reruns(old, name):
    evaluate(Bot(flaky=[3]), CASES, baseline=old).export(name)
    assert gate(name, baseline=old)


def test_rescoring_leaves_the_reruns_behind(old):
    again = rescore(evaluate(Bot(flaky=[3]), CASES, baseline=old), ["exact_match"])
    assert again.rerun_count == 0


def test_a_secret_in_a_rerun_is_not_stored(old, monkeypatch):
    monkeypatch.setenv("DESK_API_KEY", key := "desk-9f8e7d6c5b4a3210")
    asked = set()
    new = evaluate(lambda n: key if n in asked else asked.add(n) or n != 7, CASES, baseline=old)
    new.export("run.jsonl")
    assert (new.rerun_count > 0, key in Path("run.jsonl").read_text()) == (True, False)


def test_a_rerun_is_judged_anew_and_not_from_the_cache():
    verdicts = iter([True, False, True])

    def judge(prompt):
        return json.dumps({"reasoning": "so", "score": int(next(verdicts))})

    def run(**options):
        return evaluate(str, CASES[:1], [LLMJudge(criteria="Kind?", llm=judge)], **options)

    old = run(cache=False)
    assert gate(run(baseline=old), baseline=old)


def test_aevaluate_reruns_on_the_callers_loop(old):
    new = asyncio.run(aevaluate(Bot(flaky=[3]), CASES, baseline=old))
    assert (new.rerun_count, gate(new, baseline=old).outcome) == (1, "passed")


@pytest.mark.parametrize("options", [{"baseline": "nothing"}, {"max_reruns": -1}])
def test_a_bad_baseline_is_refused_before_any_call(old, options):
    with pytest.raises(UsageError):
        evaluate(bot := Bot(), CASES, **options)
    assert not bot.calls


def test_the_command_reruns_by_default():
    write("cases.json", json.dumps(CASES))
    write("bot.py", "seen = set()\ndef good(n): return True")
    write(
        "shaky.py", "seen = set()\ndef answer(n): return n != 3 or n in seen or bool(seen.add(n))"
    )
    run = ("eval", "run", "--dataset", "cases.json", "--agent")
    tallymark(*run, "bot.py:good", "--run-name", "main")
    done = tallymark(*run, "shaky.py:answer", "--baseline", "main")
    assert (done.returncode, "flaky     of its reruns, 1 passed" in done.stdout) == (0, True)
    assert (
        tallymark(*run, "shaky.py:answer", "--baseline", "main", "--max-reruns", 0).returncode == 1
    )
