import json
import random
from itertools import cycle
from pathlib import Path

import pytest

from support import graded, shout, shouting_cases, tallymark, write
from tallymark import AgentResult, ForbiddenTools, UsageError, compare_runs, evaluate, gate

CASES = [{"input": n, "expected": True} for n in range(200)]


def noisy_run(rng, broken=0, **options):
    """Forty cases are coin flips, and the last `broken` always fail."""

    async def agent(n):
        return rng.random() < 0.5 if n < 40 else n < 200 - broken

    return evaluate(agent, CASES, concurrency=1, persist=False, **options)


def test_the_gate_forgives_measured_noise_and_still_catches_a_real_drop():
    rng = random.Random(0)
    baselines = [noisy_run(rng, repeats=3) for _ in range(20)]
    same, worse = ([noisy_run(rng, broken) for _ in range(n)] for broken, n in ((0, 20), (16, 3)))
    alarms = [not gate(run, baseline=old, tolerance=0.02) for old in baselines for run in same]
    assert sum(alarms) / len(alarms) <= 0.06
    assert not any(gate(run, baseline=old, tolerance=0.02) for old in baselines for run in worse)


def test_a_deterministic_suite_fails_on_one_lost_case():
    report = gate(graded([1] * 199 + [0]), baseline=graded([1] * 200, repeats=3))
    assert report.outcome == "failed"


def test_with_no_agent_to_call_a_doubt_fails_and_the_gate_says_how_to_settle_it():
    report = gate(graded([1, 1, 0]), baseline=graded([1, 1, 1]))
    assert report.outcome == "failed"
    assert "give the baseline to the run that calls the agent" in str(report)


def test_thresholds_and_a_baseline_must_both_hold():
    before, after = graded([1, 0, 0, 0]), graded([1, 1, 0, 0])
    assert gate(after, "exact_match=0.5", baseline=before)
    assert gate(after, "exact_match=0.6", baseline=before).outcome == "failed"
    assert gate(before, "exact_match=0.1", baseline=after.run_id).outcome == "failed"


@pytest.mark.parametrize("name", ["base.json", "base.jsonl", "report.json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_as_good_a_baseline_as_its_run(name, encoding):
    before, after = noisy_run(random.Random(1), repeats=3), noisy_run(random.Random(2), 20)
    if name == "report.json":
        before = graded([n % 3 for n in range(200)], repeats=2)
        assert tallymark("eval", "show", "--json", name).returncode == 0
    else:
        before.export(name)
    write(name, Path(name).read_text("utf-8").replace("\n", "\r\n"), encoding)
    assert compare_runs(name, after).scorers == before.compare(after).scorers
    assert gate(after, baseline=Path(name)) == gate(after, baseline=before)


def test_a_missing_or_damaged_baseline_is_never_a_pass():
    run = graded([1, 1, 1])
    graded([1, 1, 1]).export("whole.jsonl")
    lines = Path("whole.jsonl").read_text().splitlines(keepends=True)
    for name, text in {"a.jsonl": "", "b.jsonl": lines[1], "c.json": "{}", "d.json": "[1"}.items():
        with pytest.raises(UsageError, match="not a whole export"):
            gate(run, baseline=write(name, text))
    for missing in ("nothing.json", "no-such-run", ""):
        with pytest.raises(UsageError):
            gate(run, baseline=missing)
    for cut in (lines[:2], [lines[0], lines[1], lines[1]]):
        assert gate(run, baseline=write("cut.jsonl", "".join(cut))).outcome == "invalid"
    assert gate(run, baseline=evaluate(shout, shouting_cases(3))).outcome == "invalid"
    assert gate(run, baseline=run).outcome == "invalid"


def test_slices_by_tag_latency_and_cost():
    cases = [{"input": n, "expected": n, "tags": ["odd" if n % 2 else "even"]} for n in range(40)]
    before = evaluate(lambda n: AgentResult(n, cost=0.01, latency_ms=100), cases)
    after = evaluate(lambda n: AgentResult(n - n % 2, cost=0.03, latency_ms=50), cases)
    comparison = before.compare(after)
    slices = {tag: changes["exact_match"] for tag, changes in comparison.by_tag.items()}
    assert {tag: (c.delta, c.verdict) for tag, c in slices.items()} == {
        "even": (0, "unclear"),
        "odd": (-1, "worse"),
    }
    assert "Mean latency: 100 ms → 50 ms\nMean cost: $0.0100 → $0.0300" in str(comparison)


def test_an_unclear_change_says_how_many_cases_would_settle_it():
    comparison = graded([1] * 20).compare(graded([1] * 18 + [0] * 2))
    assert comparison.scorers["exact_match"].cases_needed == 75
    assert "unclear (about 75 cases would settle it)" in str(comparison)


def test_the_command_gates_on_a_baseline_and_never_writes_over_it():
    rows = [{"input": "a", "expected": "x", "output": output} for output in "xy"]
    good, bad = (write(f"{n}.jsonl", json.dumps(row)) for n, row in enumerate(rows))
    run = ["eval", "run", "--dataset"]
    assert tallymark(*run, good, "--json", "base.json", "--run-name", "main").returncode == 0
    for baseline in ("base.json", "main"):
        done = tallymark(*run, bad, "--baseline", baseline)
        assert (done.returncode, "REGRESSED case" in done.stdout) == (1, True)
    assert tallymark(*run, bad, "--baseline", "base.json", "--json", "base.json").returncode == 2
    assert tallymark(*run, good, "--csv", good).returncode == 2
    assert tallymark(*run, good, "--baseline", "base.json").returncode == 0


def test_errors_and_edits_cannot_hide_a_regression():
    cases = [{"id": n, "input": n, "expected": n} for n in range(1, 11)]
    before = evaluate(lambda n: n, cases)
    crashing = evaluate(lambda n: n // (n > 1), cases)
    edited = evaluate(lambda n: max(n, 2), [cases[0] | {"expected": 2}, *cases[1:]])
    for after in (crashing, edited):
        assert gate(after, None, 0.1, baseline=before).outcome == "invalid"
        assert gate(after, None, 0.1, baseline=before, tolerance=0.1)
        assert gate(after, None, 0.1, baseline=before, allow_changes=True)


def test_a_graded_drop_is_forgiven_only_as_far_as_its_measured_noise():
    def scored(*scores, **options):
        answers = cycle(scores)
        return evaluate(lambda _: next(answers), CASES[:5], [lambda output: output], 1, **options)

    assert gate(scored(0.75), baseline=scored(0.8)).outcome == "failed"
    assert gate(scored(0.75), baseline=scored(0.8, repeats=2)).outcome == "failed"
    assert gate(scored(0.75), baseline=scored(0.7, 0.9, repeats=2))
    assert gate(scored(0.55), baseline=scored(0.7, 0.9, repeats=2)).outcome == "failed"


@pytest.mark.parametrize(
    ("edit", "keywords", "outcome"),
    [
        ({"expected_tools": ["refund"]}, {}, "invalid"),
        ({}, {"forbidden_tools": ["wipe"]}, "invalid"),
        ({"input": {"b": 2, "a": 1}, "note": "new"}, {}, "passed"),
    ],
)
def test_editing_what_is_expected_cannot_make_a_regression_pass(edit, keywords, outcome):
    def run(row, **keywords):
        scorers = ["tool_usage_accuracy", ForbiddenTools(["rm"])]
        return evaluate(
            lambda _: AgentResult("", row["expected_tools"]), [row], scorers, **keywords
        )

    row = {"input": {"a": 1, "b": 2}, "expected_tools": ["search"]}
    before = run(row)
    assert gate(run(row | edit, **keywords), baseline=before).outcome == outcome
