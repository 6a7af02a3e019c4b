import html
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from serving import Server
from spans import otlp
from support import graded, shout, shouting_cases, wait_until, write
from tallymark import AgentResult, Benchmark, Dataset, Replay, Scorer, evaluate, load_trace
from tallymark.reports.diff import short_diff, word_diff
from tallymark.store.selection import Selection

TRACE = "ab" * 16


def trials(ui, run, **query):
    """Follow a run's pages to the end, and return the numbers of its rows."""
    path, found = f"/runs/{run.run_id}?{urlencode(query)}", []
    while path:
        page = ui.get(path)
        found += [int(re.search(r"cases/(\d+)", row)[1]) for row in page.rows()]
        following = re.search(r'data-key="]" href="(.*?)"', page.text)
        path = following and html.unescape(following[1])
    return found


def test_empty_pages_say_what_to_run(ui):
    for path in ("/", "/traces", "/datasets", "/benchmarks", "/prompts", "/scorers"):
        assert re.search(r'class="empty".*<pre>(tallymark |results\.|LLMJudge)', ui.get(path).text)


@pytest.fixture
def mixed_run(ui):
    """A run of 121 cases: case 0 errors, the even ones from 60 pass, and the others fail."""

    def agent(n):
        return {7: "Größe 100%", 8: 'say "hi"_', 9: "ПРИВЕТ"}.get(
            n, "no" if n % 2 else f"ok {1 / n}"
        )

    def share(input):
        return input / 120

    rows = [
        {"input": n, "expected": "ok", "tags": ["a", "ab"][n % 3 : n % 3 + 1]} for n in range(121)
    ]
    return evaluate(agent, rows, ["contains", share])


def test_a_run_lists_failures_then_errors_then_passes(ui, mixed_run):
    passed = list(range(60, 121, 2))
    assert trials(ui, mixed_run) == [n for n in range(1, 121) if n not in passed] + [0] + passed


def test_a_run_is_filtered_by_outcome_scorer_score_and_tag(ui, mixed_run):
    assert trials(ui, mixed_run, outcome="errored") == [0]
    assert trials(ui, mixed_run, scorer="share", outcome="failed") == list(range(1, 60))
    assert trials(ui, mixed_run, scorer="share", tenth=9) == list(range(108, 121))
    assert trials(ui, mixed_run, tag="a", outcome="passed") == list(range(60, 121, 6))


def test_a_search_matches_outputs_and_errors_literally_in_any_case(ui, mixed_run):
    assert trials(ui, mixed_run, q="zerodivision") == [0]
    for text, found in {"GRÖßE": [7], "0%": [7], '"hi"': [8], "привет": [9], "_": [8]}.items():
        assert trials(ui, mixed_run, q=text) == found


def test_a_search_for_a_field_name_or_a_null_finds_nothing(ui, mixed_run):
    assert trials(ui, mixed_run, q="latency_ms") == trials(ui, mixed_run, q="\0") == []


def test_a_run_counts_errors_apart_from_its_pass_rate(ui, mixed_run):
    words = ui.get(f"/runs/{mixed_run.run_id}").words
    assert "26% of 120 cases pass 95% interval 19–34%" in words
    assert "1 case errored" in words


def test_next_and_previous_follow_the_order_of_the_list(ui, mixed_run):
    step = f"/runs/{mixed_run.run_id}/cases/119/beside?side="
    assert ui.ask("GET", step + "next").headers["Location"].endswith("/cases/0")
    assert ui.ask("GET", step + "previous").headers["Location"].endswith("/cases/117")


def test_the_download_of_a_run_holds_every_case(ui, mixed_run):
    assert ui.get(f"/runs/{mixed_run.run_id}/download").text.count("\n") == 122


def test_a_run_refuses_invalid_filters(ui, mixed_run):
    for query in ("scorer=no", "outcome=no", "after=x", "after=999", "scorer=share&tenth=-1"):
        assert ui.ask("GET", f"/runs/{mixed_run.run_id}?{query}").status in (400, 404)


@given(
    st.lists(st.text('aB é%_!\\"İẞ\n', max_size=6), max_size=6), st.text('Ab É%_!\\"', max_size=3)
)
def test_search_finds_exactly_what_a_reader_would(outputs, text):
    rows = [{"id": n, "input": 0, "output": f"={output}"} for n, output in enumerate(outputs)]
    run = evaluate(None, rows, [lambda output: True], persist=False)
    found = [case.index for case in Selection(text).select(run.stored)]
    words = text.lower().split()
    assert found == [n for n, o in enumerate(outputs) if all(w in o.lower() for w in words)]


@given(st.text("ab 中\n.", max_size=60), st.text("ab 中\n.", max_size=60))
def test_a_diff_keeps_both_texts_and_marks_all_that_differs(left, right):
    sides = word_diff(left, right)
    assert ["".join(text for text, _ in side) for side in sides] == [left, right]
    shared = ["".join(text for text, marked in side if not marked) for side in sides]
    assert shared[0] == shared[1] or shared == [left, right]


def test_an_excerpt_keeps_the_wrong_part():
    filler = "and so on " * 200
    _, output = short_diff(f"{filler}it is 42 {filler}", f"{filler}it is 41 {filler}", 200)
    assert ((" 41", True) in output, sum(len(text) for text, _ in output) < 220) == (True, True)
    assert short_diff("42", f"{filler * 9}so: 41", 200)[1][-1][0].endswith("so: 41")


def test_a_case_shows_everything_and_never_a_wrong_answer_as_right(ui):
    long = "word " * 5000
    chat = [{"role": "user", "content": "Hello there"}, {"role": "assistant", "content": "Hi you"}]
    calls = [{"name": "find", "arguments": {"id": 2}}, {"name": "refund"}]
    wanted = [{"name": "find", "arguments": {"id": 1}}, "check", "tell"]
    rows = [{"input": "q", "expected": long + "blue", "expected_tools": wanted, "vip": True}]
    run = evaluate(lambda _: AgentResult(long + "red", calls, messages=chat), rows)
    for path in (f"/runs/{run.run_id}", f"/runs/{run.run_id}/cases/0"):
        assert '<mark class="wrong">red</mark>' in ui.get(path).text
    words = ui.get(f"/runs/{run.run_id}/cases/0").words
    assert words.count("word") >= 10_000
    for part in ("other arguments", "other tool", "missing", "user Hello there", "vip true"):
        assert part in words


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ([0] * 30 + [1] * 10 + [0] * 20, "Worse"),
        ([1] * 60, "Better"),
        ([0] + [1] * 41 + [0] * 18, "Unclear"),
        ([1] * 40 + [0] * 20, "No change"),
        ([1] * 39, "No verdict"),
        ([0] + [1] * 39 + [0] * 20, "Unsettled"),
    ],
)
def test_a_comparison_gives_its_verdict_first(after, verdict):
    before, now = graded([1] * 40 + [0] * 20), graded(after)
    with Server("ui", ".tallymark/local.db") as ui:
        page = ui.get(f"/compare?run={now.run_id}&run={before.run_id}")
        assert page.words.partition("Swap ")[2].startswith(verdict)
        assert len(page.rows()) == after[:40].count(0)
        for show in ("improved", "removed", "added", "errored", "edited"):
            for row in ui.get(f"/compare/{before.run_id}/{now.run_id}?show={show}").rows()[:1]:
                ui.get(row)


def test_a_gain_does_not_cover_a_drop_or_a_missing_scorer():
    def run(first, second, scorers=2):
        both = [
            Scorer.code("a")(lambda input: input < first),
            Scorer.code("b")(lambda output: output),
        ]
        rows = [{"input": n, "output": n < second} for n in range(40)]
        results = evaluate(None, rows, both[:scorers])
        results.info.spec.scorers[0]["code"] = "the same"
        return results

    before, mixed, lacking = run(10, 40), run(40, 39), run(11, 40, scorers=1)
    assert [before.compare(now).verdict for now in (mixed, lacking)] == ["unsettled", "invalid"]


def test_a_run_is_shown_while_it_runs_and_left_out_of_the_trend(ui):
    for _ in range(2):
        evaluate(shout, Dataset(shouting_cases(4), name="shouts"))
    evaluate(shout, Dataset(shouting_cases(5), name="shouts"))
    release = threading.Event()

    def agent(text):
        return release.wait() if text == "q3" else shout(text)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(evaluate, agent, Dataset(shouting_cases(4), name="shouts"))
        try:
            wait_until(lambda: "3 of 4" in ui.get("/").words)
            page = ui.get(ui.get("/").rows()[0])
            assert ("Running: 3 of 4" in page.words, "data-live" in page.text) == (True, True)
            trend = ui.get("/").text.partition('class="trend"')[2].partition("</svg>")[0]
            assert (trend.count("<circle"), trend.count('"join"')) == (3, 1)
        finally:
            release.set()
        assert "data-live" not in ui.get(f"/runs/{running.result().run_id}").text


def test_a_leaderboard_ranks_only_runs_of_one_prompt(ui):
    cases = shouting_cases(20)
    Benchmark("{content}!", cases, "contains").run({"old": shout}, run_name="b")
    Benchmark("{content}", cases, "exact_match").run({"a/quiet": str, "loud": shout}, run_name="b")
    newest, _ = ui.get("/benchmarks").rows()
    assert re.search(r"1 loud 1.00 .* 2 a/quiet 0.00 .* loud is ahead of", ui.get(newest).words)
    assert " old " not in ui.get(newest).words


def test_saving_a_replay_writes_the_record_of_save_as_test(ui):
    ui.ask("POST", "/v1/traces", data=otlp(TRACE))
    ui.ask("POST", "/v1/traces", data=otlp("cd" * 16, failed=False))
    ui.submit(f"/traces/{TRACE}/mark", note="one\r\ntwo")
    ui.submit(f"/traces/{TRACE}/mark", favorite=1)
    assert (load_trace(TRACE).favorite, load_trace(TRACE).note) == (True, "one\ntwo")
    for filter in ("failed", "favorites", "noted"):
        assert ui.get(f"/traces?filter={filter}").rows() == [f"/traces/{TRACE}"]
    assert ui.get(f"/traces?after={'cd' * 16}").rows() == [f"/traces/{TRACE}"]
    replay = ui.submit(f"/traces/{TRACE}/replays", step=1, prompt="Refund order 7.", model="")
    ui.submit(f"/traces/{TRACE}/save", replay=replay[-12:], dataset="suite", expected="Sorry")
    rerun = Replay.load(TRACE).fork_at(1).with_determinism("recorded").rerun()
    rerun.save_as_test("datasets/suite.jsonl", expected_output="Sorry")
    by_page, by_code = map(json.loads, Path("datasets/suite.jsonl").read_text().splitlines())
    assert load_trace(by_page["fixed_trace_id"]).output == "Done: Refund order 7."
    unique = {"created_at": None, "fixed_trace_id": None}
    assert list((by_page | unique).items()) == list((by_code | unique).items())


@pytest.mark.parametrize(
    ("row", "form", "expected"),
    [
        ({"expected": "old", "observed_output": {"x": 1}}, {"expected": '{"x": 2}'}, {"x": 2}),
        ({"expected": "  x\n"}, {"expected": "  x\r\n"}, "  x\n"),
        ({"observed_output": ""}, {"decision": "observed"}, None),
    ],
)
def test_a_review_stores_what_was_meant_or_nothing(row, form, expected):
    file = write("datasets/a.jsonl", json.dumps({"input": "q", "needs_review": True, **row}))
    with Server("ui", "store.db") as ui:
        key = re.search(r'name="key" value="(\w+)"', ui.get("/files/a.jsonl/review").text)[1]
        ui.ask("POST", "/files/a.jsonl/review", form={"key": key, "decision": "approve", **form})
    [item] = Dataset.load(file)
    assert (item.get("expected"), "needs_review" in item) == (expected, expected is None)


def test_reviewing_changes_one_line_and_nothing_else():
    rows = [
        {"input": "a", "needs_review": True, "observed_output": {"n": 1}},
        {"question": "b", "Needs Review": "yes", "target": "old"},
        {"input": "c", "needs_review": True},
    ]
    kept = b'{"input":   "kept", "needs_review": false}\r\n\r\n'
    file = write("datasets/suite.jsonl", "")
    file.write_bytes(kept + "\n".join(map(json.dumps, rows)).encode())
    with Server("ui", "store.db") as ui:
        assert "Review 3 cases" in ui.get("/datasets").words
        for form in ({"decision": "observed"}, {"decision": "approve", "expected": " 42 "}):
            key = re.search(r'name="key" value="(\w+)"', ui.get("/files/suite.jsonl/review").text)[
                1
            ]
            ui.submit("/files/suite.jsonl/review", key=key, **form)
        assert ui.ask("POST", "/files/suite.jsonl/review", form=form | {"key": key}).status == 404
        key = re.search(r'name="key" value="(\w+)"', ui.get("/files/suite.jsonl/review").text)[1]
        assert (
            "Nothing to review"
            in ui.get(ui.submit("/files/suite.jsonl/review", key=key, decision="drop")).words
        )
        assert "1 · 3 cases" in ui.get(ui.submit("/files/suite.jsonl/publish")).words
    assert file.read_bytes().startswith(kept)
    assert list(Dataset.load(file))[1:] == [
        {"input": "a", "expected": {"n": 1}},
        {"input": "b", "expected": "42"},
    ]


def test_the_pages_name_an_unfit_judge(ui, provider):
    run = evaluate(shout, shouting_cases(20), ["toxicity"])
    assert "is unfit to judge toxicity" in ui.get(f"/runs/{run.run_id}").words
    assert "invalid" in ui.get("/").words


def trend_points(ui):
    return ui.get("/").text.partition('class="trend"')[2].partition("</svg>")[0].count("<circle")


def test_a_trend_is_of_one_file_however_its_path_is_typed(ui):
    Dataset(shouting_cases(2)).save("evals/cases.csv")
    for path in (
        "evals/cases.csv",
        "./evals/../evals/cases.csv",
        Path("evals/cases.csv").resolve(),
    ):
        evaluate(shout, path)
    assert trend_points(ui) == 3


def test_two_lists_are_two_datasets(ui):
    for size in (3, 2, 2):
        evaluate(shout, shouting_cases(size))
    assert trend_points(ui) == 2


def test_the_pages_show_the_agent_and_what_changed_in_it(ui):
    old, new = (
        evaluate(lambda text, end: text.upper() + end, shouting_cases(2), params={"end": end})
        for end in "!?"
    )
    assert "='?') #" in html.unescape(ui.get("/").words)
    page = ui.get(f"/compare/{old.run_id}/{new.run_id}")
    assert "end was '!', and is now '?'" in html.unescape(page.words)
