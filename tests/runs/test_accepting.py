"""Which run a baseline's name stands for, and the small file of an accepted run."""

import json
from pathlib import Path

import pytest

from support import graded, tallymark, write
from tallymark import UsageError, compare_runs, evaluate, gate, load_run

CASES = [{"input": n, "expected": True} for n in range(100)]


def losing(lost, **options):
    return evaluate(lambda n: n >= lost, CASES, **options)


def command(lost, *flags):
    write("cases.json", json.dumps([case | {"output": case["input"] >= lost} for case in CASES]))
    return tallymark("eval", "run", "--dataset", "cases.json", *flags)


@pytest.mark.parametrize("name", ["main", "latest"])
def test_small_drops_cannot_add_up(name):
    losing(0, run_name="main")
    runs = (losing(n, run_name="main", baseline=name, baseline_tolerance=0.02) for n in (2, 4, 2))
    reports = [gate(run, baseline=name, tolerance=0.02) for run in runs]
    assert [report.outcome for report in reports] == ["passed", "failed", "passed"]
    assert "since the accepted run main" in str(reports[1])


def test_small_drops_cannot_add_up_on_the_command_line_until_one_is_accepted():
    flags = ("--run-name", "main", "--baseline", "main", "--tolerance", 0.02)
    command(0, "--run-name", "main")
    assert [command(lost, *flags).returncode for lost in (2, 4)] == [0, 1]
    assert "Gate on it with --baseline main" in tallymark("eval", "accept").stdout
    assert [command(lost, *flags).returncode for lost in (6, 8)] == [0, 1]


def test_runs_that_take_the_name_with_no_gate_are_held_to_the_accepted_one():
    losing(0).accept("main")
    losing(2, run_name="main")
    assert gate(losing(4), baseline="main", tolerance=0.02).outcome == "failed"


@pytest.mark.parametrize("first", [("--baseline", "latest"), ("--fail-under", "exact_match=1")])
def test_a_failed_run_is_not_the_next_tries_baseline(first):
    command(0)
    assert command(5, *first).returncode == 1
    assert command(5, "--baseline", "latest").returncode == 1


def test_a_run_that_fails_gate_is_not_the_next_baseline():
    losing(0)
    assert [gate(losing(5), baseline="latest").outcome for _ in range(2)] == ["failed", "failed"]


def test_a_run_that_passes_with_a_tolerance_gets_its_name_back():
    old = losing(0, run_name="main")
    new = losing(1, run_name="main", baseline="main")
    assert load_run("main").run_id == old.run_id
    assert gate(new, baseline="main", tolerance=0.02)
    assert load_run("main").run_id == new.run_id


def test_comparing_two_runs_the_other_way_round_changes_nothing():
    old, _ = losing(5, run_name="main"), losing(0, run_name="pr")
    assert not gate("main", baseline="pr")
    assert compare_runs("main", "pr").baseline.run_id == old.run_id


def test_accepting_an_older_run_goes_back_to_it():
    first, _ = losing(5, run_name="main"), losing(0, run_name="main")
    first.accept()
    assert gate(losing(5), baseline="main")


def test_a_baseline_whose_accepted_run_is_gone_says_how_to_go_on():
    first = losing(0, run_name="main")
    losing(1, run_name="main", baseline="main", baseline_tolerance=0.02)
    tallymark("eval", "delete", first.run_id, "--yes")
    with pytest.raises(UsageError, match="tallymark eval accept"):
        losing(1, baseline="main")
    load_run("main").accept()
    assert gate(losing(1), baseline="main")


def test_an_unfinished_run_cannot_be_accepted():
    with pytest.raises(UsageError, match="cannot be a baseline"):
        losing(50, stop_early="exact_match=0.9").accept()


def test_the_file_is_small_and_a_lost_case_changes_one_line_of_it():
    losing(0).accept(file="before.json")
    losing(1).accept(file="after.json")
    before, after = (Path(f"{name}.json").read_text().splitlines() for name in ("before", "after"))
    assert sum(map(len, before)) < 12_000
    assert [new[:7] for old, new in zip(before, after, strict=True) if old != new] == [
        '"run": ',
        '{"id": ',
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_as_good_a_baseline_as_its_run(encoding):
    def run(scores, **options):
        rows = [{"input": n, "tags": ["odd"] * (n % 2)} for n in range(len(scores))]
        return evaluate(scores.__getitem__, rows, [lambda output: output], **options)

    old, new = run([1, 0.75, 0.25, 0], repeats=2), run([1, 0.5, 0.25, 1])
    old.accept(file="base.json")
    write("base.json", Path("base.json").read_text().replace("\n", "\r\n"), encoding)
    assert compare_runs("base.json", new).scorers == old.compare(new).scorers


def test_an_edited_case_shows_through_the_file():
    graded([1, 1]).accept(file="base.json")
    rows = [
        {"input": 0, "expected": True, "output": True},
        {"input": 1, "expected": 2, "output": 2},
    ]
    assert len(compare_runs("base.json", evaluate(None, rows)).edited) == 1


@pytest.mark.parametrize(
    "edit", [("passed", "pased"), ('\n{"id"', '\n<<<<<<< HEAD\n{"id"'), (": 1,\n", ": 2,\n")]
)
def test_a_damaged_file_is_refused(edit):
    graded([1, 1]).accept(file="base.json")
    write("base.json", Path("base.json").read_text().replace(*edit))
    with pytest.raises(UsageError, match="not a whole export"):
        gate(graded([1, 1]), baseline="base.json")


def test_a_failed_gate_says_how_to_accept_the_change():
    command(0)
    tallymark("eval", "accept", "--file", "base.json")
    done = command(50, "--baseline", "base.json")
    hint = done.stdout.partition("If this change is meant: tallymark ")[2].split()
    assert tallymark(*hint).returncode == 0
    assert command(50, "--baseline", "base.json").returncode == 0


def test_cases_that_are_newer_than_the_accepted_run_get_no_tolerance():
    evaluate(lambda n: True, CASES[40:]).accept("main")
    line = {"run_name": "main", "baseline": "main", "baseline_tolerance": 0.02}
    assert [losing(n, **line).info.gated.outcome for n in (0, 2)] == ["passed", "failed"]


def test_latest_is_held_to_the_accepted_run_of_the_line_that_it_is_in():
    losing(0, run_name="main")
    losing(2, run_name="main", baseline="main", baseline_tolerance=0.02)
    assert not gate(losing(4), baseline="latest", tolerance=0.02)


def test_resuming_a_name_goes_on_with_the_run_that_failed_under_it():
    losing(0, run_name="main")
    with pytest.raises(UsageError, match="is the baseline itself"):
        losing(0, baseline="main", resume="main")
    failed = losing(1, run_name="main", baseline="main", max_reruns=2)
    assert losing(1, baseline="main", resume="main").run_id == failed.run_id
    assert load_run("main").metrics["exact_match"].pass_rate == 1


def test_rescoring_a_failed_run_does_not_make_it_a_baseline():
    command(0)
    command(5, "--baseline", "latest")
    tallymark("eval", "rescore", "latest", "--scorers", "exact_match")
    assert command(5, "--baseline", "latest").returncode == 1


def test_accepting_writes_over_no_other_kind_of_file():
    write("package.json", '{"name": "shop"}')
    with pytest.raises(UsageError, match="something other than a run"):
        losing(0).accept(file="package.json")


def flaking_once(unlucky, broken=()):
    asked = set()

    def agent(n):
        is_first = n not in asked
        asked.add(n)
        return n not in broken and not (n == unlucky and is_first)

    return agent


@pytest.mark.parametrize("baseline", ["accepted.json", "main"])
@pytest.mark.parametrize("broken", [31, 32])
def test_the_baselines_bad_luck_hides_no_broken_case(baseline, broken):
    evaluate(flaking_once(31), CASES, baseline=losing(0)).accept("main", file="accepted.json")
    run = evaluate(flaking_once(None, [broken]), CASES, baseline=baseline)
    assert gate(run, baseline=baseline).outcome == "failed"
    assert [one.status for one in compare_runs(baseline, run).regressed] == ["broken"]
    assert gate(evaluate(flaking_once(31), CASES, baseline=baseline), baseline=baseline)


def test_a_scorer_that_is_newer_than_the_accepted_run_cannot_drift():
    def always(output):
        return True

    options = {"run_name": "main", "baseline": "main", "baseline_tolerance": 0.05}
    evaluate(lambda n: True, CASES, [always]).accept("main")
    evaluate(lambda n: True, CASES, [always, "exact_match"], **options)
    run = evaluate(lambda n: n > 0, CASES, [always, "exact_match"], **options)
    assert "a scorer that is newer than" in str(
        report := gate(run, baseline="main", tolerance=0.05)
    )
    assert report.outcome == "failed"


def test_a_newer_case_cannot_be_lost_by_way_of_an_error():
    evaluate(lambda n: True, CASES[1:]).accept("main")
    losing(0, run_name="main", baseline="main")
    run = evaluate(lambda n: 1 / n > 0, CASES, baseline="main", baseline_tolerance=0.05)
    assert gate(run, baseline="main", tolerance=0.05, max_error_rate=0.1).outcome == "invalid"


def test_a_run_that_is_accepted_under_another_name_keeps_its_place():
    older, newer = losing(20, run_name="main"), losing(0, run_name="main")
    newer.accept("release")
    older.accept("legacy")
    assert gate(losing(20), baseline="main").outcome == "failed"
    assert gate(losing(20), baseline="legacy").outcome == "passed"


def test_resuming_with_no_threshold_does_not_undo_a_missed_one():
    command(0, "--run-name", "main")
    assert command(5, "--run-name", "main", "--fail-under", "exact_match=1").returncode == 1
    command(5, "--resume", "main")
    assert command(5, "--baseline", "main").returncode == 1


def test_a_run_with_no_gate_does_not_start_a_new_line():
    losing(0, run_name="main")
    losing(5, run_name="main", baseline="main", baseline_tolerance=0.05)
    losing(5, run_name="main")
    assert gate(losing(10), baseline="main", tolerance=0.05).outcome == "failed"


def test_a_name_passes_over_a_run_that_stopped_early():
    whole = losing(0, run_name="main")
    assert losing(0, run_name="main", stop_early="overall.pass_rate=0.5").info.settled
    assert compare_runs("main", losing(0)).baseline.run_id == whole.run_id


def test_the_file_does_not_say_where_the_dataset_is():
    path = Path(write("cases.json", json.dumps(CASES))).absolute()
    evaluate(lambda n: True, path).accept(file="accepted.json")
    assert str(path.parent) not in Path("accepted.json").read_text()
