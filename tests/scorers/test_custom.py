import asyncio
import dataclasses
import sys

import numpy as np
import pytest

from support import never_called, shout, shouting_cases, write
from tallymark import (
    AgentResult,
    EvalError,
    ExactMatch,
    LengthBetween,
    Scorer,
    ScorerResult,
    UsageError,
    evaluate,
)


def verdict(scorer, row=None, agent=shout, **keywords):
    results = evaluate(agent, [row or {"input": "hi", "expected": "HI"}], [scorer], **keywords)
    [[result]] = results.scores.values()
    return result


@pytest.mark.parametrize(
    ("returned", "score", "outcome"),
    [
        (True, 1.0, "passed"),
        (False, 0.0, "failed"),
        (0.5, 0.5, "passed"),
        (0.49, 0.49, "failed"),
        (3.7, 1.0, "passed"),
        (-2, 0.0, "failed"),
        (np.True_, 1.0, "passed"),
        (np.float32(0.25), 0.25, "failed"),
        (ScorerResult(score=0.3, passed=True, reason="good enough"), 0.3, "passed"),
        (ScorerResult(score=np.float64(0.75)), 0.75, "passed"),
        (ScorerResult(passed=False), 0.0, "failed"),
        (ScorerResult.not_applicable("no opinion"), None, "skipped"),
        (ScorerResult.error("no luck"), None, "errored"),
        (ScorerResult(score=85, passed=True), None, "errored"),
        (ScorerResult(score=float("nan"), passed=True), None, "errored"),
        (ScorerResult(score=1.0, passed="no"), None, "errored"),
        (ScorerResult(), None, "errored"),
        (float("nan"), None, "errored"),
        (float("inf"), None, "errored"),
        (None, None, "errored"),
        ("False", None, "errored"),
        ((False, "why"), None, "errored"),
    ],
)
def test_what_a_scorer_may_return(returned, score, outcome):
    @Scorer.code("mine")
    def mine(input, output, expected=None):
        return returned

    for result in (verdict(mine), mine.score(input="q", output="a")):
        assert (result.score, result.outcome, result.passed) == (
            score,
            outcome,
            outcome == "passed",
        )


def test_every_form_of_function():
    @Scorer.code
    def bare(output):
        return output == "HI"

    @Scorer.code()
    async def awaited(output, /, *, expected):
        await asyncio.sleep(0)
        return output == expected

    def undecorated(input, output):
        return 0.4

    scorers = [bare, awaited, Scorer.code("low", threshold=0.4)(undecorated), undecorated]
    scorers.append(lambda output: awaited(output, expected="HI"))
    [case] = evaluate(shout, [{"input": "hi", "expected": "HI"}], scorers).cases
    assert [(name, result.passed) for name, result in case.scores.items()] == [
        ("bare", True),
        ("awaited", True),
        ("low", True),
        ("undecorated", False),
        ("lambda", True),
    ]
    assert bare("HI") is True
    assert awaited.score(output="a", expected="a").passed


def test_fields_arrive_by_name_the_agents_first_then_the_cases_then_keywords():
    def report(contexts, tags, tier="none", id=None, cost=None):
        return ScorerResult(passed=True, details={"saw": [contexts, tags, tier, id, cost]})

    def agent(_):
        return AgentResult("a", context=["agent"], cost=0.5)

    row = {"input": "q", "id": "x", "tags": ["t"], "tier": "gold", "context": ["case"]}
    assert verdict(report, row, agent, context=["keyword"]).details["saw"] == [
        *(["agent"], ["t"], "gold", "x", 0.5)
    ]
    assert verdict(report, row, str, context=["keyword"]).details["saw"][0] == ["case"]
    assert verdict(report, None, str, context=["keyword"]).details["saw"][0] == ["keyword"]
    assert verdict(report, None, agent).details["saw"][:3] == [["agent"], [], "none"]


def test_a_case_without_a_required_field_is_skipped():
    def polite(output, tone):
        return True

    results = evaluate(shout, [{"input": "a", "tone": "warm"}, {"input": "b"}], [polite])
    assert [result.outcome for result in results.scores["polite"]] == ["passed", "skipped"]


def test_a_scorer_cannot_change_what_others_see():
    def vandal(output, expected):
        output.clear()
        expected.clear()
        return True

    def witness(output, expected):
        return output == expected == [1]

    results = evaluate(
        lambda _: [1], [{"input": "q", "expected": [1]}], [vandal, witness], repeats=2
    )
    assert [(c.outcome, c.output, c.expected) for c in results.cases] == [("passed", [1], [1])] * 2


def run_on_mixed_case(scorer):
    """Score the output "HI" where "hI" is expected."""
    return evaluate(shout, [{"input": "hi", "expected": "hI"}], [scorer])


def passes(results):
    return {name: metric.passed for name, metric in results.metrics.items()}


def test_a_dataclass_is_a_scorer_whose_fields_are_its_settings():
    @dataclasses.dataclass(frozen=True)
    class MaxWords(Scorer):
        limit: int = 1

        def check(self, sample):
            return len(sample.text.split()) <= self.limit

    results = run_on_mixed_case(MaxWords)
    assert passes(results) == {"max_words": 1}
    assert results.info.spec.scorers[0]["settings"] == {"limit": 1}


def test_a_subclass_may_have_an_async_check():
    class Awaiting(Scorer):
        requires = ("expected",)

        async def check(self, sample):
            return sample.output == sample.expected

    results = run_on_mixed_case(Awaiting())
    assert passes(results) == {"awaiting": 0}
    assert results.cases[0].outcome == "failed"


def test_a_subclass_may_define_score_in_place_of_check():
    class OwnScore(Scorer):
        name = "own"

        def score(self, input, output, expected=None, **kwargs):
            return ScorerResult(score=1.0, passed=kwargs["latency_ms"] >= 0)

    assert passes(run_on_mixed_case(OwnScore())) == {"own": 1}
    assert asyncio.run(OwnScore().ascore("q", "a", latency_ms=1)).passed


def test_a_subclass_of_a_built_in_scorer_may_wrap_its_score():
    class AnyCase(ExactMatch):
        def score(self, input, output, expected=None, **kwargs):
            return super().score(input, output.lower(), expected.lower())

    assert passes(run_on_mixed_case(AnyCase(name="any_case"))) == {"any_case": 1}


def test_a_package_offers_scorers_through_an_entry_point(monkeypatch, tmp_path):
    write("shouty_scorers.py", "def loud(output):\n    return output.isupper()\n")
    write("shouty-1.0.dist-info/METADATA", "Name: shouty\nVersion: 1.0\n")
    write(
        "shouty-1.0.dist-info/entry_points.txt",
        "[tallymark.scorers]\nis_loud = shouty_scorers:loud\nbroken = nowhere:x\n",
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert evaluate(shout, shouting_cases(1), ["is_loud"]).metrics["is_loud"].passed == 1
    with pytest.raises(UsageError, match="Could not load the scorer 'broken'"):
        evaluate(never_called, shouting_cases(1), ["broken"])
    del sys.modules["shouty_scorers"]


@pytest.mark.parametrize(
    ("scorers", "message"),
    [
        (["exact_mach"], "no scorer named 'exact_mach'. Did you mean 'exact_match'"),
        (["contains", "contains"], "Two scorers are named 'contains'"),
        ([LengthBetween(name="overall")], "cannot be named 'overall'"),
        ([], "at least one scorer"),
        ([42], "not 42"),
        ([Scorer()], "must define check"),
    ],
)
def test_bad_scorers_are_refused_up_front(scorers, message):
    with pytest.raises(ValueError, match=message) as caught:
        evaluate(never_called, shouting_cases(1), scorers)
    assert isinstance(caught.value, EvalError)


def test_a_score_with_a_reason_is_held_to_the_scorers_threshold():
    strict = Scorer.code("strict", threshold=0.9)(lambda output: ScorerResult(0.6, reason="meh"))
    assert verdict(strict) == ScorerResult(0.6, False, "meh")


def test_a_result_is_true_only_if_it_passed():
    def both(output, expected):
        return ExactMatch().score(output=output, expected=expected) and ScorerResult(passed=True)

    assert not verdict(both, agent=str.lower)
    assert verdict(both)


def test_no_name_for_the_output_gets_the_expected_value():
    row = {"input": "hi", "expected": "right", "response": "right", "output": "right"}
    assert not verdict(lambda response, ground_truth: response == ground_truth, row)
    with pytest.raises(UsageError, match=r"needs 'answer'.*named 'output'"):
        verdict(lambda answer, expected: answer == expected, row)


def test_a_subclass_cannot_change_the_case():
    class Consumes(Scorer):
        def check(self, sample):
            sample.expected.remove("a")
            return True

    results = evaluate(shout, [{"input": "q", "expected": ["a"]}], [Consumes], repeats=2)
    assert [(case.outcome, case.expected) for case in results.cases] == [("passed", ["a"])] * 2


def test_calls_that_were_not_reported_are_an_error_and_no_calls_are_a_value():
    def agent(text):
        return AgentResult("a", tool_calls=[] if text == "q0" else None)

    results = evaluate(agent, shouting_cases(2), [lambda tool_calls: not tool_calls])
    assert [result.outcome for result in results.scores["lambda"]] == ["passed", "errored"]


def test_the_rounding_of_floats_does_not_decide_a_tie():
    assert Scorer.code(threshold=0.2)(lambda output: 1 - 0.8).score(output="").passed
