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
from tallymark.store.database import connect as connect_to_store
from tallymark.store.migrations import MIGRATIONS
from tallymark.store.runs import Store

KEY = "tm_649f39e4_e1a050789613f70ac3dae734c47a1c5413e4347b"  # opens these dumps, and nothing else
FORMATS = sorted(int(dump.stem) for dump in (ROOT / "tests/store/formats").glob("*.sql"))
STORES = [*FORMATS, "6 on PostgreSQL"]


@pytest.fixture
def restored(request, monkeypatch):
    """The place of a store that holds a dump."""
    place, dump = "old.db", ROOT / f"tests/store/formats/{str(request.param)[0]}.sql"
    with closing(sqlite3.connect(place)) as database:
        database.executescript(dump.read_text("utf-8"))
        if request.param not in FORMATS:
            copy_to_postgresql(database, place := request.getfixturevalue("postgres"))
    monkeypatch.setenv("TALLYMARK_DB", place)
    return place


def copy_to_postgresql(source, url):
    target = connect_to_store(url)
    MIGRATIONS[6][0](target)
    target.execute("CREATE TABLE tallymark_schema (version INTEGER NOT NULL)")
    tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'sqlite_sequence'"
    for (table,) in source.execute(tables).fetchall():
        rows = source.execute(f"SELECT * FROM {table}").fetchall()
        target.insert(f"INSERT INTO {table} OVERRIDING SYSTEM VALUE VALUES {{rows}}", rows)
    for table in ("runs", "versions"):
        target.query(f"SELECT setval(pg_get_serial_sequence('{table}', 'pk'), 100)")


def test_each_format_has_a_dump():
    assert list(MIGRATIONS) == FORMATS


@pytest.mark.parametrize("restored", STORES, indirect=True)
def test_a_benchmarks_runs_still_belong_to_it(restored):
    [run] = Store.open(restored).runs_of_experiments(10)
    assert (run.info.experiment.kind, run.info.experiment.variant) == ("benchmark", "small")


@pytest.mark.parametrize("restored", STORES, indirect=True)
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


@pytest.mark.parametrize("restored", STORES, indirect=True)
def test_labels_traces_prompts_keys_and_versions_are_kept(restored):
    agreement = audit_judge(load_run("kept"), "exact_match").agreement
    assert (agreement.count, agreement.n) == (1, 2)
    [traced] = Dataset.from_traces("all")
    assert traced["input"] == "Capital of Portugal?"
    with PromptCatalog() as catalog:
        assert catalog.retrieve_last("shout", "small").prompt == "Shout {content}"
    with Server("serve", restored) as server:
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
