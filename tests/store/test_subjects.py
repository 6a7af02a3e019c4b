"""Assessments of any subject, the cursor over traces, and the heartbeat of a live run."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import TracerProvider

from support import shouting_cases, wait_until
from tallymark import enable_tracing, evaluate, traced
from tallymark.store import writer
from tallymark.store.assessments import Assessment, find_assessments, save_assessments
from tallymark.store.runs import Store
from tallymark.tracing.stored import open_traces


def test_each_author_has_one_assessment_of_a_subject(db):
    store = Store.open(db)
    for author, value in (("ops", 1), ("qa", 1), ("ops", 0)):
        given = Assessment("session", "s1", "feedback", "helpful", author, {"value": value})
        save_assessments(store, [given, Assessment("trace", "t1", "score", "tone", "v1", {})])
    found = find_assessments(store, subject_kind="session", subject="s1")
    assert [(one.author, one.record["value"]) for one in found] == [("qa", 1), ("ops", 0)]


@pytest.fixture
def traces(db):
    enable_tracing(db, provider=TracerProvider())
    for text in "abc":
        traced(kind="agent")(lambda text: text)(text)
        found = open_traces(db)
    return found


def inputs_after(traces, cursor, quiet_for=0):
    with traces.after_cursor(cursor, quiet_for, limit=2) as batch:
        return [trace.input for trace in batch]


def test_each_cursor_passes_each_trace_once(traces):
    assert [inputs_after(traces, "one") for _ in range(3)] == [["a", "b"], ["c"], []]
    assert inputs_after(traces, "other") == ["a", "b"]


def test_a_cursor_waits_for_a_trace_to_be_quiet(traces):
    assert inputs_after(traces, "one", quiet_for=60) == []


def test_a_cursor_stays_where_its_work_has_failed(traces):
    with pytest.raises(ZeroDivisionError), traces.after_cursor("one", 0, limit=2):
        raise ZeroDivisionError
    assert inputs_after(traces, "one") == ["a", "b"]


def test_a_run_that_waits_for_its_agent_shows_that_it_lives(db, monkeypatch):
    monkeypatch.setattr(writer, "_HEARTBEAT", 0.02)
    store, release = Store.open(db), threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(evaluate, lambda _: release.wait(60), shouting_cases(1), db=db)
        try:
            wait_until(lambda: any(run.alive_at > run.updated_at for run in store.runs(1)))
        finally:
            release.set()
