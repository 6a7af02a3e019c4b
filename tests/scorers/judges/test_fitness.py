"""A judge that passes everything is shown wrong answers, and is not believed if it passes them."""

import json

import pytest

from provider import agreeable, error
from support import shout, shouting_cases, tallymark, write
from tallymark import (
    AllOf,
    Benchmark,
    Faithfulness,
    LLMJudge,
    UsageError,
    evaluate,
    gate,
    load_run,
    rescore,
)
from tallymark.scorers.registry import BUILT_IN
from tallymark.scorers.resolving import resolve

CASES = shouting_cases(20, context=["So it is."])
JUDGE = "openai:gpt-4o-mini"
UNFIT = f"{JUDGE} is unfit to judge faithfulness"


def discerning(seen):
    """A judge that passes the dataset's answers, and nothing else."""
    reply = agreeable(seen)
    if "So it is." in seen.prompt:
        return reply
    return json.dumps(reply).replace("true", "false").replace('"score": 1.0', '"score": 0')


def run(scorer="faithfulness", cases=CASES, **options):
    return evaluate(shout, cases, [scorer], judge=JUDGE, **options)


def test_a_judge_that_passes_wrong_answers_makes_every_gate_invalid(provider):
    results = run()
    for one in (results, load_run("latest"), rescore(results, ["faithfulness"], judge=JUDGE)):
        assert UNFIT in one.summary()
        assert UNFIT in str(report := gate(one, ["faithfulness=0.9"]))
        assert report.outcome == gate(one, baseline=results).outcome == "invalid"


def test_a_judge_that_fails_them_is_believed(provider):
    provider.answer = discerning
    results = run()
    assert (gate(results, ["faithfulness=0.9"]).outcome, len(provider.seen)) == ("passed", 24)
    assert "unfit" not in results.summary()


def test_the_calls_are_costed_and_cached(provider):
    first, again = run().usage["judges"], run().usage["judges"]
    assert (first.calls, again.calls, again.cached, len(provider.seen)) == (24, 0, 24, 24)
    assert first.cost == pytest.approx(24 * (1000 * 0.15 + 100 * 0.6) / 1e6)
    assert load_run("latest").usage["judges"] == again


@pytest.mark.parametrize(("size", "failed", "checked"), [(19, 0, 0), (20, 2, 4), (20, 3, 0)])
def test_it_takes_twenty_cases_and_nine_passes_in_ten(provider, size, failed, checked):
    provider.answer = discerning
    cases = [*shouting_cases(failed, context=["Not so."]), *CASES[failed:size]]
    run(cases=cases)
    assert len(provider.seen) == size + checked


def test_the_check_can_be_turned_off_and_spares_functions(provider):
    assert gate(run(check_judges=False), ["faithfulness=0.9"])
    claims = {"claims": [{"claim": "It is.", "reason": "It is.", "supported": True}]}
    assert gate(run(Faithfulness(lambda _: json.dumps(claims))), ["faithfulness=0.9"])
    assert len(provider.seen) == 20


def test_a_judge_that_cannot_be_checked_is_not_believed(provider):
    provider.answer = lambda seen: agreeable(seen) if "So it is." in seen.prompt else error(400)
    assert "could not be checked" in str(report := gate(run(), ["faithfulness=0.9"]))
    assert report.outcome == "invalid"


def test_a_judge_inside_a_combination_is_checked(provider):
    assert f"{UNFIT} in both" in run(AllOf(["exact_match", "faithfulness"], name="both")).summary()


def test_own_criteria_are_checked_with_the_users_wrong_answers(provider):
    assert gate(run(LLMJudge("Is it polite?")))
    wrong = ["Go away.", {"input": "Help?", "output": "Never."}]
    report = gate(run(LLMJudge("Is it polite?", known_wrong=wrong)))
    assert "passed 2 of 2 plainly wrong answers, such as 'Go away.'" in str(report)
    with pytest.raises(UsageError, match="known_wrong is a list"):
        LLMJudge("Is it polite?", known_wrong="Go away.")


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_ready_made_judge_can_judge_its_wrong_answers(provider, name):
    scorer = resolve(name)
    assert bool(scorer.known_wrong_cases()) == (
        bool(scorer.planned_calls()) and name not in ("semantic_similarity", "moderation")
    )
    for case in scorer.known_wrong_cases():
        assert scorer.score(**case).score is not None


def test_a_leaderboard_does_not_rank_by_an_unfit_judge(provider):
    benchmark = Benchmark("{content}", CASES, "faithfulness")
    results = benchmark.run({"loud": shout}, judge=JUDGE)
    assert (results.ranking, UNFIT in repr(results)) == ([], True)


@pytest.mark.parametrize(("flags", "code"), [([], 3), (["--no-check-judges"], 0)])
def test_on_the_command_line(provider, flags, code):
    write("cases.json", json.dumps([case | {"output": "So."} for case in CASES]))
    done = tallymark(
        *("eval", "run", "--dataset", "cases.json", "--scorers", "faithfulness"),
        *("--judge", JUDGE, "--fail-under", "faithfulness=0.9", *flags),
    )
    assert (done.returncode, UNFIT in done.stdout) == (code, bool(code))


def test_a_benchmarks_judge_is_checked_at_the_benchmarks_mark(provider):
    provider.says({"reasoning": "So-so.", "score": 0.6})
    benchmark = Benchmark("{content}", CASES, "answer_relevancy", pass_threshold=0.5)
    assert "unfit" in repr(benchmark.run({"loud": shout}, judge=JUDGE))
