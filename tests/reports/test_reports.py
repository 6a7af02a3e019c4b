import csv
import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from support import tallymark, write

HOSTILE = (
    '=1+1 <script>alert(1)</script><img src=x onerror="a"> ]]></failure></details>\n```\n'
    "# [link](http://127.0.0.1/) `|` \\| @team \x1b[2J\x00\x07\u202e\uffff\nGate: PASSED"
)
REPORTS = {"json": "r.json", "junit": "r.xml", "markdown": "r.md", "html": "r.html", "csv": "r.csv"}
FLAGS = [part for flag, path in REPORTS.items() for part in (f"--{flag}", path)]


def tags_in(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append(tag)
    parser.feed(page)
    return found


@pytest.fixture
def command(monkeypatch):
    """A run with one regression, in which every text of the user's is hostile."""
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    mark = "<img src=x>|`[link](x)"
    for name, output in (("before.json", "right"), ("after.json", HOSTILE)):
        row = {"id": mark, "input": HOSTILE, "expected": "right", "output": output, "tags": [mark]}
        write(name, json.dumps([row, {"input": "b", "expected": "b", "output": "b"}]))
    tallymark("eval", "run", "--dataset", "before.json", "--run-name", mark)
    return tallymark("eval", "run", "--dataset", "after.json", "--baseline", mark, *FLAGS)


@pytest.fixture
def texts(command):
    """The text of each report that the run wrote, by its path."""
    return {path: Path(path).read_text("utf-8") for path in REPORTS.values()}


def test_hostile_text_cannot_fake_a_passing_gate(command):
    assert command.returncode == 1
    assert "\nGate: PASSED" not in command.stdout


def test_control_characters_reach_neither_the_terminal_nor_any_report_but_json(command, texts):
    for text in (command.stdout, *(text for path, text in texts.items() if path != "r.json")):
        assert not set(text) & set("\x1b\x00\x07\u202e")


def test_the_json_report_records_the_regression_with_its_exact_output(texts):
    report = json.loads(texts["r.json"])
    assert (report["gate"]["outcome"], report["cases"][0]["output"]) == ("failed", HOSTILE)
    assert report["comparison"]["scorers"]["exact_match"]["delta"] == -0.5


@pytest.mark.usefixtures("command")
def test_hostile_text_stays_text_in_the_junit_report():
    suites = ElementTree.parse("r.xml").getroot()
    assert (suites.get("tests"), suites.get("failures")) == ("4", "2")
    assert len(suites.findall(".//testcase")) == 4
    assert "<script>alert(1)</script>" in suites.findall(".//failure")[1].text


def test_hostile_text_adds_no_tags_to_the_html_report(texts):
    tags = tags_in(texts["r.html"])
    assert (tags.count("script"), {"img", "a", "link"} & set(tags)) == (1, set())


def test_hostile_text_adds_no_markup_to_the_markdown_report(texts):
    rendered = MarkdownIt("commonmark").enable("table").render(texts["r.md"])
    assert not {"script", "img", "a", "h1"} & set(tags_in(rendered))


def test_the_step_summary_holds_the_markdown_report_headed_by_its_verdict(texts):
    assert texts["r.md"].startswith("## ❌ Gate failed")
    assert texts["r.md"] in Path("summary.md").read_text("utf-8")


@pytest.mark.usefixtures("command")
def test_a_formula_stays_text_in_the_csv_report():
    with open("r.csv", encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["output"].startswith("'=1+1")


def test_a_run_that_cannot_start_leaves_no_earlier_report(command):
    assert tallymark("eval", "run", "--dataset", "missing.json", *FLAGS).returncode == 2
    assert [path for path in REPORTS.values() if Path(path).exists()] == []
    assert json.loads(Path("r.json.previous").read_bytes())["gate"]["outcome"] == "failed"


def test_a_dry_run_leaves_reports_alone(command):
    assert tallymark("eval", "run", "--dataset", "after.json", "--dry-run", *FLAGS).returncode == 0
    assert all(Path(path).exists() for path in REPORTS.values())


def test_every_junit_suite_has_the_time_of_its_cases():
    write("agent.py", "import time\ndef answer(text): return time.sleep(0.05) or text")
    write("cases.csv", "input,expected\na,a\nb,b\n")
    tallymark("eval", "run", "--agent", "agent.py:answer", "--dataset", "cases.csv", "--junit", "r")
    suites = ElementTree.parse("r").getroot()
    whole, checks, cases = (float(suite.get("time")) for suite in (suites, *suites))
    each = [float(case.get("time")) for case in suites[1]]
    assert (whole, checks, cases) == (cases, 0, pytest.approx(sum(each), abs=0.002))
    assert cases >= 0.1


def test_an_invalid_run_is_an_error_in_junit():
    write("cases.json", '[{"input": "a", "expected": "a", "output": "a", "needs_review": true}]')
    assert tallymark("eval", "run", "--dataset", "cases.json", "--junit", "r.xml").returncode == 3
    assert ElementTree.parse("r.xml").find("testsuite[@name='gate']").get("errors") == "1"
