"""Stores as each format wrote them. A later dump holds all that an earlier one does."""

import sqlite3
from contextlib import closing

import pytest

from serving import Server
from support import ROOT, outcomes, shout, shouting_cases
from tallymark import (
    Dataset,
    PromptCatalog,
    Scorer,
    audit_judge,
    connect,
    disconnect,
    evaluate,
    gate,
    load_run,
    rescore,
)

KEY = "tm_649f39e4_e1a050789613f70ac3dae734c47a1c5413e4347b"  # opens these dumps, and nothing else
FORMATS = sorted(int(dump.stem) for dump in (ROOT / "tests/store/formats").glob("*.sql"))


@pytest.fixture
def restored(request, monkeypatch):
    with closing(sqlite3.connect("old.db")) as database:
        database.executescript(
            (ROOT / f"tests/store/formats/{request.param}.sql").read_text("utf-8")
        )
    monkeypatch.setenv("TALLYMARK_DB", "old.db")


@pytest.mark.parametrize("restored", FORMATS, indirect=True)
def test_runs_open_whole_and_resume(restored):
    old = load_run("kept")
    assert outcomes(old) == ["passed", "passed", "failed", "failed", "errored", "errored"]
    case = old.cases[2]
    assert (case.input, case.output, case.tags, case.cost) == ("q1", "q1", ("t",), 0.01)
    assert case.scores["exact_match"].reason == "differs only in letter case"
    assert (old.metrics["exact_match"].pass_rate, old.errored_count) == (0.5, 2)
    assert len(old.worst()) == 4
    resumed = evaluate(shout, shouting_cases(3, tags=["t"]), repeats=2, resume="kept")
    assert resumed.metrics["exact_match"].passed == 4


@pytest.mark.parametrize("restored", [n for n in FORMATS if n >= 6], indirect=True)
def test_labels_traces_prompts_keys_and_versions_are_kept(restored):
    agreement = audit_judge(load_run("kept"), "exact_match").agreement
    assert (agreement.count, agreement.n) == (1, 2)
    [traced] = Dataset.from_traces("all")
    assert traced["input"] == "Capital of Portugal?"
    with PromptCatalog() as catalog:
        assert catalog.retrieve_last("shout", "small").prompt == "Shout {content}"
    with Server("serve", "old.db") as server:
        connect(KEY, server.url)
        try:
            assert [case["expected"] for case in Dataset.from_platform("shouts")] == ["Q0", "Q1"]
            assert Scorer.from_platform("starts").score(input="q", output="Q").passed
        finally:
            disconnect()


@pytest.mark.parametrize("restored", [n for n in FORMATS if n >= 7], indirect=True)
def test_a_hidden_secret_still_fails(restored):
    assert outcomes(rescore(load_run("hidden"), ["pii_leakage"])) == ["failed"]


@pytest.mark.parametrize(
    "baseline", sorted((ROOT / "tests/store/baselines").iterdir()), ids=lambda path: path.name
)
@pytest.mark.parametrize(("agent", "outcome"), [(shout, "passed"), (str, "failed")])
def test_an_exported_run_of_any_format_is_a_baseline(baseline, agent, outcome):
    run = evaluate(agent, shouting_cases(3, tags=["t"]), ["exact_match", "contains", "token_f1"])
    assert gate(run, baseline=baseline).outcome == outcome
