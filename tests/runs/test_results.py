import csv
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from support import shout, shouting_cases, write
from tallymark import Contains, ExactMatch, UsageError, evaluate

SCORERS = [ExactMatch(), Contains(anywhere=True)]
HOSTILE = '=1+1 <script>alert("x")</script> \x1b[2J'


@pytest.fixture
def results():
    rows = [
        {"input": "a", "expected": "A", "tags": ["easy"]},
        {"input": "bb", "expected": "B", "tags": ["easy", "long"]},
        {"input": "c", "expected": "x", "tags": ["long"]},
        {"input": 4, "expected": "4"},
    ]
    return evaluate(agent_fn=shout, dataset=rows, scorers=SCORERS)


def test_summary():
    summary = evaluate(agent_fn=shout, dataset=shouting_cases(2), scorers=["exact_match"]).summary()
    assert summary.splitlines()[:3] == [
        "Evaluation Results",
        "=" * 50,
        "exact_match: avg=1.00 pass_rate=100% (2 cases) 95% CI 29%-100%",
    ]


def test_a_summary_counts_what_its_rates_leave_out(results):
    assert (
        "contains: avg=0.67 pass_rate=67% (3 cases) 95% CI 20%-94%, 1 errored" in results.summary()
    )
    assert "4 cases: 1 passed, 2 failed, 1 errored (1 agent failed)" in results.summary()


def test_scores_and_cases(results):
    assert [(s.score, s.passed) for s in results.scores["contains"]] == [
        *((1.0, True), (1.0, True), (0.0, False), (None, False))
    ]
    assert [case.input for case in results.cases[1:3]] == ["bb", "c"]
    assert results.cases[-1].error.startswith("AttributeError")
    with pytest.raises(IndexError):
        results.cases[4]


def test_worst_cases_start_with_errors_then_the_lowest_scores(results):
    assert [case.input for case in results.worst()] == [4, "c", "bb"]
    assert [case.input for case in results.worst(2)] == [4, "c"]
    assert [case.input for case in results.worst(scorer="contains")] == [4, "c"]


def test_by_tag(results):
    rates = {tag: [m.pass_rate for m in row.values()] for tag, row in results.by_tag().items()}
    assert rates == {"easy": [0.5, 1.0], "long": [0.0, 0.5]}


def test_to_pandas(results):
    frame = results.to_pandas()
    assert list(frame["outcome"]) == ["passed", "failed", "failed", "errored"]
    assert frame["contains"].mean() == pytest.approx(results.metrics["contains"].avg_score)


def test_export_json_lists_results_by_scorer(results):
    results.export("out/results.json")
    exported = json.loads(Path("out/results.json").read_text())
    assert list(exported) == ["exact_match", "contains"]
    assert exported["contains"][0].items() >= {"score": 1.0, "passed": True, "reason": None}.items()
    assert [entry["outcome"] for entry in exported["contains"]][2:] == ["failed", "errored"]


def test_exported_cases_are_a_dataset_of_recorded_outputs(results):
    results.export("cases.jsonl")
    assert evaluate(None, "cases.jsonl", SCORERS).metrics == results.metrics


def test_a_failed_export_keeps_the_old_file(results):
    with pytest.raises(UsageError, match=r"name the file \.json"):
        results.export(write("notes.txt", "mine"))
    with pytest.raises(UsageError, match="Could not write"):
        results.export("notes.txt/out.json")
    assert Path("notes.txt").read_text() == "mine"


def test_output_stays_text_in_a_spreadsheet_and_a_page():
    results = evaluate(lambda _: HOSTILE, [{"input": "-3", "expected": "@x", "id": "<b>"}])
    results.export("out.csv")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    assert (row["input"], row["expected"], row["output"][:5]) == ("-3", "'@x", "'=1+1")
    html = results._repr_html_()
    assert "&lt;script&gt;" in html
    assert not any(raw in html for raw in ("<script", "<b>", "\x1b"))


def test_in_a_notebook():
    cells = [
        "from tallymark import evaluate, aevaluate\ncases = [{'input': 'a', 'expected': 'A'}]",
        "evaluate(str.upper, cases)",
        "print((await aevaluate(str.lower, cases, progress=False)).summary())",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, timeout=60).execute()
    bar, view = notebook.cells[1].outputs
    assert bar.data["text/plain"] == "1/1 exact_match 100%"
    assert "<table>" in view.data["text/html"]
    assert "pass_rate=0%" in "".join(output.text for output in notebook.cells[2].outputs)


def test_progress_is_silent_unless_asked_or_watched(capsys):
    evaluate(shout, shouting_cases(2))
    assert capsys.readouterr() == ("", "")
    evaluate(shout, shouting_cases(2), progress=True)
    assert capsys.readouterr().err.endswith("s: exact_match 100%\n")


def test_a_terminal_gets_a_bar_with_running_scores():
    program = write(
        "program.py",
        """
        import time, tallymark
        cases = [{"input": n, "expected": n} for n in range(20)]
        tallymark.evaluate(lambda n: time.sleep(0.03) or n, cases, concurrency=1)
        """,
    )
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "COLUMNS": "80"}
    with subprocess.Popen([sys.executable, program], stderr=theirs, env=env):
        os.close(theirs)
        screen = b""
        with open(ours, "rb", buffering=0) as terminal:
            while b"20/20" not in screen:
                screen += terminal.read(4096)
    assert b"exact_match 100%" in screen


def test_a_skip_is_counted_beside_the_average_and_stays_out_of_it():
    results = evaluate(shout, [*shouting_cases(2), {"input": "open"}], ["exact_match", "latency"])
    metric = results.metrics["exact_match"]
    assert (metric.avg_score, metric.pass_rate, metric.n, metric.skipped) == (1, 1, 2, 1)
    assert "1 skipped" in results.summary().splitlines()[2]
    assert (results.scores["exact_match"][2].score, results.error_rate) == (None, 0)


def test_scores_hold_one_result_for_each_trial_in_order():
    results = evaluate(lambda _: "Q1", shouting_cases(3), repeats=2)
    assert [result.score for result in results.scores["exact_match"]] == [0, 0, 1, 1, 0, 0]
