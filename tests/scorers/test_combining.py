import pytest

from support import never_called, shout, shouting_cases, tallymark, write
from tallymark import AllOf, Not, ScorerResult, UsageError, Weighted, evaluate, load_run


def half(output):
    return 0.5


def broken(output):
    raise KeyError("boom")


def aloof(output):
    return ScorerResult.not_applicable("no opinion")


def verdict(scorer):
    result = scorer.score(input="q", output="It is Oslo", expected="Oslo")
    return result.outcome, result.score


def test_the_formulas():
    assert verdict(AllOf("contains", half)) == ("passed", 0.5)
    assert verdict(AllOf(["contains", "exact_match"])) == ("failed", 0)
    assert verdict(Weighted({"contains": 3, "exact_match": 1}, threshold=0.8)) == ("failed", 0.75)
    assert verdict(Weighted([("contains", 1), (aloof, 9)])) == ("passed", 1)
    assert verdict(Not("exact_match")) == ("passed", 1)
    assert verdict(Not(AllOf("contains", half))) == ("failed", 0.5)


@pytest.mark.parametrize(
    "combine", [Not, lambda s: AllOf("exact_match", s), lambda s: Weighted({"contains": 99, s: 1})]
)
def test_an_error_stays_an_error(combine):
    result = combine(broken).score(output="a", expected="a")
    assert (result.outcome, result.reason) == ("errored", "broken: KeyError: 'boom'")


def test_a_skip_is_not_turned_into_a_pass():
    assert verdict(Not(aloof)) == verdict(AllOf(aloof, aloof)) == ("skipped", None)


def test_parts_are_checked_up_front_and_on_resume():
    with pytest.raises(UsageError, match="needs 'tone'"):
        evaluate(never_called, shouting_cases(1), [Not(lambda tone: True)])
    with pytest.raises(UsageError, match="A judge needs a model"):
        evaluate(never_called, shouting_cases(1), [AllOf("contains", "toxicity")])
    evaluate(shout, shouting_cases(1), [Weighted({"contains": 1, "rouge": 1})])
    with pytest.raises(UsageError, match="weights was"):
        evaluate(shout, shouting_cases(1), [Weighted({"contains": 2, "rouge": 1})], resume="latest")


def test_on_the_command_line():
    write("checks.py", "def short(output): return len(output) < 5")
    write("cases.csv", "input,output,expected\nq,It is Oslo,Oslo\n")
    scorers = "all_of(contains, not(json_valid), length_between(max_len=99)), not(exact_match),"
    scorers += "weighted({contains: 3, 'checks.py:short': 1}), rouge(rouge_l, name=lcs)"
    done = tallymark("eval", "run", "--dataset", "cases.csv", "--scorers", scorers)
    averages = {name: metric.avg_score for name, metric in load_run("latest").metrics.items()}
    assert averages == {"all_of": 1, "not_exact_match": 1, "weighted": 0.75, "lcs": 0.5}, (
        done.stderr
    )
