import json
from pathlib import Path

import pytest

from support import graded, shout, shouting_cases, tallymark, write
from tallymark import UsageError, evaluate, load_run, sample_to_label


def worse(text):
    return "wrong" if text == "q3" else shout(text)


@pytest.fixture
def runs():
    cases = shouting_cases(10, tags=["smoke"])
    return evaluate(shout, cases, run_name="main"), evaluate(worse, cases, run_name="pr")


def test_list_with_no_store_says_what_to_run():
    done = tallymark("eval", "list")
    assert (done.returncode, "tallymark eval run" in done.stdout) == (0, True)
    assert not Path(".tallymark").exists()


def test_list(runs):
    _, newest, oldest = map(str.split, tallymark("eval", "list").stdout.splitlines())
    assert newest[:2] + newest[4:8] == [runs[1].run_id, "pr", "finished", "10", "90%", "0"]
    assert oldest[1] == "main"


def test_show(runs):
    shown = tallymark("eval", "show").stdout
    assert all(part in shown for part in ("agent     worse", "output    wrong", "smoke  90% of 10"))
    assert tallymark("eval", "show", "pr", "--fail-under", "cases=1").returncode == 1
    assert tallymark("eval", "show", "gone").returncode == 2


def test_show_one_case_in_full():
    evaluate(lambda text: 1 / 0, [{"id": "long", "input": "x" * 5000, "expected": "y"}])
    shown = tallymark("eval", "show", "--case", "long").stdout
    assert "x" * 5000 in shown
    assert "Traceback" in shown


def test_compare(runs):
    done = tallymark("eval", "compare", "main", "pr", "--tolerance", "0.02")
    assert done.returncode == 1
    assert "exact_match: 1.00 → 0.90 (-0.10)" in done.stdout
    assert "  before    Q3\n  now       wrong\n" in done.stdout
    for args, code in [
        (["main", "pr", "--tolerance", "0.1"], 0),
        (["main", "pr", "--no-fail-on-regression"], 0),
        (["pr", "main"], 0),
        (["missing", "pr"], 2),
    ]:
        assert tallymark("eval", "compare", *args).returncode == code


def test_rescore(runs):
    args = ["--scorers", "length_between(max_len=2)", "--fail-under", "length_between=0.95"]
    assert tallymark("eval", "rescore", "pr", *args, "--run-name", "short").returncode == 1
    assert load_run("short").metrics["length_between"].passed == 9


def test_export(runs):
    assert tallymark("eval", "export", "pr", "out.json").returncode == 0
    assert len(json.loads(Path("out.json").read_text())["exact_match"]) == 10
    piped = tallymark("eval", "export", "pr", "/dev/stdout", "--format", "jsonl").stdout
    assert json.loads(piped.splitlines()[3])["output"] == "wrong"


def test_delete_needs_a_yes_and_is_all_or_nothing(runs):
    assert tallymark("eval", "delete", "pr").returncode == 2
    assert tallymark("eval", "delete", "pr", "missing", "--yes").returncode == 2
    assert load_run("latest").info.name == "pr"
    assert tallymark("eval", "delete", "pr", "--yes").returncode == 0
    assert load_run("latest").cases == runs[0].cases


def test_showing_one_case_gives_no_verdict():
    graded([0])
    assert tallymark("eval", "show", "--case", "1", "--fail-under", "overall=1").returncode == 2


def test_a_path_from_the_home_folder_is_guarded_like_any_other(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    cases = write("cases.jsonl", '{"input": 1, "expected": 1, "output": 1}')
    results = evaluate(None, "cases.jsonl")
    with pytest.raises(UsageError, match="is the dataset"):
        results.export("~/cases.jsonl")
    with pytest.raises(UsageError, match="Name a new"):
        sample_to_label(results, "~/" + write("labels.csv", "id,label").name)
    results.export("~/run.json")
    assert (load_run("~/run.json").metrics, len(cases.read_text())) == (results.metrics, 40)


def test_a_standing_setting_cannot_turn_the_gate_off():
    write("pyproject.toml", "[tool.tallymark]\ndry-run = true")
    assert tallymark("eval", "list").returncode == 2


def test_references_inside_a_combined_scorer_start_from_the_settings_folder():
    write(
        "pyproject.toml",
        """[tool.tallymark]\nscorers = "all_of('mine.py:ok', contains),mine.py:ok" """,
    )
    write("mine.py", "def ok(output): return True")
    write("sub/cases.jsonl", '{"input": 1, "expected": 1, "output": 1}')
    assert tallymark("eval", "run", "--dataset", "cases.jsonl", cwd="sub").returncode == 0
