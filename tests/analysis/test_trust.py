"""Runs whose rates look fine, and on which a gate must not pass."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from provider import agreeable
from support import python, shout, shouting_cases, tallymark, write
from tallymark import (
    AgentResult,
    AllOf,
    Dataset,
    Scorer,
    ScorerResult,
    evaluate,
    gate,
)
from tallymark.analysis.statistics import rate_at_most


def faithful(agent, scorer="faithfulness"):
    return evaluate(agent, shouting_cases(100), [scorer, "pii_leakage"], check_judges=False)


@pytest.mark.parametrize("scorer", ["faithfulness", AllOf(["faithfulness", "length_between"])])
def test_an_agent_that_seldom_reports_context_does_not_pass(provider, scorer):
    def agent(text):
        return AgentResult("So.", context=["So."] if text == "q0" else None)

    before, run = faithful(agent, scorer), faithful(agent, scorer)
    report = gate(run, ["overall.pass_rate=0.95"])
    assert (report.outcome, "skipped 99 of the 100 cases" in str(report)) == ("invalid", True)
    assert "skipped 99 of the 100 cases" in run.summary()
    assert gate(run, baseline=before).outcome == "invalid"
    assert gate(run, ["overall.pass_rate=0.95"], baseline=before, max_skip_rate=0.99)


def test_an_agent_that_refuses_does_not_pass(provider):
    provider.answer = lambda seen: {"claims": []} if "No idea" in seen.prompt else agreeable(seen)
    run = faithful(lambda q: AgentResult("So." if q == "q0" else "No idea.", context=["So."]))
    assert gate(run, ["faithfulness=0.95"]).outcome == "invalid"


@pytest.mark.parametrize(("skipped", "outcome"), [(5, "passed"), (6, "invalid")])
def test_skips_count_among_the_cases_that_expect_something(skipped, outcome):
    @Scorer.code("picky")
    def picky(input, expected):
        return ScorerResult.not_applicable("too short") if input < skipped else True

    cases = [{"input": n, "expected": "a" if n < 10 else None} for n in range(100)]
    assert gate(evaluate(str, cases, [picky, "pii_leakage"]), ["picky=1"]).outcome == outcome


def test_the_share_of_skips_is_a_flag():
    rows = [{"input": n, "output": "a", "context": ["a"] if n == 0 else None} for n in range(4)]
    write("cases.json", json.dumps(rows))
    write("mine.py", "import tallymark\nread = tallymark.Scorer.code('read')(lambda context: True)")
    args = ("eval", "run", "--dataset", "cases.json", "--scorers", "mine:read,pii_leakage")
    assert tallymark(*args, "--fail-under", "read=1").returncode == 3
    assert tallymark(*args, "--fail-under", "read=1", "--max-skip-rate", "0.8").returncode == 0


@pytest.mark.parametrize("baseline", ["before", "before.json", "before.jsonl"])
@pytest.mark.parametrize(
    ("scorer", "field", "strict", "loose"),
    [
        ("json_schema", "schema", {"required": ["a"]}, {"type": "object"}),
        (Scorer.code("has")(lambda output, keys: keys <= len(output)), "keys", 1, 0),
    ],
)
def test_editing_any_field_that_a_scorer_reads_edits_the_case(
    baseline, scorer, field, strict, loose
):
    def run(output, **fields):
        return evaluate(lambda _: output, [{"id": 1, "input": "q", **fields}], [scorer])

    before = run({"a": 1}, **{field: strict})
    before.stored.rename("before")
    if "." in baseline:
        before.export(baseline)
    assert gate(run({}, **{field: loose}), baseline=baseline).outcome == "invalid"
    assert gate(run({"a": 1}, **{field: strict, "note": "new"}), baseline=baseline)


def test_a_part_of_a_dataset_does_not_pass_for_a_baseline():
    cases = Dataset(shouting_cases(20))
    for part in (cases[:15], cases.sample(15), shouting_cases(1)):
        report = gate(evaluate(shout, cases), baseline=evaluate(shout, part))
        assert (report.outcome, "the baseline" in str(report)) == ("invalid", True)
    assert gate(evaluate(shout, cases), baseline=evaluate(shout, shouting_cases(15)))


def test_stopping_early_states_what_it_shows_of_errors():
    run = evaluate(shout, shouting_cases(2000), stop_early=["exact_match=0.8"], concurrency=1)
    ran = len(run.cases)
    bound = 100 * (1 - 0.01 ** (1 / ran))
    assert f"at most {bound:.1f}% of all cases" in str(gate(run, ["exact_match=0.8"]))


@given(st.integers(1, 3000), st.integers(0, 2**32))
def test_the_bound_on_errors_is_clopper_and_pearsons(n, seed):
    seen = int(random.Random(seed).random() ** 4 * n)
    assert rate_at_most(seen, n) == pytest.approx(stats.beta.ppf(0.99, seen + 1, n - seen), 1e-5)


def test_everything_prints_where_the_output_is_cp1252(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    done = python(
        """
        from tallymark import *
        cases = [{"input": "北京 " * 99, "expected": "北"}]
        old, new = (evaluate(lambda _: said, cases, run_name="京") for said in "北京")
        print(compare_runs(old, new), new.summary(), new, gate(new, baseline=old))
        """,
        encoding="cp1252",
    )
    assert (done.returncode, "1.00 -> 0.00" in done.stdout) == (0, True), done.stderr
