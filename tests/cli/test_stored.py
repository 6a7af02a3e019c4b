import json
from pathlib import Path

import pytest

from support import shout, shouting_cases, tallymark
from tallymark import evaluate, load_run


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
